//! The copies that the worker publishes in place of a delivery. Their headers are a stored format.

use std::time::Duration;

use crate::{
    config::QueueKind,
    engine::{Diagnosis, RoutedMessage},
    letters::new_id,
    model::{Attempt, Message, RetryState, Value, headers, now_ms, random_id, text},
    plugins::Plugin,
};

/// Task types, partners and labels come from the message, so they can have any length.
const MAX_VALUE_BYTES: usize = 1024;
/// A copy whose headers are too large keeps this much of its reason.
const SHORT_REASON_BYTES: usize = 256;

/// Returns a copy for `queue` that carries the task on. A failed run is added to its history.
/// `event_at` is the time of the event that the copy results from.
pub fn continued(
    routed: &RoutedMessage,
    queue: &str,
    retry_state: RetryState,
    diagnosis: Option<&Diagnosis>,
    event_at: i64,
) -> Message {
    let mut copy = routed.message.readdressed(queue);
    // A priority breaks the order of expiry in a quorum wait queue, so it travels in a header.
    // The host's classic queues ignore priorities, so there the copy can keep its own.
    if routed.queue.kind == QueueKind::Classic {
        copy.restore_priority();
    }
    retry_state.write(&mut copy);
    copy.set_header(headers::TASK_ID, routed.id());
    copy.set_header(headers::EVENT_AT, event_at);
    for (name, value) in routed.new_trace.get().into_iter().flatten() {
        copy.set_header(name, value.as_str());
    }
    for name in headers::DIAGNOSIS {
        copy.headers.remove(name);
    }
    if let Some(diagnosis) = diagnosis
        && let Some(took) = diagnosis.took
    {
        let cause = diagnosis.cause();
        let attempt = Attempt {
            number: routed.attempt(),
            ended_at: now_ms(),
            took,
            category: cause.category,
            code: cause.code,
            reason: cause.reason,
        };
        attempt.record(&mut copy);
    }
    copy
}

/// Returns a copy for another queue, which is to handle the message in this queue's place.
pub fn forwarded(routed: &RoutedMessage, queue: &str) -> Message {
    let mut copy = routed.message.readdressed(queue);
    copy.restore_priority();
    for name in [headers::SEQUENCE, headers::WAITING, headers::HURRIED] {
        copy.headers.remove(name);
    }
    copy.set_header(headers::HOPS, i64::from(routed.message.hops()) + 1);
    copy
}

/// Returns a letter for `queue`, with headers that say how and why its task failed.
pub fn letter(
    routed: &RoutedMessage,
    queue: &str,
    diagnosis: &Diagnosis,
    handler: Option<&Plugin>,
    labels: &[(String, String)],
    event_at: i64,
) -> Message {
    let retry_state = RetryState {
        remaining_delay: Duration::ZERO,
        ..routed.retry_state
    };
    let mut letter = continued(routed, queue, retry_state, Some(diagnosis), event_at);
    letter.headers.remove(headers::SEQUENCE);
    letter.headers.remove(headers::WAITING);

    let classification = &diagnosis.classification;
    let id = new_id(&random_id(), &letter.body);
    let severity = classification.severity.to_string();
    let classified_by = classification.by.to_string();
    let tracker_id = routed.tracker().map(|tracker| tracker.id());
    let facts = [
        (headers::LETTER_ID, Some(&*id)),
        (headers::CATEGORY, Some(&classification.category)),
        (headers::SEVERITY, Some(&severity)),
        (headers::CODE, classification.code.as_deref()),
        (headers::CLASSIFIED_BY, Some(&classified_by)),
        (headers::TASK_TYPE, routed.task_type().or(Some("unknown"))),
        (headers::TRACKER, tracker_id.as_deref()),
        (headers::PARTNER, routed.partner()),
        (headers::ROUTE, routed.route().map(|route| &*route.name)),
        (headers::PLUGIN, handler.map(|plugin| &*plugin.config.name)),
        (
            headers::PLUGIN_DIGEST,
            handler.map(|plugin| &*plugin.code.digest),
        ),
    ];
    for (name, value) in facts {
        if let Some(value) = value {
            set_bounded_header(&mut letter, name, value);
        }
    }
    for (name, value) in labels {
        set_bounded_header(&mut letter, name, value);
    }

    let failure = &diagnosis.failure;
    let reason = text::shorten(&failure.reason, routed.config.limits.reason);
    letter.set_header(headers::REASON, reason);
    let now = now_ms();
    let first_death = letter.header_number(headers::FIRST_DEATH_TIME);
    letter.set_header(headers::FAILED_AT, now);
    letter.set_header(headers::FIRST_DEATH_TIME, first_death.unwrap_or(now));
    if !failure.details.is_empty() {
        let details = failure.details.iter();
        let details = details.map(|(name, value)| (name.clone(), value.as_str().into()));
        letter.set_header(headers::DETAILS, Value::Table(details.collect()));
    }
    letter
}

fn set_bounded_header(letter: &mut Message, name: &str, value: &str) {
    if value.len() > MAX_VALUE_BYTES {
        letter.set_header(name, text::shorten(value, MAX_VALUE_BYTES));
    } else {
        letter.set_header(name, value);
    }
}

/// Returns `copy` without the headers that the host added and can do without, or `None` if there
/// are none left. It is for a copy that the broker would refuse as too large.
pub fn with_fewer_headers(routed: &RoutedMessage, copy: &Message) -> Option<Message> {
    let mut smaller = copy.clone();
    for name in [
        headers::HISTORY,
        headers::DETAILS,
        headers::PLUGIN_DIGEST,
        headers::ROUTE,
        headers::EVENT_AT,
        headers::WAITING,
    ] {
        smaller.headers.remove(name);
    }
    for (label, _) in &routed.queue.labels {
        if !routed.message.headers.contains_key(label) {
            smaller.headers.remove(label);
        }
    }
    if let Some(reason) = smaller.header_text(headers::REASON) {
        smaller.set_header(headers::REASON, text::shorten(&reason, SHORT_REASON_BYTES));
    }
    (smaller.headers != copy.headers).then_some(smaller)
}
