//! Makes the copies of a dead letter that retry it, or that move it to another queue.

use super::{
    deaths::{deaths, field_text, reason_from_broker},
    failed_at, given_reason,
};
use crate::{
    config::{Queue, QueueKind},
    model::{Message, RetryState, Value, View, category, headers},
};

/// Returns a copy for the queue `target`. The copy remembers where the producer sent the message,
/// even if only the broker's `x-death` header says so.
fn readdressed(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = letter.clone();
    copy.exchange = String::new();
    copy.routing_key = queue.name.clone();
    if let Some(first_death) = deaths(queue, letter).last() {
        copy.exchange = field_text(first_death, "exchange");
        if let Some(Value::Array(keys)) = first_death.get("routing-keys") {
            copy.routing_key = keys.first().map(Value::to_text).unwrap_or_default();
        }
    }
    copy.readdressed(target)
}

/// Returns a copy for the queue `target` that starts afresh, with its attempts and holds reset.
pub fn redriven(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = readdressed(queue, letter, target);
    // The priority stays in a header only on the way through a quorum wait queue, which is the only
    // queue that a priority disturbs. Another program's consumer would not know that header.
    if target == queue.name || queue.kind == QueueKind::Classic || !queue.consume {
        copy.restore_priority();
    }
    RetryState::default().write(&mut copy);
    for name in headers::DIAGNOSIS.into_iter().chain([
        headers::REDRIVE,
        headers::SEQUENCE,
        headers::WAITING,
    ]) {
        copy.headers.remove(name);
    }
    copy
}

/// Returns a copy for the queue `target` that is still the same dead letter. Facts that only the
/// broker's headers gave are written into the host's own headers.
pub fn relocated(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = readdressed(queue, letter, target);
    if deaths(queue, letter).next().is_some() {
        copy.set_header(headers::FAILED_AT, failed_at(queue, letter, None));
        let body = Ok(letter.body.clone());
        // This sets no limit, because no JSON is nested deeper than it is long.
        let max_json_depth = letter.body.len();
        if given_reason(letter, Some(&View::new(letter, &body, max_json_depth))).is_none() {
            copy.set_header(headers::REASON, reason_from_broker(queue, letter));
            // With a reason and no category, the copy would be classified by the reason's words.
            copy.headers
                .entry(headers::CATEGORY.to_owned())
                .or_insert_with(|| category::UNKNOWN.into());
        }
    }
    copy
}
