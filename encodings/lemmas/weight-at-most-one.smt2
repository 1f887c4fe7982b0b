; a term is at most its sum, so a weight is at most 1
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(declare-const b (_ FloatingPoint 4 4))
(assert (and (fp.leq (fp #b0 #b0000 #b000) a) (fp.leq (fp #b0 #b0000 #b000) b)))
(assert (not (and
  (and (fp.leq a (fp.add RNE a b)) (or (fp.isNaN (fp.div RNE a (fp.add RNE a b))) (fp.isNaN (fp #b0 #b0111 #b000)) (fp.leq (fp.div RNE a (fp.add RNE a b)) (fp #b0 #b0111 #b000))))
  (and (fp.leq a (fp.add RNA a b)) (or (fp.isNaN (fp.div RNA a (fp.add RNA a b))) (fp.isNaN (fp #b0 #b0111 #b000)) (fp.leq (fp.div RNA a (fp.add RNA a b)) (fp #b0 #b0111 #b000))))
  (and (fp.leq a (fp.add RTP a b)) (or (fp.isNaN (fp.div RTP a (fp.add RTP a b))) (fp.isNaN (fp #b0 #b0111 #b000)) (fp.leq (fp.div RTP a (fp.add RTP a b)) (fp #b0 #b0111 #b000))))
  (and (fp.leq a (fp.add RTN a b)) (or (fp.isNaN (fp.div RTN a (fp.add RTN a b))) (fp.isNaN (fp #b0 #b0111 #b000)) (fp.leq (fp.div RTN a (fp.add RTN a b)) (fp #b0 #b0111 #b000))))
  (and (fp.leq a (fp.add RTZ a b)) (or (fp.isNaN (fp.div RTZ a (fp.add RTZ a b))) (fp.isNaN (fp #b0 #b0111 #b000)) (fp.leq (fp.div RTZ a (fp.add RTZ a b)) (fp #b0 #b0111 #b000)))))))
(check-sat)
