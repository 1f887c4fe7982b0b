; rounding a product to nearest commutes with doubling, short of overflow and underflow
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(assert (and (fp.leq (fp.abs a) (fp #b0 #b1100 #b111)) (fp.leq (fp.abs b) (fp #b0 #b1100 #b111))))
(assert (not (and (=> (fp.lt (fp #b0 #b0001 #b000) (fp.abs (fp.mul RNE a b)) (fp #b0 #b1101 #b111)) (fp.eq (fp.mul RNE a (fp.add RNE b b)) (fp.add RNE (fp.mul RNE a b) (fp.mul RNE a b)))) (=> (fp.lt (fp #b0 #b0001 #b000) (fp.abs (fp.mul RNA a b)) (fp #b0 #b1101 #b111)) (fp.eq (fp.mul RNA a (fp.add RNA b b)) (fp.add RNA (fp.mul RNA a b) (fp.mul RNA a b)))))))
(check-sat)
