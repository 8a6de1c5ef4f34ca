//! Publishing to what `allow.publish` grants. Messages are sent only once the handler has succeeded.

use serde::Serialize;

pub use crate::bindings::wharfage::plugin::outbox::Message;
use crate::{HostError, Result, bindings::wharfage::plugin::outbox};

/// Sends `value` as JSON to a queue.
pub fn send(queue: &str, value: &impl Serialize) -> Result {
    Ok(Message::to_queue(queue).json(value)?.publish()?)
}

impl Message {
    /// An empty message for a queue, through the default exchange.
    pub fn to_queue(queue: &str) -> Self {
        Self::to_exchange("", queue)
    }

    /// An empty message for an exchange.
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
    pub fn json(self, value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            body: crate::to_json(value)?,
            ..self
        }
        .property("content-type", "application/json"))
    }

    /// Sets a property, such as `correlation-id` or `type`.
    pub fn property(mut self, name: &str, value: impl Into<String>) -> Self {
        self.properties.push((name.to_owned(), value.into()));
        self
    }

    /// Sets a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    /// Puts the message in the outbox.
    pub fn publish(&self) -> Result<(), HostError> {
        outbox::publish(self)
    }
}
