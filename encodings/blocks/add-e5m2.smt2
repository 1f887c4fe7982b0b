; addition through a wider format
; arithmetic: e5m2, rounding nearest-even, sequential sums in e5m2, plain softmax, dividing the weights
; The block is defined for any inputs. On {'x': [1.5, -0.75]}, can it give other than 0.75?
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const x0 (_ FloatingPoint 5 3))
(declare-const x1 (_ FloatingPoint 5 3))
(declare-const t2 (_ FloatingPoint 5 3)) (assert (= t2 ((_ to_fp 5 3) RNE (fp.add RNE ((_ to_fp 5 7) RNE x0) ((_ to_fp 5 7) RNE x1)))))
(assert (and (fp.eq x0 (fp #b0 #b01111 #b10)) (fp.eq x1 (fp #b1 #b01110 #b10))))
(assert (not (fp.eq t2 (fp #b0 #b01110 #b10))))
(check-sat)
