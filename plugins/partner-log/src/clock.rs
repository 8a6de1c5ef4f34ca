//! Putting times of day on one timeline, across midnight, with a date that may come late or never.

use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};

const DAY: i64 = 86_400_000;
/// A time up to this far before the last is out of order. One further back is on the next day.
const BACKWARDS: i64 = 3_600_000;

/// GPS counts weeks in ten bits, so a receiver's date can be wrong by a multiple of this.
const WEEK_ROLLOVER: i64 = 1024 * 7 * DAY;

/// Counts milliseconds from the midnight before the first fix.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub last: Option<i64>,
    /// That midnight, in epoch milliseconds.
    origin: Option<i64>,
}

impl Clock {
    /// Sets the date of the first fix, unless it is known.
    pub fn start_on(&mut self, date: Date) {
        self.origin = self.origin.or(midnight(date));
    }

    /// The clock once it has gone on to this time, or `None` if that is before the last.
    pub fn advanced(mut self, time_of_day: i64, date: Option<Date>) -> Option<Self> {
        let midnight = date.and_then(midnight);
        let mut dated = midnight
            .zip(self.origin)
            .map(|(midnight, origin)| midnight - origin + time_of_day);
        if let Some((dated, last)) = dated.as_mut().zip(self.last) {
            let error = rollover_error(*dated - last);
            *dated -= error;
            // A receiver that has missed a rollover is behind, so the later of the two dates is the right one.
            self.origin = self.origin.map(|origin| origin + error.max(0));
        }
        let at = match (self.last, dated) {
            (None, dated) => dated.unwrap_or(time_of_day),
            (Some(last), Some(dated)) if dated >= last => dated,
            // Some receivers change the date a moment after midnight, so an early date is not trusted either.
            (Some(last), _) => {
                let step = (time_of_day - last).rem_euclid(DAY);
                let date_is_stale =
                    dated.is_none_or(|dated| last + step - dated == DAY && step < BACKWARDS);
                (step < DAY - BACKWARDS && date_is_stale).then_some(last + step)?
            }
        };
        Some(Self {
            last: Some(at),
            origin: self
                .origin
                .or(midnight.map(|midnight| midnight - (at - time_of_day))),
        })
    }

    pub fn timestamp(&self, at: i64) -> Option<Timestamp> {
        Timestamp::UNIX_EPOCH
            .checked_add(SignedDuration::from_millis(self.origin? + at))
            .ok()
    }
}

/// How much of a step in time is whole rollovers. It is 0 unless less than a day is left over.
fn rollover_error(step: i64) -> i64 {
    let nearest = (step + WEEK_ROLLOVER / 2).div_euclid(WEEK_ROLLOVER) * WEEK_ROLLOVER;
    if (step - nearest).abs() < DAY {
        nearest
    } else {
        0
    }
}

fn midnight(date: Date) -> Option<i64> {
    Some(
        Offset::UTC
            .to_timestamp(date.at(0, 0, 0, 0))
            .ok()?
            .as_millisecond(),
    )
}
