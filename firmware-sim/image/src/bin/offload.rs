//! The key-value store behind a window.
#![no_std]
#![no_main]

use amring_core::nic::{self, WindowTransport};
use amring_core::{Endpoint, Error};
use amring_image::{Arena, Board, GEOMETRY, store, window};

static ARENA: Arena<{ 64 << 10 }> = Arena::new();

amring_image::entry!(run);

fn run() -> Result<(), Error> {
    let mut storage = ARENA.storage();
    let transport = WindowTransport::device(&mut storage, window(), GEOMETRY, Board)?;
    store::serve(Endpoint::new_static(storage, &nic::CONFIG, transport, Board)?)
}
