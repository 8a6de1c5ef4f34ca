//! When one partner's messages on one route may run, and when those that are held should come back.

use std::time::{Duration, Instant};

/// Timers are coarser than a high rate's interval, so a little may be caught up.
const SLACK: Duration = Duration::from_millis(10);

pub struct Pace {
    /// The first turn that nobody has.
    next: Instant,
    /// The first that no run has begun in. It is the later after a stall, when turns have passed unused.
    next_start: Instant,
    /// When the last of the held messages is due back.
    backlog: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            next: now,
            next_start: now,
            backlog: now,
        }
    }

    pub fn is_blank(&self, now: Instant) -> bool {
        self.next.max(self.backlog) <= now
    }

    /// The wait for a turn, unless that is longer than `patience`.
    pub fn take(
        &mut self,
        interval: Duration,
        patience: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let turn = self.next.max(now - SLACK.min(interval));
        (turn <= now + patience).then(|| {
            self.next = turn + interval;
            turn.saturating_duration_since(now)
        })
    }

    /// The further wait of one that has had its turn and now has a slot.
    pub fn start(&mut self, interval: Duration, now: Instant) -> Duration {
        let turn = self.next_start.max(now - SLACK.min(interval));
        self.next_start = turn + interval;
        self.next = self.next.max(self.next_start);
        turn.saturating_duration_since(now)
    }

    /// How long to hold one more, so that they come back at about the rate at which they can run. One whose turn is
    /// further off than `longest` is given none yet.
    pub fn hold(&mut self, interval: Duration, longest: Duration, now: Instant) -> Duration {
        let due = self.backlog.max(self.next).max(now);
        if due <= now + longest {
            self.backlog = due + interval;
        }
        longest.min(due - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn turns_are_an_interval_apart_and_idle_time_is_not_saved_up() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        let mut at = |time| {
            pace.take(ms(100), ms(150), start + ms(time))
                .map(|wait| wait.as_millis())
        };
        assert_eq!([10, 10, 10].map(&mut at), [Some(0), Some(90), None]);
        assert_eq!(
            [210, 310, 9000, 9000].map(&mut at),
            [Some(0), Some(0), Some(0), Some(90)]
        );
    }

    #[test]
    fn turns_that_passed_in_a_stall_do_not_start_together() {
        let start = Instant::now();
        let (mut pace, later) = (Pace::new(start), start + ms(5000));
        assert!((0..3).all(|_| pace.take(ms(100), ms(1000), start).is_some()));
        assert_eq!(
            [(); 3].map(|()| pace.start(ms(100), later)),
            [ms(0), ms(90), ms(190)]
        );
        assert_eq!(pace.take(ms(100), ms(1000), later), Some(ms(290)));
    }

    #[test]
    fn held_messages_are_spread_out_and_a_large_backlog_takes_no_turns_beyond_the_longest_hold() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        assert_eq!(
            [(); 5].map(|()| pace.hold(ms(100), ms(250), start)),
            [0, 100, 200, 250, 250].map(ms)
        );
        assert_eq!(pace.hold(ms(100), ms(250), start + ms(250)), ms(50));
    }
}
