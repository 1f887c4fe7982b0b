; These lemmas hold of all floats.
(declare-const a e4m3)
(declare-const b e4m3)
(assert (not (and
    (lemma.add.0 a b)
    (lemma.add.1 a b)
    (lemma.add.2 a b)
)))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
