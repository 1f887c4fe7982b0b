; the next token
; The first NaN wins, else the first maximum. Can there be no winner, or two?
(set-logic QF_BVFP)
(set-info :status unsat)
(declare-const logit0 (_ FloatingPoint 4 4))
(declare-const logit1 (_ FloatingPoint 4 4))
(declare-const logit2 (_ FloatingPoint 4 4))
(declare-const wins3 Bool) (assert (= wins3 (and (or (fp.isNaN logit0) (fp.geq logit0 logit1)) (or (fp.isNaN logit0) (fp.geq logit0 logit2)))))
(declare-const wins4 Bool) (assert (= wins4 (and (not (or (fp.isNaN logit0) (fp.geq logit0 logit1))) (or (fp.isNaN logit1) (fp.geq logit1 logit2)))))
(declare-const wins5 Bool) (assert (= wins5 (and (not (or (fp.isNaN logit0) (fp.geq logit0 logit2))) (not (or (fp.isNaN logit1) (fp.geq logit1 logit2))))))
(assert (not (or (and wins3 (not wins4) (not wins5)) (and (not wins3) wins4 (not wins5)) (and (not wins3) (not wins4) wins5))))
(check-sat)
