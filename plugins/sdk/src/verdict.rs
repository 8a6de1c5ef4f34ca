//! A classifier's answer.

use std::time::Duration;

use crate::{export::classifier, task::millis};

/// What to make of a failure. What is left out comes from the category's configuration, and no
/// verdict can raise the number of attempts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// One of [`category`](crate::category), or one that the configuration defines.
    pub category: String,
    /// Replaces the failure's code.
    pub code: Option<String>,
    /// How much it matters.
    pub severity: Option<Severity>,
    /// What to do with the message.
    pub action: Option<Action>,
    /// If the task is retried, not before this much time has passed.
    pub retry_after: Option<Duration>,
}

impl Verdict {
    /// A verdict that names only the category.
    pub fn new(category: impl Into<String>) -> Self {
        Self {
            category: category.into(),
            ..Self::default()
        }
    }
}

/// A dead letter's `x-severity`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// What the host does with a failed message.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Run it again, if it has attempts left.
    Retry,
    /// Put it in the dead-letter queue.
    DeadLetter,
    /// Put it straight in the archive.
    Archive,
}

impl From<Verdict> for classifier::Verdict {
    fn from(verdict: Verdict) -> Self {
        Self {
            category: verdict.category,
            code: verdict.code,
            severity: verdict.severity.map(|severity| match severity {
                Severity::Low => classifier::Severity::Low,
                Severity::Medium => classifier::Severity::Medium,
                Severity::High => classifier::Severity::High,
                Severity::Critical => classifier::Severity::Critical,
            }),
            action: verdict.action.map(|action| match action {
                Action::Retry => classifier::Action::Retry,
                Action::DeadLetter => classifier::Action::DeadLetter,
                Action::Archive => classifier::Action::Archive,
            }),
            retry_after_ms: verdict.retry_after.map(millis),
        }
    }
}
