//! QEMU's Arm `virt` machine with a Cortex-A72. The emulator has no cache, but the instructions that a
//! cached window needs are here.

use crate::uart::Uart;
use amring_core::Span;
use core::arch::{asm, global_asm};

global_asm!(include_str!("../../boards/aarch64.s"), options(raw));

const LINE_BYTES: usize = 64;

/// Nanoseconds since reset.
pub fn now() -> u64 {
    let (ticks, hertz): (u64, u64);
    // SAFETY: it reads the generic timer.
    unsafe { asm!("mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) hertz) };
    ticks / hertz * 1_000_000_000 + ticks % hertz * 1_000_000_000 / hertz
}

/// Writes back what is dirty and then discards the lines, which serves both hooks.
pub fn write_back(span: Span) {
    let start = span.as_ptr().addr();
    for line in (start & !(LINE_BYTES - 1)..start + span.len()).step_by(LINE_BYTES) {
        // SAFETY: it loses no store.
        unsafe { asm!("dc civac, {}", in(reg) line) };
    }
    // SAFETY: it only waits.
    unsafe { asm!("dsb sy") };
}

pub use write_back as invalidate;

/// A PL011, which the emulator runs from reset.
pub const UART: Uart = Uart {
    data: 0x0900_0000,
    status: 0x0900_0018,
    readable: (0x10, 0),
    writable: (0x20, 0),
    // The line control register: eight bits, and the queues on.
    enable: (0x0900_002c, 0x70),
};
