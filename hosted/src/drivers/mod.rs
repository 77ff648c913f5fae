//! The drivers, each in a folder, and the table that lists them.
//!
//! `net` has what the drivers that reach other hosts share. The `router` joins one of those to shared memory.

pub(crate) mod net;
pub(crate) mod router;
pub(crate) mod shm;
pub(crate) mod tcp;
pub(crate) mod udp;
pub(crate) mod verbs;

use crate::control::Topic;
use amring_core::Capabilities;
use amring_core::driver::Loopback;

/// The longest Medium payload, on every hosted driver.
pub(crate) const PAYLOAD_BYTES_MAX: usize = 64 << 10;

/// What marks each driver's control messages.
const SHM_TOPIC: Topic = Topic::of_driver(0);
const TCP_TOPIC: Topic = Topic::of_driver(1);
const UDP_TOPIC: Topic = Topic::of_driver(2);
const VERBS_TOPIC: Topic = Topic::of_driver(3);

/// A driver, as found on this host.
#[derive(Clone, Debug)]
pub struct TransportReport {
    /// Its name, limits and features.
    pub capabilities: Capabilities,
    /// Which peers it reaches.
    pub reaches: &'static str,
    /// Why it cannot be used here, if it cannot.
    pub unavailable: Option<String>,
    /// The device that it would use, if it has a choice.
    pub device: Option<String>,
}

/// Tries each driver on this host, under `settings`.
pub fn transports(settings: &crate::settings::Settings) -> Vec<TransportReport> {
    let probe = verbs::Probe::new(settings);
    vec![
        TransportReport {
            capabilities: Loopback::describe(PAYLOAD_BYTES_MAX),
            reaches: "the only rank of a job",
            unavailable: None,
            device: None,
        },
        TransportReport {
            capabilities: shm::describe(settings.direct),
            reaches: "ranks on this host",
            unavailable: shm::probe(1, settings).err().map(|error| error.to_string()),
            device: None,
        },
        TransportReport {
            capabilities: tcp::CAPABILITIES,
            reaches: "ranks on any host",
            unavailable: tcp::probe().err().map(|error| error.to_string()),
            device: None,
        },
        TransportReport {
            capabilities: udp::CAPABILITIES,
            reaches: "ranks on any host",
            unavailable: udp::probe().err().map(|error| error.to_string()),
            device: None,
        },
        TransportReport {
            capabilities: verbs::describe(probe.as_ref().is_ok_and(verbs::Probe::has_atomics)),
            reaches: "ranks on its fabric",
            device: probe.as_ref().ok().map(verbs::Probe::describe),
            unavailable: probe.err().map(|error| error.to_string()),
        },
    ]
}
