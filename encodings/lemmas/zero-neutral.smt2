; adding zero changes nothing, so hidden positions can be zeros
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 4 4))
(assert (not (fp.isNaN a)))
(assert (not (and
  (fp.eq a (fp.add RNE a (fp #b0 #b0000 #b000)))
  (fp.eq a (fp.add RNA a (fp #b0 #b0000 #b000)))
  (fp.eq a (fp.add RTP a (fp #b0 #b0000 #b000)))
  (fp.eq a (fp.add RTN a (fp #b0 #b0000 #b000)))
  (fp.eq a (fp.add RTZ a (fp #b0 #b0000 #b000))))))
(check-sat)
