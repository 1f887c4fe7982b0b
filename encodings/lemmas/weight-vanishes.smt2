; a finite term over inf, times a finite value, is 0
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const e (_ FloatingPoint 4 4))
(declare-const v (_ FloatingPoint 4 4))
(assert (and (not (or (fp.isNaN e) (fp.isInfinite e))) (not (or (fp.isNaN v) (fp.isInfinite v)))))
(assert (not (and
  (fp.isZero (fp.mul RNE (fp.div RNE e (_ +oo 4 4)) v))
  (fp.isZero (fp.mul RNA (fp.div RNA e (_ +oo 4 4)) v))
  (fp.isZero (fp.mul RTP (fp.div RTP e (_ +oo 4 4)) v))
  (fp.isZero (fp.mul RTN (fp.div RTN e (_ +oo 4 4)) v))
  (fp.isZero (fp.mul RTZ (fp.div RTZ e (_ +oo 4 4)) v)))))
(check-sat)
