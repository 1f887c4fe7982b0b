; The premises of logits.smt2 can be met: this prints sat.
(declare-const control Control)
(declare-const length Length)
(declare-const x0 e4m3)
(declare-const r0 e4m3)
(assert (layer0.input control length x0))
(assert (layer0.head0.result control length r0))
(assert (answers control length))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
