//! A task's handle on the scheduler.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{
    Hold, LaneName, RunResult, Scheduler,
    breaker::Passage,
    connections::TaskConnections,
    lane::{Grant, LaneId},
    slots::{Place, SlotState, Slots},
};
use crate::{model::HoldReason, plugins::ConnectionBudget};

/// A task's place in its lane, and later its slot and the memory for its body.
///
/// `execute.rs` says when each is given up. Giving a slot up a second time does nothing, and a
/// ticket that is dropped gives up whatever it still has.
pub struct Ticket {
    scheduler: Arc<Scheduler>,
    pub(super) lane: LaneId,
    ticket_id: u64,
    passage: Passage,
    /// The memory that comes with the slot. It is 0 for a small body.
    body_bytes: usize,
    /// Is `None` once the task has left its lane without ever getting a slot.
    slot: Option<SlotState>,
    is_slot_released: AtomicBool,
}

impl Ticket {
    pub(super) fn new(scheduler: Arc<Scheduler>, lane: LaneId, place: Place) -> Self {
        Self {
            scheduler,
            lane,
            ticket_id: place.ticket_id,
            passage: place.passage,
            body_bytes: place.body_bytes,
            slot: Some(place.slot),
            is_slot_released: AtomicBool::new(false),
        }
    }

    pub fn has_slot(&self) -> bool {
        self.was_granted() && !self.is_slot_released.load(Relaxed)
    }

    /// Returns whether the memory budget counts this task's body.
    pub fn has_body_memory(&self) -> bool {
        self.was_granted() && self.body_bytes > 0
    }

    /// Returns whether [`Self::wait`] would return at once.
    pub fn can_start_now(&self) -> bool {
        matches!(
            self.slot,
            Some(SlotState::Granted(Grant { start_at: None }))
        )
    }

    fn was_granted(&self) -> bool {
        matches!(self.slot, Some(SlotState::Granted(_)))
    }

    /// Waits until the task may start, or until the scheduler holds it. It is safe to cancel.
    pub async fn wait(&mut self) -> Result<(), Hold> {
        if let Some(SlotState::Waiting { rate_turn, answer }) = &mut self.slot {
            if let Some(turn) = *rate_turn {
                // No other event may come at that time, so the task asks to be served itself.
                sleep_until(turn).await;
                let mut slots = self.scheduler.slots.lock();
                slots.serve_plugin_of(self.lane, Instant::now());
            }
            let unanswered = Err(Hold::with_backoff(HoldReason::NoSlot));
            let answer = answer.await.unwrap_or(unanswered);
            self.slot = answer.ok().map(SlotState::Granted);
            answer?;
        }
        if let Some(SlotState::Granted(grant)) = &mut self.slot
            && let Some(start_at) = grant.start_at
        {
            sleep_until(start_at).await;
            grant.start_at = None;
        }
        Ok(())
    }

    /// Checks the lane's pauses and breaker again, after a wait.
    pub fn check_gates(&mut self, name: &LaneName) -> Result<(), Hold> {
        self.scheduler.check_pauses(name)?;
        let mut slots = self.scheduler.slots.lock();
        let lane = slots.lane(self.lane);
        // A probe was let through the open breaker on purpose.
        if let Some(config) = lane.limits.breaker
            && self.passage != Passage::AsProbe
        {
            self.passage = lane.breaker.admit(config, Instant::now())?;
        }
        Ok(())
    }

    /// Returns the source of the run's database connections. A wait for one ends at `deadline`.
    pub fn connection_budget(&self, deadline: Instant) -> Arc<dyn ConnectionBudget> {
        Arc::new(TaskConnections {
            scheduler: self.scheduler.clone(),
            lane: self.lane,
            ticket_id: self.ticket_id,
            deadline,
        })
    }

    /// Tells the lane's breaker how the run ended. The error says that the task is held instead.
    pub fn report_to_breaker(&self, result: RunResult) -> Result<(), Hold> {
        let mut slots = self.scheduler.slots.lock();
        let lane = slots.lane(self.lane);
        let Some(config) = lane.limits.breaker else {
            return Ok(());
        };
        let was_open = lane.breaker.opening().is_some();
        let answer = lane.breaker.record(config, result, Instant::now());

        let queue = &lane.queue;
        let route = &lane.route;
        let partner = lane.partner.as_deref();
        match lane.breaker.opening() {
            Some(opening) if !was_open => {
                let reason = &opening.reason;
                tracing::warn!(queue, route, partner, reason, "breaker opened");
            }
            None if was_open => {
                tracing::info!(queue, route, partner, "breaker closed");
                self.scheduler.note_breaker_closed(lane);
            }
            _ => {}
        }
        answer
    }

    /// Gives up the slot after a run, unless that has been done already. `took` is how long the
    /// slot was busy, or `None` if the run timed out.
    pub fn release_slot_after_run(&self, took: Option<Duration>, now: Instant) {
        if self.has_slot() {
            let mut slots = self.scheduler.slots.lock();
            slots.record_run(self.lane, took, now);
            self.release_slot(&mut slots, now);
        }
    }

    /// Gives up the task's place in line or its slot, whichever it has. It keeps its memory.
    pub fn leave_lane(&mut self) {
        if self.slot.is_none() || self.is_slot_released.load(Relaxed) {
            return;
        }
        let now = Instant::now();
        let mut slots = self.scheduler.slots.lock();
        if let Some(SlotState::Waiting { answer, .. }) = &mut self.slot {
            slots.remove_waiter(self.lane, self.ticket_id, now);
            // The scheduler may have granted a slot that the task has not heard of yet.
            let grant = answer.try_recv().ok().and_then(Result::ok);
            self.slot = grant.map(SlotState::Granted);
        }
        if self.has_slot() {
            self.release_slot(&mut slots, now);
        }
    }

    fn release_slot(&self, slots: &mut Slots, now: Instant) {
        self.is_slot_released.store(true, Relaxed);
        slots.release_slot(self.lane, now);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave_lane();
        let mut slots = self.scheduler.slots.lock();
        if self.has_body_memory() {
            slots.release_memory(self.lane, self.body_bytes, Instant::now());
        }
        slots.lane(self.lane).tickets -= 1;
    }
}
