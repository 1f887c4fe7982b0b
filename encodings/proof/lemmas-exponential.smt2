; These lemmas hold of all floats.
(declare-const a e4m3)
(assert (not (and
    (lemma.exponential.0 a)
)))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
