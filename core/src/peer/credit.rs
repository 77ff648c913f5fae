//! Reply credit: the rule on which freedom from deadlock rests.
//!
//! A request is dispatched only when the driver has promised room for the largest reply to it. So a handler never
//! waits, and the reply lane always drains. An endpoint runs one handler at a time, and so needs one promise.

use crate::Peer;

#[derive(Default)]
pub(crate) struct ReplyCredit {
    /// The peer for whom the driver has promised pool memory for a largest reply.
    promised: Option<Peer>,
    /// One more than that peer while its transmit buffer is also known to have room, and otherwise 0. It is a plain
    /// word so that dispatch checks it with one comparison.
    assured: u32,
}

impl ReplyCredit {
    /// Whether any reply to `peer` would be taken.
    #[inline(always)]
    pub fn is_assured(&self, peer: Peer) -> bool {
        self.assured == peer.0.wrapping_add(1)
    }

    /// Whether the driver's promise still stands, so that only the transmit buffer needs checking.
    #[inline(always)]
    pub fn is_promised(&self, peer: Peer) -> bool {
        self.promised == Some(peer)
    }

    /// The driver has room for a largest reply to `peer`.
    #[inline(always)]
    pub fn grant(&mut self, peer: Peer) {
        (self.promised, self.assured) = (Some(peer), peer.0 + 1);
    }

    /// A frame is going into a transmit buffer, which may leave too little room there.
    #[inline(always)]
    pub fn spend_buffer(&mut self) {
        self.assured = 0;
    }

    /// The promise no longer holds: a reply has used the pool, or the driver has been asked about another peer.
    #[inline(always)]
    pub fn withdraw(&mut self) {
        *self = Self::default();
    }
}
