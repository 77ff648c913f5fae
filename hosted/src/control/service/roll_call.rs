//! Ending a job that cannot finalize, with no rank cut short in silence.
//!
//! A roll call is passed on over all connections, like an abort. Every rank then tells rank 0 how far it is, and
//! tells it again when that changes. When all are done, rank 0 dismisses them, and each exits in its own way. If the
//! roll call is *final*, rank 0 aborts the job as soon as all have answered, and names those that were still working.

use super::Service;
use crate::control::message::{ControlMessage, Topic};
use crate::launch::pmi::{Notice, finalize_before_exit};
use crate::sys::diagnostic::report;
use crate::sys::{exit_now, flush_output, lock};
use amring_core::Rank;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How long rank 0 waits for answers to a final roll call, which a stopped rank never gives.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long a rank's last messages get to arrive when it cannot flush them.
const DRAIN_TIME: Duration = Duration::from_millis(200);

/// How far a rank is: at its work, finalizing, or done with all that it can do by itself.
const WORKING: u8 = 0;
const LEAVING: u8 = 1;
const DONE: u8 = 2;

/// How a rank that cannot finalize waits to be dismissed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    /// It has flushed, and goes on serving its peers.
    Serving,
    /// It takes part in no more collectives, so its peers lose it.
    Stopped,
    /// As `Stopped`, and its thread never goes on. The service thread ends the process, with this status.
    Parked(u8),
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Question {
    /// The rank that asks, and the status that it exits with.
    origin: Rank,
    status: u16,
    is_final: u16,
}

#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Answer {
    stage: u8,
    status: u8,
}

#[derive(Default)]
pub(super) struct RollCall {
    /// The status that this rank exits with, and when it asks for a final roll call.
    status: u8,
    final_at: Option<Instant>,
    exit: Option<Exit>,
    /// When this rank tells its peers that it has stopped.
    stop_at: Option<Instant>,
    question: Option<Question>,
    answered: Option<Answer>,
    /// When this rank ends the job without waiting any longer.
    end_at: Option<Instant>,
    /// On rank 0: the latest answers, and how many of those ranks are done.
    answers: BTreeMap<Rank, Answer>,
    done: u32,
}

impl RollCall {
    pub fn record(&mut self, rank: Rank, answer: Answer) {
        let was_done = self.answers.insert(rank, answer).is_some_and(|before| before.stage == DONE);
        self.done = self.done + u32::from(answer.stage == DONE) - u32::from(was_done);
    }
}

/// Such as `ranks 0, 2-5`, for ranks in rising order.
fn describe(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}

impl Service {
    pub(super) fn abort_after(&mut self, grace: Duration, status: u8) {
        self.set_exit_status(status);
        self.roll_call.final_at = self.roll_call.final_at.or(Instant::now().checked_add(grace));
    }

    pub(super) fn begin_exit(&mut self, exit: Exit) {
        if let Exit::Parked(status) = exit {
            self.set_exit_status(status);
        }
        // A rank that is about to end the job must not make the others fail first.
        if exit != Exit::Serving && self.roll_call.final_at.is_none() {
            self.roll_call.stop_at = Some(Instant::now() + DRAIN_TIME);
        }
        self.roll_call.exit = Some(exit);
        self.spread_roll_call(Question {
            origin: self.me,
            status: self.roll_call.status.into(),
            is_final: 0,
        });
    }

    /// The drivers lose the rank, and its control connections stay.
    pub(super) fn spread_stop(&mut self, rank: Rank) {
        if rank.0 < self.contacts.topology.size() && lock(&self.queue.stopped).insert(rank) {
            self.tell_everyone(&ControlMessage::new(Topic::STOPPED, &rank));
            if rank != self.me {
                lock(&self.registry).lose(rank);
            }
        }
    }

    pub(super) fn spread_dismissal(&mut self) {
        if !self.queue.is_dismissed.swap(true, Ordering::SeqCst) {
            self.tell_everyone(&ControlMessage::new(Topic::DISMISSED, &()));
        }
        if let (Some(Exit::Parked(_)), None) = (self.roll_call.exit, self.abort) {
            self.finish(true, true);
            flush_output();
            finalize_before_exit();
            exit_now(self.roll_call.status);
        }
    }

    fn set_exit_status(&mut self, status: u8) {
        if self.roll_call.status == 0 && status != 0 {
            self.roll_call.status = status;
            self.notify_launcher(Notice::Ending);
        }
    }

    pub(super) fn spread_roll_call(&mut self, question: Question) {
        if self.roll_call.question.is_none_or(|known| known.is_final < question.is_final) {
            self.roll_call.question = Some(question);
            self.tell_everyone(&ControlMessage::new(Topic::ROLL_CALL, &question));
            if question.is_final != 0 {
                // The others wait longer, in case rank 0 is the one that is stopped.
                let wait = if self.me == Rank(0) { ANSWER_TIME } else { 2 * ANSWER_TIME };
                self.roll_call.end_at = Some(Instant::now() + wait);
            }
        }
    }

    /// Does what is due, and returns when more will be.
    pub(super) fn advance_roll_call(&mut self) -> Option<Instant> {
        if self.abort.is_some() || self.queue.is_dismissed.load(Ordering::SeqCst) {
            return None;
        }
        let status = self.roll_call.status;
        if self.roll_call.final_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.spread_roll_call(Question { origin: self.me, status: status.into(), is_final: 1 });
        }
        let Some(question) = self.roll_call.question else { return self.roll_call.final_at };
        if self.roll_call.stop_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.spread_stop(self.me);
        }
        let stage = if self.roll_call.exit.is_some() && self.roll_call.stop_at.is_none() {
            DONE
        } else if self.queue.is_leaving.load(Ordering::SeqCst) {
            LEAVING
        } else {
            WORKING
        };
        let answer = Answer { stage, status };
        if self.roll_call.answered.replace(answer) != Some(answer) {
            self.roll_call.record(self.me, answer);
            self.send(Rank(0), Some(ControlMessage::new(Topic::PRESENT, &answer)));
        }

        let (size, now) = (self.contacts.topology.size(), Instant::now());
        let has_all_answers = self.me == Rank(0) && self.roll_call.answers.len() == size as usize;
        if has_all_answers && self.roll_call.done == size {
            self.spread_dismissal();
        } else if (has_all_answers && question.is_final != 0)
            || self.roll_call.end_at.is_some_and(|at| at <= now)
        {
            self.end_after_roll_call(question);
        } else if let (Some(Exit::Parked(_)), false) = (self.roll_call.exit, self.lost.is_empty()) {
            // A rank has died, so there will be no dismissal. The others may still be saving their work.
            exit_now(status.max(1));
        }
        [self.roll_call.end_at, self.roll_call.final_at, self.roll_call.stop_at].into_iter().flatten().min()
    }

    fn end_after_roll_call(&mut self, Question { origin, status, .. }: Question) {
        let answers = &self.roll_call.answers;
        let is_working = |rank: &u32| answers.get(&Rank(*rank)).is_none_or(|answer| answer.stage == WORKING);
        let working: Vec<u32> = (0..self.contacts.topology.size()).filter(is_working).collect();
        let mut statuses = [status as u8].into_iter().chain(answers.values().map(|answer| answer.status));
        let status = statuses.find(|&status| status != 0).unwrap_or(0);
        if self.me == Rank(0) && !working.is_empty() {
            let working = describe(&working);
            report(
                self.me,
                format_args!("rank {origin} ends the job with status {status}, and cuts short {working}"),
            );
        } else if self.me == origin && self.me != Rank(0) {
            report(
                self.me,
                format_args!("ends the job with status {status}, and cuts short all that still work"),
            );
        }
        self.spread_abort(status);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranks_are_named_in_runs() {
        assert_eq!([&[3][..], &[0, 2, 3, 4, 7, 8]].map(super::describe), ["rank 3", "ranks 0, 2-4, 7-8"]);
    }
}
