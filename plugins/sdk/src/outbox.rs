//! Publish messages to the queues and exchanges that the plugin's `allow.publish` setting grants.
//!
//! The host keeps the messages until the handler has succeeded. If the handler fails, nothing is
//! published. Use [`send`] for JSON to a queue, and build a [`Message`] for anything else.
//! [`reply`] answers an RPC caller, and needs `allow.reply`.

use std::time::Duration;

use serde::Serialize;

pub use crate::bindings::wharfage::plugin::outbox::Message;
use crate::{HostError, Result, host::outbox, task::to_millis};

/// Publishes `value` as JSON to a queue, once the handler has succeeded.
pub fn send(queue: &str, value: &impl Serialize) -> Result {
    Ok(Message::to_queue(queue).json(value)?.publish()?)
}

/// Does the same as [`send`], but the message's task starts only after `delay`. The queue must be
/// one that the host consumes.
pub fn send_after(queue: &str, value: &impl Serialize, delay: Duration) -> Result {
    Ok(Message::to_queue(queue).json(value)?.publish_after(delay)?)
}

/// Sends `value` as JSON to the caller that the task's `reply-to` property names, once the handler
/// has succeeded. The reply has the task's `correlation-id`, and is dropped if the caller has gone.
pub fn reply(value: &impl Serialize) -> Result {
    Ok(Message::to_caller().json(value)?.reply()?)
}

impl Message {
    /// Starts an empty message to send with [`Message::reply`].
    pub fn to_caller() -> Self {
        Self::to_queue("")
    }

    /// Starts an empty message that goes to a queue through the default exchange.
    pub fn to_queue(queue: &str) -> Self {
        Self::to_exchange("", queue)
    }

    /// Starts an empty message that goes to an exchange.
    pub fn to_exchange(exchange: &str, routing_key: &str) -> Self {
        Self {
            exchange: exchange.to_owned(),
            routing_key: routing_key.to_owned(),
            properties: Vec::new(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Sets the body to `value` as JSON, and the content type to match.
    pub fn json(mut self, value: &impl Serialize) -> Result<Self> {
        self.body = crate::to_json(value)?;
        Ok(self.property("content-type", "application/json"))
    }

    /// Sets an AMQP property, such as `correlation-id` or `type`.
    pub fn property(mut self, name: &str, value: impl Into<String>) -> Self {
        self.properties.push((name.to_owned(), value.into()));
        self
    }

    /// Sets a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    /// Hands the message to the host, which publishes it once the handler has succeeded.
    pub fn publish(&self) -> Result<(), HostError> {
        outbox::publish(self)
    }

    /// Does the same as [`Message::publish`], but the message's task starts only after `delay`.
    pub fn publish_after(&self, delay: Duration) -> Result<(), HostError> {
        outbox::publish_delayed(self, to_millis(delay))
    }

    /// Hands the message to the host as a [`reply`]. Its exchange and routing key are not used.
    pub fn reply(&self) -> Result<(), HostError> {
        outbox::reply(&self.properties, &self.headers, &self.body)
    }
}
