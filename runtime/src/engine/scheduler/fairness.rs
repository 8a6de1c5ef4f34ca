//! How much of something shared one lane may take.
//!
//! A slot cannot be taken back from a task that hangs. Fairness must therefore be arranged before
//! the trouble starts: a lane always leaves some slots free for the other lanes. How many it leaves
//! depends on how far it can be trusted to give its slots back soon.

use std::time::Duration;

use tokio::time::Instant;

use super::lane::LaneId;

/// A lane has stalled when no run has ended for this long, and for several times its usual run.
pub const STALL_AFTER: Duration = Duration::from_millis(500);
const STALL_AFTER_USUAL_RUNS: u32 = 4;
/// A lane whose usual run takes this long is slow.
pub const SLOW_RUN: Duration = Duration::from_secs(1);
/// A lane that was seen within this time may well have more tasks on the way.
const RECENTLY: Duration = Duration::from_secs(600);

/// How far a lane can be trusted to give back what it takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// The lane is new, has stalled or timed out, or is slow while others need room. It gets half.
    Low,
    /// The lane is quick, and other lanes are active too. It gets four fifths.
    Medium,
    /// The lane works, and no other lane has been seen recently. It gets nearly everything.
    High,
}

impl Trust {
    /// Returns whether a lane that has `in_use` units may take one of the `free` ones.
    pub fn allows_one_more(self, in_use: u32, free: u32, has_seen_others: bool) -> bool {
        // The last free unit is kept for a lane that has none. Without this rule, one partner that
        // hangs on several routes could take everything between its lanes.
        let free = free.saturating_sub(u32::from(has_seen_others && in_use > 0));
        // With a ratio of N to 1, a lone lane stops at N / (N + 1) of the whole: a half, four
        // fifths, or 32 of 33.
        let allowed_per_free_unit = match self {
            Self::Low => 1,
            Self::Medium => 4,
            Self::High => 32,
        };
        in_use < allowed_per_free_unit * free
    }
}

/// How a lane's runs have been going.
#[derive(Clone, Copy)]
pub struct RunHistory {
    /// A moving average of the run time. It is `None` at first, and again after a timeout.
    usual_run: Option<Duration>,
    /// When a run last ended in time, or when the lane last went from idle to busy.
    last_progress: Instant,
    last_run_timed_out: bool,
}

impl RunHistory {
    pub fn new(now: Instant) -> Self {
        Self {
            usual_run: None,
            last_progress: now,
            last_run_timed_out: false,
        }
    }

    /// Records that the lane had nothing running, and has now started a task.
    pub fn record_first_start(&mut self, now: Instant) {
        // A lane whose runs keep timing out stays stalled, even if it is briefly idle between them.
        if !self.last_run_timed_out {
            self.last_progress = now;
        }
    }

    /// Records the end of a run. `took` is `None` for a run that timed out.
    pub fn record_end(&mut self, took: Option<Duration>, now: Instant) {
        self.last_run_timed_out = took.is_none();
        let Some(took) = took else {
            self.usual_run = None;
            return;
        };
        self.usual_run = Some(self.usual_run.map_or(took, |usual| (7 * usual + took) / 8));
        self.last_progress = now;
    }

    pub fn usual_run(&self) -> Option<Duration> {
        self.usual_run
    }

    pub fn time_without_progress(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.last_progress)
    }

    pub fn is_stalled(&self, running: u32, now: Instant) -> bool {
        let several_runs = STALL_AFTER_USUAL_RUNS * self.usual_run.unwrap_or_default();
        running > 0 && self.time_without_progress(now) > STALL_AFTER.max(several_runs)
    }

    /// `has_seen_others` says whether another lane has recently used the thing that is being shared
    /// out.
    pub fn trust(&self, running: u32, has_seen_others: bool, now: Instant) -> Trust {
        match self.usual_run {
            None => Trust::Low,
            Some(_) if self.is_stalled(running, now) => Trust::Low,
            Some(_) if !has_seen_others => Trust::High,
            Some(usual) if usual < SLOW_RUN => Trust::Medium,
            Some(_) => Trust::Low,
        }
    }
}

/// Remembers whether more than one lane has recently used a plugin, a queue or a database.
#[derive(Default)]
pub struct RecentLanes {
    latest: Option<(LaneId, Instant)>,
    /// When a lane other than the latest was last seen.
    other_seen_at: Option<Instant>,
}

impl RecentLanes {
    pub fn record(&mut self, lane: LaneId, now: Instant) {
        if let Some((previous, seen_at)) = self.latest.replace((lane, now))
            && previous != lane
        {
            self.other_seen_at = Some(seen_at);
        }
    }

    pub fn has_other_than(&self, lane: LaneId, now: Instant) -> bool {
        let other_seen_at = match self.latest {
            Some((latest, seen_at)) if latest != lane => Some(seen_at),
            _ => self.other_seen_at,
        };
        other_seen_at.is_some_and(|at| now.saturating_duration_since(at) < RECENTLY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of 64 slots a lane gets after runs that took these milliseconds.
    fn slots_after(runs: &[Option<u64>], has_seen_others: bool) -> u32 {
        let now = Instant::now();
        let mut history = RunHistory::new(now);
        for took in runs {
            history.record_end(took.map(Duration::from_millis), now);
        }
        let trust = history.trust(0, has_seen_others, now);
        let is_full = |in_use: &u32| !trust.allows_one_more(*in_use, 64 - in_use, has_seen_others);
        (0..=64).find(is_full).unwrap()
    }

    #[test]
    fn a_lane_gets_half_until_it_proves_itself_and_again_once_it_is_in_trouble() {
        assert_eq!(slots_after(&[], false), 32);
        assert_eq!(slots_after(&[Some(50)], false), 63);
        assert_eq!(slots_after(&[Some(50)], true), 51);
        assert_eq!(slots_after(&[Some(50), None], false), 32);
        assert_eq!(slots_after(&[Some(5000)], false), 63);
        assert_eq!(slots_after(&[Some(5000)], true), 32);
    }

    #[test]
    fn a_lane_does_not_count_itself_as_another_lane() {
        let now = Instant::now();
        let mut recent = RecentLanes::default();
        recent.record(LaneId(1), now);
        recent.record(LaneId(1), now);
        assert!(!recent.has_other_than(LaneId(1), now));
        assert!(recent.has_other_than(LaneId(2), now));

        recent.record(LaneId(2), now);
        recent.record(LaneId(1), now);
        assert!(recent.has_other_than(LaneId(1), now));
        assert!(!recent.has_other_than(LaneId(1), now + RECENTLY));
    }
}
