//! Spacing out one lane's runs, and the return of its held tasks.

use std::time::Duration;

use tokio::time::Instant;

/// Timers are coarser than the interval of a high rate, so a lane may catch up by this much.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// A lane's timetable. Each task books a turn when it joins the lane, and is spaced out once more
/// when it gets its slot. The second step matters after a stall: the turns of all the waiting tasks
/// have passed by then, and they would otherwise start together.
pub struct RateLimiter {
    /// The first turn that no task has booked.
    next_turn: Instant,
    /// The earliest time for the next start.
    next_start: Instant,
    /// When the next task to be held should come back.
    next_return: Instant,
}

impl RateLimiter {
    pub fn new(now: Instant) -> Self {
        Self {
            next_turn: now,
            next_start: now,
            next_return: now,
        }
    }

    /// Returns whether nothing is booked, so that a new limiter would behave the same.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.next_turn.max(self.next_return) <= now
    }

    /// Books the next turn and returns its time, unless it is more than `max_wait` away.
    pub fn book(
        &mut self,
        interval: Duration,
        max_wait: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let turn = self.next_turn.max(now - TIMER_SLACK.min(interval));
        if turn > now + max_wait {
            return None;
        }
        self.next_turn = turn + interval;
        Some(turn)
    }

    /// Returns when a task that has just been given its slot may start.
    pub fn start(&mut self, interval: Duration, now: Instant) -> Instant {
        let start = self.next_start.max(now - TIMER_SLACK.min(interval));
        self.next_start = start + interval;
        self.next_turn = self.next_turn.max(self.next_start);
        start
    }

    /// Returns how long to hold one more task, so that held tasks come back at about the rate at
    /// which they can run. A task whose turn is further off than `longest` is held for `longest`,
    /// and gets no place in the timetable yet.
    pub fn hold(&mut self, interval: Duration, longest: Duration, now: Instant) -> Duration {
        let returns_at = self.next_return.max(self.next_turn).max(now);
        if returns_at > now + longest {
            return longest;
        }
        self.next_return = returns_at + interval;
        returns_at - now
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
        let mut limiter = RateLimiter::new(start);
        let mut wait_at = |time| {
            let now = start + ms(time);
            let turn = limiter.book(ms(100), ms(150), now)?;
            Some((turn - now).as_millis())
        };
        assert_eq!([10, 10, 10].map(&mut wait_at), [Some(0), Some(90), None]);
        assert_eq!(
            [210, 310, 9000, 9000].map(&mut wait_at),
            [Some(0), Some(0), Some(0), Some(90)]
        );
    }

    #[test]
    fn tasks_whose_turns_passed_in_a_stall_do_not_start_together() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(start);
        assert!((0..3).all(|_| limiter.book(ms(100), ms(1000), start).is_some()));

        let later = start + ms(5000);
        let waits = [(); 3].map(|()| limiter.start(ms(100), later) - later);
        assert_eq!(waits, [ms(0), ms(90), ms(190)]);
        assert_eq!(
            limiter.book(ms(100), ms(1000), later),
            Some(later + ms(290))
        );
    }

    #[test]
    fn held_tasks_are_spread_out_and_get_no_place_beyond_the_longest_hold() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(start);
        let holds = [(); 5].map(|()| limiter.hold(ms(100), ms(250), start));
        assert_eq!(holds, [0, 100, 200, 250, 250].map(ms));
        assert_eq!(limiter.hold(ms(100), ms(250), start + ms(250)), ms(50));
    }
}
