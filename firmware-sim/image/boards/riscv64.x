/* qemu-system-riscv64 -M virt. The code is in its flash, from where the symbols of defmt, near zero, are in reach. */
shared_ram = 0x80000000;
reset_at = 0x80000000;
code_at = 0x20000000;
