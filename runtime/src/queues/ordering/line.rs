//! The unfinished tasks of one key, in the order in which they must run.
//!
//! A task is in one of four states:
//!
//! | State | It is | It goes on to be |
//! | --- | --- | --- |
//! | Fresh | In memory, as its producer sent it | Running when all earlier tasks have finished, or away |
//! | Running | In the engine, with the key to itself | Finished, or away after a retry or a hold |
//! | Away | In a wait queue, with a sequence number | Returned, or released if it is not waited for |
//! | Returned | In memory again, with its number | Running when its number is the lowest, or away |
//!
//! Every fresh task comes after every task that has a number. After a crash the broker delivers the
//! fresh tasks again, and they cannot be told from new ones. So a fresh task may leave only if all
//! the fresh tasks before it leave too, which is impossible while one of them is running.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};
use uuid::Uuid;

use crate::model::{HoldReason, Sequence};

/// A task whose copy the broker has confirmed counts as vanished once it is this late. RabbitMQ
/// waits three minutes before it tries again to move a message out of a wait queue.
pub const GRACE_IF_SENT: Duration = Duration::from_secs(300);
/// The same, for a task whose host may have died before it sent the copy.
pub const GRACE_IF_UNSENT: Duration = Duration::from_secs(5);

/// What a task that waits in memory is told.
#[derive(Debug)]
pub enum Answer {
    Run,
    /// The task must go to a wait queue, for at most `time`.
    Leave {
        time: Duration,
        reason: HoldReason,
        /// This is `None` if the task has a number already.
        numbering: Option<Numbering>,
    },
}

/// A fresh task's new number.
///
/// Fresh tasks are sent and acknowledged in order, so that a crash repeats only the latest tasks of a key.
#[derive(Debug)]
pub struct Numbering {
    pub sequence: Sequence,
    /// Gets a value once the task before this one has been acknowledged.
    pub previous_acked: Option<oneshot::Receiver<()>>,
    pub acked: oneshot::Sender<()>,
}

/// A task that waits in memory.
pub struct Waiter {
    pub since: Instant,
    pub answer: oneshot::Sender<Answer>,
}

/// A task that is in a wait queue.
pub struct Away {
    pub token: Uuid,
    pub due_at: Instant,
    pub grace: Duration,
}

/// The kind of task that has the key.
#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    Fresh,
    Returned(Sequence),
}

/// The tasks of one key. The maps are by sequence number.
#[derive(Default)]
pub struct Line {
    pub running: Option<Running>,
    pub away: BTreeMap<i64, Away>,
    pub returned: BTreeMap<i64, (Uuid, Waiter)>,
    pub fresh: VecDeque<Waiter>,
    latest_acked: Option<oneshot::Receiver<()>>,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.running.is_none() && self.away.is_empty() && self.waiters() == 0
    }

    /// Returns how many tasks wait in memory.
    pub fn waiters(&self) -> usize {
        self.returned.len() + self.fresh.len()
    }

    /// Returns whether this very task is in memory, as another copy of its message.
    pub fn has_in_memory(&self, sequence: Sequence) -> bool {
        let returned = self.returned.get(&sequence.number);
        self.running == Some(Running::Returned(sequence))
            || returned.is_some_and(|(token, _)| *token == sequence.token)
    }

    /// Takes a task out of `away`, if it is there.
    pub fn take_away(&mut self, sequence: Sequence) -> Option<Away> {
        let is_there = self.away.get(&sequence.number)?.token == sequence.token;
        is_there.then(|| self.away.remove(&sequence.number))?
    }

    pub fn put_away(&mut self, sequence: Sequence, due_at: Instant) {
        let away = Away {
            token: sequence.token,
            due_at,
            grace: GRACE_IF_SENT,
        };
        self.away.insert(sequence.number, away);
    }

    /// Returns the first task that is away, if the last task in memory comes after it.
    pub fn awaited_by_last_waiter(&self) -> Option<&Away> {
        let (first_away, away) = self.away.first_key_value()?;
        let last_returned = self.returned.last_key_value();
        let is_awaited =
            !self.fresh.is_empty() || last_returned.is_some_and(|(last, _)| last > first_away);
        is_awaited.then_some(away)
    }

    /// Returns since when the tasks at the front have been waiting in memory.
    pub fn waiting_since(&self) -> Option<Instant> {
        let first_returned = self.returned.values().next().map(|(_, waiter)| waiter);
        let fronts = [first_returned, self.fresh.front()];
        fronts.into_iter().flatten().map(|front| front.since).min()
    }

    /// Gives the key to the first task, if the key is free and that task is in memory.
    pub fn start_next(&mut self) {
        if self.running.is_some() {
            return;
        }
        let first_away = self.away.keys().next().copied();
        let waiter = match self.returned.first_entry() {
            Some(first) if first_away.is_none_or(|away| *first.key() < away) => {
                let (number, (token, waiter)) = first.remove_entry();
                self.running = Some(Running::Returned(Sequence { number, token }));
                waiter
            }
            None if first_away.is_none() => {
                let Some(waiter) = self.fresh.pop_front() else {
                    return;
                };
                self.running = Some(Running::Fresh);
                waiter
            }
            _ => return,
        };
        // A task stops listening only when its subscription ends, and this line ends with that.
        let _ = waiter.answer.send(Answer::Run);
    }

    /// Gives a fresh task the next number, and notes that it is away.
    pub fn number(&mut self, next_number: &mut i64, due_at: Instant) -> Numbering {
        let sequence = Sequence::new(*next_number);
        *next_number += 1;
        self.put_away(sequence, due_at);
        let (acked, latest_acked) = oneshot::channel();
        Numbering {
            sequence,
            previous_acked: self.latest_acked.replace(latest_acked),
            acked,
        }
    }

    /// Sends all the fresh tasks to a wait queue, or else the last returned task.
    pub fn evict_last(
        &mut self,
        next_number: &mut i64,
        time: Duration,
        reason: HoldReason,
        now: Instant,
    ) {
        let tell = |waiter: Waiter, numbering| {
            let _ = waiter.answer.send(Answer::Leave {
                time,
                reason,
                numbering,
            });
        };
        if self.fresh.is_empty()
            && let Some((number, (token, waiter))) = self.returned.pop_last()
        {
            self.put_away(Sequence { number, token }, now + time);
            tell(waiter, None);
        }
        for waiter in std::mem::take(&mut self.fresh) {
            tell(waiter, Some(self.number(next_number, now + time)));
        }
    }
}
