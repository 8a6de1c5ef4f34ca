//! Logging and counting what becomes of each message, with one function for each event.
//!
//! Text from outside goes only into fields, which the log quotes and escapes.

use std::time::Duration;

use super::metrics::{DeliveryOutcome, RouteMetrics};
use crate::model::{HoldReason, now_ms, text};

/// Task types and partners come from messages, so the log cuts them to this length.
const MAX_NAME_BYTES: usize = 200;

/// The message that an event is about.
pub struct EventSubject<'a> {
    pub queue: &'a str,
    /// The task's id.
    pub task: &'a str,
    pub task_type: Option<&'a str>,
    pub partner: Option<&'a str>,
    pub plugin: Option<&'a str>,
    pub attempt: u32,
    pub meters: &'a RouteMetrics,
}

/// Why a message failed.
pub struct Cause<'a> {
    pub category: &'a str,
    pub code: Option<&'a str>,
    pub reason: &'a str,
}

/// Logs at `$level`, with the fields that identify the message and then the event's own fields.
/// This is a macro because tracing needs the level and the names of the fields at compile time.
macro_rules! log_event {
    ($level:ident, $about:ident, $($rest:tt)*) => {
        tracing::$level!(
            queue = $about.queue,
            task = $about.task,
            task_type = $about.task_type.map(shorten_name),
            partner = $about.partner.map(shorten_name),
            plugin = $about.plugin,
            attempt = $about.attempt,
            $($rest)*
        )
    };
}

fn shorten_name(name: &str) -> String {
    text::shorten(name, MAX_NAME_BYTES)
}

/// Records that the handler succeeded.
pub fn done(about: &EventSubject, took: Duration) {
    about.meters.record_outcome(DeliveryOutcome::Done);
    log_event!(debug, about, ms = took.as_millis() as u64, "done");
}

/// Records that the handler found nothing to do.
pub fn skipped(about: &EventSubject, reason: &str) {
    about.meters.record_outcome(DeliveryOutcome::Skipped);
    log_event!(debug, about, reason, "skipped");
}

/// Records that a task with the same key has succeeded before.
pub fn duplicate(about: &EventSubject) {
    about.meters.record_outcome(DeliveryOutcome::Duplicate);
    log_event!(debug, about, "duplicate");
}

/// Records that no route took the message, and that it went to the queue `to`.
pub fn forwarded(about: &EventSubject, to: &str) {
    about.meters.record_outcome(DeliveryOutcome::Forwarded);
    log_event!(debug, about, to, "forwarded");
}

/// Records that the message went to a wait queue, and spent no attempt.
pub fn held(about: &EventSubject, reason: HoldReason, wait: Duration) {
    about.meters.record_outcome(DeliveryOutcome::Held);
    log_event!(debug, about, why = %reason, wait = text::duration(wait), "held");
}

/// Records that an attempt failed, and that the next follows after `wait`.
pub fn retrying(about: &EventSubject, cause: &Cause, wait: Duration) {
    about.meters.record_outcome(DeliveryOutcome::Retried);
    about.meters.record_failure(cause.category);
    log_event!(
        info,
        about,
        wait = text::duration(wait),
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "retrying"
    );
}

/// Records that the message went to the dead-letter queue.
pub fn dead_lettered(about: &EventSubject, cause: &Cause) {
    about.meters.record_outcome(DeliveryOutcome::DeadLettered);
    about.meters.record_failure(cause.category);
    log_event!(
        warn,
        about,
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "dead-lettered"
    );
}

/// Records that the message went straight to the archive. `to` names the archive queue, or the file
/// if the host wrote it directly.
pub fn archived(about: &EventSubject, cause: &Cause, to: &str) {
    about.meters.record_outcome(DeliveryOutcome::Archived);
    about.meters.record_failure(cause.category);
    log_event!(
        warn,
        about,
        to,
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "archived"
    );
}

/// Logs that the canary with this digest failed. The line also joins the plugin's recent lines.
pub fn canary_failed(about: &EventSubject, sha256: &str, reason: &str) {
    log_event!(
        info,
        about,
        sha256,
        reason,
        "the canary failed; the active version runs it instead"
    );
    let line = format!("the canary failed: {reason}");
    let source = super::recent::Source {
        plugin: about.plugin.unwrap_or_default(),
        queue: about.queue,
        partner: about.partner,
        task: about.task,
        task_type: about.task_type,
    };
    super::recent::add(now_ms(), "WARN", &source, &line);
}

/// Logs that a classifier plugin failed, and so gave no verdict.
pub fn classifier_failed(about: &EventSubject, classifier: &str, reason: &str) {
    log_event!(
        warn,
        about,
        classifier,
        reason,
        "the classifier failed, and is passed over"
    );
}

/// Logs that the message could not be sent to `to`, and so is not acknowledged yet.
pub fn cannot_settle(about: &EventSubject, to: &str, error: &str) {
    log_event!(
        warn,
        about,
        to,
        error,
        "cannot settle yet; the message stays unacknowledged"
    );
}

pub fn reply_dropped(about: &EventSubject, reply_to: &str) {
    log_event!(
        warn,
        about,
        reply_to,
        "reply dropped, because its caller has gone"
    );
}
