//! The bindings that are generated from plugin.wit, and the conversions between their types and the
//! host's.

use std::time::Duration;

pub use bindings::{
    exports::wharfage::plugin::{classifier, handler},
    wharfage::plugin::*,
};
pub use types::{ErrorKind, HostError};

use crate::model::{Action, Failure, Severity, Task, Verdict};

mod bindings {
    wasmtime::component::bindgen!({
        path: "runtime/assets/wit",
        world: "handler-and-classifier",
        imports: { default: async },
        exports: { default: async },
    });
}

impl HostError {
    /// Returns an error for a plugin, with no code.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: None,
            message: message.into(),
        }
    }
}

/// Converts a task to the form that a plugin receives.
pub fn task(task: &Task, timeout: Duration) -> types::Task {
    types::Task {
        id: task.id.clone(),
        task_type: task.task_type.clone(),
        queue: task.queue.clone(),
        partner: task.partner.clone(),
        attempt: task.attempt,
        max_attempts: task.max_attempts,
        timeout_ms: timeout.as_millis() as u64,
        properties: task.properties.clone(),
        headers: task.headers.clone(),
        body: task.body.to_vec(),
    }
}

impl From<&Failure> for types::Failure {
    fn from(failure: &Failure) -> Self {
        let Failure {
            reason,
            category,
            code,
            retry_after,
            details,
        } = failure.clone();
        Self {
            reason,
            category,
            code,
            retry_after_ms: retry_after.map(|time| time.as_millis() as u64),
            details,
        }
    }
}

impl From<types::Failure> for Failure {
    fn from(failure: types::Failure) -> Self {
        let types::Failure {
            reason,
            category,
            code,
            retry_after_ms,
            details,
        } = failure;
        Self {
            reason,
            category,
            code,
            retry_after: retry_after_ms.map(Duration::from_millis),
            details,
        }
    }
}

impl From<classifier::Verdict> for Verdict {
    fn from(verdict: classifier::Verdict) -> Self {
        Self {
            category: verdict.category,
            code: verdict.code,
            severity: verdict.severity.map(|severity| match severity {
                classifier::Severity::Low => Severity::Low,
                classifier::Severity::Medium => Severity::Medium,
                classifier::Severity::High => Severity::High,
                classifier::Severity::Critical => Severity::Critical,
            }),
            action: verdict.action.map(|action| match action {
                classifier::Action::Retry => Action::Retry,
                classifier::Action::DeadLetter => Action::DeadLetter,
                classifier::Action::Archive => Action::Archive,
            }),
            retry_after: verdict.retry_after_ms.map(Duration::from_millis),
        }
    }
}
