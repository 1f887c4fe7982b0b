; can adding 1 leave a finite sum as it is?
; sat: this is why Lemma 5.3 is false in general
(set-logic QF_BVFP)
(set-info :status sat)
(declare-const partial (_ FloatingPoint 4 4))
(assert (not (or (fp.isNaN partial) (fp.isInfinite partial))))
(assert (= partial (fp.add RNE partial (fp #b0 #b0111 #b000))))
(check-sat)
