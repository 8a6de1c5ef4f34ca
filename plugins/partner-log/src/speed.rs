//! Finds a flight's top speed, leaving out the noise of its receiver.
//!
//! Noise comes in two forms. A *spike* puts one fix far from its neighbours, and is removed by
//! taking the median of each three fixes. *Jitter* makes the path zigzag, and is removed by
//! measuring in a straight line.

use crate::position::Position;

/// Speed is measured over windows of at least this long. In a shorter window, the rounding of the
/// positions would dominate.
const MIN_WINDOW_MS: i64 = 5000;
/// Fixes that are further apart than this say nothing about each other's errors.
const MAX_NEIGHBOUR_GAP_MS: i64 = 15_000;
/// A path up to this many times as long as the straight line is a gentle curve, and its whole
/// length counts. A longer path is taken to be jitter.
const MAX_CURVE_RATIO: f64 = 1.02;

/// A position, and the length of the flight's path up to it.
#[derive(Clone, Copy)]
struct Point {
    position: Position,
    path_metres: f64,
}

/// The highest speed over any window of the flight so far.
///
/// A point is *doubtful* if it has a neighbour on one side only. It has no median, so it may be a
/// spike. A window that begins or ends at such a point counts only if there is no other window.
#[derive(Default)]
pub struct TopSpeed {
    before_last: Option<Point>,
    /// The latest point. It is measured only once the point after it is known.
    last: Option<Point>,
    /// The point at which the current window began, and whether that point is doubtful.
    window_start: Option<(Point, bool)>,
    /// The highest speed of the windows that have no doubtful end.
    top_kmh: Option<f64>,
    /// The highest speed of the other windows.
    doubtful_top_kmh: Option<f64>,
}

impl TopSpeed {
    /// Adds the next position, with the length of the flight's path up to it.
    pub fn add(&mut self, position: Position, path_metres: f64) {
        self.advance(Some(Point {
            position,
            path_metres,
        }));
    }

    /// Marks a break in the flight, or its end. No speed is measured across a break.
    pub fn end_segment(&mut self) {
        self.advance(None);
        self.window_start = None;
    }

    /// Returns the top speed, or `None` if the flight is shorter than one window.
    pub fn kmh(&self) -> Option<f64> {
        self.top_kmh.or(self.doubtful_top_kmh)
    }

    /// Smooths and measures the latest point, now that the next is known. `next` is `None` at the
    /// end of a segment.
    fn advance(&mut self, next: Option<Point>) {
        let before = std::mem::replace(&mut self.before_last, self.last);
        let Some(mut point) = std::mem::replace(&mut self.last, next) else {
            return;
        };
        let time_ms = point.position.time_ms;
        let is_doubtful = match (neighbour(before, time_ms), neighbour(next, time_ms)) {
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

    /// Closes the current window at `end` if the window is long enough, and records its speed.
    fn measure(&mut self, end: Point, end_is_doubtful: bool) {
        let (start, start_is_doubtful) = *self.window_start.get_or_insert((end, end_is_doubtful));
        let elapsed_ms = end.position.time_ms - start.position.time_ms;
        if elapsed_ms < MIN_WINDOW_MS {
            return;
        }
        let straight_metres = start.position.metres_to(&end.position);
        let path_metres = end.path_metres - start.path_metres;
        let metres = if path_metres <= straight_metres * MAX_CURVE_RATIO {
            path_metres
        } else {
            straight_metres
        };
        let top = if start_is_doubtful || end_is_doubtful {
            &mut self.doubtful_top_kmh
        } else {
            &mut self.top_kmh
        };
        *top = Some(kmh(metres, elapsed_ms).max(top.unwrap_or(0.0)));
        self.window_start = Some((end, end_is_doubtful));
    }
}

/// Returns the point's position, if it is close enough to `time_ms` to count as a neighbour.
fn neighbour(point: Option<Point>, time_ms: i64) -> Option<Position> {
    let position = point?.position;
    ((position.time_ms - time_ms).abs() <= MAX_NEIGHBOUR_GAP_MS).then_some(position)
}

/// Returns the speed, in kilometres an hour, that covers `metres` in `elapsed_ms`.
pub fn kmh(metres: f64, elapsed_ms: i64) -> f64 {
    metres / elapsed_ms as f64 * 3600.0
}

fn median(mut values: [f64; 3]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[1]
}
