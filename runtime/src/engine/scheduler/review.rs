//! The regular review of all lanes. A lane that hangs causes no events, so only a timer can find
//! it.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    fairness::{SLOW_RUN, STALL_AFTER},
    lane::{Congestion, CongestionCause, Lane},
    slots::Slots,
};

// Partners' names come from messages, so the number of lanes needs a bound. These are the counts
// above which each kind of lane is forgotten as soon as it has no ticket.
const MAX_IDLE_LANES: usize = 1024;
const MAX_LANES_WITH_STATE: usize = 16 * 1024;
const MAX_LANES_WITH_OPEN_BREAKER: usize = 32 * 1024;

/// An idle lane is kept for this long, so that it does not have to earn its trust again.
const KEEP_IDLE_LANE: Duration = Duration::from_secs(60);
/// A lane that has had no task for this long is forgotten even if its breaker is open. It cannot
/// have any held tasks left, because those would have come back.
const KEEP_ANY_LANE: Duration = Duration::from_secs(24 * 3600);

impl Slots {
    pub fn review(&mut self, consumer_budget: usize, now: Instant) {
        self.forget_lanes(now);
        self.find_lanes_out_of_memory(now);
        self.hold_excess_of_congested_lanes(consumer_budget, now);
        self.signal_blocked_prefetches(now);
        // Some of the rules for starting a task depend on the time and on what has just changed.
        self.serve_all_plugins(now);
    }

    fn forget_lanes(&mut self, now: Instant) {
        let count = self.lanes.len();
        self.lanes.retain(|_, lane| {
            let unused_for = now.saturating_duration_since(lane.last_joined_at);
            let (max_lanes, keep_for) = if lane.breaker.opening().is_some() {
                (MAX_LANES_WITH_OPEN_BREAKER, KEEP_ANY_LANE)
            } else if lane.breaker.is_idle() && lane.rate_limiter.is_idle(now) {
                (MAX_IDLE_LANES, KEEP_IDLE_LANE)
            } else {
                (MAX_LANES_WITH_STATE, KEEP_ANY_LANE)
            };
            lane.tickets > 0 || (count <= max_lanes && unused_for < keep_for)
        });
    }

    fn find_lanes_out_of_memory(&mut self, now: Instant) {
        let mut has_starved_lane = false;
        for lane in self.lanes.values_mut() {
            let wanted = lane.waiters().front().map_or(0, |waiter| waiter.body_bytes);
            let is_starved = lane.body_bytes == 0 && !self.memory.allows(0, wanted);
            has_starved_lane |= is_starved;
            // If all of a starved lane's tasks have been held, it is idle but stays marked. Its
            // next task is then held at once if it does not fit, and does not block the prefetch.
            let stays_marked = !lane.has_tasks() && !self.memory.is_unused();
            if is_starved {
                lane.out_of_memory_since.get_or_insert(now);
            } else if !stays_marked {
                lane.out_of_memory_since = None;
            }
        }
        self.memory.has_starved_lane = has_starved_lane;
    }

    /// The congested lanes of a queue each keep an equal share of its prefetch, and one more such
    /// share is left for all the other lanes. Half of the consumer's budget is shared in the same
    /// way, because the consumer takes a large message only if no more than half is in use.
    fn hold_excess_of_congested_lanes(&mut self, consumer_budget: usize, now: Instant) {
        let mut stalled_slots_by_plugin = HashMap::<u64, u32>::default();
        for lane in self.lanes.values() {
            if lane.history.is_stalled(lane.running, now) {
                *stalled_slots_by_plugin.entry(lane.plugin_id).or_default() += lane.running;
            }
        }
        let cause_for = |lane: &Lane| {
            let stalled_slots = stalled_slots_by_plugin.get(&lane.plugin_id);
            congestion_cause(lane, stalled_slots.copied().unwrap_or(0), now)
        };
        let mut congested_lanes_by_queue = HashMap::<u64, u32>::default();
        for lane in self.lanes.values().filter(|lane| cause_for(lane).is_some()) {
            *congested_lanes_by_queue.entry(lane.queue_id).or_default() += 1;
        }

        for (id, lane) in &mut self.lanes {
            let Some(cause) = cause_for(lane) else {
                lane.congestion = None;
                continue;
            };
            let shares = congested_lanes_by_queue[&lane.queue_id] + 1;
            lane.congestion = Some(Congestion {
                cause,
                prefetch_share: lane.limits.prefetch / shares,
                byte_share: consumer_budget / 2 / shares as usize,
            });
            let recent_lanes = &self.queues[&lane.queue_id].recent_lanes;
            lane.hold_excess(recent_lanes.has_other_than(*id, now), now);
        }
    }

    /// Fires a queue's signal once for each batch of tasks that has been running for long.
    fn signal_blocked_prefetches(&mut self, now: Instant) {
        for lane in self.lanes.values_mut() {
            let is_busy_for_long =
                lane.running > 0 && lane.history.time_without_progress(now) > STALL_AFTER;
            if is_busy_for_long && lane.has_new_run && lane.limits.may_share_queue {
                lane.has_new_run = false;
                self.queues[&lane.queue_id].prefetch_blocked.notify_one();
            }
        }
    }
}

/// Returns why the lane must leave room in its queue's prefetch, if it must. `stalled_slots` is
/// how many slots of the lane's plugin are taken by lanes that have stalled.
fn congestion_cause(lane: &Lane, stalled_slots: u32, now: Instant) -> Option<CongestionCause> {
    if !lane.limits.may_share_queue {
        return None;
    }
    if lane.history.is_stalled(lane.running, now) {
        return Some(CongestionCause::Stalled);
    }
    if lane
        .out_of_memory_since
        .is_some_and(|since| now - since > STALL_AFTER)
    {
        return Some(CongestionCause::OutOfMemory);
    }
    if lane.waiters().is_empty() {
        return None;
    }
    if stalled_slots >= lane.limits.concurrency {
        return Some(CongestionCause::Stalled);
    }
    // Holding a slow lane's excess must not leave its slots idle. It is therefore done only if the
    // tasks that the lane keeps will last until the first held task comes back.
    let interval = lane.history.usual_run()? / lane.running.max(1);
    let tasks_kept = (lane.limits.prefetch / 2).max(1);
    let lasts_long_enough = interval * tasks_kept >= lane.limits.shortest_hold.max(SLOW_RUN);
    lasts_long_enough.then_some(CongestionCause::Slow(interval))
}
