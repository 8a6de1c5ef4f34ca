//! Giving out each plugin's slots to the lanes that use the plugin.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::{
    Hold, Request,
    breaker::Passage,
    fairness::RecentLanes,
    lane::{CongestionCause, Grant, Lane, LaneId, Waiter},
    memory::{MemoryBudget, budgeted_bytes},
};
use crate::{config::Limits, model::HoldReason};

/// Every lane, and what the lanes share.
pub struct Slots {
    pub lanes: HashMap<LaneId, Lane>,
    pub plugins: HashMap<u64, PluginSlots>,
    pub queues: HashMap<u64, QueueSlots>,
    pub memory: MemoryBudget,
    /// A task waits at most this long for its turn under a rate limit.
    max_rate_wait: Duration,
    next_ticket_id: u64,
}

/// What the lanes of one plugin share.
#[derive(Default)]
pub struct PluginSlots {
    running: u32,
    /// The highest `concurrency` that any of its lanes has had.
    max_concurrency: u32,
    /// The lanes that have waiters, and some whose last waiter has left since. The lane that was
    /// served longest ago comes first.
    waiting_lanes: Vec<LaneId>,
    recent_lanes: RecentLanes,
}

/// What the lanes of one queue share.
#[derive(Default)]
pub struct QueueSlots {
    running: u32,
    pub recent_lanes: RecentLanes,
    pub prefetch_blocked: Arc<Notify>,
}

/// A task's place in its lane, just after it has joined.
pub struct Place {
    /// A number that no other ticket of this scheduler has.
    pub ticket_id: u64,
    /// The memory that comes with the task's slot.
    pub body_bytes: usize,
    pub passage: Passage,
    pub slot: SlotState,
}

/// Whether a task has its slot yet.
pub enum SlotState {
    Granted(Grant),
    Waiting {
        /// The task's turn under the rate limit, if that is still to come.
        rate_turn: Option<Instant>,
        answer: oneshot::Receiver<Result<Grant, Hold>>,
    },
}

impl Slots {
    pub fn new(limits: &Limits) -> Self {
        Self {
            lanes: HashMap::default(),
            plugins: HashMap::default(),
            queues: HashMap::default(),
            memory: MemoryBudget::new(limits.in_flight / 2),
            max_rate_wait: limits.slot_wait / 2,
            next_ticket_id: 0,
        }
    }

    /// Returns a lane that is known to exist, because it has a ticket or was just created.
    pub fn lane(&mut self, id: LaneId) -> &mut Lane {
        let lane = self.lanes.get_mut(&id);
        lane.expect("a lane is kept for as long as it has a ticket")
    }

    /// Starts a task at once if it can, and otherwise puts it at the end of its lane, or holds it.
    pub fn join(&mut self, id: LaneId, request: &Request, now: Instant) -> Result<Place, Hold> {
        let is_queue_shared = self.record_arrival(id, request, now);
        let max_rate_wait = self.max_rate_wait;
        let lane = self.lane(id);
        let passage = match request.limits.breaker {
            Some(config) => lane.breaker.admit(config, now)?,
            None => Passage::WhileClosed,
        };
        let rate_turn = book_rate_turn(lane, request, is_queue_shared, max_rate_wait, now)?;
        let is_first_in_line = lane.waiters().is_empty();

        self.next_ticket_id += 1;
        let ticket_id = self.next_ticket_id;
        let body_bytes = budgeted_bytes(request.body_bytes);
        let slot = if is_first_in_line && rate_turn.is_none() && self.may_start(id, body_bytes, now)
        {
            SlotState::Granted(self.start(id, body_bytes, now))
        } else {
            let (sender, answer) = oneshot::channel();
            let waiter = Waiter {
                ticket_id,
                body_bytes,
                delivered_bytes: request.delivered_bytes,
                rate_turn,
                was_held_before: request.was_held_before,
                longest_hold: request.longest_hold,
                answer: sender,
            };
            self.enqueue(id, waiter, is_queue_shared, now)?;
            SlotState::Waiting { rate_turn, answer }
        };
        self.lane(id).tickets += 1;
        Ok(Place {
            ticket_id,
            body_bytes,
            passage,
            slot,
        })
    }

    /// Notes that the lane is active. Returns whether another lane has used its queue recently.
    fn record_arrival(&mut self, id: LaneId, request: &Request, now: Instant) -> bool {
        let lane = self.lane(id);
        lane.limits = request.limits;
        lane.last_joined_at = now;
        let plugin_id = lane.plugin_id;
        let queue_id = lane.queue_id;
        let plugin = self.plugins.entry(plugin_id).or_default();
        let queue = self.queues.entry(queue_id).or_default();
        plugin.max_concurrency = plugin.max_concurrency.max(request.limits.concurrency);
        plugin.recent_lanes.record(id, now);
        queue.recent_lanes.record(id, now);
        queue.recent_lanes.has_other_than(id, now)
    }

    fn enqueue(
        &mut self,
        id: LaneId,
        waiter: Waiter,
        is_queue_shared: bool,
        now: Instant,
    ) -> Result<(), Hold> {
        let lane = self.lane(id);
        if let Some(hold) = lane.hold_for_congestion(&waiter, is_queue_shared, now) {
            return Err(hold);
        }
        lane.push_waiter(waiter);
        let plugin_id = lane.plugin_id;
        let waiting_lanes = &mut self.plugins.entry(plugin_id).or_default().waiting_lanes;
        if !waiting_lanes.contains(&id) {
            waiting_lanes.push(id);
        }
        Ok(())
    }

    /// Returns whether the lane may start one more task, whose body needs `body_bytes`.
    fn may_start(&self, id: LaneId, body_bytes: usize, now: Instant) -> bool {
        let lane = &self.lanes[&id];
        let limits = &lane.limits;
        let plugin = &self.plugins[&lane.plugin_id];
        let queue = &self.queues[&lane.queue_id];

        let free_slots = limits.concurrency.saturating_sub(plugin.running);
        let leaves_enough_slots = lane.may_take_one_more(
            free_slots,
            plugin.recent_lanes.has_other_than(id, now),
            limits.may_share_plugin,
            now,
        );
        // A running task also takes a place in the queue's prefetch, and cannot be made to give it
        // back. The same rule therefore applies to those places. A lane's first task is exempt, or
        // a lane with nothing running could wait for ever.
        let leaves_enough_prefetch = lane.running == 0
            || lane.may_take_one_more(
                limits.prefetch.saturating_sub(queue.running),
                queue.recent_lanes.has_other_than(id, now),
                limits.expects_other_partners,
                now,
            );
        free_slots > 0
            && leaves_enough_slots
            && leaves_enough_prefetch
            && self.memory.allows(lane.body_bytes, body_bytes)
    }

    /// Gives the lane a slot, and the memory for its task's body.
    fn start(&mut self, id: LaneId, body_bytes: usize, now: Instant) -> Grant {
        self.memory.reserve(body_bytes);
        let lane = self.lane(id);
        if lane.running == 0 {
            lane.history.record_first_start(now);
        }
        lane.running += 1;
        lane.body_bytes += body_bytes;
        lane.has_new_run = true;
        let interval = lane.limits.rate_interval;
        let start_at = interval.map(|interval| lane.rate_limiter.start(interval, now));

        let plugin_id = lane.plugin_id;
        let queue_id = lane.queue_id;
        self.plugins.entry(plugin_id).or_default().running += 1;
        self.queues.entry(queue_id).or_default().running += 1;
        Grant {
            start_at: start_at.filter(|at| *at > now),
        }
    }

    /// Records how long a run took. `took` is `None` for a run that timed out.
    pub fn record_run(&mut self, id: LaneId, took: Option<Duration>, now: Instant) {
        let lane = self.lane(id);
        lane.history.record_end(took, now);
        if took.is_some() {
            // The lane is moving again, so it need not wait for the next review to get its room
            // back.
            let is_stalled = |cause| cause == CongestionCause::Stalled;
            lane.congestion
                .take_if(|congestion| is_stalled(congestion.cause));
        }
    }

    pub fn release_slot(&mut self, id: LaneId, now: Instant) {
        let lane = self.lane(id);
        lane.running -= 1;
        let plugin_id = lane.plugin_id;
        let queue_id = lane.queue_id;
        self.plugins.entry(plugin_id).or_default().running -= 1;
        self.queues.entry(queue_id).or_default().running -= 1;
        self.serve_plugin(plugin_id, now);
    }

    pub fn release_memory(&mut self, id: LaneId, body_bytes: usize, now: Instant) {
        self.memory.release(body_bytes);
        self.lane(id).body_bytes -= body_bytes;
        self.serve_all_plugins(now);
    }

    /// Takes a task out of its lane's line, if it is still there.
    pub fn remove_waiter(&mut self, id: LaneId, ticket_id: u64, now: Instant) {
        let lane = self.lane(id);
        let waiters = lane.waiters();
        if let Ok(index) = waiters.binary_search_by_key(&ticket_id, |waiter| waiter.ticket_id) {
            lane.remove_waiter(index);
            self.serve_plugin_of(id, now);
        }
    }

    pub fn serve_plugin_of(&mut self, id: LaneId, now: Instant) {
        let plugin_id = self.lane(id).plugin_id;
        self.serve_plugin(plugin_id, now);
    }

    pub fn serve_all_plugins(&mut self, now: Instant) {
        let plugins = self.plugins.iter();
        let with_waiters = plugins.filter(|(_, plugin)| !plugin.waiting_lanes.is_empty());
        let plugin_ids: Vec<u64> = with_waiters.map(|(id, _)| *id).collect();
        for plugin_id in plugin_ids {
            self.serve_plugin(plugin_id, now);
        }
    }

    /// Starts waiting tasks for as long as any may start. Each slot goes to the first waiter of the
    /// lane that has the fewest slots, and among equals to the lane that was served longest ago.
    fn serve_plugin(&mut self, plugin_id: u64, now: Instant) {
        while let Some(id) = self.next_lane_to_serve(plugin_id, now)
            && let Some(waiter) = self.lane(id).remove_waiter(0)
        {
            let grant = self.start(id, waiter.body_bytes, now);
            // A ticket removes its waiter before it drops the receiver, so this cannot fail.
            let _ = waiter.answer.send(Ok(grant));
        }
    }

    /// Chooses the lane that gets the plugin's next slot, and moves it to the back of the line.
    ///
    /// This runs whenever a slot is freed, so it must not look at every lane. It stops at the first
    /// lane that has no slot and may start, because no later lane could be preferred to that one.
    fn next_lane_to_serve(&mut self, plugin_id: u64, now: Instant) -> Option<LaneId> {
        let plugin = self.plugins.get_mut(&plugin_id)?;
        if plugin.running >= plugin.max_concurrency {
            return None;
        }
        let mut line = std::mem::take(&mut plugin.waiting_lanes);
        let mut best = None;
        let mut fewest_slots = u32::MAX;
        let mut index = 0;
        while fewest_slots > 0
            && let Some(&id) = line.get(index)
        {
            let lane = self.lanes.get(&id);
            let Some(lane) = lane.filter(|lane| !lane.waiters().is_empty()) else {
                line.remove(index);
                continue;
            };
            if lane.running < fewest_slots && self.first_waiter_may_start(id, now) {
                best = Some((index, id));
                fewest_slots = lane.running;
            }
            index += 1;
        }
        if let Some((index, _)) = best {
            line[index..].rotate_left(1);
        }
        self.plugins.get_mut(&plugin_id)?.waiting_lanes = line;
        best.map(|(_, id)| id)
    }

    fn first_waiter_may_start(&self, id: LaneId, now: Instant) -> bool {
        self.lanes[&id].waiters().front().is_some_and(|waiter| {
            waiter.rate_turn.is_none_or(|turn| turn <= now)
                && self.may_start(id, waiter.body_bytes, now)
        })
    }
}

/// Books the task's turn under its lane's rate limit, and returns its time unless that is now.
/// A task whose turn is too far off is held until then.
fn book_rate_turn(
    lane: &mut Lane,
    request: &Request,
    is_queue_shared: bool,
    max_rate_wait: Duration,
    now: Instant,
) -> Result<Option<Instant>, Hold> {
    let limits = &request.limits;
    let Some(interval) = limits.rate_interval else {
        return Ok(None);
    };
    // Tasks that wait for their turn take places in the prefetch, so this lane may fill only a
    // quarter of it with them. If this task has come back from a hold and still no other lane has
    // turned up, nobody needs the room, and the lane may fill all of the prefetch.
    let must_leave_room = limits.may_share_queue && (is_queue_shared || !request.was_held_before);
    let max_waiters = if must_leave_room {
        limits.prefetch / 4
    } else {
        limits.prefetch
    };
    // A wait that is longer than the shortest hold is better spent in a wait queue.
    let max_wait = (interval * max_waiters)
        .min(limits.shortest_hold)
        .min(max_rate_wait);

    match lane.rate_limiter.book(interval, max_wait, now) {
        Some(turn) => Ok((turn > now).then_some(turn)),
        None => {
            let duration = lane.rate_limiter.hold(interval, request.longest_hold, now);
            Err(Hold::lasting(duration, HoldReason::RateLimited))
        }
    }
}
