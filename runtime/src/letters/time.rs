//! Works out when a letter failed, and how long it may still be kept. All times are in epoch
//! milliseconds.

use super::{
    deaths::{deaths, time_of},
    frameworks,
};
use crate::{
    config::Queue,
    model::{Message, View, epoch_ms, headers, millis},
};

/// Returns when a letter failed, or 0 if it does not say. `view` is needed only for the frameworks
/// that write the time into the body.
pub fn failed_at(queue: &Queue, message: &Message, view: Option<&View>) -> i64 {
    let framework_time = frameworks::failed_at(message, view)
        .filter(|_| !message.headers.contains_key(headers::FAILED_AT));
    // A framework's time may be left over from an earlier failure, and so may the broker's. The
    // later of the two is therefore used.
    recorded_time(queue, message)
        .max(framework_time)
        .or_else(|| message.published_at())
        .map_or(0, valid_time)
}

/// Returns `time`, or 0 if it is negative or too large to be a date.
pub fn valid_time(time: i64) -> i64 {
    if jiff::Timestamp::from_millisecond(time).is_ok() {
        time.max(0)
    } else {
        0
    }
}

/// Returns when a letter failed according to the host's and the broker's headers. The result is
/// part of the id of another program's letter, so these rules must not change.
pub fn recorded_time(queue: &Queue, message: &Message) -> Option<i64> {
    if let Some(time) = header_time(message, headers::FAILED_AT) {
        return Some(time);
    }
    // If the letter has a category, its first death is this failure. Without a category, that
    // header is left over from before a retry, and is only the last resort.
    let first_death = header_time(message, headers::FIRST_DEATH_TIME);
    if first_death.is_some() && message.headers.contains_key(headers::CATEGORY) {
        return first_death;
    }
    let latest_death = deaths(queue, message).next().and_then(time_of);
    latest_death.or(first_death)
}

/// Reads a header that holds a time, either as a number or as RFC 3339 text.
fn header_time(message: &Message, name: &str) -> Option<i64> {
    let value = message.headers.get(name)?;
    if let Some(number) = value.to_i64() {
        return Some(epoch_ms(number));
    }
    let timestamp: jiff::Timestamp = value.to_text().parse().ok()?;
    Some(timestamp.as_millisecond())
}

/// Returns how many milliseconds of its retention a letter has left. It returns `None` if the queue
/// keeps letters for ever, or if the letter's age is unknown.
pub fn time_left(queue: &Queue, letter: &Message, now: i64) -> Option<i64> {
    let retention = millis(queue.retention?);
    let failed_at = failed_at(queue, letter, None);
    if failed_at <= 0 {
        return None;
    }
    Some((failed_at + retention - now).clamp(0, retention))
}
