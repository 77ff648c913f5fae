//! Ending a job that cannot finalize, with no rank cut short in silence.
//!
//! A roll call is passed on over all connections, like an abort. Every rank then tells rank 0 whether it is
//! exiting, and tells it again when that changes. Rank 0 ends the job when all are exiting. If the roll call is
//! *final*, it ends the job as soon as all have answered, and names the ranks that were still working.

use super::Service;
use crate::diagnostic::report;
use crate::mesh::note::{Note, Topic};
use crate::pmi::Notice;
use amring_core::Rank;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How long rank 0 waits for answers to a final roll call, which a stopped rank never gives.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long the last messages get to arrive once every rank is exiting.
const DRAIN_TIME: Duration = Duration::from_millis(200);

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
    is_exiting: u8,
    status: u8,
}

#[derive(Default)]
pub(super) struct RollCall {
    /// The status that this rank exits with, and when it asks for a final roll call.
    status: u8,
    final_at: Option<Instant>,
    question: Option<Question>,
    answered: Option<Answer>,
    /// When this rank ends the job without waiting any longer.
    end_at: Option<Instant>,
    /// On rank 0: the latest answers, and how many of those ranks are exiting.
    answers: BTreeMap<Rank, Answer>,
    exiting: u32,
}

impl RollCall {
    pub fn record(&mut self, rank: Rank, answer: Answer) {
        let before = self.answers.insert(rank, answer).map_or(0, |before| before.is_exiting);
        self.exiting = self.exiting + u32::from(answer.is_exiting) - u32::from(before);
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

    pub(super) fn exit_unfinalized(&mut self, status: u8) {
        self.set_exit_status(status);
        self.spread_roll_call(Question { origin: self.me, status: status.into(), is_final: 0 });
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
            self.tell_everyone(&Note::new(Topic::RollCall, &question));
            if question.is_final != 0 {
                // The others wait longer, in case rank 0 is the one that is stopped.
                let wait = if self.me == Rank(0) { ANSWER_TIME } else { 2 * ANSWER_TIME };
                self.roll_call.end_at = Some(Instant::now() + wait);
            }
        }
    }

    /// Does what is due, and returns when more will be.
    pub(super) fn advance_roll_call(&mut self) -> Option<Instant> {
        if self.abort.is_some() {
            return None;
        }
        let status = self.roll_call.status;
        if self.roll_call.final_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.spread_roll_call(Question { origin: self.me, status: status.into(), is_final: 1 });
        }
        let Some(question) = self.roll_call.question else { return self.roll_call.final_at };
        let answer = Answer { is_exiting: self.desk.is_leaving.load(Ordering::SeqCst).into(), status };
        if self.roll_call.answered.replace(answer) != Some(answer) {
            self.roll_call.record(self.me, answer);
            self.send(Rank(0), Some(Note::new(Topic::Present, &answer)));
        }

        let (size, now) = (self.contacts.roster.size(), Instant::now());
        if self.me == Rank(0) && self.roll_call.answers.len() == size as usize {
            if self.roll_call.exiting == size {
                self.roll_call.end_at = self.roll_call.end_at.into_iter().chain([now + DRAIN_TIME]).min();
            } else if question.is_final != 0 {
                self.roll_call.end_at = Some(now);
            }
        }
        if !self.lost.is_empty() {
            self.spread_abort((question.status as u8).max(1));
        } else if self.roll_call.end_at.is_some_and(|at| at <= now) {
            self.end_after_roll_call(question);
        }
        self.roll_call.end_at.into_iter().chain(self.roll_call.final_at).min()
    }

    fn end_after_roll_call(&mut self, Question { origin, status, .. }: Question) {
        let answers = &self.roll_call.answers;
        let is_working = |rank: &u32| answers.get(&Rank(*rank)).is_none_or(|answer| answer.is_exiting == 0);
        let working: Vec<u32> = (0..self.contacts.roster.size()).filter(is_working).collect();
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
