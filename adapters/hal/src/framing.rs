//! Datagrams in a stream of bytes: each is a packet of a zero, its COBS encoding, and another zero.

/// Short, so that one damaged byte costs little.
const DATAGRAM_BYTES_MAX: usize = 192;
const ENCODED_BYTES_MAX: usize = cobs::max_encoding_length(DATAGRAM_BYTES_MAX);

/// The most bytes that one packet takes on the wire.
pub const PACKET_BYTES_MAX: usize = ENCODED_BYTES_MAX + 2;

/// The packet that is being sent.
pub(crate) struct Encoder {
    packet: [u8; PACKET_BYTES_MAX],
    sent: usize,
    len: usize,
}

impl Encoder {
    pub const EMPTY: Self = Self { packet: [0; PACKET_BYTES_MAX], sent: 0, len: 0 };

    /// What is left of the packet. If nothing is, `next` may write another datagram and give its length.
    pub fn unsent(&mut self, next: impl FnOnce(&mut [u8]) -> Option<usize>) -> &[u8] {
        if self.sent == self.len {
            let mut datagram = [0; DATAGRAM_BYTES_MAX];
            (self.sent, self.len) = (0, 0);
            if let Some(len) = next(&mut datagram) {
                self.len = cobs::encode_including_sentinels(&datagram[..len], &mut self.packet);
            }
        }
        &self.packet[self.sent..self.len]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.sent += bytes;
    }
}

/// The packet that is arriving.
pub(crate) struct Decoder {
    encoded: [u8; ENCODED_BYTES_MAX],
    /// Bytes since the last zero, which may be more than fit.
    len: usize,
}

impl Decoder {
    pub const EMPTY: Self = Self { encoded: [0; ENCODED_BYTES_MAX], len: 0 };

    /// The datagram that `byte` completes, if any. Its checksum has yet to be checked.
    pub fn push(&mut self, byte: u8) -> Option<&[u8]> {
        if byte != 0 {
            if let Some(place) = self.encoded.get_mut(self.len) {
                *place = byte;
            }
            self.len = self.len.saturating_add(1);
            return None;
        }
        let encoded =
            self.encoded.get_mut(..core::mem::take(&mut self.len)).filter(|bytes| !bytes.is_empty())?;
        let len = cobs::decode_in_place(encoded).ok()?;
        Some(&encoded[..len])
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use std::vec::Vec;

    fn packet(datagram: &[u8]) -> Vec<u8> {
        let write = |buffer: &mut [u8]| {
            buffer[..datagram.len()].copy_from_slice(datagram);
            Some(datagram.len())
        };
        { Encoder::EMPTY }.unsent(write).to_vec()
    }

    #[test]
    fn the_encoding_is_pinned() {
        assert_eq!(packet(&[0x11, 0x22, 0, 0x33]), [0, 3, 0x11, 0x22, 2, 0x33, 0]);
    }

    #[test]
    fn the_first_packet_after_any_noise_is_found() {
        let (mut random, mut decoder) = (fastrand::Rng::with_seed(1), Decoder::EMPTY);
        for round in 0..2000 {
            let least = (round % 2) as u8;
            for _ in 0..random.usize(..2 * PACKET_BYTES_MAX) {
                decoder.push(random.u8(least..));
            }
            let datagram: Vec<u8> = (0..=round % DATAGRAM_BYTES_MAX).map(|_| random.u8(least..4)).collect();
            let last = packet(&datagram)
                .into_iter()
                .map(|byte| decoder.push(byte).map(<[u8]>::to_vec))
                .fold(None, |_, last| last);
            assert_eq!(last, Some(datagram));
        }
    }
}
