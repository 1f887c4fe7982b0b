; a score minus the maximum is at most 0, and the maximum's own is 0
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(assert (and (fp.leq a b) (not (or (fp.isNaN b) (fp.isInfinite b)))))
(assert (not (and
  (and (fp.leq (fp.add RNE a (fp.neg b)) (fp #b0 #b0000 #b000)) (fp.isZero (fp.add RNE b (fp.neg b))))
  (and (fp.leq (fp.add RNA a (fp.neg b)) (fp #b0 #b0000 #b000)) (fp.isZero (fp.add RNA b (fp.neg b))))
  (and (fp.leq (fp.add RTP a (fp.neg b)) (fp #b0 #b0000 #b000)) (fp.isZero (fp.add RTP b (fp.neg b))))
  (and (fp.leq (fp.add RTN a (fp.neg b)) (fp #b0 #b0000 #b000)) (fp.isZero (fp.add RTN b (fp.neg b))))
  (and (fp.leq (fp.add RTZ a (fp.neg b)) (fp #b0 #b0000 #b000)) (fp.isZero (fp.add RTZ b (fp.neg b)))))))
(check-sat)
