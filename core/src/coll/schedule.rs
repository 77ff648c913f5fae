//! Who sends what to whom in each step of a collective's rendezvous phase. Between any two members, the nth leg that
//! one sends is the nth that the other receives; empty legs are left out on both sides.
//!
//! | Collective | Algorithm | Steps |
//! |---|---|---|
//! | Broadcast | Binomial tree | log n |
//! | Reduce | Binomial tree, a scratch at a time | log n for each |
//! | Allreduce | Recursive halving, then doubling, so each element is combined by one member | 2 log n |
//! | Allgather | Bruck's, with no rotation | log n |
//! | All-to-all | Bruck's for small blocks, pairwise for large | log n, or n |

use super::task::{Form, Place, Task};
use crate::Span;

/// Above this, sending each block log n times costs more than n steps.
const SMALL_BLOCK_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub member: u32,
    pub memory: Span,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    pub send: Option<Leg>,
    pub receive: Option<Leg>,
    /// If given, what arrives is combined with this on its way to the receive leg's memory.
    pub with: Option<Span>,
}

fn leg(member: usize, memory: Span) -> Option<Leg> {
    (!memory.is_empty()).then_some(Leg { member: member as u32, memory })
}

pub(super) struct Schedule<'a> {
    task: &'a Task,
    me: usize,
    size: usize,
    scratch: Span,
}

impl<'a> Schedule<'a> {
    pub fn new(task: &'a Task, place: Place, scratch: Span) -> Self {
        Self { task, me: place.me as usize, size: place.size as usize, scratch }
    }

    /// Makes the local copies that come before step `index`, and returns it, or `None` after the last.
    /// It is called once for each index, in order.
    pub fn step(&self, index: usize) -> Option<Step> {
        if self.size == 1 {
            self.task.output.copy_from(self.task.input);
            return None;
        }
        match self.task.form {
            Form::Barrier => None,
            Form::Broadcast => self.broadcast(index),
            Form::Reduce => self.reduce(index),
            Form::Allreduce => self.allreduce(index),
            Form::Allgather => self.allgather(index),
            Form::AllToAll => self.all_to_all(index),
        }
    }

    fn rounds(&self) -> usize {
        self.size.next_power_of_two().ilog2() as usize
    }

    fn ahead(&self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    fn blocks(&self, memory: Span, first: usize, count: usize) -> Span {
        let block = memory.len() / self.size;
        memory.part(first * block, count * block)
    }

    fn broadcast(&self, index: usize) -> Option<Step> {
        let Task { input, output, root, .. } = *self.task;
        let relative = self.behind(root as usize);
        if index == self.rounds() {
            if relative == 0 && input != output {
                output.copy_from(input);
            }
            return None;
        }
        let distance = 1 << index;
        let mut step = Step::default();
        if relative < distance && relative + distance < self.size {
            step.send = leg(self.ahead(distance), input);
        } else if (distance..2 * distance).contains(&relative) {
            step.receive = leg(self.behind(distance), output);
        }
        Some(step)
    }

    fn reduce(&self, index: usize) -> Option<Step> {
        let Task { input, output, root, reduction, .. } = *self.task;
        let piece = self.scratch.len() - self.scratch.len() % reduction.element_bytes();
        let (offset, distance) = (index / self.rounds() * piece, 1 << (index % self.rounds()));
        let len = input.len().checked_sub(offset).filter(|&left| left > 0)?.min(piece);
        let relative = self.behind(root as usize);
        let sum = if relative == 0 { output.part(offset, len) } else { self.scratch.part(0, len) };
        let so_far = if distance > 1 && relative + 1 < self.size { sum } else { input.part(offset, len) };
        let mut step = Step::default();
        if relative % (2 * distance) == distance {
            step.send = leg(self.behind(distance), so_far);
        } else if relative.is_multiple_of(2 * distance) && relative + distance < self.size {
            (step.receive, step.with) = (leg(self.ahead(distance), sum), Some(so_far));
        }
        Some(step)
    }

    /// Members past the last power of two hand their input to a partner first, and get the result last.
    fn allreduce(&self, index: usize) -> Option<Step> {
        let Task { input, output, reduction, .. } = *self.task;
        let rounds = self.size.ilog2() as usize;
        let partner = Some(self.me ^ (1 << rounds)).filter(|&partner| partner < self.size);
        let is_extra = self.me >> rounds == 1;
        if index == 0 || index == 2 * rounds + 1 {
            let whole = |memory| partner.and_then(|partner| leg(partner, memory));
            return Some(match (index, is_extra) {
                (0, true) => Step { send: whole(input), ..Step::default() },
                (0, false) => Step { receive: whole(output), with: Some(input), send: None },
                (_, true) => Step { receive: whole(output), ..Step::default() },
                (_, false) => Step { send: whole(output), ..Step::default() },
            });
        }
        if index > 2 * rounds || is_extra {
            return (index <= 2 * rounds).then(Step::default);
        }
        let round = if index <= rounds { index - 1 } else { 2 * rounds - index };
        let other = self.me ^ (1 << round);
        // The elements that a member is left with after this round of halving.
        let half = |member: usize, memory: Span| {
            let (mut first, mut count) = (0, input.len() / reduction.element_bytes());
            for bit in 0..=round {
                let lower = count / 2;
                (first, count) =
                    if member >> bit & 1 == 0 { (first, lower) } else { (first + lower, count - lower) };
            }
            memory.part(first * reduction.element_bytes(), count * reduction.element_bytes())
        };
        Some(if index <= rounds {
            let so_far = if round == 0 && partner.is_none() { input } else { output };
            let with = Some(half(self.me, so_far));
            Step { send: leg(other, half(other, so_far)), receive: leg(other, half(self.me, output)), with }
        } else {
            Step {
                send: leg(other, half(self.me, output)),
                receive: leg(other, half(other, output)),
                with: None,
            }
        })
    }

    /// Each round takes two steps: the blocks up to the buffer's end, and those that wrap to its start.
    fn allgather(&self, index: usize) -> Option<Step> {
        let Task { input, output, .. } = *self.task;
        if index == 0 {
            self.blocks(output, self.me, 1).copy_from(input);
        }
        let distance = Some(1 << (index / 2)).filter(|&distance| distance < self.size)?;
        let count = distance.min(self.size - distance);
        let held_by = |member: usize| {
            let before_end = count.min(self.size - member);
            let (first, count) =
                if index.is_multiple_of(2) { (member, before_end) } else { (0, count - before_end) };
            self.blocks(output, first, count)
        };
        let from = self.ahead(distance);
        Some(Step {
            send: leg(self.behind(distance), held_by(self.me)),
            receive: leg(from, held_by(from)),
            with: None,
        })
    }

    fn all_to_all(&self, index: usize) -> Option<Step> {
        let Task { input, output, .. } = *self.task;
        if input.len() / self.size <= SMALL_BLOCK_BYTES {
            return self.small_all_to_all(index);
        }
        let (to, from) = (self.ahead(index), self.behind(index % self.size));
        if index == 0 {
            self.blocks(output, self.me, 1).copy_from(self.blocks(input, self.me, 1));
            return Some(Step::default());
        }
        let (send, receive) = (leg(to, self.blocks(input, to, 1)), leg(from, self.blocks(output, from, 1)));
        (index < self.size).then_some(Step { send, receive, with: None })
    }

    /// The block that has `d` places to travel lies where the block from `d` behind belongs. Round `k`
    /// passes on those whose `d` has bit `k`, in as many steps as the scratch needs.
    fn small_all_to_all(&self, index: usize) -> Option<Step> {
        let Task { input, output, .. } = *self.task;
        let block = Some(input.len() / self.size).filter(|&block| block > 0)?;
        let (outgoing, incoming) =
            (self.scratch.part(0, self.scratch.len() / 2), self.scratch.skip(self.scratch.len() / 2));
        let batch = outgoing.len() / block;
        let steps = self.size.div_ceil(2).div_ceil(batch);
        let moving = |index: usize| {
            let bit = 1 << (index / steps);
            let places = (0..self.size)
                .filter(move |distance| distance & bit != 0)
                .skip(index % steps * batch)
                .take(batch);
            places.map(|distance| self.blocks(output, self.behind(distance), 1)).enumerate()
        };
        match index.checked_sub(1) {
            None => (0..self.size).for_each(|d| {
                self.blocks(output, self.behind(d), 1).copy_from(self.blocks(input, self.ahead(d), 1))
            }),
            Some(last) => {
                moving(last).for_each(|(at, place)| place.copy_from(incoming.part(at * block, block)))
            }
        }
        let distance = Some(1 << (index / steps)).filter(|&distance| distance < self.size)?;
        let len = block * moving(index).map(|(at, place)| outgoing.skip(at * block).copy_from(place)).count();
        let (send, receive) = (
            leg(self.ahead(distance), outgoing.part(0, len)),
            leg(self.behind(distance), incoming.part(0, len)),
        );
        Some(Step { send, receive, with: None })
    }
}

/// The least scratch with which every schedule works.
pub(super) const SCRATCH_BYTES_MIN: usize = 2 * SMALL_BLOCK_BYTES;
