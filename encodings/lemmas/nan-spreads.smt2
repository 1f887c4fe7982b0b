; NaN passes through any weight and any sum
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const x (_ FloatingPoint 4 4))
(declare-const w (_ FloatingPoint 4 4))
(declare-const s (_ FloatingPoint 4 4))
(assert (fp.isNaN x))
(assert (not (and
  (fp.isNaN (fp.add RNE s (fp.mul RNE w x)))
  (fp.isNaN (fp.add RNA s (fp.mul RNA w x)))
  (fp.isNaN (fp.add RTP s (fp.mul RTP w x)))
  (fp.isNaN (fp.add RTN s (fp.mul RTN w x)))
  (fp.isNaN (fp.add RTZ s (fp.mul RTZ w x))))))
(check-sat)
