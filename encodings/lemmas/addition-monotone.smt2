; addition is monotone wherever it is not NaN
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(declare-const c (_ FloatingPoint 4 4))
(assert (fp.leq a b))
(assert (not (and
  (or (fp.isNaN (fp.add RNE a c)) (fp.isNaN (fp.add RNE b c)) (fp.leq (fp.add RNE a c) (fp.add RNE b c)))
  (or (fp.isNaN (fp.add RNA a c)) (fp.isNaN (fp.add RNA b c)) (fp.leq (fp.add RNA a c) (fp.add RNA b c)))
  (or (fp.isNaN (fp.add RTP a c)) (fp.isNaN (fp.add RTP b c)) (fp.leq (fp.add RTP a c) (fp.add RTP b c)))
  (or (fp.isNaN (fp.add RTN a c)) (fp.isNaN (fp.add RTN b c)) (fp.leq (fp.add RTN a c) (fp.add RTN b c)))
  (or (fp.isNaN (fp.add RTZ a c)) (fp.isNaN (fp.add RTZ b c)) (fp.leq (fp.add RTZ a c) (fp.add RTZ b c))))))
(check-sat)
