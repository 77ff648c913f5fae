//! The handshake that opens a connection, and the table of hosts that rank 0 sends.
#![no_main]

use amring_fuzz::Edit;

libfuzzer_sys::fuzz_target!(|input: (bool, [Vec<Edit>; 4], Vec<u8>)| {
    let (is_local, edits, topology) = input;
    amring::fuzzing::handshake(is_local, |step, bytes| edits[step].iter().for_each(|edit| edit.apply(bytes)));
    amring::fuzzing::topology(&topology);
});
