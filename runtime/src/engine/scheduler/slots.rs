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
    next_task_id: u64,
}

/// What the lanes of one plugin share.
#[derive(Default)]
pub struct PluginSlots {
    running: u32,
    /// The lanes that have waiters. The lane that was served longest ago comes first.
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
    pub task_id: u64,
    /// The memory that comes with the task's slot.
    pub body_bytes: usize,
    pub passage: Passage,
    pub turn: Turn,
}

pub enum Turn {
    Granted(Grant),
    Waiting {
        /// The task's turn under the rate limit, if that is still to come.
        not_before: Option<Instant>,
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
            next_task_id: 0,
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
        let not_before = book_rate_turn(lane, request, is_queue_shared, max_rate_wait, now)?;
        let is_first_in_line = lane.waiters.is_empty();

        self.next_task_id += 1;
        let task_id = self.next_task_id;
        let body_bytes = budgeted_bytes(request.body_bytes);
        let turn =
            if is_first_in_line && not_before.is_none() && self.may_start(id, body_bytes, now) {
                Turn::Granted(self.start(id, body_bytes, now))
            } else {
                let (sender, answer) = oneshot::channel();
                let waiter = Waiter {
                    task_id,
                    body_bytes,
                    not_before,
                    was_held_before: request.was_held_before,
                    longest_hold: request.longest_hold,
                    answer: sender,
                };
                self.enqueue(id, waiter, is_queue_shared, now)?;
                Turn::Waiting { not_before, answer }
            };
        self.lane(id).tickets += 1;
        Ok(Place {
            task_id,
            body_bytes,
            passage,
            turn,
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
        if !request.lane.is_dry_run {
            plugin.recent_lanes.record(id, now);
            queue.recent_lanes.record(id, now);
        }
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
        lane.waiters.push_back(waiter);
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

        // A lane with nothing to share with may take everything. Otherwise it leaves some free.
        let leaves_enough = |recent: &RecentLanes, expects_others: bool, free: u32| {
            let is_shared = recent.has_other_than(id, now);
            let trust = lane.history.trust(lane.running, is_shared, now);
            !(is_shared || expects_others) || trust.allows_one_more(lane.running, free, is_shared)
        };
        let free_slots = limits.concurrency.saturating_sub(plugin.running);
        // Running tasks take places in the prefetch too, so the same rule applies to it. A lane's
        // first task is in the prefetch already, and holding it back would free nothing.
        let free_prefetch = limits.prefetch.saturating_sub(queue.running);
        free_slots > 0
            && leaves_enough(&plugin.recent_lanes, limits.may_share_plugin, free_slots)
            && (lane.running == 0
                || leaves_enough(&queue.recent_lanes, limits.has_partner, free_prefetch))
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
            // The lane is moving again, so it need not wait for the next review to get its room back.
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
    pub fn remove_waiter(&mut self, id: LaneId, task_id: u64, now: Instant) {
        let waiters = &mut self.lane(id).waiters;
        if let Ok(index) = waiters.binary_search_by_key(&task_id, |waiter| waiter.task_id) {
            waiters.remove(index);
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
            && let Some(waiter) = self.lane(id).waiters.pop_front()
        {
            let grant = self.start(id, waiter.body_bytes, now);
            // A ticket removes its waiter before it drops the receiver, so this cannot fail.
            let _ = waiter.answer.send(Ok(grant));
        }
    }

    /// Chooses the lane that gets the plugin's next slot, and moves it to the back of the line.
    fn next_lane_to_serve(&mut self, plugin_id: u64, now: Instant) -> Option<LaneId> {
        let lanes = &self.lanes;
        let has_waiters = |id: &LaneId| lanes.get(id).is_some_and(|lane| !lane.waiters.is_empty());
        let plugin = self.plugins.get_mut(&plugin_id)?;
        plugin.waiting_lanes.retain(has_waiters);

        let waiting_lanes = self.plugins[&plugin_id].waiting_lanes.iter().enumerate();
        let (index, &id) = waiting_lanes
            .filter(|(_, id)| self.first_waiter_may_start(**id, now))
            .min_by_key(|(_, id)| self.lanes[id].running)?;
        self.plugins.get_mut(&plugin_id)?.waiting_lanes[index..].rotate_left(1);
        Some(id)
    }

    fn first_waiter_may_start(&self, id: LaneId, now: Instant) -> bool {
        self.lanes[&id].waiters.front().is_some_and(|waiter| {
            waiter.not_before.is_none_or(|turn| turn <= now)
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
    // Tasks that wait for their turn fill the prefetch. If other lanes may need it, they get only a
    // quarter of it. Once a task has been held and no other lane has turned up, they get all of it.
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
