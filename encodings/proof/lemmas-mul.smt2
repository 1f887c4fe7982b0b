; These lemmas hold of all floats.
(declare-const a e4m3)
(declare-const b e4m3)
(assert (not (and
    (lemma.mul.0 a b)
    (lemma.mul.1 a b)
    (lemma.mul.2 a b)
    (lemma.mul.3 a b)
)))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
