; Every embedded token is an input of layer 0.
(declare-const control Control)
(declare-const length Length)
(assert (is-state control))
(assert (distinct control (_ bv0 3)))
(assert (bvule length cap))
(assert (not (layer0.input control length (embed.0 (token-at control) (position-at control)))))
(check-sat-using (then simplify fpa2bv simplify bit-blast sat))
