; inside a binade, addition commutes with a shift by an even number of ulps
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const x (_ FloatingPoint 4 4))
(declare-const t (_ FloatingPoint 4 4))
(declare-const d (_ FloatingPoint 4 4))
(assert (and (fp.lt (fp #b0 #b1010 #b000) x (fp #b0 #b1010 #b111)) (or (= d (fp #b1 #b1001 #b000)) (= d (fp #b1 #b1000 #b000)) (= d (fp #b0 #b1000 #b000)) (= d (fp #b0 #b1001 #b000)))))
(assert (not (and
  (=> (and (fp.lt (fp #b0 #b1010 #b000) (fp.add RNE x d) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RNE x t) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RNE (fp.add RNE x t) d) (fp #b0 #b1010 #b111))) (= (fp.add RNE (fp.add RNE x d) t) (fp.add RNE (fp.add RNE x t) d)))
  (=> (and (fp.lt (fp #b0 #b1010 #b000) (fp.add RNA x d) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RNA x t) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RNA (fp.add RNA x t) d) (fp #b0 #b1010 #b111))) (= (fp.add RNA (fp.add RNA x d) t) (fp.add RNA (fp.add RNA x t) d)))
  (=> (and (fp.lt (fp #b0 #b1010 #b000) (fp.add RTP x d) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTP x t) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTP (fp.add RTP x t) d) (fp #b0 #b1010 #b111))) (= (fp.add RTP (fp.add RTP x d) t) (fp.add RTP (fp.add RTP x t) d)))
  (=> (and (fp.lt (fp #b0 #b1010 #b000) (fp.add RTN x d) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTN x t) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTN (fp.add RTN x t) d) (fp #b0 #b1010 #b111))) (= (fp.add RTN (fp.add RTN x d) t) (fp.add RTN (fp.add RTN x t) d)))
  (=> (and (fp.lt (fp #b0 #b1010 #b000) (fp.add RTZ x d) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTZ x t) (fp #b0 #b1010 #b111)) (fp.lt (fp #b0 #b1010 #b000) (fp.add RTZ (fp.add RTZ x t) d) (fp #b0 #b1010 #b111))) (= (fp.add RTZ (fp.add RTZ x d) t) (fp.add RTZ (fp.add RTZ x t) d))))))
(check-sat)
