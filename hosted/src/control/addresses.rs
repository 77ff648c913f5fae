//! Where every rank listens for TCP.
//!
//! A rank uses one port on all its addresses, and a host's ranks have the same addresses. So the table is six
//! bytes for each rank, followed by each distinct list of addresses as a line of text.

use crate::control::connection::listen_on;
use crate::launch::bootstrap::{Bootstrap, Outcome, another_version};
use crate::sys::error::{Doing, StartError};
use amring_core::Rank;
use rustix::io::Errno;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How often to take another port because the last one was in use on some address.
const PORTS_TRIED_MAX: usize = 100;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
struct Entry {
    list: u32,
    port: u16,
}

#[derive(Default)]
pub(crate) struct AddressTable {
    entries: Vec<Entry>,
    lists: Vec<Vec<IpAddr>>,
}

/// Listens on one port of loopback and of each of `outside`. An address that cannot have a listener, such as an
/// IPv6 one that is still tentative, is left out unless all are.
fn listen(outside: &[IpAddr]) -> Result<Vec<(OwnedFd, SocketAddr)>, StartError> {
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    'ports: for _ in 0..PORTS_TRIED_MAX {
        let (mut listeners, mut failure) = (Vec::<(OwnedFd, SocketAddr)>::new(), None);
        for &address in outside.iter().chain(&loopback) {
            let lacks_outside = listeners.is_empty() && !outside.is_empty();
            if address.is_loopback()
                && (lacks_outside || listeners.iter().any(|(_, own)| own.ip().is_loopback()))
            {
                break;
            }
            match listen_on(SocketAddr::new(address, listeners.first().map_or(0, |(_, own)| own.port()))) {
                Ok(listener) => listeners.push(listener),
                Err(Errno::ADDRINUSE) => continue 'ports,
                Err(error) => failure = failure.or(Some((address, error))),
            }
        }
        return match failure {
            Some((address, error)) if listeners.is_empty() => {
                Err(error).doing(format_args!("listen on {address}"))
            }
            _ => Ok(listeners),
        };
    }
    Err(Errno::ADDRINUSE).doing("find a port that is free on all of this host's addresses")
}

/// Each value is a rank's port, and then its list.
fn tabulate(values: &[Vec<u8>]) -> Outcome {
    let (mut entries, mut lines, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
    for (rank, value) in (0..).zip(values) {
        let (port, addresses) = u16::read_from_prefix(value).map_err(|_| another_version(Rank(rank)))?;
        let list = *numbers.entry(addresses).or_insert_with(|| {
            lines.push(addresses);
            lines.len() as u32 - 1
        });
        entries.push(Entry { list, port });
    }
    Ok([entries.as_bytes(), &lines.join(&b'\n')].concat())
}

impl AddressTable {
    /// Adds this rank's TCP listeners to `listeners`, and learns every rank's addresses.
    pub fn exchange(
        bootstrap: &mut dyn Bootstrap,
        outside: Result<Vec<IpAddr>, StartError>,
        listeners: &mut Vec<OwnedFd>,
    ) -> Result<Self, StartError> {
        let own = outside.and_then(|outside| listen(&outside)).map(|own| {
            let list: Vec<String> = own.iter().map(|(_, address)| address.ip().to_string()).collect();
            let port = own[0].1.port();
            listeners.extend(own.into_iter().map(|(listener, _)| listener));
            [port.as_bytes(), list.join(" ").as_bytes()].concat()
        });
        let me = bootstrap.rank();
        let own = own.map_err(|why| StartError::new(format!("rank {me} could not join: {why}")));
        let table = bootstrap.reduce(own, tabulate)?;
        Self::parse(&table, bootstrap.size()).ok_or_else(|| another_version(Rank(0)))
    }

    fn parse(table: &[u8], size: u32) -> Option<Self> {
        let (entries, text) = <[Entry]>::ref_from_prefix_with_elems(table, size as usize).ok()?;
        let list = |line: &str| line.split(' ').map(|address| address.parse().ok()).collect();
        Some(Self {
            entries: entries.into(),
            lists: str::from_utf8(text).ok()?.lines().map(list).collect::<Option<_>>()?,
        })
    }

    pub fn of(&self, rank: Rank) -> Vec<SocketAddr> {
        let Some(&Entry { list, port }) = self.entries.get(rank.index()) else { return Vec::new() };
        self.lists
            .get(list as usize)
            .into_iter()
            .flatten()
            .map(|&address| SocketAddr::new(address, port))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_its_addresses_in_the_table_once_wherever_its_ranks_are() {
        let hosts = ["10.0.0.1 fd00::1", "10.0.0.2"];
        let values: Vec<_> = (0..1000u16)
            .map(|rank| [rank.as_bytes(), hosts[rank as usize % 2].as_bytes()].concat())
            .collect();
        let bytes = tabulate(&values).unwrap();
        assert_eq!(bytes.len(), 6 * 1000 + hosts.join("\n").len());
        let table = AddressTable::parse(&bytes, 1000).unwrap();
        assert_eq!(
            format!("{:?}", [998, 999].map(|rank| table.of(Rank(rank)))),
            "[[10.0.0.1:998, [fd00::1]:998], [10.0.0.2:999]]"
        );
    }
}
