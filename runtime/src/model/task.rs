//! What goes into a plugin and what comes out. These are the host's side of the types in
//! plugin.wit.

use std::time::Duration;

use bytes::Bytes;

use super::HoldReason;

/// A list of names, each with its value as text.
pub type Fields = Vec<(String, String)>;

/// The input to one run of a plugin on one message.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub id: String,
    pub task_type: String,
    pub queue: String,
    pub partner: Option<String>,
    /// Whether the id came from `id_from`, so that another partner's task may have the same id.
    pub id_is_partner_scoped: bool,
    pub attempt: u32,
    pub max_attempts: u32,
    pub properties: Fields,
    pub headers: Fields,
    pub body: Bytes,
    /// How many plugins and forwards led to the message.
    pub hops: u32,
    /// The W3C headers that continue the task's trace.
    pub trace: Fields,
    /// Where the run reports its progress, if the task is tracked.
    pub progress: Option<tokio::sync::watch::Sender<Progress>>,
}

/// What a handler has reported so far, for the task's tracker.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub stage: Option<String>,
    pub annotations: std::collections::BTreeMap<String, String>,
}

/// How one run of a handler ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The handler found nothing to do, for this reason.
    Skipped(String),
    /// The handler asked to be run again after this time.
    Deferred(Duration),
    Failed(Failure),
    /// The host lacked something that the run needed, so the run does not count.
    Held(HoldReason),
}

impl Outcome {
    /// Returns whether the task is finished, so that the run's effects are committed.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Done | Self::Skipped(_))
    }
}

/// A message's task type, and the partner that it belongs to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub task_type: Option<String>,
    pub partner: Option<String>,
}

/// Why a task failed, as the handler or the host reported it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub category: Option<String>,
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    pub details: Fields,
}

impl Failure {
    /// Returns a failure that the host observed itself. The host knows its category and code
    /// without reading any text.
    pub fn host(category: &str, code: &str, reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            category: Some(category.to_owned()),
            code: Some(code.to_owned()),
            ..Self::default()
        }
    }

    /// Returns whether the host reported this failure, and not a plugin.
    pub fn is_from_host(&self) -> bool {
        self.code
            .as_deref()
            .is_some_and(|code| code.starts_with(code::PREFIX))
    }
}

/// A classifier plugin's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub category: String,
    pub code: Option<String>,
    pub severity: Option<Severity>,
    pub action: Option<Action>,
    pub retry_after: Option<Duration>,
}

/// How serious a failure is.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// What to do with a message that has failed.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Retry,
    DeadLetter,
    Archive,
}

/// The built-in categories of failure.
pub mod category {
    pub const TRANSIENT: &str = "transient";
    pub const VALIDATION: &str = "validation";
    pub const PROCESSING: &str = "processing";
    pub const INFRASTRUCTURE: &str = "infrastructure";
    pub const PARTNER_API: &str = "partner_api";
    pub const UNKNOWN: &str = "unknown";
}

/// The codes of the host's own failures.
pub mod code {
    pub const PREFIX: &str = "host.";
    pub const EMPTY_BODY: &str = "host.empty_body";
    pub const INVALID_JSON: &str = "host.invalid_json";
    pub const BAD_COMPRESSION: &str = "host.bad_compression";
    pub const BAD_CHARSET: &str = "host.bad_charset";
    pub const BAD_TIME: &str = "host.bad_time";
    pub const EXPIRED: &str = "host.expired";
    pub const OVER_LIMIT: &str = "host.over_limit";
    pub const NO_ROUTE: &str = "host.no_route";
    pub const TIMEOUT: &str = "host.timeout";
    pub const MEMORY: &str = "host.memory";
    pub const STACK_OVERFLOW: &str = "host.stack_overflow";
    pub const PANIC: &str = "host.panic";
    pub const TRAP: &str = "host.trap";
    pub const SANDBOX: &str = "host.sandbox";
    pub const OUTBOX: &str = "host.outbox";
    pub const SQL: &str = "host.sql";
    pub const CANNOT_SEND: &str = "host.cannot_send";
    pub const BAD_KEY: &str = "host.bad_key";
    pub const STORE: &str = "host.store";
    pub const MAX_HOLD: &str = "host.max_hold";
}
