//! A set of files read as one trace.

use crate::pairing::Pairing;
use crate::read::{Input, Item, Reader, Run, buffer_bytes, inputs, interleave};
use crate::record::{Arrow, Event, State};
use crate::survey::Survey;
use crate::{Error, Warning};
use std::path::Path;

/// The files of one job, in either format.
pub struct Trace {
    pub(crate) inputs: Vec<Input>,
    pub(crate) survey: Survey,
}

/// What a tool wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Events.
    pub events: u64,
    /// Messages with both ends.
    pub arrows: u64,
    /// Sends and receives in the whole trace that lack their other end, and are left out.
    pub unpaired: u64,
}

impl Trace {
    /// Reads files through once. A folder stands for its `.irlog` files or, if it has none, its `.rlog` files.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut inputs = inputs(paths)?;
        Ok(Self { survey: Survey::of(&mut inputs)?, inputs })
    }

    /// The damage that every tool works around.
    pub fn warnings(&self) -> &[Warning] {
        &self.survey.warnings
    }

    /// The last definition of each state, in order of first appearance.
    pub fn states(&self) -> &[State] {
        &self.survey.states
    }

    /// Visits every event, file by file and rank by rank, children before their parents.
    pub fn events(&self, mut visit: impl FnMut(&Event) -> Result<(), Error>) -> Result<(), Error> {
        let mut visit = |item: &Item| if let Item::Event(event) = item { visit(event) } else { Ok(()) };
        let end = |item: &Item| if let Item::Event(event) = item { Some(event.end) } else { None };
        for input in &self.inputs {
            let Some(layout) = &input.layout else {
                Reader::new(input, None, buffer_bytes(1)).each(|item| visit(&item))?;
                continue;
            };
            for (_, levels) in &layout.events {
                let reader = |&run| Reader::new(input, Some(run), buffer_bytes(levels.len()));
                interleave(levels.iter().rev().map(reader), end, &mut visit)?;
            }
        }
        Ok(())
    }

    /// Visits every message that has both ends, in order of the later one. Returns how many ends stay alone.
    pub fn arrows(&self, mut visit: impl FnMut(&Arrow) -> Result<(), Error>) -> Result<u64, Error> {
        if !self.survey.has_arrows {
            return Ok(0);
        }
        let readers = self.inputs.iter().flat_map(|input| {
            let runs: Vec<Option<Run>> = match &input.layout {
                Some(layout) => layout.arrows.iter().copied().map(Some).collect(),
                None => vec![None],
            };
            runs.into_iter().map(|run| Reader::new(input, run, buffer_bytes(self.inputs.len())))
        });
        let time = |item: &Item| match item {
            Item::Half(half) => Some(half.time),
            Item::Arrow(arrow) => Some(arrow.end),
            _ => None,
        };
        let mut pairing = Pairing::default();
        interleave(readers, time, |item| match *item {
            Item::Half(half) => pairing.add(half).map_or(Ok(()), |arrow| visit(&arrow)),
            Item::Arrow(arrow) => visit(&Arrow { padding: 0, ..arrow }),
            _ => Ok(()),
        })?;
        Ok(pairing.unpaired())
    }
}
