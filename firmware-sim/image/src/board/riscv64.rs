//! QEMU's RISC-V `virt` machine, whose memory is coherent.

use crate::uart::Uart;
use amring_core::Span;
use core::sync::atomic::{Ordering, fence};

core::arch::global_asm!(include_str!("../../boards/riscv64.s"), options(raw));

/// Nanoseconds since reset.
pub fn now() -> u64 {
    // SAFETY: the interruptor's `mtime` register, which counts at 10 MHz.
    100 * unsafe { (0x0200_bff8 as *const u64).read_volatile() }
}

pub fn invalidate(_span: Span) {}

pub fn write_back(_span: Span) {
    fence(Ordering::Release);
}

/// A 16550.
pub const UART: Uart = Uart {
    data: 0x1000_0000,
    status: 0x1000_0005,
    readable: (0x01, 0x01),
    writable: (0x20, 0x20),
    // The FIFO control register: turn the queues on.
    enable: (0x1000_0002, 0x01),
};
