//! Reading the times that producers write.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::epoch_ms;

/// Reads RFC 3339 or epoch time as epoch milliseconds. A time with no offset is in UTC, as Celery defines it.
pub fn parse_time(text: &str) -> Option<i64> {
    let time = if let Ok(number) = text.parse::<f64>() {
        let whole = Some(number).filter(|number| number.is_finite())? as i64;
        let is_in_seconds = epoch_ms(whole) != whole;
        Timestamp::from_millisecond(if is_in_seconds {
            (number * 1000.0).round() as i64
        } else {
            whole
        })
    } else {
        text.parse()
            .or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?))
    };
    time.ok().map(Timestamp::as_millisecond)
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
