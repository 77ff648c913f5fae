//! The C firmware's hooks, and the little that else stands for a board.

use amring_core::driver::{Awaited, Idle, Platform};
use amring_core::{Fault, Span, nic};
use core::ffi::c_void;

/// `amring_nic_config`.
#[repr(C)]
pub struct Config {
    pub window: *mut u8,
    pub window_bytes: usize,
    pub ring_bytes: usize,
    pub payload_bytes_max: usize,
    pub handlers_max: usize,
    pub hooks: Hooks,
}

type CacheHook = Option<unsafe extern "C" fn(*mut c_void, *mut u8, usize)>;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hooks {
    context: *mut c_void,
    invalidate: CacheHook,
    write_back: CacheHook,
    ring_doorbell: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the header lets one core at a time use an `amring_nic`.
unsafe impl Send for Hooks {}

impl Hooks {
    fn call(&self, hook: CacheHook, span: Span) {
        // SAFETY: the caller configured this hook with this context.
        hook.into_iter().for_each(|hook| unsafe { hook(self.context, span.as_ptr(), span.len()) });
    }
}

impl nic::Hooks for Hooks {
    fn invalidate(&mut self, span: Span) {
        self.call(self.invalidate, span);
    }

    fn write_back(&mut self, span: Span) {
        self.call(self.write_back, span);
    }

    fn ring_doorbell(&mut self) {
        // SAFETY: as in `call`.
        self.ring_doorbell.into_iter().for_each(|hook| unsafe { hook(self.context) });
    }
}

/// No C call waits, reads a clock or leaves a fault unhandled, so only a bug reaches any of this.
pub struct Trap;

impl Platform for Trap {
    fn now(&self) -> u64 {
        trap()
    }

    fn idle(&mut self, _round: u32) -> Idle {
        trap()
    }

    fn sleep(&mut self, _awaited: Awaited, _timeout_ns: Option<u64>) {
        trap()
    }

    fn abort(&mut self, _status: u8, _fault: Option<&Fault>) -> ! {
        trap()
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    trap()
}

/// Hands over to the firmware's own handler of undefined instructions.
fn trap() -> ! {
    // SAFETY: it never returns.
    unsafe {
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        core::arch::asm!("unimp", options(noreturn));
        #[cfg(any(target_arch = "arm", target_arch = "aarch64"))]
        core::arch::asm!("udf #0", options(noreturn));
    }
}
