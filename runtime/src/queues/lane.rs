//! One partner on one route: its runs, those who wait for one, its breaker and its rate limit.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use crate::engine::{
    breaker::Breaker,
    pace::Pace,
    share::{Crowding, Record},
};

/// What a delivery knows of its lane. The latest arrival's stands, so a reload needs no more.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Its place in the configuration.
    pub queue: usize,
    pub prefetch: u32,
    pub concurrency: u32,
    pub shortest_hold: Duration,
    pub has_partner: bool,
    pub has_owner: bool,
    /// Whether the queue can have another lane.
    pub shares_queue: bool,
}

pub enum Answer {
    Run,
    Overflow(Crowding),
}

pub struct Waiter {
    pub answer: oneshot::Sender<Answer>,
    pub was_held: bool,
}

pub struct Lane {
    pub route: String,
    pub partner: Option<String>,
    /// The key of its plugin's pool.
    pub pool: u64,
    pub terms: Terms,
    pub record: Record,
    pub waiters: VecDeque<Waiter>,
    /// While set, deliveries beyond so many are held.
    pub crowding: Option<(Crowding, u32)>,
    pub breaker: Breaker,
    /// When its breaker opened, in epoch milliseconds, and why.
    pub opened: Option<(i64, String)>,
    pub pace: Pace,
    /// Deliveries that have a place in it.
    pub members: u32,
    pub seen_at: Instant,
}

impl Lane {
    /// Why a delivery that has `ahead` others before it should be held, if it should. A slow lane's message makes room
    /// once, in case another lane is behind it, and again only if one has been seen.
    pub fn overflow(&self, ahead: usize, was_held: bool, has_company: bool) -> Option<Crowding> {
        let (crowding, keep) = self.crowding?;
        let must_yield = crowding == Crowding::Stalled || !was_held || has_company;
        (must_yield && self.record.running as usize + ahead >= keep as usize).then_some(crowding)
    }

    pub fn shed(&mut self, has_company: bool) {
        for waiter in std::mem::take(&mut self.waiters) {
            match self.overflow(self.waiters.len(), waiter.was_held, has_company) {
                Some(crowding) => drop(waiter.answer.send(Answer::Overflow(crowding))),
                None => self.waiters.push_back(waiter),
            }
        }
    }

    /// Whether forgetting it would change nothing but its record.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.members == 0 && self.breaker.is_blank() && self.pace.is_blank(now)
    }
}
