; a sum, pairwise
; arithmetic: e4m3, rounding nearest-even, pairwise sums in e4m3, plain softmax, dividing the weights
; The block is defined for any inputs. On {'term': [16.0, 1.0, 1.0, 1.0]}, can it give other than 18.0?
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const term0 (_ FloatingPoint 4 4))
(declare-const term1 (_ FloatingPoint 4 4))
(declare-const term2 (_ FloatingPoint 4 4))
(declare-const term3 (_ FloatingPoint 4 4))
(declare-const t4 (_ FloatingPoint 4 4)) (assert (= t4 (fp.add RNE term0 term1)))
(declare-const t5 (_ FloatingPoint 4 4)) (assert (= t5 (fp.add RNE term2 term3)))
(declare-const t6 (_ FloatingPoint 4 4)) (assert (= t6 (fp.add RNE t4 t5)))
(assert (and (fp.eq term0 (fp #b0 #b1011 #b000)) (fp.eq term1 (fp #b0 #b0111 #b000)) (fp.eq term2 (fp #b0 #b0111 #b000)) (fp.eq term3 (fp #b0 #b0111 #b000))))
(assert (not (fp.eq t6 (fp #b0 #b1011 #b001))))
(check-sat)
