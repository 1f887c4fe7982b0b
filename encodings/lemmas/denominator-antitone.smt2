; a larger denominator gives a smaller quotient
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(declare-const c (_ FloatingPoint 4 4))
(assert (and (fp.leq a b) (fp.lt (fp #b0 #b0000 #b000) c) (fp.isPositive a)))
(assert (not (and
  (or (fp.isNaN (fp.div RNE c b)) (fp.isNaN (fp.div RNE c a)) (fp.leq (fp.div RNE c b) (fp.div RNE c a)))
  (or (fp.isNaN (fp.div RNA c b)) (fp.isNaN (fp.div RNA c a)) (fp.leq (fp.div RNA c b) (fp.div RNA c a)))
  (or (fp.isNaN (fp.div RTP c b)) (fp.isNaN (fp.div RTP c a)) (fp.leq (fp.div RTP c b) (fp.div RTP c a)))
  (or (fp.isNaN (fp.div RTN c b)) (fp.isNaN (fp.div RTN c a)) (fp.leq (fp.div RTN c b) (fp.div RTN c a)))
  (or (fp.isNaN (fp.div RTZ c b)) (fp.isNaN (fp.div RTZ c a)) (fp.leq (fp.div RTZ c b) (fp.div RTZ c a))))))
(check-sat)
