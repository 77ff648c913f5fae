/* The board's own script defines reset_at, code_at and shared_ram. The host sees that RAM as a file. */
ENTRY(_start)

stack_top = shared_ram + 4M;
window_start = shared_ram + 8M;
window_end = window_start + 1M;

PHDRS { start PT_LOAD; code PT_LOAD; data PT_LOAD; }

SECTIONS {
  .start reset_at : { KEEP(*(.start)) } :start
  .text code_at : { *(.text .text.*) } :code
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
  .data shared_ram + 5M : { *(.data .data.* .sdata .sdata.* .got) } :data
  .bss (NOLOAD) : ALIGN(16) { bss_start = .; *(.bss .bss.* .sbss .sbss.*) . = ALIGN(16); bss_end = .; }
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .ARM.exidx .ARM.exidx.* .ARM.extab.*) }
}
