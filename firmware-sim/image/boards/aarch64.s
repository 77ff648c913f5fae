/* Sets up a stack, clears .bss and calls main. board_exit ends the emulator with a status. */
.section .start, "ax"
.globl _start, board_exit
_start:
    ldr x0, =stack_top
    mov sp, x0
    ldr x0, =bss_start
    ldr x1, =bss_end
1:  cmp x0, x1
    b.hs 2f
    str xzr, [x0], #8
    b 1b
2:  bl main
board_exit:
    /* Semihosting's SYS_EXIT, with the reason ADP_Stopped_ApplicationExit. */
    mov w1, w0
    ldr x0, =0x20026
    stp x0, x1, [sp, #-16]!
    mov x1, sp
    mov x0, #0x18
    hlt 0xf000
3:  b 3b
.ltorg

/* A byte at a time, which is a tenth of the size of the compiler's own where accesses must be aligned. */
.section .text.memmove, "ax"
.globl memmove, memcpy, memset
memmove:
    cmp x0, x1
    b.ls memcpy
1:  cbz x2, 3f
    sub x2, x2, #1
    ldrb w3, [x1, x2]
    strb w3, [x0, x2]
    b 1b
memcpy:
    mov x4, x0
2:  cbz x2, 3f
    sub x2, x2, #1
    ldrb w3, [x1], #1
    strb w3, [x4], #1
    b 2b
memset:
    cbz x2, 3f
    sub x2, x2, #1
    strb w1, [x0, x2]
    b memset
3:  ret
