//! The wire format, byte for byte.

use super::link::End;
use crate::Peer;
use crate::driver::Lane;
use crate::reliable::checksum::checksum;
use crate::reliable::{Config, Rejected};
use std::vec::Vec;

const CONFIG: Config =
    Config { send_bytes: 512, receive_bytes: 512, checksum: false, origin: 0x0100_0000, ..Config::new(16) };

#[rustfmt::skip]
const DATA: [u8; 64] = [
    0xa1, 0, 32, 0,  1, 0, 0, 1,  0, 0, 0, 1,  0, 0, 0, 1,
    0, 0, 0, 1,  0, 2, 0, 1,  0, 0, 0, 1,  0, 2, 0, 1,
    2, 7, 0, 16,  2, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    b'h', b'i', 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
];

fn next(end: &mut End, now: u64) -> Option<Vec<u8>> {
    let mut buffer = [0; 128];
    end.connection.transmit(now, &mut buffer).map(|len| buffer[..len].to_vec())
}

fn changed(at: usize, byte: u8) -> [u8; 64] {
    let mut bytes = DATA;
    bytes[at] = byte;
    bytes
}

#[test]
fn data_and_then_a_probe() {
    let mut end = End::new(&CONFIG);
    end.send(Lane::Reply, b"hi");
    assert_eq!(next(&mut end, 0).unwrap(), DATA);
    let overdue = end.connection.next_deadline().unwrap();
    let probe = [&[0xa2, 0, 0, 0, 2, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0], &DATA[16..32]].concat();
    assert_eq!((next(&mut end, overdue - 1), next(&mut end, overdue)), (None, Some(probe)));
}

#[test]
fn an_acknowledgement_with_a_run() {
    let mut end = End::new(&CONFIG);
    end.connection.receive(0, &changed(12, 0x40)).unwrap();
    #[rustfmt::skip]
    assert_eq!(next(&mut end, 0).unwrap(), [
        0xa0, 0x10, 0, 0,  1, 0, 0, 1,  1, 0, 0, 1,  0, 0, 0, 0,
        0, 0, 0, 1,  0, 2, 0, 1,  0, 0, 0, 1,  0, 2, 0, 1,
        0x40, 0, 0, 1,  0x60, 0, 0, 1,
    ]);
}

#[test]
fn the_checksum_is_crc_32c_of_all_before_it() {
    assert_eq!(checksum(b"123456789"), [0x83, 0x92, 0x06, 0xe3]);
    let mut end = End::new(&Config { checksum: true, ..CONFIG });
    end.send(Lane::Reply, b"hi");
    assert_eq!(next(&mut end, 0).unwrap(), [&DATA[..], &checksum(&DATA)].concat());
    assert_eq!(end.connection.receive(0, &[&DATA[..], &[0; 4]].concat()), Err(Rejected::Damaged));
}

#[test]
fn each_field_is_checked() {
    let mut end = End::new(&CONFIG);
    for (at, byte) in [(0, 0xb1), (0, 0xa5), (1, 1), (1, 0xf0), (2, 31)] {
        assert_eq!(end.connection.receive(0, &changed(at, byte)), Err(Rejected::Malformed), "{at}");
    }
    for (at, byte) in [(7, 0), (8, 1), (13, 2), (16, 1), (23, 0x7f), (24, 1)] {
        assert_eq!(end.connection.receive(0, &changed(at, byte)), Err(Rejected::Foreign), "{at}");
    }
    assert!(end.connection.batch(Peer(0), Lane::Reply).is_none());
    end.connection.receive(0, &DATA).unwrap();
    assert_eq!(end.connection.batch(Peer(0), Lane::Reply).unwrap().frames.len(), 32);
}

#[test]
fn bytes_that_are_no_frames_garble_the_lane() {
    let mut end = End::new(&CONFIG);
    for position in (0..=224).step_by(32) {
        let mut bytes = changed(12, position);
        bytes[32..].fill(0);
        end.connection.receive(0, &bytes).unwrap();
    }
    assert!(end.connection.is_garbled() && end.connection.batch(Peer(0), Lane::Reply).is_none());
}
