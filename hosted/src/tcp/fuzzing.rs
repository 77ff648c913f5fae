//! The driver alone, for `tests/fuzz`.

use super::Tcp;
use super::agent::TcpAgent;
use crate::mesh::{Agent, Port};
use amring_core::Peer;
use amring_core::driver::Guarded;
use std::os::fd::OwnedFd;

/// A driver whose one connection is `socket`, which does not block and stays open.
pub fn tcp(peer: Peer, socket: OwnedFd) -> Guarded<impl amring_core::driver::Channel> {
    let port = Port::alone().unwrap();
    port.resolve(amring_core::Name { endpoint: 1, ..port.me() }).unwrap();
    let mut tcp = Tcp::new(&port, 30);
    TcpAgent::new(&tcp.shared, tcp.news.clone(), 30).stream(peer, socket).unwrap();
    assert!(tcp.next_event().is_none());
    tcp.into()
}
