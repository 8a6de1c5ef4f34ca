//! Puts the times of a log's fixes on one timeline.
//!
//! A fix gives a time of day, which wraps at midnight. The date may come later, or never.

use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};

const DAY_MS: i64 = 86_400_000;
/// A time of day up to this far before the previous time is out of order. A time that is further
/// back is taken to be on the next day.
const MAX_OUT_OF_ORDER_MS: i64 = 3_600_000;

/// GPS counts weeks in ten bits, so a receiver's date can be wrong by a multiple of 1,024 weeks.
const WEEK_ROLLOVER_MS: i64 = 1024 * 7 * DAY_MS;

/// A log's timeline. It counts milliseconds from its origin, the midnight before the first fix.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// The time of the latest fix, or `None` before the first fix.
    pub last_ms: Option<i64>,
    /// The origin in epoch milliseconds, or `None` until the log gives a date.
    origin: Option<i64>,
}

impl Clock {
    /// Sets the date of the first fix, unless that date is already known.
    pub fn start_on(&mut self, date: Date) {
        self.origin = self.origin.or(midnight_epoch_ms(date));
    }

    /// Returns a copy of the clock that has moved on to this time, or `None` if the time is out of
    /// order.
    pub fn advanced_to(mut self, time_of_day: i64, date: Option<Date>) -> Option<Self> {
        let midnight = date.and_then(midnight_epoch_ms);
        // This is where the fix's own date puts it on the timeline, if both dates are known.
        let mut dated_ms = midnight
            .zip(self.origin)
            .map(|(midnight, origin)| midnight - origin + time_of_day);
        if let Some((dated_ms, last_ms)) = dated_ms.as_mut().zip(self.last_ms) {
            let error = rollover_error(*dated_ms - last_ms);
            *dated_ms -= error;
            // A receiver that has missed a rollover is behind, so the later date is the right one.
            self.origin = self.origin.map(|origin| origin + error.max(0));
        }
        let time_ms = match (self.last_ms, dated_ms) {
            (None, dated_ms) => dated_ms.unwrap_or(time_of_day),
            (Some(last_ms), Some(dated_ms)) if dated_ms >= last_ms => dated_ms,
            // The fix has no date, or its date puts it before the previous fix. Some receivers
            // change the date a moment after midnight, so a date that is one day behind is ignored.
            (Some(last_ms), _) => {
                let step = (time_of_day - last_ms).rem_euclid(DAY_MS);
                let can_ignore_date = dated_ms.is_none_or(|dated_ms| {
                    last_ms + step - dated_ms == DAY_MS && step < MAX_OUT_OF_ORDER_MS
                });
                let is_in_order = step < DAY_MS - MAX_OUT_OF_ORDER_MS && can_ignore_date;
                is_in_order.then_some(last_ms + step)?
            }
        };
        // If this is the log's first date, count back from it to find the origin.
        let implied_origin = midnight.map(|midnight| midnight - (time_ms - time_of_day));
        Some(Self {
            last_ms: Some(time_ms),
            origin: self.origin.or(implied_origin),
        })
    }

    /// Converts a time on this clock to UTC. Returns `None` if the log has given no date.
    pub fn timestamp(&self, time_ms: i64) -> Option<Timestamp> {
        Timestamp::UNIX_EPOCH
            .checked_add(SignedDuration::from_millis(self.origin? + time_ms))
            .ok()
    }
}

/// Returns the part of a step in time that week rollovers explain. The result is 0 unless the step
/// is within a day of a whole number of rollovers.
fn rollover_error(step: i64) -> i64 {
    let nearest = (step + WEEK_ROLLOVER_MS / 2).div_euclid(WEEK_ROLLOVER_MS) * WEEK_ROLLOVER_MS;
    if (step - nearest).abs() < DAY_MS {
        nearest
    } else {
        0
    }
}

fn midnight_epoch_ms(date: Date) -> Option<i64> {
    let midnight = Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()?;
    Some(midnight.as_millisecond())
}
