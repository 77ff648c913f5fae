//! The host's end of the emulator's serial port. It damages some bytes, so that the link has to recover.
#![allow(unsafe_code)]

use amring::driver::{Awaited, Idle, Platform};
use amring::nic::HOST;
use amring::{Config, Endpoint, Fault, Span, Storage, TransferConfig};
use amring_hal::{Broken, Link, LinkConfig, Moved, Wire};
use amring_offload::{SERIAL_BITS_PER_SECOND, SERIAL_PAYLOAD_BYTES};
use rustix::event::{PollFd, PollFlags, poll};
use std::error::Error;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// About one byte in so many is changed, in each direction.
const NOISE: u32 = 2000;

#[derive(Clone)]
struct Port {
    socket: Arc<UnixStream>,
    origin: Instant,
    random: fastrand::Rng,
}

pub fn open(path: &Path) -> Result<Endpoint, Box<dyn Error>> {
    let socket = UnixStream::connect(path)?;
    socket.set_nonblocking(true)?;
    let port = Port { socket: Arc::new(socket), origin: Instant::now(), random: fastrand::Rng::with_seed(1) };
    let config = LinkConfig::new(HOST, SERIAL_PAYLOAD_BYTES, SERIAL_BITS_PER_SECOND);
    let memory = vec![0u128; config.reliable.memory_bytes() / 16].leak();
    // SAFETY: it is leaked, and reached only through the span.
    let memory = unsafe { Span::new(memory.as_mut_ptr().cast(), size_of_val(memory)) };
    let (mut storage, clock) = (Storage::heap(&std::alloc::System), port.clone());
    let link = Link::new(&mut storage, &config, memory, port.clone(), move || clock.now())?;
    let mut endpoint = Endpoint::new(storage, &Config::new(HOST, 2), link, port)?;
    endpoint.enable_transfers(&TransferConfig::default())?;
    Ok(endpoint)
}

impl Port {
    fn damage(&mut self, bytes: &mut [u8]) {
        if !bytes.is_empty() && self.random.u32(..NOISE) < bytes.len() as u32 {
            bytes[self.random.usize(..bytes.len())] = self.random.u8(..);
        }
    }
}

fn moved(result: io::Result<usize>) -> Result<usize, Broken> {
    match result {
        Ok(bytes @ 1..) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
        _ => Err(Broken),
    }
}

impl Wire for Port {
    fn exchange(&mut self, outgoing: &[u8], incoming: &mut [u8]) -> Result<Moved, Broken> {
        let (received, mut outgoing) = (moved((&*self.socket).read(incoming))?, outgoing.to_vec());
        self.damage(&mut incoming[..received]);
        self.damage(&mut outgoing);
        let sent = if outgoing.is_empty() { 0 } else { moved((&*self.socket).write(&outgoing))? };
        Ok(Moved { sent, received })
    }
}

impl Platform for Port {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn idle(&mut self, _round: u32) -> Idle {
        Idle::Sleep
    }

    fn sleep(&mut self, _awaited: Awaited, timeout_ns: Option<u64>) {
        let timeout = timeout_ns.and_then(|nanoseconds| Duration::from_nanos(nanoseconds).try_into().ok());
        let _ = poll(&mut [PollFd::new(&*self.socket, PollFlags::IN)], timeout.as_ref());
    }

    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> ! {
        fault.into_iter().for_each(|fault| eprintln!("host: {fault}"));
        std::process::exit(status.into())
    }
}
