/* qemu-system-aarch64 -M virt, which puts a device tree at the start of RAM */
shared_ram = 0x40000000;
reset_at = 0x40200000;
code_at = 0x40201000;
