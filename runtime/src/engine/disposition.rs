//! What the engine decides should become of a message.

use std::time::Duration;

use super::{classify::Classification, retry::Wait};
use crate::{
    model::{Failure, HoldReason},
    telemetry::events::Cause,
};

/// Everything that can become of a message. The engine's caller carries it out.
#[derive(Clone, Debug)]
pub enum Disposition {
    /// The handler succeeded in this time, and its effects are committed.
    Done(Duration),
    /// The handler found nothing to do, for this reason. Its effects are committed.
    Skipped(String),
    /// The task needs no run. Its route is tracked and a task with the same key has succeeded
    /// before, or its queue is ordered and has had another copy of its message.
    Duplicate,
    /// No route takes the message, so it goes to the queue with this name.
    Forward(String),
    /// The message goes to a wait queue, and spends no attempt. The time counts towards the queue's
    /// `max_hold`, except for [`HoldReason::NotDue`] and [`HoldReason::WaitNotOver`]. The producer
    /// asked for the first of those waits, and the second is the rest of an earlier retry or hold.
    Hold(Wait, HoldReason),
    /// The attempt failed, and the message goes to a wait queue until the next one.
    Retry(Wait, Box<Diagnosis>),
    /// The message has failed for good, and goes to the dead-letter queue.
    DeadLetter(Box<Diagnosis>),
    /// The message has failed for good, and goes straight to the archive.
    Archive(Box<Diagnosis>),
    /// The message goes back to its queue unchanged, because its consumer is stopping or is gone.
    Requeue,
    /// This is no final answer. A reload or a release came while the message waited. The caller
    /// passes the new configuration to [`super::Accepted::reroute`], and executes the message
    /// again.
    Reroute,
}

/// A failure, and how it was classified.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub failure: Failure,
    pub classification: Classification,
    /// How long the handler ran. It is `None` if the message failed before any handler ran.
    pub took: Option<Duration>,
}

impl Disposition {
    /// Returns the failure behind a retry, a dead letter or an archived letter.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        match self {
            Self::Retry(_, diagnosis) | Self::DeadLetter(diagnosis) | Self::Archive(diagnosis) => {
                Some(diagnosis)
            }
            _ => None,
        }
    }
}

impl Diagnosis {
    /// Returns the parts that go into the log.
    pub fn cause(&self) -> Cause<'_> {
        Cause {
            category: &self.classification.category,
            code: self.classification.code.as_deref(),
            reason: &self.failure.reason,
        }
    }
}
