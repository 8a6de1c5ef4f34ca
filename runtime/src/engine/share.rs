//! How much of a plugin's slots and of a queue's prefetch one lane may have. A lane is one partner on one route.

use std::time::{Duration, Instant};

/// With no run ending for this long, and for four times the usual, a lane has stalled.
const STALL: Duration = Duration::from_millis(500);
/// Runs that take this long are slow, and so are waiters that would.
const SLOW: Duration = Duration::from_secs(1);
/// Another lane that was seen this lately may well have more on the way.
const LATELY: Duration = Duration::from_secs(600);

/// How a lane's runs have been going.
pub struct Record {
    pub running: u32,
    /// `None` until a run has ended in time, and again after one has not.
    usual: Option<Duration>,
    /// When the last run ended in time, or work began.
    moved_at: Instant,
    has_timed_out: bool,
}

/// Why a lane's waiters should make room for whatever is behind them in the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crowding {
    Stalled,
    /// It ends a run only so often.
    Slow(Duration),
}

impl Record {
    pub fn new(now: Instant) -> Self {
        Self {
            running: 0,
            usual: None,
            moved_at: now,
            has_timed_out: false,
        }
    }

    pub fn start(&mut self, now: Instant) {
        if self.running == 0 && !self.has_timed_out {
            self.moved_at = now;
        }
        self.running += 1;
    }

    /// `took` is `None` for a run that timed out.
    pub fn ran(&mut self, took: Option<Duration>, now: Instant) {
        self.usual = took.map(|took| self.usual.map_or(took, |usual| (7 * usual + took) / 8));
        self.has_timed_out = took.is_none();
        self.moved_at = took.map_or(self.moved_at, |_| now);
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.running > 0
            && now.saturating_duration_since(self.moved_at)
                > STALL.max(4 * self.usual.unwrap_or_default())
    }

    /// Whether it may take one of `free` places. It must leave some, in proportion to what it has: as many while it is
    /// unproven or in trouble, and few while it is quick and alone.
    pub fn may_take(&self, free: u32, has_company: bool, now: Instant) -> bool {
        let weight = match self.usual {
            _ if self.is_stalled(now) => 1,
            Some(_) if !has_company => 32,
            Some(usual) if usual < SLOW => 4,
            _ => 1,
        };
        // The last is for a lane that has none, since one partner can hang on several routes.
        self.running < weight * free.saturating_sub(u32::from(has_company && self.running > 0))
    }

    /// With `keep` deliveries left to it. Holding the rest must not leave its slots idle.
    pub fn crowding(&self, keep: u32, shortest_hold: Duration, now: Instant) -> Option<Crowding> {
        if self.is_stalled(now) {
            return Some(Crowding::Stalled);
        }
        let interval = self.usual? / self.running.max(1);
        (interval * keep >= shortest_hold.max(SLOW)).then_some(Crowding::Slow(interval))
    }
}

/// Which lanes have been seen on a plugin, or on a queue.
#[derive(Default)]
pub struct Company {
    last: Option<(u64, Instant)>,
    /// When a lane other than the last was.
    other: Option<Instant>,
}

impl Company {
    pub fn see(&mut self, lane: u64, now: Instant) {
        if let Some((_, at)) = self
            .last
            .replace((lane, now))
            .filter(|(last, _)| *last != lane)
        {
            self.other = Some(at);
        }
    }

    pub fn has_other_than(&self, lane: u64, now: Instant) -> bool {
        let seen = self
            .last
            .filter(|(last, _)| *last != lane)
            .map(|(_, at)| at)
            .or(self.other);
        seen.is_some_and(|at| now.saturating_duration_since(at) < LATELY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_gets_half_until_it_proves_itself_and_again_once_it_is_in_trouble() {
        let (now, ms) = (Instant::now(), Duration::from_millis);
        let most = |runs: &[Option<u64>], has_company| {
            let mut record = Record::new(now);
            runs.iter().for_each(|took| record.ran(took.map(ms), now));
            while record.may_take(64 - record.running, has_company, now) {
                record.start(now);
            }
            record.running
        };
        assert_eq!(
            [
                most(&[], false),
                most(&[Some(50)], false),
                most(&[Some(50)], true)
            ],
            [32, 63, 51]
        );
        assert_eq!(
            [
                most(&[Some(50), None], false),
                most(&[Some(5000)], false),
                most(&[Some(5000)], true)
            ],
            [32, 63, 32]
        );
    }

    #[test]
    fn only_a_lane_that_has_stalled_or_has_work_for_a_whole_hold_makes_room() {
        let (now, ms) = (Instant::now(), Duration::from_millis);
        let crowding = |took: Option<u64>, after| {
            let mut record = Record::new(now);
            (0..32).for_each(|_| record.start(now));
            took.inspect(|took| record.ran(Some(ms(*took)), now));
            record.crowding(256, ms(5000), now + ms(after))
        };
        assert_eq!([crowding(None, 400), crowding(Some(50), 400)], [None, None]);
        assert_eq!(
            [crowding(None, 600), crowding(Some(50), 600)],
            [Some(Crowding::Stalled); 2]
        );
        assert_eq!(
            crowding(Some(2000), 600),
            Some(Crowding::Slow(ms(2000) / 32))
        );
    }

    #[test]
    fn a_lane_is_not_its_own_company() {
        let (now, mut company) = (Instant::now(), Company::default());
        [1, 1].into_iter().for_each(|lane| company.see(lane, now));
        assert_eq!(
            [1, 2].map(|lane| company.has_other_than(lane, now)),
            [false, true]
        );
        [2, 1].into_iter().for_each(|lane| company.see(lane, now));
        assert_eq!(
            [now, now + LATELY].map(|at| company.has_other_than(1, at)),
            [true, false]
        );
    }
}
