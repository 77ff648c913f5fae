//! A board's first serial port, as an `embedded-io` one.

use core::convert::Infallible;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};

/// The addresses of a UART's registers, of which only the low bytes are used.
pub struct Uart {
    pub(crate) data: usize,
    pub(crate) status: usize,
    /// A mask for the status, and what it leaves when a byte can be read.
    pub(crate) readable: (u8, u8),
    pub(crate) writable: (u8, u8),
    /// A register, and what starts the port when stored there.
    pub(crate) enable: (usize, u8),
}

fn load(register: usize) -> u8 {
    // SAFETY: every address here is one of the board's UART registers.
    unsafe { (register as *const u8).read_volatile() }
}

fn store(register: usize, value: u8) {
    // SAFETY: as in `load`.
    unsafe { (register as *mut u8).write_volatile(value) }
}

impl Uart {
    /// Starts the port.
    pub fn open() -> Self {
        let uart = crate::board::UART;
        store(uart.enable.0, uart.enable.1);
        // QEMU looks again at input that came before the port had started only once this has been read.
        load(uart.data);
        uart
    }

    fn is(&self, (mask, value): (u8, u8)) -> bool {
        load(self.status) & mask == value
    }

    /// Waits for the first of up to `len` bytes, and then takes those for which the port is ready.
    fn each(&self, ready: (u8, u8), len: usize, visit: impl FnMut(usize)) -> Result<usize, Infallible> {
        while len > 0 && !self.is(ready) {}
        Ok((0..len).take_while(|_| self.is(ready)).map(visit).fold(0, |count, ()| count + 1))
    }
}

impl ErrorType for Uart {
    type Error = Infallible;
}

impl ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.is(self.readable))
    }
}

impl WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.is(self.writable))
    }
}

impl Read for Uart {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Infallible> {
        self.each(self.readable, bytes.len(), |at| bytes[at] = load(self.data))
    }
}

impl Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.each(self.writable, bytes.len(), |at| store(self.data, bytes[at]))
    }

    /// The emulator passes each byte on as it is stored.
    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
