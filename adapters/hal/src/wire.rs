//! Byte streams, which may lose, change or invent bytes.

use embedded_hal::spi::SpiDevice;
use embedded_io::{Error, ErrorKind, Read, ReadReady, Write, WriteReady};

/// How many bytes one exchange moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    /// From the start of `outgoing`.
    pub sent: usize,
    /// To the start of `incoming`.
    pub received: usize,
}

/// The wire is gone for good, so the peer is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

/// A stream of bytes in each direction.
pub trait Wire: Send {
    /// Moves what it can without waiting for the other end. `outgoing` may be empty.
    fn exchange(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<Moved, Broken>;
}

/// An `embedded-io` port. The end of its input or of its connection breaks the wire; any other error, such
/// as an overrun, is noise.
pub struct Serial<P>(pub P);

impl<P: Read + ReadReady + Write + WriteReady + Send> Wire for Serial<P> {
    fn exchange(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<Moved, Broken> {
        // Input first, so that what arrived before a break is not lost with it.
        let received = match self.0.read_ready() {
            Ok(true) => bytes(self.0.read(incoming)),
            not_ready => not_ready.map_or_else(noise, |_| Ok(0)),
        }?;
        let sent = match self.0.write_ready() {
            Ok(true) if !outgoing.is_empty() => bytes(self.0.write(outgoing)),
            not_ready => not_ready.map_or_else(noise, |_| Ok(0)),
        };
        Ok(Moved { sent: if received > 0 { sent.unwrap_or(0) } else { sent? }, received })
    }
}

fn bytes(result: Result<usize, impl Error>) -> Result<usize, Broken> {
    result.map_or_else(noise, |bytes| if bytes == 0 { Err(Broken) } else { Ok(bytes) })
}

fn noise(error: impl Error) -> Result<usize, Broken> {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected};
    match error.kind() {
        BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected => Err(Broken),
        _ => Ok(0),
    }
}

/// The controller's end of an SPI bus. Every poll clocks the bus, with zeros if there is nothing to send,
/// since only that lets the peripheral speak. A failed transaction is noise.
///
/// A peripheral that runs dry inside a packet spoils it, so its queue holds at least
/// [`PACKET_BYTES_MAX`](crate::PACKET_BYTES_MAX).
pub struct Spi<D>(pub D);

impl<D: SpiDevice + Send> Wire for Spi<D> {
    fn exchange(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<Moved, Broken> {
        let sent = outgoing.len().min(incoming.len());
        incoming[..sent].copy_from_slice(&outgoing[..sent]);
        incoming[sent..].fill(0);
        let received = self.0.transfer_in_place(incoming).map_or(0, |()| incoming.len());
        Ok(Moved { sent, received })
    }
}
