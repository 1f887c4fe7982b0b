; positive quotient is monotone wherever it is not NaN
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(declare-const c (_ FloatingPoint 4 4))
(assert (and (fp.leq a b) (fp.lt (fp #b0 #b0000 #b000) c)))
(assert (not (and
  (or (fp.isNaN (fp.div RNE a c)) (fp.isNaN (fp.div RNE b c)) (fp.leq (fp.div RNE a c) (fp.div RNE b c)))
  (or (fp.isNaN (fp.div RNA a c)) (fp.isNaN (fp.div RNA b c)) (fp.leq (fp.div RNA a c) (fp.div RNA b c)))
  (or (fp.isNaN (fp.div RTP a c)) (fp.isNaN (fp.div RTP b c)) (fp.leq (fp.div RTP a c) (fp.div RTP b c)))
  (or (fp.isNaN (fp.div RTN a c)) (fp.isNaN (fp.div RTN b c)) (fp.leq (fp.div RTN a c) (fp.div RTN b c)))
  (or (fp.isNaN (fp.div RTZ a c)) (fp.isNaN (fp.div RTZ b c)) (fp.leq (fp.div RTZ a c) (fp.div RTZ b c))))))
(check-sat)
