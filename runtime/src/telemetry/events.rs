//! One function for each thing that can become of a message, which logs and counts it. Outside text
//! goes only into fields, which the log quotes and escapes.

use std::time::Duration;

use super::metrics::{Became, Meters};
use crate::model::{HoldReason, text};

/// The message that an event is about.
pub struct About<'a> {
    pub queue: &'a str,
    pub task: &'a str,
    pub task_type: Option<&'a str>,
    pub partner: Option<&'a str>,
    pub plugin: Option<&'a str>,
    pub attempt: u32,
    pub meters: &'a Meters,
}

/// Why it failed.
pub struct Cause<'a> {
    pub category: &'a str,
    pub code: Option<&'a str>,
    pub reason: &'a str,
}

macro_rules! event {
    ($level:ident, $about:ident, $($rest:tt)*) => {
        tracing::$level!(
            queue = $about.queue,
            task = $about.task,
            task_type = $about.task_type.map(brief),
            partner = $about.partner.map(brief),
            plugin = $about.plugin,
            attempt = $about.attempt,
            $($rest)*
        )
    };
}

fn brief(name: &str) -> String {
    text::shorten(name, 200)
}

pub fn done(about: &About, took: Duration) {
    about.meters.became(Became::Done);
    event!(debug, about, ms = took.as_millis() as u64, "done");
}

pub fn skipped(about: &About, reason: &str) {
    about.meters.became(Became::Skipped);
    event!(debug, about, reason, "skipped");
}

pub fn duplicate(about: &About) {
    about.meters.became(Became::Duplicate);
    event!(debug, about, "duplicate");
}

pub fn forwarded(about: &About, to: &str) {
    about.meters.became(Became::Forwarded);
    event!(debug, about, to, "forwarded");
}

pub fn held(about: &About, reason: HoldReason, wait: Duration) {
    about.meters.became(Became::Held);
    event!(debug, about, why = %reason, wait = text::duration(wait), "held");
}

pub fn retrying(about: &About, cause: &Cause, wait: Duration) {
    about.meters.became(Became::Retried);
    about.meters.failed(cause.category);
    event!(
        info,
        about,
        wait = text::duration(wait),
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "retrying"
    );
}

pub fn dead_lettered(about: &About, cause: &Cause) {
    about.meters.became(Became::DeadLettered);
    about.meters.failed(cause.category);
    event!(
        warn,
        about,
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "dead-lettered"
    );
}

/// `to` is the archive queue, or the file that was written directly.
pub fn archived(about: &About, cause: &Cause, to: &str) {
    about.meters.became(Became::Archived);
    about.meters.failed(cause.category);
    event!(
        warn,
        about,
        to,
        category = cause.category,
        code = cause.code,
        reason = cause.reason,
        "archived"
    );
}

pub fn canary_failed(about: &About, sha256: &str, reason: &str) {
    event!(
        info,
        about,
        sha256,
        reason,
        "the canary failed; the active version runs it instead"
    );
    let line = format!("the canary failed: {reason}");
    super::recent::add(
        "WARN",
        about.plugin.unwrap_or_default(),
        about.partner,
        about.task,
        &line,
    );
}

pub fn classifier_failed(about: &About, classifier: &str, reason: &str) {
    event!(
        warn,
        about,
        classifier,
        reason,
        "the classifier failed, and is passed over"
    );
}

pub fn cannot_settle(about: &About, to: &str, error: &str) {
    event!(
        warn,
        about,
        to,
        error,
        "cannot settle yet; the message stays unacknowledged"
    );
}
