//! [`Verdict`], which a classifier returns, and the types of its fields.

use std::time::Duration;

use crate::{export::classifier, task::to_millis};

/// A classifier's decision about a failure.
///
/// Only the category is required. What the verdict leaves out comes from the host's configuration
/// for that category. No verdict can raise the number of attempts that a task gets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// A name from [`category`](crate::category), or a category that the configuration defines.
    pub category: String,
    /// A code that replaces the failure's own code.
    pub code: Option<String>,
    /// How serious the failure is.
    pub severity: Option<Severity>,
    /// What the host should do with the message.
    pub action: Option<Action>,
    /// The shortest time that the host must wait, if it retries the task.
    pub retry_after: Option<Duration>,
}

impl Verdict {
    /// Makes a verdict that sets only the category.
    pub fn new(category: impl Into<String>) -> Self {
        Self {
            category: category.into(),
            ..Self::default()
        }
    }
}

/// How serious a failure is. It becomes the dead letter's `x-severity` header.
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
    /// Run the task again, if it has attempts left.
    Retry,
    /// Put the message in the dead-letter queue.
    DeadLetter,
    /// Put the message straight in the archive.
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
            retry_after_ms: verdict.retry_after.map(to_millis),
        }
    }
}
