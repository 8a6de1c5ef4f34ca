//! Epoch milliseconds, in which the host keeps every time, and reading the times that producers
//! write.

use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

pub const MINUTE_MS: i64 = 60_000;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// An epoch time below this is taken to be in seconds. As milliseconds, it is a time in 1973.
const MIN_EPOCH_MS: i64 = 100_000_000_000;

/// Returns the current time, in milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Converts an epoch time that may be in seconds or in milliseconds to milliseconds.
pub fn epoch_ms(time: i64) -> i64 {
    if time < MIN_EPOCH_MS {
        time.saturating_mul(1000)
    } else {
        time
    }
}

/// Returns a duration in whole milliseconds, as headers and queue arguments carry it.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Reads an RFC 3339 time or an epoch time as epoch milliseconds. A time with no offset is in UTC,
/// as Celery defines it.
pub fn parse_time(text: &str) -> Option<i64> {
    let time = match text.parse::<f64>() {
        Ok(number) => timestamp_from_epoch(number)?,
        Err(_) => parse_timestamp(text)?,
    };
    Some(time.as_millisecond())
}

/// Converts an epoch time in seconds or milliseconds. Seconds may have a fraction.
fn timestamp_from_epoch(number: f64) -> Option<Timestamp> {
    if !number.is_finite() {
        return None;
    }
    let whole = number as i64;
    let is_in_seconds = epoch_ms(whole) != whole;
    let ms = if is_in_seconds {
        (number * 1000.0).round() as i64
    } else {
        whole
    };
    Timestamp::from_millisecond(ms).ok()
}

/// Parses an RFC 3339 time, or a date or time with no offset, which is taken to be in UTC.
pub(super) fn parse_timestamp(text: &str) -> Option<Timestamp> {
    if let Ok(timestamp) = text.parse::<Timestamp>() {
        return Some(timestamp);
    }
    let without_offset = text.parse::<DateTime>().ok()?;
    TimeZone::UTC.to_timestamp(without_offset).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_producers_write_it() {
        for written in [
            "2026-01-05T10:00:00.250Z",
            "2026-01-05T12:00:00.250000+02:00",
            "2026-01-05 10:00:00.25",
            "1767607200.25",
            "1767607200250",
            "1.76760720025e9",
        ] {
            assert_eq!(parse_time(written), Some(1_767_607_200_250), "{written}");
        }
        for written in [
            "tomorrow",
            "05/01/2026",
            "NaN",
            "inf",
            "1767607200250000000",
            "true",
        ] {
            assert_eq!(parse_time(written), None, "{written}");
        }
    }
}
