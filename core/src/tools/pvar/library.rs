//! Giving an endpoint its registry, with the library's own variables in it.

use super::board::{Board, Cells};
use super::registry::Source;
use super::statistics::{VARIABLES, own};
use super::{
    Binding, COUNTS, Class, Config, Count, Definition, Direction, Enumerator, Error, Kind, NAME_AT, Object,
    Provider, ROW_WORDS, Registry, Type, Variable,
};
use crate::base::storage::unsize;
use crate::driver::Awaited;
use crate::tools::observe::Word;
use crate::{Endpoint, Span, Token};

/// A queue whose length is watched. Its number is the index of its watermark.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Pending,
    Operations,
}

impl Level {
    #[inline(always)]
    pub fn present(self) -> Count {
        [Count::pending, Count::operations][self as usize]
    }

    #[inline(always)]
    pub fn peak(self) -> Count {
        [Count::pending_peak, Count::operations_peak][self as usize]
    }
}

const AWAITED: &[Enumerator] =
    &[(0, "nothing"), (1, "room"), (2, "transfer"), (3, "collective"), (4, "condition")];

#[inline]
pub(crate) fn awaited_code(awaited: Awaited) -> u64 {
    match awaited {
        Awaited::Room(_) => 1,
        Awaited::Transfer(_) => 2,
        Awaited::Collective(_) => 3,
        Awaited::Condition(_) => 4,
    }
}

const fn watermark(name: &'static str, help: &'static str) -> Definition {
    // From outside it shows only the present level, which has a variable of its own.
    Definition { verbosity: 4, ..own("queue", name, Class::HighWatermark, Type::UnsignedLongLong, help) }
}

const fn by_peer(name: &'static str, class: Class, help: &'static str) -> Definition {
    let base = own("traffic", name, class, Type::UnsignedLongLong, help);
    Definition { binding: Binding::PEER, elements: &Kind::NAMES, ..base }
}

const WATERMARKS: &[(Count, Definition)] = &[
    (Count::pending, watermark("pending_watermark", "The most operations pending since the handle started.")),
    (
        Count::operations,
        watermark(
            "operations_watermark",
            "The most operations pending or in flight since the handle started.",
        ),
    ),
];

const SENT: [usize; 2] = Direction::Sent.columns();
const RECEIVED: [usize; 2] = Direction::Received.columns();

/// With the column at which each starts in a peer's row.
const BY_PEER: &[(usize, Definition)] = &[
    (SENT[0], by_peer("sent_messages", Class::Counter, "Messages sent to the peer.")),
    (SENT[1], by_peer("sent_bytes", Class::Aggregate, "Payload bytes sent to the peer.")),
    (RECEIVED[0], by_peer("received_messages", Class::Counter, "Messages received from the peer.")),
    (RECEIVED[1], by_peer("received_bytes", Class::Aggregate, "Payload bytes received from the peer.")),
    (
        NAME_AT,
        Definition {
            elements: &["rank", "endpoint"],
            ..by_peer("peer", Class::Generic, "Who the peer is, once it has been used.")
        },
    ),
];

/// Room for the texts of all of them.
const TEXT_BYTES: usize = 3328;
const LIBRARY_VARIABLES: usize = WATERMARKS.len() + BY_PEER.len() + VARIABLES.len();

/// Each definition, with its word among the counts or in a peer's row.
fn placed() -> impl Iterator<Item = (usize, Definition)> {
    let count = |&(count, definition): &(Count, Definition)| {
        let enumerators = if matches!(count, Count::awaited) { AWAITED } else { &[] };
        (count as usize, Definition { enumerators, ..definition })
    };
    WATERMARKS.iter().map(count).chain(BY_PEER.iter().copied()).chain(VARIABLES.iter().map(count))
}

/// The library's own variables, in the order of their indices.
pub fn library() -> impl Iterator<Item = Definition> {
    placed().map(|(_, definition)| definition)
}

/// A registry, whatever holds its memory.
pub(crate) trait Variables: Send {
    fn registry(&mut self) -> &mut Registry;
    /// A row for each peer.
    fn rows(&self) -> &[Word];
    fn push_peak(&mut self, level: Level);
}

impl<Owner: Send + 'static> Variables for Registry<Owner> {
    fn registry(&mut self) -> &mut Registry {
        self
    }

    fn rows(&self) -> &[Word] {
        &self.board.words()[self.rows.clone()]
    }

    fn push_peak(&mut self, level: Level) {
        let _ = self.registry().update_all_handles(Variable(level as u32), Object::ENDPOINT);
    }
}

impl Registry {
    fn register_library(&mut self) -> Result<(), Error> {
        for (word, definition) in placed() {
            let (first, objects) = if definition.binding == Binding::PEER {
                (self.rows.start, self.peers())
            } else {
                (self.rows.start - COUNTS, 1)
            };
            let (first, stride, count) = ((first + word) as u32, ROW_WORDS as u32, definition.count() as u32);
            self.register_from(&definition, Source::At(Cells { first, stride, objects, count }))?;
        }
        Ok(())
    }
}

impl Config {
    /// The length of the board of an endpoint with this many entries in its table of peers.
    pub const fn board_bytes(&self, peers_max: usize) -> usize {
        let words = peers_max.saturating_mul(ROW_WORDS).saturating_add(COUNTS);
        Board::directory_bytes(self.variables_max.saturating_add(LIBRARY_VARIABLES))
            .saturating_add(words.saturating_mul(size_of::<Word>()))
            .saturating_add(TEXT_BYTES)
            .saturating_add(self.user_bytes)
    }
}

impl Endpoint {
    /// Adds the registry, and counts each peer's traffic apart. It comes before any traffic. Hosted endpoints
    /// have it, and an image that never calls it does not link it.
    pub fn enable_variables(&mut self, config: &Config) -> Result<(), crate::Error> {
        let buffer = self.storage.buffer(self.board_bytes(config))?;
        self.enable_variables_in(config, buffer.span(), buffer)
    }

    /// How much memory [`enable_variables_in`](Self::enable_variables_in) needs.
    pub fn board_bytes(&self, config: &Config) -> usize {
        config.board_bytes(self.shared.peer_table.peers.len())
    }

    /// As [`enable_variables`](Self::enable_variables), with the board where others can read it. `memory` is
    /// zeroed and aligned to 8 bytes, and lasts as long as `owner`, which the endpoint keeps.
    pub fn enable_variables_in(
        &mut self,
        config: &Config,
        memory: Span,
        owner: impl Send + 'static,
    ) -> Result<(), crate::Error> {
        if !crate::tools::observe::COUNTING {
            return Err(crate::Error::Invalid("variables need the core's `counters` feature"));
        }
        let (observer, bytes) = (&self.shared.peer_table.observer, self.board_bytes(config));
        if observer.variables.is_some() || observer.has_seen_traffic() {
            return Err(crate::Error::Invalid("variables are enabled once, before any traffic"));
        }
        crate::base::error::at_most(bytes, u32::MAX as usize)?;
        let memory = memory.get(0, bytes as u64).filter(|memory| memory.as_ptr().cast::<Word>().is_aligned());
        let memory =
            memory.ok_or(crate::Error::Invalid("the board's memory is too short, or not aligned"))?;
        let config = Config { variables_max: config.variables_max + LIBRARY_VARIABLES, ..*config };
        let board = Board::new(memory, config.variables_max, self.name(), self.size());
        let peer_table = &mut self.shared.peer_table;
        let registry = Registry::new(&mut self.storage, &config, board, peer_table.peers.len(), owner)?;
        let mut registry = self.storage.own(registry)?;
        registry.registry().register_library()?;
        let counts = registry.counts;
        peer_table.observer.variables = Some(unsize!(registry));
        counts.iter().zip(peer_table.observer.counts.iter()).for_each(|(new, old)| new.set(old.get()));
        peer_table.observer.counts = counts;
        peer_table.transport.count_into(peer_table.observer.meters());
        Ok(())
    }

    /// This endpoint's variables.
    #[inline]
    pub fn variables(&mut self) -> Result<&mut Registry, Error> {
        self.shared.peer_table.observer.registry()
    }

    /// As [`Registry::register`], for a variable whose values `provider` gives. Only this process sees them.
    pub fn register_provider(
        &mut self,
        definition: &Definition,
        provider: impl Provider + 'static,
    ) -> Result<Variable, Error> {
        let provider = self
            .storage
            .own(provider)
            .map_err(|_| Error::Exhausted("there is no memory for the provider"))?;
        self.variables()?.register_from(definition, Source::Provider(unsize!(provider)))
    }
}

impl Token<'_> {
    /// As [`Endpoint::variables`].
    #[inline]
    pub fn variables(&mut self) -> Result<&mut Registry, Error> {
        self.shared.peer_table.observer.registry()
    }
}
