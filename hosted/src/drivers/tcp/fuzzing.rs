//! The driver alone, for `tests/fuzz`.

use super::Tcp;
use super::control_handler::TcpControlHandler;
use crate::control::{ControlHandle, ControlHandler};
use amring_core::Peer;
use amring_core::driver::Guarded;
use std::os::fd::OwnedFd;

/// A driver whose one connection is `socket`, which does not block and stays open.
pub fn tcp(peer: Peer, socket: OwnedFd) -> Guarded<impl amring_core::driver::Channel> {
    let control = ControlHandle::alone().unwrap();
    control.resolve(amring_core::Name { endpoint: 1, ..control.me() }).unwrap();
    let mut tcp = Tcp::new(&control, 30);
    TcpControlHandler::new(&tcp.shared, tcp.news.clone(), 30).stream(peer, socket).unwrap();
    assert!(tcp.next_event().is_none());
    tcp.into()
}
