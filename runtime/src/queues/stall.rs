//! Deciding from a work queue's readings whether it has stalled.
//!
//! A queue has stalled if messages have been ready in it for some time, and none has left.

use crate::config::Queue;

/// How messages move through a work queue, as of its latest reading.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow {
    pub read_at: i64,
    pub ready: u32,
    pub consumers: u32,
    /// How many deliveries this replica has settled since it started.
    pub settled: u64,
    /// When the queue was last seen to be empty or moving.
    pub moved_at: i64,
    /// Whether it has been seen so since the last time that its state was not known.
    pub has_ever_moved: bool,
    pub stalled_since: Option<i64>,
}

impl Flow {
    /// Sets `moved_at` from the previous reading. With none, the time counts from this reading.
    pub fn follow(&mut self, previous: Option<Self>, is_consumed_here: bool) {
        let Some(previous) = previous else {
            self.moved_at = self.read_at;
            self.has_ever_moved = self.ready == 0;
            return;
        };
        // The host cannot see another program's deliveries, so a queue that grows may be moving.
        let may_be_moving = !is_consumed_here && self.consumers > 0 && self.ready != previous.ready;
        let has_moved = previous.ready == 0
            || self.ready < previous.ready
            || self.settled != previous.settled
            || may_be_moving;
        self.has_ever_moved = has_moved || previous.has_ever_moved;
        self.moved_at = if has_moved {
            self.read_at
        } else {
            previous.moved_at
        };
    }

    /// Returns whether messages have stood still for longer than this.
    pub fn is_still_after(&self, limit_ms: i64) -> bool {
        self.ready > 0 && self.read_at - self.moved_at > limit_ms
    }

    pub fn stall_cause(&self) -> &'static str {
        if self.consumers == 0 {
            "it has no consumer"
        } else {
            "it has a consumer, but no message is leaving it"
        }
    }

    pub fn stall_advice(&self, queue: &Queue) -> &'static str {
        match (queue.consume, self.consumers) {
            (true, 0) => "start a host that runs the worker, or read its health if one is running",
            (true, _) => "read the workers' health and logs, and check the broker for an alarm",
            (false, 0) => "start the program that consumes it",
            (false, _) => "check the program that consumes it",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is `(ready, consumers, settled)`, and they are a second apart.
    fn is_stalled(is_consumed_here: bool, readings: [(u32, u32, u64); 4]) -> bool {
        let mut latest = None;
        for (second, (ready, consumers, settled)) in (0..).zip(readings) {
            let mut flow = Flow {
                read_at: 1000 * second,
                ready,
                consumers,
                settled,
                ..Flow::default()
            };
            flow.follow(latest, is_consumed_here);
            latest = Some(flow);
        }
        latest.unwrap().is_still_after(2500)
    }

    #[test]
    fn a_queue_has_stalled_only_if_messages_wait_and_none_leaves() {
        assert!(is_stalled(
            true,
            [(5, 0, 0), (6, 0, 0), (7, 0, 0), (7, 0, 0)]
        ));
        assert!(is_stalled(
            true,
            [(5, 1, 9), (6, 1, 9), (7, 1, 9), (8, 1, 9)]
        ));
        assert!(is_stalled(false, [(5, 1, 0); 4]));

        assert!(!is_stalled(true, [(0, 0, 0); 4]));
        assert!(!is_stalled(
            true,
            [(0, 0, 0), (6, 0, 0), (6, 0, 0), (6, 0, 0)]
        ));
        assert!(!is_stalled(
            true,
            [(5, 1, 0), (6, 1, 1), (7, 1, 2), (8, 1, 3)]
        ));
        assert!(!is_stalled(
            true,
            [(5, 1, 0), (5, 1, 0), (4, 1, 0), (4, 1, 0)]
        ));
        assert!(!is_stalled(
            false,
            [(5, 1, 0), (6, 1, 0), (7, 1, 0), (8, 1, 0)]
        ));
    }
}
