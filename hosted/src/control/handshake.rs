//! How the two ends of a new connection prove to each other that they are the right ranks of one job.
//!
//! They take turns, the caller first. Each handshake message names both ends, and has the random numbers that each has
//! chosen so far, and a keyed digest (SipHash-2-4, 128 bits) of all that. The key itself is never sent, and
//! what a wrong listener hears is of no use to it: it cannot take the third step with anyone else.
//!
//! | Step | Shows |
//! |---|---|
//! | 1 | That the caller is probably a rank. A stranger gets no answer |
//! | 2 | That the listener is the rank that was called |
//! | 3 | That the first step was no replay |
//! | 4 | That the listener has taken the call, so that a close from now on is no mere lack of room |
//!
//! A local socket, whose user id is checked, needs only the first two.

use super::message::{ControlMessage, Topic};
use amring_core::{Name, Rank};
use siphasher::sip128::SipHasher24;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub(crate) type Key = [u8; 16];
pub(super) type Nonce = [u8; 16];

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Purpose {
    pub caller: Name,
    pub called: Name,
    /// The topic of the driver that the connection is for, or zero for a control connection.
    pub stream_topic: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    step: u32,
    purpose: Purpose,
    nonces: [Nonce; 2],
    proof: [u8; 16],
}

impl Message {
    fn signed(self, key: &Key) -> Self {
        let digest = SipHasher24::new_with_key(key).hash(Self { proof: [0; 16], ..self }.as_bytes());
        Self { proof: digest.as_bytes(), ..self }
    }

    fn equals(&self, other: &Self) -> bool {
        // In constant time.
        self.as_bytes().iter().zip(other.as_bytes()).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
    }
}

pub(super) struct Handshake {
    /// The last handshake message in either direction.
    last: Message,
    nonce: Nonce,
    steps: u32,
}

/// The other end is not who it should be.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Impostor;

impl Handshake {
    pub fn new(nonce: Nonce, is_local: bool) -> Self {
        Self { last: Message::new_zeroed(), nonce, steps: if is_local { 2 } else { 4 } }
    }

    /// The caller's first handshake message.
    pub fn call(&mut self, key: &Key, purpose: Purpose) -> ControlMessage {
        self.last.purpose = purpose;
        self.next(key)
    }

    fn next(&mut self, key: &Key) -> ControlMessage {
        if let Some(nonce) = self.last.nonces.get_mut(self.last.step as usize) {
            *nonce = self.nonce;
        }
        self.last.step += 1;
        ControlMessage::new(Topic::HANDSHAKE, &self.last.signed(key))
    }

    /// Takes the other end's handshake message, and gives the answer if one is due.
    pub fn take(
        &mut self,
        key: &Key,
        me: Rank,
        message: &ControlMessage,
    ) -> Result<Option<ControlMessage>, Impostor> {
        let theirs: Message = message.body();
        let mut expected = Message { step: self.last.step + 1, ..self.last };
        if let Some(nonce) = expected.nonces.get_mut(self.last.step as usize) {
            *nonce = theirs.nonces[self.last.step as usize];
        }
        if self.last.step == 0 {
            expected.purpose = theirs.purpose;
            expected.purpose.called.rank = me;
        }
        if message.topic() != Topic::HANDSHAKE || !expected.signed(key).equals(&theirs) {
            return Err(Impostor);
        }
        self.last = expected;
        Ok((!self.is_done()).then(|| self.next(key)))
    }

    pub fn purpose(&self) -> Purpose {
        self.last.purpose
    }

    /// Whether a caller has said its last, so that the other end may think the connection open.
    pub fn has_said_all(&self) -> bool {
        self.last.step + 1 >= self.steps
    }

    pub fn is_done(&self) -> bool {
        self.last.step == self.steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = *b"the key of a job";

    fn caller(key: &Key) -> (Handshake, ControlMessage) {
        let mut caller = Handshake::new([1; 16], false);
        let purpose = Purpose { caller: Rank(3).into(), called: Rank(5).into(), stream_topic: 0 };
        let first = caller.call(key, purpose);
        (caller, first)
    }

    /// The four handshake messages of a call to a listener that chooses this nonce.
    fn transcript(nonce: u8) -> Vec<ControlMessage> {
        let (caller, first) = caller(&KEY);
        let (mut ends, mut messages) =
            ([(caller, Rank(3)), (Handshake::new([nonce; 16], false), Rank(5))], vec![first]);
        while let (end, rank) = &mut ends[messages.len() % 2]
            && let Some(answer) = end.take(&KEY, *rank, messages.last().unwrap()).unwrap()
        {
            messages.push(answer);
        }
        assert!(ends.iter().all(|(end, _)| end.is_done() && end.purpose().caller.rank == Rank(3)));
        messages
    }

    #[test]
    fn no_message_holds_any_part_of_the_key() {
        let messages = transcript(2);
        assert_eq!(messages.len(), 4);
        assert!(
            messages
                .iter()
                .all(|message| !message.bytes.windows(4).any(|part| KEY.windows(4).any(|key| key == part)))
        );
    }

    #[test]
    fn another_job_and_another_rank_are_refused() {
        let listen = |rank, message: ControlMessage| {
            Handshake::new([2; 16], false).take(&KEY, Rank(rank), &message).err()
        };
        assert_eq!(listen(5, caller(&KEY).1), None);
        assert_eq!(listen(5, caller(b"another job's 16").1), Some(Impostor));
        assert_eq!(listen(4, caller(&KEY).1), Some(Impostor));
    }

    #[test]
    fn an_echo_and_a_replay_are_refused() {
        let (mut caller, first) = caller(&KEY);
        assert_eq!(caller.take(&KEY, Rank(3), &first).err(), Some(Impostor));
        let (heard, mut listener) = (transcript(2), Handshake::new([9; 16], false));
        assert!(listener.take(&KEY, Rank(5), &heard[0]).is_ok());
        assert_eq!(listener.take(&KEY, Rank(5), &heard[2]).err(), Some(Impostor));
    }
}
