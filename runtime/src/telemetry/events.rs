//! One function for each thing that can become of a message. Outside text goes only into fields,
//! which the log quotes and escapes.

use std::time::Duration;

use crate::message::text;

/// The message that an event is about.
pub struct About<'a> {
    pub queue: &'a str,
    pub task: &'a str,
    pub task_type: Option<&'a str>,
    pub partner: Option<&'a str>,
    pub plugin: Option<&'a str>,
    pub attempt: u32,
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
    event!(debug, about, ms = took.as_millis() as u64, "done");
}

pub fn skipped(about: &About, reason: &str) {
    event!(debug, about, reason, "skipped");
}

pub fn forwarded(about: &About, to: &str) {
    event!(debug, about, to, "forwarded");
}

pub fn held(about: &About, why: &str, wait: Duration) {
    event!(debug, about, why, wait = text::duration(wait), "held");
}

pub fn retrying(about: &About, cause: &Cause, wait: Duration) {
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
    event!(warn, about, category = cause.category, code = cause.code, reason = cause.reason, "dead-lettered");
}

/// `to` is the archive queue, or the file that was written directly.
pub fn archived(about: &About, cause: &Cause, to: &str) {
    event!(warn, about, to, category = cause.category, code = cause.code, reason = cause.reason, "archived");
}

pub fn classifier_failed(about: &About, classifier: &str, reason: &str) {
    event!(warn, about, classifier, reason, "the classifier failed, and is passed over");
}

pub fn cannot_settle(about: &About, to: &str, error: &str) {
    event!(warn, about, to, error, "cannot settle yet; the message stays unacknowledged");
}
