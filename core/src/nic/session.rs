//! Meeting and parting. Each start of the firmware offers a new, even session number, and one host takes
//! it by writing the same number to its own block. A side that leaves adds one to its number.

use super::layout::{Block, MAGIC, Word, other};
use super::{DEVICE, Geometry, HOST, Hooks, Loss, VERSION, Watch};
use crate::{Error, Rank, Span};
use core::fmt;

const CLOSED: u32 = 1;

/// Why a host cannot use a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// No firmware has opened it yet, or the last one has stopped.
    Absent,
    /// The firmware is still in an earlier host's session. It has now been told that this one is over.
    Taken,
    /// The firmware has this other [`VERSION`].
    Version(u32),
    /// The window does not fit its rings, or they break this rule.
    Unusable(Error),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("no running firmware has opened it"),
            Self::Taken => f.write_str("the firmware has not started afresh since its last host left"),
            Self::Version(theirs) => {
                write!(f, "the firmware has version {theirs} of its layout, and this host version {VERSION}")
            }
            Self::Unusable(Error::TooLarge { len, max }) => {
                write!(f, "the firmware's rings take {len} bytes, and it has only {max}")
            }
            Self::Unusable(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for Refusal {}

/// A session that firmware offers, for [`WindowTransport::host`](super::WindowTransport::host) to take.
#[derive(Debug)]
pub struct Offer {
    pub(super) window: Span,
    pub(super) geometry: Geometry,
    pub(super) number: u32,
}

impl Offer {
    /// Looks once. The caller makes sure that no other live host uses the window.
    pub fn find(window: Span, hooks: &mut impl Hooks) -> Result<Self, Refusal> {
        let (device, host) = blocks(window, hooks).map_err(Refusal::Unusable)?;
        let number = device.get(Word::Session);
        match (device.get(Word::Magic), device.get(Word::Version)) {
            (MAGIC, VERSION) if number != 0 && number & CLOSED == 0 => {}
            (MAGIC, version) if version != VERSION => return Err(Refusal::Version(version)),
            _ => return Err(Refusal::Absent),
        }
        if host.get(Word::Session) & !CLOSED == number {
            close(host, hooks);
            return Err(Refusal::Taken);
        }
        let geometry = Geometry {
            ring_bytes: device.get(Word::RingBytes) as usize,
            payload_bytes_max: device.get(Word::PayloadBytesMax) as usize,
        };
        geometry.check(window).map_err(Refusal::Unusable)?;
        Ok(Self { window, geometry, number })
    }

    /// Withdraws whatever the firmware offered before, and chooses a number that neither side has in use.
    pub(super) fn make(window: Span, geometry: Geometry, hooks: &mut impl Hooks) -> Result<Self, Error> {
        let (device, host) = blocks(window, hooks)?;
        geometry.check(window)?;
        let mut number = (device.get(Word::Session) & !CLOSED).wrapping_add(2);
        while number == 0 || number == host.get(Word::Session) & !CLOSED {
            number = number.wrapping_add(2);
        }
        device.set(Word::Session, 0);
        hooks.write_back(device.0);
        Ok(Self { window, geometry, number })
    }
}

/// The device's block and the host's, as they are now.
fn blocks(window: Span, hooks: &mut impl Hooks) -> Result<(Block, Block), Error> {
    if !Block::fit(window) {
        return Err(Error::Invalid("a window starts at a multiple of 128, and has at least 256 bytes"));
    }
    hooks.invalidate(window);
    Ok((Block::of(window, DEVICE), Block::of(window, HOST)))
}

/// Tells the host at once that this firmware has stopped. For a panic handler, which has no endpoint to
/// drop.
pub fn stop(window: Span, hooks: &mut impl Hooks) {
    if Block::fit(window) {
        close(Block::of(window, DEVICE), hooks);
    }
}

fn close(block: Block, hooks: &mut impl Hooks) {
    block.set(Word::Session, block.get(Word::Session) | CLOSED);
    announce(block, hooks);
}

fn announce(block: Block, hooks: &mut impl Hooks) {
    hooks.write_back(block.0);
    hooks.ring_doorbell();
}

/// One side's part in a session.
pub(super) struct Session<H: Hooks> {
    pub hooks: H,
    mine: Block,
    theirs: Block,
    number: u32,
    /// Whether the other side has ever had this number.
    pub met: bool,
}

impl<H: Hooks> Session<H> {
    /// Shows the number in this side's block, whose positions have been set.
    pub fn open(offer: &Offer, me: Rank, mut hooks: H) -> Self {
        let (mine, theirs) = (Block::of(offer.window, me), Block::of(offer.window, other(me)));
        mine.set(Word::RingBytes, offer.geometry.ring_bytes as u32);
        mine.set(Word::PayloadBytesMax, offer.geometry.payload_bytes_max as u32);
        mine.set(Word::Version, VERSION);
        hooks.write_back(mine.0);
        mine.set(Word::Magic, MAGIC);
        mine.set(Word::Session, offer.number);
        announce(mine, &mut hooks);
        Self { hooks, mine, theirs, number: offer.number, met: me == HOST }
    }

    /// Makes the other side's words current.
    pub fn refresh(&mut self) {
        self.hooks.invalidate(self.theirs.0);
    }

    /// Lets the other side see this one's words.
    pub fn announce(&mut self) {
        announce(self.mine, &mut self.hooks);
    }

    /// Whether the other side's positions belong to this session. Those of one that has stopped still do.
    pub fn is_joined(&mut self) -> Result<bool, Loss> {
        let joined = self.theirs.get(Word::Session) & !CLOSED == self.number;
        self.met |= joined;
        if self.met != joined || self.mine.get(Word::Session) & !CLOSED != self.number {
            Err(Loss::Reset)
        } else if joined && self.theirs.get(Word::Version) != VERSION {
            Err(Loss::Version)
        } else {
            Ok(joined)
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.theirs.get(Word::Session) == self.number | CLOSED
    }

    /// Gives a sign of life if one was asked for, and lets the hooks judge the other side's.
    pub fn watch(&mut self) -> Result<(), Loss> {
        let asked = self.theirs.get(Word::Ask);
        if asked != self.mine.get(Word::Answer) {
            self.mine.set(Word::Answer, asked);
            self.announce();
        }
        let answer = self.theirs.get(Word::Answer);
        match self.hooks.watch(answer == self.mine.get(Word::Ask)) {
            Watch::Wait => {}
            Watch::Ask => {
                self.mine.set(Word::Ask, answer.wrapping_add(1));
                self.announce();
            }
            Watch::GiveUp => return Err(Loss::Silent),
        }
        Ok(())
    }

    /// Leaves, unless the block is no longer this session's.
    pub fn close(&mut self) {
        if self.mine.get(Word::Session) == self.number {
            close(self.mine, &mut self.hooks);
        }
    }
}

impl<H: Hooks> Drop for Session<H> {
    fn drop(&mut self) {
        self.close();
    }
}
