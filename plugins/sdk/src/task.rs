//! What a handler is given, and what it can answer.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::{Failure, Result, Task, bindings::wharfage::plugin::types};

impl Task {
    /// A header's value as text; arrays and tables come as JSON.
    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.headers, name)
    }

    /// An AMQP property, such as `correlation-id`, `reply-to` or `routing-key`.
    pub fn property(&self, name: &str) -> Option<&str> {
        field(&self.properties, name)
    }

    /// Whether a failure now makes a dead letter, whatever its category.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt >= self.max_attempts
    }

    /// The body as `T`. One that does not fit is a `validation` failure that names the field.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        // Keeping track of the path is slow, so only a body that has failed is read that way.
        if let Ok(value) = serde_json::from_slice(&self.body) {
            return Ok(value);
        }
        let invalid = |why: String| {
            Failure::validation(format!("invalid message: {why}")).with_code("invalid_message")
        };
        let mut reader = serde_json::Deserializer::from_slice(&self.body);
        let value = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| invalid(error.to_string()))?;
        reader.end().map_err(|error| invalid(error.to_string()))?;
        Ok(value)
    }
}

pub(crate) fn field<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields
        .iter()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.as_str())
}

/// What a handler can take as its second argument.
pub trait Input: Sized {
    /// Reads it from the task, or fails the task.
    fn from_task(task: &Task) -> Result<Self>;
}

impl<T: DeserializeOwned> Input for T {
    fn from_task(task: &Task) -> Result<Self> {
        task.json()
    }
}

/// Takes any body without parsing it. The bytes are in [`Task::body`].
pub struct Raw;

impl Input for Raw {
    fn from_task(_: &Task) -> Result<Self> {
        Ok(Self)
    }
}

/// The ways in which a task can end without failing. `()` stands for `Done`.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The work is done.
    Done,
    /// There was nothing to do, for this reason. Counts as success.
    Skipped(String),
    /// Run again after this long, with no attempt spent and no effect kept.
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
            Outcome::Skipped(why) => Self::Skipped(why),
            Outcome::Deferred(time) => Self::Deferred(millis(time)),
        }
    }
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
