//! The errors of the RabbitMQ client. lapin's errors are sorted here, once, by what the caller can
//! do about them.

use std::time::Duration;

use lapin::{
    ErrorKind,
    protocol::{AMQPErrorKind, AMQPSoftError},
};

use super::plan::Role;
use crate::model::text;

/// The reason that a request to the broker failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("cannot connect to {0}")]
    Connect(String),
    /// The broker rejected a request, and closed its channel.
    #[error("the broker refused: {text}")]
    Refused { kind: Refusal, text: String },
    #[error("the connection to the broker was lost: {0}")]
    Lost(String),
    #[error("the broker did not answer within {}", text::duration(*.0))]
    Timeout(Duration),
    #[error("{0} does not answer: it is busy, or has no leader")]
    Unresponsive(String),
    #[error(
        "the broker ended the consumer of {0}: the queue was deleted or lost its node, or a \
         delivery outlasted the broker's consumer timeout"
    )]
    Cancelled(String),
    #[error(
        "{queue} is a {kind}, so it cannot be the {role} queue: the messages that it holds \
         would be skipped. Name a classic or a quorum queue in its place"
    )]
    UnsupportedType {
        queue: String,
        kind: String,
        role: Role,
    },
    #[error(
        "reading {queue} gave {seen} of its {expected} messages, so it has not finished; try again"
    )]
    /// A scan ended before it had seen all the messages that are still in the queue.
    EndedShort {
        queue: String,
        seen: u32,
        expected: u32,
    },
    #[error("a delivery could not be settled, so all of them go back to the queue in order")]
    Abandoned,
    #[error("the broker has no queue {0}")]
    Missing(String),
    #[error(
        "the broker has no queue {0}, and this host may not declare it; run \
         `wharfage topology apply` as a broker user that may configure, with broker.declare = false"
    )]
    NotApplied(String),
    /// The queue's lock did not become free in time.
    #[error("another operation on {0} is under way; try again when it has ended")]
    Busy(String),
    #[error("reading the queue took more than {}", text::duration(*.0))]
    TooSlow(Duration),
    #[error("\"{0}\" is longer than the 255 bytes that AMQP allows")]
    TooLong(String),
}

/// The AMQP reply code with which the broker closed a channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The user lacks a permission, or another consumer has the queue to itself.
    Access,
    NotFound,
    Locked,
    Precondition,
    Other,
}

impl From<lapin::Error> for BrokerError {
    fn from(error: lapin::Error) -> Self {
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Self::Lost(error.to_string());
        };
        let text = refusal.get_message().to_string();
        let kind = match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => Refusal::NotFound,
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => Refusal::Precondition,
            AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED) => Refusal::Locked,
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => Refusal::Access,
            AMQPErrorKind::Soft(_) => Refusal::Other,
            AMQPErrorKind::Hard(_) => return Self::Lost(text),
        };
        Self::Refused { kind, text }
    }
}

/// The reason that a publish was not confirmed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PublishError {
    #[error("no queue takes it")]
    Unroutable,
    #[error("the queue turned it away: it is full, or has no leader")]
    Rejected,
    /// The body or the headers are over a limit, so trying again cannot help.
    #[error("{0}")]
    TooLarge(String),
    /// The message may have arrived all the same, unless the error is [`BrokerError::Refused`].
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

impl From<lapin::Error> for PublishError {
    fn from(error: lapin::Error) -> Self {
        if matches!(error.kind(), ErrorKind::SerialisationError(_)) {
            return Self::TooLarge(format!("AMQP cannot carry it: {error}"));
        }
        match error.into() {
            // The broker has no reply code of its own for an oversized message.
            BrokerError::Refused {
                kind: Refusal::Precondition,
                text,
            } if text.contains("message size") => Self::TooLarge(text),
            other => Self::Broker(other),
        }
    }
}
