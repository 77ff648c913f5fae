/* Clears .bss and calls main. board_exit ends the emulator with a status. */
.syntax unified
.section .start, "ax"
.globl _start, board_exit
    .word stack_top, _start
.thumb_func
_start:
    ldr r0, =bss_start
    ldr r1, =bss_end
    movs r2, #0
1:  cmp r0, r1
    bhs 2f
    str r2, [r0], #4
    b 1b
2:  bl main
.thumb_func
board_exit:
    /* Semihosting's SYS_EXIT_EXTENDED, with the reason ADP_Stopped_ApplicationExit. */
    mov r1, r0
    ldr r0, =0x20026
    push {r0, r1}
    mov r1, sp
    movs r0, #0x20
    bkpt 0xab
3:  b 3b
.ltorg
