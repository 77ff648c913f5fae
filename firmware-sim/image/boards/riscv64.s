/* Sets up a stack, clears .bss and calls main. board_exit ends the emulator with a status. */
.section .start, "ax"
.globl _start, board_exit
_start:
    lla sp, stack_top
    lla t0, bss_start
    lla t1, bss_end
1:  bgeu t0, t1, 2f
    sd zero, 0(t0)
    addi t0, t0, 8
    j 1b
2:  call main
board_exit:
    /* The test device: 0x3333 exits with the status in the upper half. */
    slli a0, a0, 16
    li t0, 0x3333
    or a0, a0, t0
    li t0, 0x100000
    sw a0, 0(t0)
3:  j 3b
