//! Times, durations, sizes and counts, in the forms that people read and write.

use std::time::Duration;

use crate::model::{millis, time::parse_timestamp};

/// Each unit of time with its length in milliseconds, largest first.
const TIME_UNITS: [(&str, u128); 4] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
];

/// Formats epoch milliseconds as RFC 3339, in UTC.
pub fn time(ms: i64) -> String {
    let timestamp = jiff::Timestamp::from_millisecond(ms).unwrap_or_default();
    format!("{timestamp:.3}")
}

/// Parses a time that a user typed, and returns epoch milliseconds. The text is an RFC 3339 time, a
/// date or time in UTC, or a duration that says how long before `now`.
pub fn parse_time(text: &str, now: i64) -> Result<i64, String> {
    if let Some(timestamp) = parse_timestamp(text) {
        return Ok(timestamp.as_millisecond());
    }
    match humantime::parse_duration(text) {
        Ok(ago) => Ok(now.saturating_sub(millis(ago))),
        Err(_) => Err(format!(
            "\"{text}\" is not a time; write 2026-01-05T10:30:00Z, 2026-01-05, \
             or how long ago, such as 2h"
        )),
    }
}

/// Formats a duration in the largest unit that divides it, such as `90s`. The names of wait queues
/// contain this text, so it must not change.
pub fn duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    for (unit, unit_ms) in TIME_UNITS {
        if ms > 0 && ms.is_multiple_of(unit_ms) {
            return format!("{}{unit}", ms / unit_ms);
        }
    }
    format!("{ms}ms")
}

/// Formats a number of bytes in binary units, such as `2 MiB` or `1.5 KiB`.
pub fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64)
        .display()
        .iec()
        .to_string()
        .replace(".0 ", " ")
}

/// Formats a number with the right form of its noun, such as `1 retry` or `3 retries`.
pub fn count(n: impl Into<u64>, singular: &str, plural: &str) -> String {
    match n.into() {
        1 => format!("1 {singular}"),
        n => format!("{n} {plural}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_how_long_ago() {
        let times = [
            "1970-01-02T01:00:00+01:00",
            "1970-01-02",
            "1970-01-02 00:00",
            "1d",
        ]
        .map(|text| parse_time(text, 172_800_000));
        assert!(
            times.iter().all(|time| *time == Ok(86_400_000)),
            "{times:?}"
        );
        assert!(parse_time("01/02/2026", 0).is_err());
    }

    #[test]
    fn durations_take_the_largest_whole_unit() {
        let names = [500, 1500, 5000, 90_000, 300_000, 3_600_000, 86_400_000]
            .map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(names, ["500ms", "1500ms", "5s", "90s", "5m", "1h", "1d"]);
    }
}
