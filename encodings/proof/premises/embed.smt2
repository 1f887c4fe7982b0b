; The premises of embed.smt2 can be met: this prints sat.
(declare-const control Control)
(declare-const length Length)
(assert (is-state control))
(assert (distinct control (_ bv0 3)))
(assert (bvule length cap))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
