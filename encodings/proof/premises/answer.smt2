; The premises of answer.smt2 can be met: this prints sat.
(declare-const control Control)
(declare-const length Length)
(declare-const z0 e4m3)
(declare-const z1 e4m3)
(declare-const z2 e4m3)
(declare-const z3 e4m3)
(assert (logits control length z0 z1 z2 z3))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
