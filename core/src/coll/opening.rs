//! The first part of every collective, which checks that all members started the same one, and carries
//! small values itself.

use super::exchange::Exchange;
use super::meeting::Meeting;
use super::task::{Form, Task};
use super::team::Members;
use crate::peer::PeerTable;
use crate::{Error, Rank};

pub(super) struct Opening {
    pub way: Way,
    /// That of the last barrier that succeeded.
    pub barrier_name: Option<u32>,
}

pub(super) enum Way {
    /// By frames, over a tree.
    Exchange(Exchange),
    /// In memory that all members map.
    Meeting(Meeting),
}

/// An opening has succeeded, and has delivered any value that it carried.
pub(super) struct Ended {
    pub barrier_name: Option<u32>,
}

impl Opening {
    /// Whether the task's data moves in the opening, and not in bulk after it.
    #[inline]
    pub fn carries(&self, task: &Task) -> bool {
        match &self.way {
            Way::Exchange(exchange) => exchange.carries(task),
            Way::Meeting(meeting) => meeting.carries(task),
        }
    }

    /// A member that an opening in progress is waiting for.
    pub fn awaited(&self) -> Option<u32> {
        match &self.way {
            Way::Exchange(exchange) => exchange.awaited(),
            Way::Meeting(meeting) => meeting.awaited(),
        }
    }

    /// Whether only polls can tell that it may go on, since no frame will come.
    #[inline]
    pub fn is_polled(&self) -> bool {
        matches!(self.way, Way::Meeting(_))
    }

    /// Begins the task's opening if none is in progress, and goes as far as it can. True once it has
    /// succeeded, false while it waits for a member, and [`Error::Full`] while it waits for room.
    #[inline(always)]
    pub fn advance(
        &mut self,
        link: &mut PeerTable,
        members: &Members,
        task: &Task,
        lost: Option<Rank>,
    ) -> Result<bool, Error> {
        let ended = match (&mut self.way, lost) {
            (Way::Meeting(meeting), _) => meeting.advance(link, task, lost)?,
            (_, Some(rank)) => return Err(Error::PeerLost(rank)),
            (Way::Exchange(exchange), None) => exchange.advance(link, members, task)?,
        };
        if let (Some(ended), Form::Barrier) = (&ended, task.form) {
            self.barrier_name = ended.barrier_name;
        }
        Ok(ended.is_some())
    }
}
