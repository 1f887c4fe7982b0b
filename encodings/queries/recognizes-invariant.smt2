; 16 obligations: unsat means that every one holds
(set-logic QF_BVFP)
(set-info :status unsat)
; every step on single numbers
(define-fun fails0 () Bool (not (and (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp #b0 #b00000 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b01111 #b0000000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b01111 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b01111 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b1 #b10110 #b0000000000) (fp.mul RNE (fp #b0 #b01111 #b0000000000) (fp #b1 #b10110 #b0000000000)) (fp #b1 #b10110 #b0000000000)) (fp.leq (fp #b1 #b10110 #b0000000000) (fp.add RNE (fp #b1 #b10110 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp #b1 #b10110 #b0000000000)) (fp.leq (fp #b1 #b10110 #b0000000000) (fp #b1 #b10110 #b0000000000) (fp #b1 #b10110 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b00000 #b0000000000) (fp #b1 #b10110 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b01111 #b0000000000) (fp.mul RNE (fp #b0 #b01111 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b01111 #b0000000000)) (fp.leq (fp #b0 #b01111 #b0000000000) (fp #b0 #b01111 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp.leq (fp #b0 #b01111 #b0000000000) (fp.div RNE (fp #b0 #b01111 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b01111 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.div RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b10000 #b0000000000) (fp.add RNE (fp #b0 #b01111 #b0000000000) (fp #b0 #b01111 #b0000000000)) (fp #b0 #b10000 #b0000000000)) (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b10000 #b0000000000)) (fp #b0 #b00000 #b0000000000)) (fp.leq (fp #b0 #b10000 #b0000000000) (fp.mul RNE (fp #b0 #b01111 #b0000000000) (fp #b0 #b10000 #b0000000000)) (fp #b0 #b10000 #b0000000000)) (fp.leq (fp #b0 #b10000 #b0000000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b10000 #b0000000000)) (fp #b0 #b10000 #b0000000000)) (fp.leq (fp #b0 #b10000 #b0000000000) (fp #b0 #b10000 #b0000000000) (fp #b0 #b10000 #b0000000000)) (fp.leq (fp #b0 #b10000 #b0000000000) (fp.add RNE (fp #b0 #b10000 #b0000000000) (fp #b0 #b00000 #b0000000000)) (fp #b0 #b10000 #b0000000000)) (fp.leq (fp #b0 #b01111 #b1100000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) (fp #b0 #b01111 #b1100000000)) (fp #b0 #b01111 #b1100000000)))))
; add of [1, 2048] and [1, 1] in float16
(declare-const x0_float16 (_ FloatingPoint 5 11))
(define-fun fails1 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x0_float16 (fp #b0 #b11010 #b0000000000)) (not (fp.leq (fp #b0 #b10000 #b0000000000) (fp.add RNE x0_float16 (fp #b0 #b01111 #b0000000000)) (fp #b0 #b11010 #b0000000000)))))
; add of [1, 2048] and [0, 0] in float16
(define-fun fails2 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x0_float16 (fp #b0 #b11010 #b0000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) (fp.add RNE x0_float16 (fp #b0 #b00000 #b0000000000)) (fp #b0 #b11010 #b0000000000)))))
; narrow of [2, 2048] in float16
(define-fun fails3 () Bool (and (fp.leq (fp #b0 #b10000 #b0000000000) x0_float16 (fp #b0 #b11010 #b0000000000)) (not (fp.leq (fp #b0 #b10000 #b0000000000) x0_float16 (fp #b0 #b11010 #b0000000000)))))
; div of [1, 1] and [2, 2048] in float16
(declare-const x1_float16 (_ FloatingPoint 5 11))
(define-fun fails4 () Bool (and (and (fp.leq (fp #b0 #b10000 #b0000000000) x1_float16 (fp #b0 #b11010 #b0000000000)) (not (fp.isNegative x1_float16))) (not (fp.leq (fp #b0 #b00100 #b0000000000) (fp.div RNE (fp #b0 #b01111 #b0000000000) x1_float16) (fp #b0 #b01110 #b0000000000)))))
; div of [0, 0] and [2, 2048] in float16
(define-fun fails5 () Bool (and (and (fp.leq (fp #b0 #b10000 #b0000000000) x1_float16 (fp #b0 #b11010 #b0000000000)) (not (fp.isNegative x1_float16))) (not (fp.leq (fp #b0 #b00000 #b0000000000) (fp.div RNE (fp #b0 #b00000 #b0000000000) x1_float16) (fp #b0 #b00000 #b0000000000)))))
; mul of [0.000488281, 0.5] and [0, 0] in float16
(define-fun fails6 () Bool (and (fp.leq (fp #b0 #b00100 #b0000000000) x0_float16 (fp #b0 #b01110 #b0000000000)) (not (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE x0_float16 (fp #b0 #b00000 #b0000000000)) (fp #b0 #b00000 #b0000000000)))))
; mul of [0.000488281, 0.5] and [1, 1] in float16
(define-fun fails7 () Bool (and (fp.leq (fp #b0 #b00100 #b0000000000) x0_float16 (fp #b0 #b01110 #b0000000000)) (not (fp.leq (fp #b0 #b00100 #b0000000000) (fp.mul RNE x0_float16 (fp #b0 #b01111 #b0000000000)) (fp #b0 #b01110 #b0000000000)))))
; add of [0, 0] and [0.000488281, 0.5] in float16
(define-fun fails8 () Bool (and (fp.leq (fp #b0 #b00100 #b0000000000) x1_float16 (fp #b0 #b01110 #b0000000000)) (not (fp.leq (fp #b0 #b00100 #b0000000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) x1_float16) (fp #b0 #b01110 #b0000000000)))))
; narrow of [0.000488281, 0.5] in float16
(define-fun fails9 () Bool (and (fp.leq (fp #b0 #b00100 #b0000000000) x0_float16 (fp #b0 #b01110 #b0000000000)) (not (fp.leq (fp #b0 #b00100 #b0000000000) x0_float16 (fp #b0 #b01110 #b0000000000)))))
; add of [1, 1] and [0.000488281, 0.5] in float16
(define-fun fails10 () Bool (and (fp.leq (fp #b0 #b00100 #b0000000000) x1_float16 (fp #b0 #b01110 #b0000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) (fp.add RNE (fp #b0 #b01111 #b0000000000) x1_float16) (fp #b0 #b01111 #b1000000000)))))
; mul of [0, 0] and [1, 1.5] in float16
(define-fun fails11 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x1_float16 (fp #b0 #b01111 #b1000000000)) (not (fp.leq (fp #b0 #b00000 #b0000000000) (fp.mul RNE (fp #b0 #b00000 #b0000000000) x1_float16) (fp #b0 #b00000 #b0000000000)))))
; mul of [1, 1] and [1, 1.5] in float16
(define-fun fails12 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x1_float16 (fp #b0 #b01111 #b1000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) (fp.mul RNE (fp #b0 #b01111 #b0000000000) x1_float16) (fp #b0 #b01111 #b1000000000)))))
; add of [0, 0] and [1, 1.5] in float16
(define-fun fails13 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x1_float16 (fp #b0 #b01111 #b1000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) (fp.add RNE (fp #b0 #b00000 #b0000000000) x1_float16) (fp #b0 #b01111 #b1000000000)))))
; narrow of [1, 1.5] in float16
(define-fun fails14 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x0_float16 (fp #b0 #b01111 #b1000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) x0_float16 (fp #b0 #b01111 #b1000000000)))))
; add of [1, 1.5] and [0, 0] in float16
(define-fun fails15 () Bool (and (fp.leq (fp #b0 #b01111 #b0000000000) x0_float16 (fp #b0 #b01111 #b1000000000)) (not (fp.leq (fp #b0 #b01111 #b0000000000) (fp.add RNE x0_float16 (fp #b0 #b00000 #b0000000000)) (fp #b0 #b01111 #b1000000000)))))
(assert (or fails0 fails1 fails2 fails3 fails4 fails5 fails6 fails7 fails8 fails9 fails10 fails11 fails12 fails13 fails14 fails15))
(check-sat)
