//! The lines of all of a queue's keys, and the rules for which tasks may wait in memory.
//!
//! A task that waits in memory takes a place in the prefetch, but can start the moment that its
//! turn comes. A task in a wait queue takes no place, but returns only after that queue's delay.
//! If every blocked task left, a busy key would never catch up. If none did, one blocked key would
//! stop the whole queue. So the tasks of blocked keys may take up to half of the prefetch, and only
//! while the task that they wait for is about to return.

use std::time::Duration;

use foldhash::HashMap;
use tokio::{sync::oneshot, time::Instant};

use super::line::{Answer, Away, Line, Numbering, Running, Waiter};
use crate::model::{HoldReason, OrderKey, Sequence};

/// A message may take this long to get from its wait queue to the consumer, and still be on time.
const RETURN_MARGIN: Duration = Duration::from_secs(1);

/// The settings that decide which tasks may wait in memory.
#[derive(Clone, Copy)]
pub struct Limits {
    pub prefetch: usize,
    /// The delay of the queue's shortest wait queue.
    pub shortest_delay: Duration,
    pub slot_wait: Duration,
}

/// What becomes of a message that arrives with a sequence number.
pub enum Return {
    InLine(oneshot::Receiver<Answer>),
    /// Another copy of the message is in memory.
    Duplicate,
    /// No line waits for this task.
    Unknown,
}

/// The keys of one queue that have an unfinished task.
pub struct Lines {
    lines: HashMap<OrderKey, Line>,
    limits: Limits,
    next_number: i64,
    /// How many tasks wait in memory in the lines that have a task away.
    blocked_waiters: usize,
    /// How many tasks each partner has waiting in memory.
    waiters_by_partner: HashMap<String, usize>,
    /// Every message that entered the work queue before this time has been delivered. A task is
    /// late only by this measure, because a backlog can delay its return for any length of time.
    delivered_until: Instant,
}

impl Lines {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            lines: HashMap::default(),
            limits,
            next_number: 1,
            blocked_waiters: 0,
            waiters_by_partner: HashMap::default(),
            delivered_until: now,
        }
    }

    /// Adds a task that an earlier consumer sent to a wait queue.
    pub fn inherit(&mut self, key: OrderKey, number: i64, away: Away) {
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.lines.entry(key).or_default().away.insert(number, away);
    }

    /// Puts a task that has no sequence number at the end of its line.
    pub fn join(&mut self, key: &OrderKey, now: Instant) -> oneshot::Receiver<Answer> {
        let (answer, receiver) = oneshot::channel();
        let waiter = Waiter { since: now, answer };
        self.change(key, now, |line, _| line.fresh.push_back(waiter));
        receiver
    }

    /// Puts a task that has come back from a wait queue in its old place.
    pub fn rejoin(&mut self, key: &OrderKey, sequence: Sequence, now: Instant) -> Return {
        let mut was_due_at = None;
        let returned = self.change(key, now, |line, _| {
            if line.has_in_memory(sequence) {
                return Return::Duplicate;
            }
            let Some(away) = line.take_away(sequence) else {
                return Return::Unknown;
            };
            was_due_at = Some(away.due_at);
            let (answer, receiver) = oneshot::channel();
            let waiter = Waiter { since: now, answer };
            line.returned.insert(sequence.number, (away.token, waiter));
            Return::InLine(receiver)
        });
        if let Some(due_at) = was_due_at.filter(|due_at| *due_at <= now) {
            self.note_delivered_until(due_at);
        }
        returned
    }

    /// Notes that the running task goes to a wait queue, which blocks its key. Returns the task's
    /// number if it had none.
    pub fn block(&mut self, key: &OrderKey, due_at: Instant, now: Instant) -> Option<Numbering> {
        self.change(key, now, |line, next_number| match line.running.take()? {
            Running::Fresh => Some(line.number(next_number, due_at)),
            Running::Returned(sequence) => {
                line.put_away(sequence, due_at);
                None
            }
        })
    }

    /// Notes when a task that was told to leave is really due back.
    pub fn set_due(&mut self, key: &OrderKey, sequence: Sequence, due_at: Instant) {
        if let Some(line) = self.lines.get_mut(key)
            && line.take_away(sequence).is_some()
        {
            line.put_away(sequence, due_at);
        }
    }

    /// Notes that the running task has finished, and passes its key on.
    pub fn finish(&mut self, key: &OrderKey, now: Instant) {
        self.change(key, now, |line, _| line.running = None);
    }

    /// Stops waiting for a task that is away. Returns false if the task is in memory instead.
    pub fn release(&mut self, key: &OrderKey, sequence: Sequence, now: Instant) -> bool {
        self.change(key, now, |line, _| {
            line.take_away(sequence);
            !line.has_in_memory(sequence)
        })
    }

    pub fn note_delivered_until(&mut self, time: Instant) {
        self.delivered_until = self.delivered_until.max(time);
    }

    /// Applies the rules that depend on the time. Returns the tasks that have vanished, for example
    /// because a wait queue was purged. Their keys go on without them.
    pub fn review(&mut self, now: Instant) -> Vec<(OrderKey, Sequence)> {
        let delivered_until = self.delivered_until;
        let has_vanished = |away: &Away| away.due_at + away.grace < delivered_until;
        let mut keys = Vec::new();
        for (key, line) in &self.lines {
            if line.waiters() > 0 || line.away.values().next().is_some_and(has_vanished) {
                keys.push(key.clone());
            }
        }
        let mut vanished = Vec::new();
        for key in keys {
            self.change(&key, now, |line, _| {
                while let Some(first) = line.away.first_entry()
                    && has_vanished(first.get())
                {
                    let (number, Away { token, .. }) = first.remove_entry();
                    vanished.push((key.clone(), Sequence { number, token }));
                }
            });
        }
        vanished
    }

    /// Returns how many keys have a task in a wait queue.
    pub fn blocked_keys(&self) -> usize {
        let lines = self.lines.values();
        lines.filter(|line| !line.away.is_empty()).count()
    }

    /// Drops every task that waits in memory. Running tasks can still finish or block their keys.
    pub fn dismiss_waiters(&mut self) {
        for line in self.lines.values_mut() {
            line.returned.clear();
            line.fresh.clear();
        }
        self.blocked_waiters = 0;
        self.waiters_by_partner.clear();
    }

    /// Changes a line, evicts the tasks that may no longer wait, and starts the next task.
    fn change<T>(
        &mut self,
        key: &OrderKey,
        now: Instant,
        change: impl FnOnce(&mut Line, &mut i64) -> T,
    ) -> T {
        let (key, mut line) = match self.lines.remove_entry(key) {
            Some(entry) => entry,
            None => (key.clone(), Line::default()),
        };
        self.count_waiters(&key, &line, usize::saturating_sub);
        let output = change(&mut line, &mut self.next_number);
        while let Some((time, reason)) = self.need_to_evict(&key, &line, now) {
            line.evict_last(&mut self.next_number, time, reason, now);
        }
        line.start_next();
        self.count_waiters(&key, &line, usize::saturating_add);
        if !line.is_empty() {
            self.lines.insert(key, line);
        }
        output
    }

    /// Adds a line's waiters to the totals, or subtracts them.
    fn count_waiters(&mut self, key: &OrderKey, line: &Line, apply: fn(usize, usize) -> usize) {
        let waiters = line.waiters();
        if waiters == 0 {
            return;
        }
        if !line.away.is_empty() {
            self.blocked_waiters = apply(self.blocked_waiters, waiters);
        }
        if let Some(partner) = &key.partner {
            match apply(self.waiters_of(partner), waiters) {
                0 => self.waiters_by_partner.remove(partner),
                total => self.waiters_by_partner.insert(partner.clone(), total),
            };
        }
    }

    fn waiters_of(&self, partner: &str) -> usize {
        self.waiters_by_partner.get(partner).copied().unwrap_or(0)
    }

    /// Returns for how long and why the line's last waiter must leave, if it must. The totals do
    /// not include this line.
    fn need_to_evict(
        &self,
        key: &OrderKey,
        line: &Line,
        now: Instant,
    ) -> Option<(Duration, HoldReason)> {
        if line.running == Some(Running::Fresh) {
            return None;
        }
        let waited = now - line.waiting_since()?;
        let share = self.limits.prefetch / 2;
        let soon = self.limits.shortest_delay + RETURN_MARGIN;

        let awaited = line.awaited_by_last_waiter();
        if let Some(away) = awaited {
            let is_about_to_return = away.due_at < now + soon && now < away.due_at + soon;
            let has_room = self.blocked_waiters + line.waiters() <= share;
            if !is_about_to_return || !has_room {
                let time = (away.due_at - now).max(self.limits.shortest_delay);
                return Some((time, HoldReason::KeyBlocked));
            }
        }
        // A partner's slow keys must leave room in the prefetch for the other partners.
        let partner = key.partner.as_deref();
        let crowds_out_partners = waited > soon
            && partner.is_some_and(|partner| self.waiters_of(partner) + line.waiters() > share);
        let must_leave = crowds_out_partners || waited > self.limits.slot_wait;
        must_leave.then_some((self.limits.shortest_delay, HoldReason::KeyCongested))
    }
}
