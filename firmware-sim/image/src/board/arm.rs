//! The MPS2 AN386 board: a Cortex-M4, which has no cache.

use crate::uart::Uart;
use amring_core::Span;
use core::sync::atomic::{AtomicU32, Ordering, fence};

core::arch::global_asm!(include_str!("../../boards/arm.s"), options(raw));

/// Nanoseconds since reset. It loses time if it is not called for 171 s, but never runs backwards.
pub fn now() -> u64 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    static WRAPS: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the FPGA's `COUNTER` register, which counts at 25 MHz.
    let ticks = unsafe { (0x4002_8018 as *const u32).read_volatile() };
    let wraps = WRAPS.load(Ordering::Relaxed) + u32::from(ticks < LAST.load(Ordering::Relaxed));
    LAST.store(ticks, Ordering::Relaxed);
    WRAPS.store(wraps, Ordering::Relaxed);
    40 * (u64::from(wraps) << 32 | u64::from(ticks))
}

pub fn invalidate(_span: Span) {}

pub fn write_back(_span: Span) {
    fence(Ordering::Release);
}

/// A CMSDK APB UART.
pub const UART: Uart = Uart {
    data: 0x4000_4000,
    status: 0x4000_4004,
    readable: (0x02, 0x02),
    writable: (0x01, 0),
    // The control register: turn the transmitter and the receiver on.
    enable: (0x4000_4008, 0x03),
};
