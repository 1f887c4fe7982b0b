; rounding a sum to nearest commutes with doubling, short of overflow
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(assert (and (fp.leq (fp.abs a) (fp #b0 #b1100 #b111)) (fp.leq (fp.abs b) (fp #b0 #b1100 #b111))))
(assert (not (and (fp.eq (fp.add RNE (fp.add RNE a a) (fp.add RNE b b)) (fp.add RNE (fp.add RNE a b) (fp.add RNE a b))) (fp.eq (fp.add RNA (fp.add RNA a a) (fp.add RNA b b)) (fp.add RNA (fp.add RNA a b) (fp.add RNA a b))))))
(check-sat)
