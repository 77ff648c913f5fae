//! What the targets share. Most join real endpoints by the driver under test, have them call each other,
//! and harm what passes between them. So the parsers see nearly right input, in states that expect it.

mod block;
mod calls;
mod device;

pub use block::Block;
pub use calls::{Call, play};

use amring::driver::{Awaited, Channel, Guarded, Idle, Platform, StoredDevice};
use amring::{CollectiveConfig, Config, Endpoint, Error, Fault, MemoryKind, Rank, Storage, TransferConfig};
use arbitrary::Arbitrary;

/// One step of a run, whose target decides what harm is.
#[derive(Arbitrary, Debug)]
pub enum Step<Harm> {
    Call {
        rank: u8,
        to: u8,
        call: Call,
    },
    /// Every rank starts it.
    Together(Call),
    Poll {
        rank: u8,
        budget: u8,
    },
    PollAll,
    Harm(Harm),
}

/// A change to some bytes.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Edit {
    Xor(u16, u8),
    Word(u16, u32),
    Add(u16, i16),
}

impl Edit {
    pub fn apply(self, bytes: &mut [u8]) {
        let (Self::Xor(at, _) | Self::Word(at, _) | Self::Add(at, _)) = self;
        let words = bytes.as_chunks_mut::<4>().0;
        let Some(index) = (usize::from(at) / 4).checked_rem(words.len()) else { return };
        let old = u32::from_le_bytes(words[index]);
        let new = match self {
            Self::Xor(_, bits) => old ^ u32::from(bits) << (8 * (at % 4)),
            Self::Word(_, word) => word,
            Self::Add(_, more) => old.wrapping_add_signed(more.into()),
        };
        words[index] = new.to_le_bytes();
    }
}

/// The platform of ranks that take turns on one thread, and so may never wait.
struct Turns;

impl Platform for Turns {
    fn now(&self) -> u64 {
        0
    }

    fn idle(&mut self, _round: u32) -> Idle {
        panic!("a call that does not block has blocked")
    }

    fn sleep(&mut self, _awaited: Awaited, _timeout_ns: Option<u64>) {}

    fn device(&mut self, _kind: MemoryKind, storage: &mut Storage) -> Result<StoredDevice, Error> {
        StoredDevice::new(storage, device::Checked::default())
    }

    fn abort(&mut self, _status: u8, fault: Option<&Fault>) -> ! {
        panic!("the job was ended by {fault:?}")
    }
}

pub fn storage() -> Storage {
    Storage::heap(&std::alloc::System)
}

/// An endpoint with every service, and small tables.
pub fn endpoint<T: Channel + 'static>(
    storage: Storage,
    (rank, size): (u32, u32),
    transport: impl Into<Guarded<T>>,
) -> Endpoint {
    let config = Config { handlers_max: 8, states_max: 2, regions_max: 2, ..Config::new(Rank(rank), size) };
    let mut endpoint = Endpoint::new(storage, &config, transport, Turns).unwrap();
    let transfers = TransferConfig { operations_max: 16, counters_max: 4, long_bytes_max: 4096 };
    endpoint.enable_transfers(&transfers).unwrap();
    endpoint
        .enable_collectives(&CollectiveConfig { teams_max: 2, scratch_bytes: 2048, ..Default::default() })
        .unwrap();
    endpoint
}
