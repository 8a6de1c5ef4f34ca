//! Decides which of a log's fixes belong to the flight.
//!
//! A fix passes two checks. First its time is compared with the times of the fixes around it. Then
//! its position is compared with the flight's latest position. A position that no aircraft could
//! have reached is a *stray*. Strays are rejected, unless enough of them in a row agree with each
//! other to show that the aircraft really is there.

use std::collections::VecDeque;

use jiff::civil::Date;

use crate::{
    clock::Clock,
    flight::{Flight, Statistics},
    position::Position,
};

/// A fix's time is checked against this many of the fixes that follow it.
const LOOKAHEAD: usize = 2;
const FIVE_MINUTES_MS: i64 = 300_000;
const HALF_A_DAY_MS: i64 = 43_200_000;
/// This many strays in a row that agree with each other are accepted, wherever they are.
const STRAYS_TO_ACCEPT: usize = 60;

/// One reading of the time and position, as the log gives it.
pub struct Fix {
    /// Milliseconds since midnight, UTC.
    pub time_of_day: i64,
    pub date: Option<Date>,
    pub latitude: f64,
    pub longitude: f64,
    pub altitude: Option<f64>,
}

/// The filter that takes a log's fixes in order, and builds a [`Flight`] from the good ones.
#[derive(Default)]
pub struct Track {
    pub clock: Clock,
    pub rejected_lines: u64,
    /// The fixes whose times are not checked yet, each with the number of lines that it came from.
    unchecked: VecDeque<(Fix, u64)>,
    flight: Option<Flight>,
    /// The current run of strays. Each of them could have been reached from the one before it.
    strays: Vec<Position>,
}

impl Track {
    /// Adds the log's next fix, which came from this many lines.
    pub fn add(&mut self, fix: Fix, lines: u64) {
        // A receiver with no position writes zeros, and some receivers mark those zeros as valid.
        if fix.latitude != 0.0 || fix.longitude != 0.0 {
            self.unchecked.push_back((fix, lines));
            self.check_all_but_last(LOOKAHEAD);
        }
    }

    /// Checks the remaining fixes, and returns the flight's statistics, or `None` if it has no fix.
    pub fn finish(&mut self) -> Option<Statistics> {
        self.check_all_but_last(0);
        if self.strays_outnumber_flight() {
            self.accept_strays();
        }
        self.reject_strays();
        let flight = self.flight.take()?;
        Some(flight.into_statistics(&self.clock, self.rejected_lines))
    }

    /// Checks the unchecked fixes, oldest first, until only `remaining` of them are left.
    fn check_all_but_last(&mut self, remaining: usize) {
        while self.unchecked.len() > remaining
            && let Some((fix, lines)) = self.unchecked.pop_front()
        {
            if let Some(clock) = self.clock.advanced_to(fix.time_of_day, fix.date)
                && let Some(time_ms) = clock.last_ms
                && !self.has_wrong_time(clock, time_ms)
            {
                self.clock = clock;
                self.check_position(Position {
                    time_ms,
                    latitude: fix.latitude,
                    longitude: fix.longitude,
                    altitude: fix.altitude,
                    lines,
                });
            } else {
                self.rejected_lines += lines;
            }
        }
    }

    /// Returns whether the fix at `time_ms` has jumped in time. Accepting such a fix would put
    /// every later fix out of order, or on the wrong day.
    ///
    /// `clock_with_fix` is the clock as it would be if the fix were accepted.
    fn has_wrong_time(&self, clock_with_fix: Clock, time_ms: i64) -> bool {
        let log_continues_without_fix = self
            .following_times(self.clock)
            .all(|next| next.is_some_and(|next| next < time_ms));
        match (self.clock.last_ms, self.unchecked.len()) {
            // The first fix is wrong if it puts all that follow out of order, or much later.
            (None, LOOKAHEAD) => self
                .following_times(clock_with_fix)
                .all(|next| next.is_none_or(|next| next - time_ms > HALF_A_DAY_MS)),
            // The log is too short to tell whether its first fix is wrong.
            (None, _) => false,
            // Nothing follows the last fix, so only a very long jump counts against it.
            (Some(last_ms), 0) => time_ms - last_ms > HALF_A_DAY_MS,
            // If only one fix follows, that fix could be the wrong one, so the jump must be long.
            (Some(last_ms), following) => {
                log_continues_without_fix
                    && (following == LOOKAHEAD || time_ms - last_ms > FIVE_MINUTES_MS)
            }
        }
    }

    /// Lists the time that each unchecked fix would have on `clock`, or `None` for a fix that would
    /// be out of order.
    fn following_times(&self, clock: Clock) -> impl Iterator<Item = Option<i64>> {
        self.unchecked
            .iter()
            .map(move |(next, _)| clock.advanced_to(next.time_of_day, next.date)?.last_ms)
    }

    /// Adds a position to the flight, or else to the strays.
    fn check_position(&mut self, next: Position) {
        let Some(flight) = &mut self.flight else {
            self.flight = Some(Flight::starting_at(next));
            return;
        };
        let metres = flight.last.metres_to(&next);
        // Given enough time, any place comes within the flight's reach, so reach alone is not
        // enough. A receiver that is still wrong stays nearer to its strays than to the flight.
        let follows_strays = self.strays.last().is_some_and(|stray| {
            let metres_from_stray = stray.metres_to(&next);
            metres_from_stray < metres && stray.can_reach(&next, metres_from_stray)
        });
        if !follows_strays && flight.last.can_reach(&next, metres) {
            flight.fly_to(next, metres);
            self.reject_strays();
            return;
        }
        if !follows_strays {
            self.reject_strays();
        }
        self.strays.push(next);
        if self.strays.len() == STRAYS_TO_ACCEPT {
            self.accept_strays();
        }
    }

    fn strays_outnumber_flight(&self) -> bool {
        self.flight
            .as_ref()
            .is_some_and(|flight| flight.fixes < self.strays.len() as u64)
    }

    fn reject_strays(&mut self) {
        self.rejected_lines += self.strays.drain(..).map(|stray| stray.lines).sum::<u64>();
    }

    /// Continues the flight from the strays.
    ///
    /// If the flight so far has fewer fixes than there are strays, the flight's own fixes were the
    /// wrong ones, and are rejected. That happens when a receiver starts from the last place that
    /// it knew.
    fn accept_strays(&mut self) {
        if self.strays_outnumber_flight() {
            self.rejected_lines += self.flight.take().map_or(0, |flight| flight.lines);
        }
        let mut strays = self.strays.drain(..);
        let Some(first) = strays.next() else { return };
        if let Some(flight) = &mut self.flight {
            flight.jump_to(first);
        }
        let flight = self
            .flight
            .get_or_insert_with(|| Flight::starting_at(first));
        for next in strays {
            flight.fly_to(next, flight.last.metres_to(&next));
        }
    }
}
