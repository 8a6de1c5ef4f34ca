//! One lane: the tasks of one partner on one route.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{Hold, breaker::Breaker, fairness::RunHistory, rate_limit::RateLimiter};
use crate::{
    config,
    model::{HoldReason, text},
};

const MAX_PARTNER_BYTES: usize = 256;

/// The names that identify a lane.
#[derive(Clone, Copy, Hash)]
pub struct LaneName<'a> {
    pub queue: &'a str,
    pub route: &'a str,
    pub plugin: &'a str,
    pub partner: Option<&'a str>,
    /// Tests and trials have lanes of their own, so that they leave the real lanes' state alone.
    pub is_dry_run: bool,
}

/// The hash of a [`LaneName`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LaneId(pub u64);

/// Limits from the lane's newest message. A reload therefore takes effect with the next one.
#[derive(Clone, Copy)]
pub struct LaneLimits {
    /// How many slots the plugin has, for all of its lanes together.
    pub concurrency: u32,
    /// How many unacknowledged messages the queue's consumer can have, for all of its lanes.
    pub prefetch: u32,
    /// The delay of the queue's shortest wait queue.
    pub shortest_hold: Duration,
    pub breaker: Option<config::Breaker>,
    /// The time between two runs under the route's rate limit.
    pub rate_interval: Option<Duration>,
    /// Whether the lane has a partner. Another partner can then turn up at any time, so the lane
    /// leaves room in the prefetch even before one has been seen.
    pub expects_other_partners: bool,
    /// Whether another partner could use the same plugin, which is not so if this partner owns it.
    /// If one could, the lane leaves slots free even before one has been seen.
    pub may_share_plugin: bool,
    /// Whether the queue can have any other lane. If not, holding this lane's tasks helps nobody.
    pub may_share_queue: bool,
}

pub struct Lane {
    pub queue: String,
    pub route: String,
    pub plugin: String,
    pub partner: Option<String>,
    pub is_dry_run: bool,
    /// The hashes of `queue` and `plugin`, by which their shared state is found. Dry runs get
    /// other ids, so that a trial does not take the slots of real tasks.
    pub queue_id: u64,
    pub plugin_id: u64,
    pub limits: LaneLimits,

    /// How many [`super::Ticket`]s of this lane exist. The lane is kept for as long as any does.
    pub tickets: u32,
    /// How many slots the lane has now.
    pub running: u32,
    waiters: VecDeque<Waiter>,
    /// The size of the waiters' bodies as they were delivered.
    waiting_bytes: usize,
    /// How much of the memory budget the lane's large bodies take.
    pub body_bytes: usize,
    pub last_joined_at: Instant,

    pub history: RunHistory,
    pub breaker: Breaker,
    pub rate_limiter: RateLimiter,
    /// Is set while the lane must leave room in the prefetch for other lanes.
    pub congestion: Option<Congestion>,
    /// Since when the lane has run nothing, because its first waiter's body does not fit in memory.
    pub out_of_memory_since: Option<Instant>,
    /// Whether a task has started since the consumer was last told that its prefetch is blocked.
    pub has_new_run: bool,
}

/// A task that is waiting for a slot.
pub struct Waiter {
    /// Ids grow in the order of joining, so the lane's waiters are sorted by id.
    pub ticket_id: u64,
    /// The memory that the task needs from the budget. It is 0 for a small body.
    pub body_bytes: usize,
    /// What the task takes of its consumer's budget while it waits.
    pub delivered_bytes: usize,
    /// The task's turn under the rate limit, if that is still to come.
    pub rate_turn: Option<Instant>,
    pub was_held_before: bool,
    pub longest_hold: Duration,
    pub answer: oneshot::Sender<Result<Grant, Hold>>,
}

/// A slot that has been given to a task.
#[derive(Clone, Copy)]
pub struct Grant {
    /// The task must not start before this time, to keep to the rate limit.
    pub start_at: Option<Instant>,
}

/// Why a lane must leave room in the prefetch, and how much of the prefetch it may keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Congestion {
    pub cause: CongestionCause,
    /// How many tasks the lane may have, running and waiting together. Further tasks are held.
    pub prefetch_share: u32,
    /// How much of the consumer's budget its waiting tasks may take. Further tasks are held.
    pub byte_share: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CongestionCause {
    /// None of the lane's runs is finishing, or stalled lanes have all of its plugin's slots.
    Stalled,
    /// The lane finishes one task in this time, which is too slow for its backlog.
    Slow(Duration),
    /// The lane cannot start anything, because other lanes have the memory that it needs.
    OutOfMemory,
}

impl Lane {
    pub fn new(name: &LaneName, limits: LaneLimits, hasher: &RandomState, now: Instant) -> Self {
        Self {
            queue: name.queue.to_owned(),
            route: name.route.to_owned(),
            plugin: name.plugin.to_owned(),
            partner: name
                .partner
                .map(|partner| text::shorten(partner, MAX_PARTNER_BYTES)),
            is_dry_run: name.is_dry_run,
            queue_id: hasher.hash_one((name.queue, name.is_dry_run)),
            plugin_id: hasher.hash_one((name.plugin, name.is_dry_run)),
            limits,
            tickets: 0,
            running: 0,
            waiters: VecDeque::new(),
            waiting_bytes: 0,
            body_bytes: 0,
            last_joined_at: now,
            history: RunHistory::new(now),
            breaker: Breaker::default(),
            rate_limiter: RateLimiter::new(now),
            congestion: None,
            out_of_memory_since: None,
            has_new_run: false,
        }
    }

    /// Returns the tasks that are waiting for a slot, oldest first.
    pub fn waiters(&self) -> &VecDeque<Waiter> {
        &self.waiters
    }

    pub fn push_waiter(&mut self, waiter: Waiter) {
        self.waiting_bytes += waiter.delivered_bytes;
        self.waiters.push_back(waiter);
    }

    pub fn remove_waiter(&mut self, index: usize) -> Option<Waiter> {
        let waiter = self.waiters.remove(index)?;
        self.waiting_bytes -= waiter.delivered_bytes;
        Some(waiter)
    }

    pub fn has_tasks(&self) -> bool {
        self.running > 0 || !self.waiters.is_empty()
    }

    /// Returns whether the lane may take one of `free` slots, or places in the prefetch. It may
    /// take them all only if no other lane has been seen lately, and none is expected.
    pub fn may_take_one_more(
        &self,
        free: u32,
        has_seen_others: bool,
        expects_others: bool,
        now: Instant,
    ) -> bool {
        if !has_seen_others && !expects_others {
            return true;
        }
        let trust = self.history.trust(self.running, has_seen_others, now);
        trust.allows_one_more(self.running, free, has_seen_others)
    }

    /// Returns the hold for a task that would wait behind all of the current waiters, if the lane
    /// has no room for it. `is_queue_shared` says whether another lane has used the queue lately.
    pub fn hold_for_congestion(
        &mut self,
        task: &Waiter,
        is_queue_shared: bool,
        now: Instant,
    ) -> Option<Hold> {
        let congestion = self.congestion?;
        let tasks = self.running as usize + self.waiters.len();
        if tasks < congestion.prefetch_share as usize
            && self.waiting_bytes + task.delivered_bytes <= congestion.byte_share
        {
            return None;
        }
        match congestion.cause {
            CongestionCause::Stalled => Some(Hold::with_backoff(HoldReason::LaneCongested)),
            CongestionCause::OutOfMemory => Some(Hold::with_backoff(HoldReason::NoMemory)),
            // A slow lane's task is held once, in case another lane's tasks are behind it in the
            // queue. It is held again only if such a lane has turned up.
            CongestionCause::Slow(_) if task.was_held_before && !is_queue_shared => None,
            CongestionCause::Slow(interval) => {
                let duration = self.rate_limiter.hold(interval, task.longest_hold, now);
                Some(Hold::lasting(duration, HoldReason::LaneCongested))
            }
        }
    }

    /// Holds the waiters that are beyond the lane's share of the prefetch.
    pub fn hold_excess(&mut self, is_queue_shared: bool, now: Instant) {
        self.waiting_bytes = 0;
        for waiter in std::mem::take(&mut self.waiters) {
            match self.hold_for_congestion(&waiter, is_queue_shared, now) {
                Some(hold) => drop(waiter.answer.send(Err(hold))),
                None => self.push_waiter(waiter),
            }
        }
    }
}
