//! A flight's top speed, without the noise of its receiver.
//!
//! Noise comes in two forms. A spike puts one fix far off, and taking the median of each three fixes
//! removes that. Jitter makes the path zigzag, and measuring in a straight line removes that.

use crate::position::Position;

/// Speed is measured over at least this long. Over less, the rounding of positions dominates.
const WINDOW_MS: i64 = 5000;
/// Fixes that are further apart than this say nothing of each other's errors.
const NEIGHBOURS_MS: i64 = 15_000;
/// A path up to this many times the straight line is a gentle curve, and counts in full.
const GENTLE_CURVE: f64 = 1.02;

/// A position, and the length of the path up to it.
#[derive(Clone, Copy)]
struct Point {
    position: Position,
    path: f64,
}

#[derive(Default)]
pub struct TopSpeed {
    before_last: Option<Point>,
    /// It is measured once the next position is known.
    last: Option<Point>,
    /// Where the current window began, and whether that position may be a spike.
    window: Option<(Point, bool)>,
    top: Option<f64>,
    /// Of the windows that begin or end at a position with a neighbour on one side only.
    top_of_doubtful: Option<f64>,
}

impl TopSpeed {
    pub fn add(&mut self, position: Position, path: f64) {
        self.advance(Some(Point { position, path }));
    }

    /// Says that the next position, if there is one, does not follow from the last.
    pub fn end_stretch(&mut self) {
        self.advance(None);
        self.window = None;
    }

    /// `None` if the flight is shorter than one window.
    pub fn kmh(&self) -> Option<f64> {
        self.top.or(self.top_of_doubtful)
    }

    fn advance(&mut self, next: Option<Point>) {
        let before = std::mem::replace(&mut self.before_last, self.last);
        let Some(mut point) = std::mem::replace(&mut self.last, next) else {
            return;
        };
        let near = |other: Option<Point>| {
            other
                .map(|other| other.position)
                .filter(|other| (other.at - point.position.at).abs() <= NEIGHBOURS_MS)
        };
        let is_doubtful = match (near(before), near(next)) {
            (Some(before), Some(next)) => {
                point.position.latitude =
                    median([before.latitude, point.position.latitude, next.latitude]);
                point.position.longitude =
                    median([before.longitude, point.position.longitude, next.longitude]);
                false
            }
            (None, None) => false,
            _ => true,
        };
        self.measure(point, is_doubtful);
    }

    fn measure(&mut self, end: Point, is_doubtful: bool) {
        let (start, start_is_doubtful) = *self.window.get_or_insert((end, is_doubtful));
        let ms = end.position.at - start.position.at;
        if ms < WINDOW_MS {
            return;
        }
        let straight = start.position.metres_to(&end.position);
        let path = end.path - start.path;
        let speed = kmh(
            if path <= straight * GENTLE_CURVE {
                path
            } else {
                straight
            },
            ms,
        );
        let top = if is_doubtful || start_is_doubtful {
            &mut self.top_of_doubtful
        } else {
            &mut self.top
        };
        *top = Some(speed.max(top.unwrap_or(0.0)));
        self.window = Some((end, is_doubtful));
    }
}

pub fn kmh(metres: f64, ms: i64) -> f64 {
    metres / ms as f64 * 3600.0
}

fn median(mut values: [f64; 3]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[1]
}
