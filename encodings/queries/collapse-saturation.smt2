; 2 obligations: unsat means that every one holds
(set-logic QF_BVFP)
(set-info :status unsat)
; a denominator that has overflowed stays so
(declare-const partial_e4m3 (_ FloatingPoint 4 4))
(declare-const term_e4m3 (_ FloatingPoint 4 4))
(define-fun fails0 () Bool (and (and (= partial_e4m3 (_ +oo 4 4)) (fp.geq term_e4m3 (fp #b0 #b0000 #b000))) (not (= (fp.add RTP partial_e4m3 term_e4m3) (_ +oo 4 4)))))
; layer 0, head 0: a term over inf, times a value, vanishes
(declare-const value_e4m3 (_ FloatingPoint 4 4))
(define-fun fails1 () Bool (and (and (fp.leq (fp #b0 #b0000 #b000) term_e4m3 (fp #b0 #b1110 #b111)) (fp.leq (fp #b1 #b0111 #b000) value_e4m3 (fp #b0 #b0111 #b000))) (not (fp.leq (fp #b0 #b0000 #b000) (fp.mul RTP (fp.div RTP term_e4m3 (_ +oo 4 4)) value_e4m3) (fp #b0 #b0000 #b000)))))
(assert (or fails0 fails1))
(check-sat)
