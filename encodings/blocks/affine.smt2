; an affine map
; arithmetic: e4m3, rounding nearest-even, sequential sums in e4m3, plain softmax, dividing the weights
; The block is defined for any inputs. On {'x': [1.5, -0.75]}, can it give other than [-0.625, -0.234375]?
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const x0 (_ FloatingPoint 4 4))
(declare-const x1 (_ FloatingPoint 4 4))
(declare-const t2 (_ FloatingPoint 4 4)) (assert (= t2 (fp.mul RNE (fp #b1 #b0110 #b010) x0)))
(declare-const t3 (_ FloatingPoint 4 4)) (assert (= t3 (fp.mul RNE (fp #b1 #b0110 #b001) x1)))
(declare-const t4 (_ FloatingPoint 4 4)) (assert (= t4 (fp.mul RNE (fp #b0 #b0011 #b000) x0)))
(declare-const t5 (_ FloatingPoint 4 4)) (assert (= t5 (fp.mul RNE (fp #b0 #b0100 #b101) x1)))
(declare-const t6 (_ FloatingPoint 4 4)) (assert (= t6 (fp.add RNE t2 t3)))
(declare-const t7 (_ FloatingPoint 4 4)) (assert (= t7 (fp.add RNE t4 t5)))
(declare-const t8 (_ FloatingPoint 4 4)) (assert (= t8 (fp.add RNE t6 (fp #b1 #b0100 #b010))))
(declare-const t9 (_ FloatingPoint 4 4)) (assert (= t9 (fp.add RNE t7 (fp #b1 #b0100 #b011))))
(assert (and (fp.eq x0 (fp #b0 #b0111 #b100)) (fp.eq x1 (fp #b1 #b0110 #b100))))
(assert (not (and (fp.eq t8 (fp #b1 #b0110 #b010)) (fp.eq t9 (fp #b1 #b0100 #b111)))))
(check-sat)
