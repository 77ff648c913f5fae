//! Talking to firmware through a memory window.
//!
//! [`open`] gives an endpoint of its own, in which this process is [`HOST`] and the firmware [`DEVICE`].
//! A rank uses it beside its job's endpoint: the firmware is in no team, and forwards nothing.
//!
//! ```no_run
//! use amring::{Handler, device};
//!
//! let mut nic = device::open("/sys/bus/pci/devices/0000:03:00.0/resource2", Default::default())?;
//! nic.request(device::DEVICE, Handler::<u32>::at(0).short(&42))?;
//! nic.flush(device::DEVICE)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod hooks;
mod inspection;
mod mapping;
mod platform;

pub use amring_core::nic::{DEVICE, HOST, Inspection, Loss};
pub use inspection::save;

use crate::sys::error::{Doing, StartError};
use crate::sys::waiter::Waiter;
use amring_core::nic::{Offer, Refusal, WindowTransport};
use amring_core::{Config, Endpoint, Storage, TransferConfig};
use hooks::HostHooks;
use mapping::Mapping;
use platform::Process;
use std::alloc::System;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// Where a window lies in its file, and how the device is woken and watched.
pub struct Options {
    /// Where the window starts: a multiple of the page size.
    pub offset: u64,
    /// Its length. By default the rest of the file, so a character device needs it.
    pub bytes: Option<usize>,
    /// How long [`open`] waits for the firmware to start. By default 10 s.
    pub start_timeout: Duration,
    /// How long the firmware may go without polling before it counts as lost. By default 10 s.
    pub silence_max: Option<Duration>,
    /// Wakes the firmware, as by a store to a register. By default the firmware must poll.
    pub doorbell: Option<Box<dyn FnMut() + Send>>,
    /// An eventfd that the firmware's doorbell signals, as VFIO offers. It is made non-blocking. By default
    /// a sleeping host looks at the window four times a millisecond.
    pub interrupt: Option<OwnedFd>,
    /// Hears why the firmware is lost. By default that is a line on standard error.
    pub on_loss: Option<Box<dyn FnMut(Loss) + Send>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            offset: 0,
            bytes: None,
            start_timeout: Duration::from_secs(10),
            silence_max: Some(Duration::from_secs(10)),
            doorbell: None,
            interrupt: None,
            on_loss: None,
        }
    }
}

/// Maps the window in the file or device at `path`, and joins the firmware behind it. A window has one host
/// at a time, and its file must not shrink meanwhile.
///
/// The endpoint has messages, transfers, counters and variables, and no collectives. Once the firmware stops, resets
/// or falls silent, operations on it fail with [`PeerLost`](crate::Error::PeerLost); drop the endpoint and
/// open the window again to reach its next start. Dropping the endpoint tells the firmware.
pub fn open(path: impl AsRef<Path>, options: Options) -> Result<Endpoint, StartError> {
    let name = format!("the window in {}", path.as_ref().display());
    let mapping =
        Mapping::open(path.as_ref(), options.offset, options.bytes).doing(format_args!("map {name}"))?;
    let (window, deadline) = (mapping.span(), Instant::now().checked_add(options.start_timeout));
    let waiter = Waiter::new()?;
    let mut hooks = HostHooks::new(name.clone(), mapping, options, &waiter)?;
    let offer = loop {
        match Offer::find(window, &mut hooks) {
            Ok(offer) => break offer,
            Err(Refusal::Absent | Refusal::Taken) if deadline.is_none_or(|end| Instant::now() < end) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(refusal) => return Err(StartError::new(format!("could not use {name}: {refusal}"))),
        }
    };
    let platform = Process { waiter, origin: Instant::now() };
    let mut storage = Storage::heap(&System);
    let transport = WindowTransport::host(&mut storage, offer, hooks)?;
    let mut endpoint = Endpoint::new(storage, &Config::new(HOST, 2), transport, platform)?;
    endpoint.enable_transfers(&TransferConfig::default())?;
    endpoint.enable_variables(&Default::default())?;
    Ok(endpoint)
}
