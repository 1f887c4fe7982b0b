; These lemmas hold of all floats.
(declare-const a e4m3)
(assert (not (and
    (lemma.order.e4m3.0 a)
    (lemma.order.e4m3.1 a)
    (lemma.order.e4m3.2 a)
    (lemma.order.e4m3.3 a)
    (lemma.order.e4m3.4 a)
    (lemma.order.e4m3.5 a)
    (lemma.order.e4m3.6 a)
    (lemma.order.e4m3.7 a)
)))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
