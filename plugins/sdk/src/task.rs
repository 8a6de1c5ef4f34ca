//! A handler's arguments ([`Task`] and [`Input`]), and its result when it succeeds ([`Outcome`]).

use std::{fmt::Display, time::Duration};

use serde::de::DeserializeOwned;

use crate::{Failure, Result, Task, bindings::wharfage::plugin::types};

impl Task {
    /// Returns the value of a message header as text. An AMQP array or table is given as JSON.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_field(&self.headers, name)
    }

    /// Returns an AMQP property of the message, such as `correlation-id`, `reply-to` or
    /// `routing-key`.
    pub fn property(&self, name: &str) -> Option<&str> {
        find_field(&self.properties, name)
    }

    /// Returns whether this is the task's last attempt. If it is, a failure makes a dead letter
    /// whatever its category.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt >= self.max_attempts
    }

    /// Parses the message's body as JSON.
    ///
    /// A body that does not match `T` is a `validation` failure with the code `invalid_message`.
    /// The failure's reason names the field that is wrong.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if let Ok(value) = serde_json::from_slice(&self.body) {
            return Ok(value);
        }
        // Parse again to find the path of the wrong field. Tracking the path is slow, so it is done
        // only for a body that has already failed.
        let mut reader = serde_json::Deserializer::from_slice(&self.body);
        let value = serde_path_to_error::deserialize(&mut reader).map_err(invalid_message)?;
        reader.end().map_err(invalid_message)?;
        Ok(value)
    }
}

fn invalid_message(error: impl Display) -> Failure {
    Failure::validation(format!("invalid message: {error}")).with_code("invalid_message")
}

/// Returns the value of the first field that has this name.
pub(crate) fn find_field<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields
        .iter()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.as_str())
}

/// A type that a handler can take as its second argument.
///
/// Every type that serde can deserialise is an `Input`, and is parsed from the JSON body. [`Raw`]
/// is an `Input` too. Implement this trait to read a body in another format.
pub trait Input: Sized {
    /// Reads the value from the task. An error fails the task before the handler is called.
    fn from_task(task: &Task) -> Result<Self>;
}

impl<T: DeserializeOwned> Input for T {
    fn from_task(task: &Task) -> Result<Self> {
        task.json()
    }
}

/// An [`Input`] that accepts any body without parsing it. Read the bytes from [`Task::body`].
pub struct Raw;

impl Input for Raw {
    fn from_task(_: &Task) -> Result<Self> {
        Ok(Self)
    }
}

/// The ways in which a handler can end without failing. `Ok(())` means `Ok(Outcome::Done)`.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The work is done. The host commits the task's effects and acknowledges the message.
    Done,
    /// There was nothing to do, for the reason given. This counts as success.
    Skipped(String),
    /// The host should run the task again after this long. This run does not count as an attempt,
    /// and the host discards its pending effects, such as SQL changes and messages to publish.
    Deferred(Duration),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<Outcome> for types::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Skipped(reason) => Self::Skipped(reason),
            Outcome::Deferred(delay) => Self::Deferred(to_millis(delay)),
        }
    }
}

/// Converts a duration to the milliseconds that the host takes, saturating at `u64::MAX`.
pub(crate) fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
