; With the right guesses, the head's result is covered.
(declare-const control Control)
(declare-const length Length)
(declare-const x0 e4m3)
(declare-const d e4m3)
(declare-const n0 e4m3)
(assert (layer0.input control length x0))
(assert (answers control length))
(assert (layer0.head0.invariant control length (layer0.head0.query.0 x0) (total d) d n0))
(assert (not (layer0.head0.result control length (result n0 (total d)))))

; Instances of lemmas. The files lemmas-*.smt2 prove those of all floats.
(define-fun t0 () e4m3 (mul layers.0.query.weight.0.0 x0))
(assert (lemma.mul.1 layers.0.query.weight.0.0 x0))
(assert (lemma.order.e4m3.6 x0))
(assert (lemma.order.e4m3.0 t0))
(assert (lemma.order.e4m3.2 d))
(assert (lemma.order.e4m3.0 n0))
(check-sat-using (or-else (then simplify bit-blast sat fail-if-undecided) (then simplify fpa2bv simplify bit-blast sat)))
