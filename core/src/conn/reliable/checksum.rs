//! CRC-32C, the Castagnoli polynomial, from a table of 1 KiB.

pub(super) const CHECKSUM_BYTES: usize = 4;

static TABLE: [u32; 256] = {
    let mut table = [0; 256];
    let mut step = 0;
    while step < 256 * 8 {
        let crc = if step % 8 == 0 { step as u32 / 8 } else { table[step / 8] };
        table[step / 8] = (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
        step += 1;
    }
    table
};

pub(super) fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let crc = bytes.iter().fold(!0, |crc: u32, &byte| (crc >> 8) ^ TABLE[usize::from(crc as u8 ^ byte)]);
    (!crc).to_le_bytes()
}
