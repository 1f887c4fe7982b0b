; positive multiple is monotone wherever it is not NaN
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(declare-const c (_ FloatingPoint 4 4))
(assert (and (fp.leq a b) (fp.lt (fp #b0 #b0000 #b000) c)))
(assert (not (and
  (or (fp.isNaN (fp.mul RNE a c)) (fp.isNaN (fp.mul RNE b c)) (fp.leq (fp.mul RNE a c) (fp.mul RNE b c)))
  (or (fp.isNaN (fp.mul RNA a c)) (fp.isNaN (fp.mul RNA b c)) (fp.leq (fp.mul RNA a c) (fp.mul RNA b c)))
  (or (fp.isNaN (fp.mul RTP a c)) (fp.isNaN (fp.mul RTP b c)) (fp.leq (fp.mul RTP a c) (fp.mul RTP b c)))
  (or (fp.isNaN (fp.mul RTN a c)) (fp.isNaN (fp.mul RTN b c)) (fp.leq (fp.mul RTN a c) (fp.mul RTN b c)))
  (or (fp.isNaN (fp.mul RTZ a c)) (fp.isNaN (fp.mul RTZ b c)) (fp.leq (fp.mul RTZ a c) (fp.mul RTZ b c))))))
(check-sat)
