//! Whether a routed message runs now, or goes to a wait queue at no cost in attempts.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{job::Job, lane::Terms, lanes::Place};
use crate::{
    config::Route,
    engine::{breaker, breaker::Gate, share::Crowding},
    model::{Failure, now_ms, text},
    plugins::sandbox::{Plugin, Slot},
    storage::store::{Claim, Lease},
};

pub const BREAKER_OPEN: &str = "its breaker is open";
const LONGEST_REASON: usize = 300;

pub struct Pass<'a> {
    pub place: Place<'a>,
    pub slot: Slot<'a>,
    /// On the row of a tracked task.
    pub lease: Option<Lease>,
}

pub enum Refusal {
    /// For so long, or else backing off; with the reason, in words that follow a colon.
    Hold(Option<Duration>, &'static str),
    Duplicate,
    Fail(Failure),
    Requeue,
    /// There has been a reload or a release since it was routed.
    Outdated,
}

impl<'a> Job<'a> {
    /// One that is running again, after a canary, has been through the breaker and had its turn.
    pub(super) async fn admit(
        &self,
        route: &Route,
        plugin: &'a Plugin,
        is_again: bool,
    ) -> Result<Pass<'a>, Refusal> {
        let tracker = route
            .track
            .as_ref()
            .map(|key| self.tracker(key))
            .transpose()
            .map_err(Refusal::Fail)?;
        while let Some(pending) = self.time_to_wait().map_err(Refusal::Fail)? {
            let until_due = async {
                sleep(pending.until_due).await;
                Ok(())
            };
            Box::pin(self.patiently(until_due)).await?;
        }
        let mut place = self.enter(route);
        let is_through = is_again || self.pass_gates(route, &place)?;
        let interval = route
            .rate_limit
            .filter(|_| !is_again)
            .map(|rate| rate.interval());
        let slot = self
            .patiently(self.wait_for_slot(interval, plugin, &mut place))
            .await?;
        if !Arc::ptr_eq(self.generation, &self.worker.generation.borrow()) {
            return Err(Refusal::Outdated);
        }
        // It may have expired while it waited.
        self.time_to_wait().map_err(Refusal::Fail)?;
        // A pause may have begun while it waited, or the breaker opened.
        if !is_through {
            self.pass_gates(route, &place)?;
        }
        // The slot comes first, so that the lease need not cover the wait for it.
        let Some(tracker) = tracker else {
            return Ok(Pass {
                place,
                slot,
                lease: None,
            });
        };
        match Box::pin(self.claim(route, tracker)).await {
            Ok(Claim::Granted(lease)) => Ok(Pass {
                place,
                slot,
                lease: Some(lease),
            }),
            Ok(Claim::Duplicate) => Err(Refusal::Duplicate),
            Ok(Claim::Busy) => Err(Refusal::Hold(
                Some(Duration::ZERO),
                "another copy of it is running",
            )),
            Err(_) => Err(Refusal::Hold(
                None,
                "it is tracked, and the store is unavailable",
            )),
        }
    }

    fn enter(&self, route: &Route) -> Place<'a> {
        let (partner, plugin) = (self.identity.partner.as_deref(), &route.handler.plugin);
        let terms = Terms {
            queue: self.queue_place,
            prefetch: self.receipt.prefetch.into(),
            concurrency: plugin.concurrency,
            shortest_hold: self.schedule.longest_within(Duration::ZERO),
            has_partner: partner.is_some(),
            has_owner: plugin.owner.is_some(),
            shares_queue: partner.is_some()
                || self
                    .generation
                    .config
                    .routes_of(self.queue)
                    .nth(1)
                    .is_some(),
        };
        self.worker
            .lanes
            .enter(route, partner, terms, self.arrived.into_std())
    }

    /// Says whether it goes through an open breaker, as its probe.
    fn pass_gates(&self, route: &Route, place: &Place) -> Result<bool, Refusal> {
        let (queue, partner) = (&self.queue.name, self.identity.partner.as_deref());
        if self
            .worker
            .pauses
            .read()
            .iter()
            .any(|pause| pause.covers(queue, &route.name, partner))
        {
            return Err(Refusal::Hold(None, "it is paused"));
        }
        match route.breaker.and_then(|config| {
            place.with_lane(|lane, _| Some(lane.breaker.gate(config, Instant::now())))
        }) {
            Some(Gate::Hold(time)) => Err(Refusal::Hold(time, BREAKER_OPEN)),
            gate => Ok(gate == Some(Gate::Probe)),
        }
    }

    /// `interval` is that of the rate limit.
    async fn wait_for_slot(
        &self,
        interval: Option<Duration>,
        plugin: &'a Plugin,
        place: &mut Place<'a>,
    ) -> Result<Slot<'a>, Refusal> {
        let was_held = self.retry_state.holds > 0;
        if let Some(interval) = interval {
            let turn = place.with_lane(|lane, has_company| {
                let Terms {
                    prefetch,
                    shortest_hold,
                    shares_queue,
                    ..
                } = lane.terms;
                let share = if shares_queue && (has_company || !was_held) {
                    prefetch / 4
                } else {
                    prefetch
                };
                let patience = shortest_hold
                    .min(interval * share)
                    .min(self.generation.config.limits.slot_wait / 2);
                lane.pace.take(interval, patience, Instant::now())
            });
            sleep(turn.ok_or_else(|| {
                self.until_its_turn(place, interval, "it is over its route's rate_limit")
            })?)
            .await;
        }
        let why = "its partner or route is slow, and has its share of the prefetch";
        match place.turn(was_held).await {
            Err(Crowding::Stalled) => return Err(Refusal::Hold(None, why)),
            Err(Crowding::Slow(interval)) => return Err(self.until_its_turn(place, interval, why)),
            Ok(()) => {}
        }
        if let Some(interval) = interval {
            sleep(place.with_lane(|lane, _| lane.pace.start(interval, Instant::now()))).await;
        }
        Ok(plugin.slot().await)
    }

    fn until_its_turn(&self, place: &Place, interval: Duration, why: &'static str) -> Refusal {
        let longest = self
            .schedule
            .longest_within(self.queue.max_hold.saturating_sub(self.retry_state.held));
        Refusal::Hold(
            Some(place.with_lane(|lane, _| lane.pace.hold(interval, longest, Instant::now()))),
            why,
        )
    }

    /// A brief wait stays in memory. A long one would run into the broker's `consumer_timeout`, so it becomes a hold.
    async fn patiently<T>(
        &self,
        wait: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let stop = &self.worker.services.stop;
        let waited = tokio::select! {
            biased;
            waited = wait => waited,
            () = stop.cancelled() => Err(Refusal::Requeue),
            () = self.receipt.lost() => Err(Refusal::Requeue),
            () = tokio::time::sleep_until(self.arrived + self.generation.config.limits.slot_wait) => {
                Err(Refusal::Hold(None, "its plugin had no free slot (limits.slot_wait)"))
            }
        };
        if stop.is_cancelled() || !self.receipt.is_live() {
            Err(Refusal::Requeue)
        } else {
            waited
        }
    }

    /// Tells the breaker how a run ended. If it was open, a retryable failure is held instead, for so long.
    pub(super) fn tell_breaker(
        &self,
        route: &Route,
        place: &Place,
        result: breaker::Result,
        reason: &str,
    ) -> Gate {
        let Some(config) = route.breaker else {
            return Gate::Pass;
        };
        let noted = place.with_lane(|lane, _| {
            let (was_open, gate) = (
                lane.breaker.is_open(),
                lane.breaker.note(config, result, Instant::now()),
            );
            let (queue, route, partner) = (&self.queue.name, &route.name, lane.partner.as_deref());
            match (was_open, lane.breaker.is_open()) {
                (false, true) => {
                    lane.opened = Some((now_ms(), text::shorten(reason, LONGEST_REASON)));
                    tracing::warn!(queue, route, partner, reason, "breaker opened");
                }
                (true, false) => {
                    lane.opened = None;
                    tracing::info!(queue, route, partner, "breaker closed");
                }
                _ => {}
            }
            Some(gate)
        });
        noted.unwrap_or(Gate::Pass)
    }
}

/// Even a timer of no length waits for the next tick.
async fn sleep(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}
