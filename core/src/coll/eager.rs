//! The eager phase, the first part of every collective, which checks that all members started the same one, and carries
//! small values itself.

use super::shared_memory::SharedMemory;
use super::task::{Form, Task};
use super::team::Members;
use super::tree::Tree;
use crate::peer::PeerTable;
use crate::{Error, Rank};

pub(super) struct EagerPhase {
    pub way: Way,
    /// That of the last barrier that succeeded.
    pub barrier_name: Option<u32>,
}

pub(super) enum Way {
    /// By frames, over a tree.
    Tree(Tree),
    /// In memory that all members map.
    SharedMemory(SharedMemory),
}

/// The eager phase has succeeded, and has delivered any value that it carried.
pub(super) struct Ended {
    pub barrier_name: Option<u32>,
}

impl EagerPhase {
    /// Whether the task's data moves in the eager phase, and needs no rendezvous.
    #[inline]
    pub fn carries(&self, task: &Task) -> bool {
        match &self.way {
            Way::Tree(tree) => tree.carries(task),
            Way::SharedMemory(shared_memory) => shared_memory.carries(task),
        }
    }

    /// A member that an eager phase in progress is waiting for.
    pub fn awaited(&self) -> Option<u32> {
        match &self.way {
            Way::Tree(tree) => tree.awaited(),
            Way::SharedMemory(shared_memory) => shared_memory.awaited(),
        }
    }

    /// Whether only polls can tell that it may go on, since no frame will come.
    #[inline]
    pub fn is_polled(&self) -> bool {
        matches!(self.way, Way::SharedMemory(_))
    }

    /// Begins the task's eager phase if none is in progress, and goes as far as it can. True once it has
    /// succeeded, false while it waits for a member, and [`Error::Full`] while it waits for room.
    #[inline(always)]
    pub fn advance(
        &mut self,
        peer_table: &mut PeerTable,
        members: &Members,
        task: &Task,
        lost: Option<Rank>,
    ) -> Result<bool, Error> {
        let ended = match (&mut self.way, lost) {
            (Way::SharedMemory(shared_memory), _) => shared_memory.advance(peer_table, task, lost)?,
            (_, Some(rank)) => return Err(Error::PeerLost(rank)),
            (Way::Tree(tree), None) => tree.advance(peer_table, members, task)?,
        };
        if let (Some(ended), Form::Barrier) = (&ended, task.form) {
            self.barrier_name = ended.barrier_name;
        }
        Ok(ended.is_some())
    }
}
