//! When a message may run, by the times that `not_before_from` and `expires_from` find in it.

use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::{
    config::Queue,
    model::{Failure, Selector, View, category, code, epoch_ms, text},
};

/// The times that are left to a message that is not due yet.
pub struct Pending {
    pub until_due: Duration,
    pub until_expiry: Option<Duration>,
}

/// How long the message must still wait, if at all. The error is why it can never run.
pub fn time_to_wait(
    queue: &Queue,
    view: &View,
    longest: Duration,
    now: i64,
) -> Result<Option<Pending>, Failure> {
    let refusal = |code, reason: String| Failure::host(category::VALIDATION, code, reason);
    let expires = time_at(view, queue.expires_from.as_ref())?;
    if let Some(expires) = expires.filter(|expires| *expires <= now) {
        return Err(refusal(
            code::EXPIRED,
            format!("the task expired at {}", text::time(expires)),
        ));
    }
    let Some(start) = time_at(view, queue.not_before_from.as_ref())?.filter(|start| *start > now)
    else {
        return Ok(None);
    };
    if let Some(expires) = expires.filter(|expires| *expires <= start) {
        let reason = format!(
            "the task expires at {}, before it may run at {}",
            text::time(expires),
            text::time(start)
        );
        return Err(refusal(code::EXPIRED, reason));
    }
    let wait = Duration::from_millis(start.abs_diff(now));
    if wait > longest {
        let limit = text::duration(longest);
        let reason = format!(
            "the task is to run at {}, which is more than {limit} away (limits.delay)",
            text::time(start)
        );
        return Err(refusal(code::OVER_LIMIT, reason));
    }
    Ok(Some(Pending {
        until_due: wait,
        until_expiry: expires.map(|expires| Duration::from_millis(expires.abs_diff(now))),
    }))
}

/// The selected time in epoch milliseconds, if the message has one.
fn time_at(view: &View, selector: Option<&Selector>) -> Result<Option<i64>, Failure> {
    let Some((selector, written)) =
        selector.and_then(|selector| Some((selector, view.select(selector)?)))
    else {
        return Ok(None);
    };
    parse_time(written.trim()).map(Some).ok_or_else(|| {
        let reason = format!(
            "{selector} is \"{}\", which is neither an RFC 3339 time nor epoch seconds or milliseconds",
            text::shorten(&written, 80)
        );
        Failure::host(category::VALIDATION, code::BAD_TIME, reason)
    })
}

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
