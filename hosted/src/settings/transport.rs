//! The drivers that a user can name.

use std::fmt;
use std::str::FromStr;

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
