//! The drivers that a user can name, and whether this host has them.

use crate::{shm, tcp, udp, verbs};
use amring_core::Capabilities;
use amring_core::driver::Loopback;
use std::fmt;
use std::str::FromStr;

/// The longest Medium payload, on every hosted driver.
pub(crate) const PAYLOAD_BYTES_MAX: usize = 64 << 10;

/// Which driver carries a job's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportChoice {
    /// The fastest that reaches each peer.
    Auto,
    /// Private memory, for a job of one rank with one endpoint.
    Loopback,
    /// Shared memory.
    Shm,
    /// TCP, even between ranks on one host.
    Tcp,
    /// UDP, between all ranks.
    Udp,
    /// InfiniBand or RoCE, between all ranks.
    Verbs,
}

impl TransportChoice {
    /// Every choice, with its name.
    pub const ALL: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("loopback", Self::Loopback),
        ("shm", Self::Shm),
        ("tcp", Self::Tcp),
        ("udp", Self::Udp),
        ("verbs", Self::Verbs),
    ];
}

impl FromStr for TransportChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || Self::ALL.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        found.map(|&(_, choice)| choice).ok_or_else(|| format!("one of {}", names()))
    }
}

impl fmt::Display for TransportChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL.iter().find(|(_, choice)| choice == self).map_or("", |(name, _)| name))
    }
}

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
    let trial = verbs::Trial::new(settings);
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
            capabilities: verbs::describe(trial.as_ref().is_ok_and(verbs::Trial::has_atomics)),
            reaches: "ranks on its fabric",
            device: trial.as_ref().ok().map(verbs::Trial::describe),
            unavailable: trial.err().map(|error| error.to_string()),
        },
    ]
}
