; narrowing is monotone wherever it is not NaN
; unsat: it holds in all five rounding modes
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const a (_ FloatingPoint 5 11))
(declare-const b (_ FloatingPoint 5 11))
(declare-const c (_ FloatingPoint 5 11))
(assert (fp.leq a b))
(assert (not (and
  (or (fp.isNaN ((_ to_fp 4 4) RNE a)) (fp.isNaN ((_ to_fp 4 4) RNE b)) (fp.leq ((_ to_fp 4 4) RNE a) ((_ to_fp 4 4) RNE b)))
  (or (fp.isNaN ((_ to_fp 4 4) RNA a)) (fp.isNaN ((_ to_fp 4 4) RNA b)) (fp.leq ((_ to_fp 4 4) RNA a) ((_ to_fp 4 4) RNA b)))
  (or (fp.isNaN ((_ to_fp 4 4) RTP a)) (fp.isNaN ((_ to_fp 4 4) RTP b)) (fp.leq ((_ to_fp 4 4) RTP a) ((_ to_fp 4 4) RTP b)))
  (or (fp.isNaN ((_ to_fp 4 4) RTN a)) (fp.isNaN ((_ to_fp 4 4) RTN b)) (fp.leq ((_ to_fp 4 4) RTN a) ((_ to_fp 4 4) RTN b)))
  (or (fp.isNaN ((_ to_fp 4 4) RTZ a)) (fp.isNaN ((_ to_fp 4 4) RTZ b)) (fp.leq ((_ to_fp 4 4) RTZ a) ((_ to_fp 4 4) RTZ b))))))
(check-sat)
