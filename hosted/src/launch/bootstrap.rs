//! How ranks tell each other things at start-up, before they can connect: through a launcher's key-value store
//! (`pmi`), or through the caller's own [`Allgather`].

use crate::sys::error::StartError;
use amring_core::Rank;
use std::fmt::Display;
use zerocopy::{FromZeros, IntoBytes};

/// The first byte of a published value. After a refusal comes its reason, as text.
const AGREED: u8 = 1;
const REFUSED: u8 = 0;

/// An exchange of small values in rounds. It is used only during start-up, on the thread that joins, so MPI may
/// use the same channel before and after.
pub(crate) trait Bootstrap {
    fn rank(&self) -> Rank;

    fn size(&self) -> u32;

    /// Begins a round, and returns when every rank has. A rank whose value nobody fetches gives none.
    fn publish(&mut self, value: Option<&[u8]>) -> Result<(), StartError>;

    /// What `rank` published in the latest round.
    fn fetch(&mut self, rank: Rank) -> Result<Vec<u8>, StartError>;

    /// Whether every rank already holds every value, so that a fetch costs nothing.
    fn is_replicated(&self) -> bool;
}

/// A value to publish, or why this rank has none.
pub(crate) type Outcome = Result<Vec<u8>, StartError>;

impl dyn Bootstrap + '_ {
    /// Publishes an outcome. A rank that has failed does this too, since the others would wait for it for ever.
    pub fn share(&mut self, outcome: Outcome) -> Result<(), StartError> {
        match outcome {
            Ok(value) => self.publish(Some(&[&[AGREED], &value[..]].concat())),
            Err(why) => self.publish(Some(&[&[REFUSED], why.to_string().as_bytes()].concat())),
        }
    }

    /// The outcome that `rank` shared in the latest round.
    pub fn outcome(&mut self, rank: Rank) -> Outcome {
        match self.fetch(rank)?.split_first() {
            Some((&AGREED, value)) => Ok(value.into()),
            Some((&REFUSED, why)) => Err(StartError::new(String::from_utf8_lossy(why))),
            _ => Err(another_version(rank)),
        }
    }

    /// Gives every rank the outcome of `make`, which runs on rank 0.
    pub fn broadcast(&mut self, make: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if self.rank() == Rank(0) {
            let outcome = make(self);
            self.share(outcome)?;
        } else {
            self.publish(None)?;
        }
        self.outcome(Rank(0))
    }

    /// Gives every rank `summarize` of all ranks' values, or else the first rank's failure. Unless the values
    /// are replicated only rank 0 reads them, so `summarize` must depend on nothing else.
    pub fn reduce(&mut self, own: Outcome, summarize: impl FnOnce(&[Vec<u8>]) -> Outcome) -> Outcome {
        self.share(own)?;
        let read_all = |bootstrap: &mut Self| {
            let values = (0..bootstrap.size()).map(|rank| bootstrap.outcome(Rank(rank)));
            summarize(&values.collect::<Result<Vec<_>, _>>()?)
        };
        if self.is_replicated() { read_all(self) } else { self.broadcast(read_all) }
    }
}

pub(crate) fn another_version(rank: Rank) -> StartError {
    StartError::new(format!("rank {rank} runs another version of amring"))
}

type Function<'a> = Box<dyn FnMut(&[u8], &mut [u8]) -> Result<(), StartError> + 'a>;

/// A group of processes that can already reach each other, such as an MPI communicator or a PyTorch process
/// group. [`Job::join_through`](crate::Job::join_through) makes a job of it, with no launcher protocol.
///
/// ```
/// use amring::{Allgather, Job};
///
/// // A group of one. With MPI, the closure calls `MPI_Allgather` on bytes.
/// let group = Allgather::new(0, 1, |own: &[u8], all: &mut [u8]| {
///     all.copy_from_slice(own);
///     Ok::<(), std::io::Error>(())
/// });
/// let mut job = Job::join_through(group)?;
/// job.barrier()?;
/// job.finalize()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Allgather<'a> {
    rank: Rank,
    size: u32,
    function: Function<'a>,
    /// The latest round: each rank's number and its value's length, and the values, padded to the longest.
    lengths: Vec<[u32; 2]>,
    values: Vec<u8>,
}

impl<'a> Allgather<'a> {
    /// This process is `rank` among `size`. `allgather(own, all)` fills `all` with every rank's `own`, in the order
    /// of the ranks; all give the same length. It is called a few times, on the joining thread, and not after that.
    pub fn new<E: Display>(
        rank: u32,
        size: u32,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E> + 'a,
    ) -> Self {
        let function = Box::new(move |own: &[u8], all: &mut [u8]| {
            allgather(own, all)
                .map_err(|why| StartError::new(format!("the caller's allgather failed: {why}")))
        });
        Self { rank: Rank(rank), size, function, lengths: Vec::new(), values: Vec::new() }
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        if self.rank.0 >= self.size {
            return Err(amring_core::Error::NoSuchRank { rank: self.rank.0, size: self.size }.into());
        }
        Ok(())
    }
}

impl Bootstrap for Allgather<'_> {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn publish(&mut self, value: Option<&[u8]>) -> Result<(), StartError> {
        let mut own = value.unwrap_or_default().to_vec();
        self.lengths = vec![FromZeros::new_zeroed(); self.size as usize];
        (self.function)([self.rank.0, own.len() as u32].as_bytes(), self.lengths.as_mut_bytes())?;
        if let Some((place, [rank, _])) = (0..).zip(&self.lengths).find(|(place, [rank, _])| rank != place) {
            return Err(StartError::new(format!(
                "the caller's allgather put rank {rank} in place {place}; each process must give its own rank in \
                 that group"
            )));
        }
        own.resize(self.lengths.iter().map(|&[_, len]| len as usize).max().unwrap_or(0), 0);
        self.values = vec![0; own.len() * self.size as usize];
        (self.function)(&own, &mut self.values)
    }

    fn fetch(&mut self, rank: Rank) -> Result<Vec<u8>, StartError> {
        let (stride, [_, len]) = (self.values.len() / self.size as usize, self.lengths[rank.index()]);
        Ok(self.values[rank.index() * stride..][..len as usize].into())
    }

    fn is_replicated(&self) -> bool {
        true
    }
}
