//! One link alone, for `tests/fuzz`.

use super::envelope::{self, Label};
use super::gso_batch::{Destination, GsoBatch};
use super::link::{Flush, Link};
use super::socket::Socket;
use amring_core::driver::{Lane, Meters, TxBuffer};
use amring_core::reliable::Config;
use std::sync::Arc;

/// Gives each read to a link that has frames to send, which go to its own socket.
pub fn udp(reads: impl Iterator<Item = Vec<u8>>) {
    let (socket, label) = (Arc::new(Socket::new(false).unwrap()), Label { key: [0; 8], slot: 0 });
    let mut gso_batch = GsoBatch::new(socket.clone()).unwrap();
    let (mut link, mut tx_buffer) =
        (Link::new(&Config { checksum: false, ..Config::new(2048) }).unwrap(), TxBuffer::closed());
    link.open(Destination { address: socket.address(None, socket.port()), label }, 1000);
    link.connection.reserve(Lane::Request, 2048, &mut tx_buffer);
    link.connection.publish(Lane::Request, tx_buffer.cursor().wrapping_add(2048));
    for (now, read) in (0..).step_by(700_000).zip(reads) {
        link.pump(now, Flush::All, &mut gso_batch, &Meters::default());
        gso_batch.send();
        for (envelope, body) in envelope::open(&read).flatten() {
            link.take(now, envelope.kind, body, &mut gso_batch);
        }
        link.reschedule();
    }
}
