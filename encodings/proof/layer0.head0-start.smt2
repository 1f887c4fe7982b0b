; The invariant holds before any position, whatever is guessed.
(declare-const q0 e4m3)
(declare-const D e4m3)
(assert (not (layer0.head0.invariant (_ bv0 3) (_ bv0 6) q0 D (fp #b0 #b0000 #b000) (fp #b0 #b0000 #b000))))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
