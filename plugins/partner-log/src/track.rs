//! Deciding which of a log's fixes belong to the flight. A fix can have a wrong time or a wrong position.

use std::collections::VecDeque;

use jiff::civil::Date;

use crate::{
    clock::Clock,
    flight::{Figures, Flight},
    position::Position,
};

/// A fix's time is judged by the two fixes that follow it.
const LOOKAHEAD: usize = 2;
const FIVE_MINUTES: i64 = 300_000;
const HALF_A_DAY: i64 = 43_200_000;
/// So many fixes in a row that agree with each other are no glitch, wherever they are.
const CONVINCING_FIXES: usize = 60;

pub struct Fix {
    pub time_of_day: i64,
    pub date: Option<Date>,
    pub latitude: f64,
    pub longitude: f64,
    pub altitude: Option<f64>,
}

#[derive(Default)]
pub struct Track {
    pub clock: Clock,
    pub rejected_lines: u64,
    /// Fixes whose times are not judged yet, each with the number of its lines.
    waiting: VecDeque<(Fix, u64)>,
    flight: Option<Flight>,
    /// The latest positions, if they agree with each other and the flight could not have reached them.
    strays: Vec<Position>,
}

impl Track {
    pub fn add(&mut self, fix: Fix, lines: u64) {
        // Receivers without a position write zeros, some of them marked as valid.
        if fix.latitude != 0.0 || fix.longitude != 0.0 {
            self.waiting.push_back((fix, lines));
            self.judge_all_but(LOOKAHEAD);
        }
    }

    /// `None` if there was no fix.
    pub fn finish(&mut self) -> Option<Figures> {
        self.judge_all_but(0);
        if self.strays_outnumber_flight() {
            self.believe_strays();
        }
        self.reject_strays();
        Some(
            self.flight
                .take()?
                .figures(&self.clock, self.rejected_lines),
        )
    }

    fn judge_all_but(&mut self, kept: usize) {
        while self.waiting.len() > kept
            && let Some((fix, lines)) = self.waiting.pop_front()
        {
            match self
                .clock
                .advanced(fix.time_of_day, fix.date)
                .and_then(|clock| Some((clock, clock.last?)))
            {
                Some((clock, at)) if !self.has_wrong_time(clock, at) => {
                    self.clock = clock;
                    let Fix {
                        latitude,
                        longitude,
                        altitude,
                        ..
                    } = fix;
                    self.judge_position(Position {
                        at,
                        latitude,
                        longitude,
                        altitude,
                        lines,
                    });
                }
                _ => self.rejected_lines += lines,
            }
        }
    }

    /// Whether a fix at `at` has a wrong time. Taking it would put every later one out of order, or on the wrong day.
    fn has_wrong_time(&self, with_it: Clock, at: i64) -> bool {
        let following = |clock: Clock| {
            self.waiting
                .iter()
                .map(move |(next, _)| clock.advanced(next.time_of_day, next.date)?.last)
        };
        let goes_on_without_it =
            following(self.clock).all(|next| next.is_some_and(|next| next < at));
        match (self.clock.last, self.waiting.len()) {
            (None, LOOKAHEAD) => {
                following(with_it).all(|next| next.is_none_or(|next| next - at > HALF_A_DAY))
            }
            (None, _) => false,
            (Some(last), 0) => at - last > HALF_A_DAY,
            (Some(last), witnesses) => {
                goes_on_without_it && (witnesses == LOOKAHEAD || at - last > FIVE_MINUTES)
            }
        }
    }

    fn judge_position(&mut self, next: Position) {
        let Some(flight) = &mut self.flight else {
            self.flight = Some(Flight::starting_at(next));
            return;
        };
        let metres = flight.last.metres_to(&next);
        // With time, any place comes within the flight's reach. A receiver that is still wrong stays nearer its strays.
        let follows_strays = self.strays.last().is_some_and(|stray| {
            let from_stray = stray.metres_to(&next);
            from_stray < metres && stray.can_reach(&next, from_stray)
        });
        if !follows_strays && flight.last.can_reach(&next, metres) {
            flight.fly_to(next, metres);
            return self.reject_strays();
        }
        if !follows_strays {
            self.reject_strays();
        }
        self.strays.push(next);
        if self.strays.len() == CONVINCING_FIXES {
            self.believe_strays();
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

    /// Goes on from the strays. If the flight so far has fewer fixes, its own were the wrong ones, as when a
    /// receiver starts from the last place that it knew.
    fn believe_strays(&mut self) {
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
