/* qemu-system-arm -M mps2-an386 */
shared_ram = 0x21000000;
reset_at = 0;
code_at = 0x400;
