//! A message, with its properties and headers, and how it is copied to another queue.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Table, Value, epoch_ms, headers};

/// The longest name, routing key or text property that AMQP can carry, in bytes.
pub const MAX_SHORT_STRING_BYTES: usize = 255;

/// A message, with the exchange and routing key that it was sent to or will be sent to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub exchange: String,
    pub routing_key: String,
    pub properties: Properties,
    pub headers: Table,
    pub body: Bytes,
}

/// AMQP's basic properties, apart from the headers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub expiration: Option<String>,
    pub message_id: Option<String>,
    pub timestamp: Option<u64>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub user_id: Option<String>,
    pub app_id: Option<String>,
    pub cluster_id: Option<String>,
}

/// The names by which selectors and plugins know the properties.
pub const PROPERTY_NAMES: [&str; 14] = [
    "content-type",
    "content-encoding",
    "delivery-mode",
    "priority",
    "correlation-id",
    "reply-to",
    "expiration",
    "message-id",
    "timestamp",
    "type",
    "user-id",
    "app-id",
    "exchange",
    "routing-key",
];

impl Properties {
    /// Sets a property from its value as text. The error says what is wrong with the name or value.
    pub fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let not_a_number = |_| format!("the property {name} cannot be \"{value}\"");
        match name {
            "content-type" => self.content_type = Some(value),
            "content-encoding" => self.content_encoding = Some(value),
            "correlation-id" => self.correlation_id = Some(value),
            "reply-to" => self.reply_to = Some(value),
            "message-id" => self.message_id = Some(value),
            "type" => self.kind = Some(value),
            "user-id" => self.user_id = Some(value),
            "app-id" => self.app_id = Some(value),
            "delivery-mode" => self.delivery_mode = Some(value.parse().map_err(not_a_number)?),
            "priority" => self.priority = Some(value.parse().map_err(not_a_number)?),
            "timestamp" => self.timestamp = Some(value.parse().map_err(not_a_number)?),
            "expiration" => {
                let ms: u32 = value.parse().map_err(not_a_number)?;
                self.expiration = Some(ms.to_string());
            }
            _ => {
                let known = PROPERTY_NAMES.join(", ");
                return Err(format!(
                    "there is no property \"{name}\"; there are {known}"
                ));
            }
        }
        Ok(())
    }
}

impl Message {
    /// Returns a header's value as text, unless the header is absent or void.
    pub fn header_text(&self, name: &str) -> Option<String> {
        let value = self.headers.get(name)?;
        (*value != Value::Void).then(|| value.to_text())
    }

    /// Returns a header's value, if it is a whole number in any form.
    pub fn header_number(&self, name: &str) -> Option<i64> {
        self.headers.get(name)?.to_i64()
    }

    pub fn set_header(&mut self, name: &str, value: impl Into<Value>) {
        self.headers.insert(name.to_owned(), value.into());
    }

    /// Returns one of [`PROPERTY_NAMES`] as the producer set it, even if [`Self::readdressed`] has
    /// since moved the value into a header.
    pub fn property(&self, name: &str) -> Option<String> {
        let properties = &self.properties;
        match name {
            "content-type" => properties.content_type.clone(),
            "content-encoding" => properties.content_encoding.clone(),
            "delivery-mode" => properties.delivery_mode.map(|mode| mode.to_string()),
            "priority" => self
                .original_priority()
                .map(|priority| priority.to_string()),
            "correlation-id" => properties.correlation_id.clone(),
            "reply-to" => properties.reply_to.clone(),
            "message-id" => properties.message_id.clone(),
            "timestamp" => properties.timestamp.map(|time| time.to_string()),
            "type" => properties.kind.clone(),
            "app-id" => properties.app_id.clone(),
            "expiration" => properties
                .expiration
                .clone()
                .or_else(|| self.header_text(headers::ORIGINAL_EXPIRATION)),
            "user-id" => properties
                .user_id
                .clone()
                .or_else(|| self.header_text(headers::ORIGINAL_USER_ID)),
            "exchange" => self
                .header_text(headers::ORIGINAL_EXCHANGE)
                .or_else(|| Some(self.exchange.clone())),
            "routing-key" => self
                .header_text(headers::ORIGINAL_ROUTING_KEY)
                .or_else(|| Some(self.routing_key.clone())),
            _ => None,
        }
    }

    /// Returns the priority that the producer gave the message.
    fn original_priority(&self) -> Option<u8> {
        if self.properties.priority.is_some() {
            return self.properties.priority;
        }
        u8::try_from(self.header_number(headers::ORIGINAL_PRIORITY)?).ok()
    }

    /// Undoes what [`Self::readdressed`] did to the priority, for a copy that goes to a consumer.
    pub fn restore_priority(&mut self) {
        self.properties.priority = self.original_priority();
        self.headers.remove(headers::ORIGINAL_PRIORITY);
    }

    /// Returns how many times a quorum queue has had this message requeued.
    pub fn delivery_count(&self) -> u32 {
        self.header_count(headers::DELIVERY_COUNT)
    }

    /// Returns a copy that goes only to `queue`, and stays there.
    ///
    /// Anything that would make the broker expire the copy, route it elsewhere or refuse it is
    /// moved into a header. The priority is moved too. A quorum queue expires only its next
    /// message, so a message with a high priority would keep older messages from expiring.
    pub fn readdressed(&self, queue: &str) -> Self {
        let mut copy = self.clone();
        let exchange = std::mem::take(&mut copy.exchange);
        let routing_key = std::mem::replace(&mut copy.routing_key, queue.to_owned());
        for (name, value) in [
            (headers::ORIGINAL_EXCHANGE, exchange),
            (headers::ORIGINAL_ROUTING_KEY, routing_key),
        ] {
            copy.headers.entry(name.to_owned()).or_insert(value.into());
        }
        // If the host wrote this message, its expiration is not the producer's. It is the rest of
        // the retention period, which `topology migrate` set.
        if copy.headers.contains_key(headers::FORMAT) {
            copy.properties.expiration = None;
        }
        if let Some(expiration) = copy.properties.expiration.take() {
            copy.set_header(headers::ORIGINAL_EXPIRATION, expiration);
        }
        if let Some(priority) = copy.properties.priority.take() {
            copy.set_header(headers::ORIGINAL_PRIORITY, i64::from(priority));
        }
        if let Some(user_id) = copy.properties.user_id.take() {
            copy.set_header(headers::ORIGINAL_USER_ID, user_id);
        }
        if let Some(cc) = copy.headers.remove("CC") {
            copy.set_header(headers::ORIGINAL_CC, cc);
        }
        if let Some(bcc) = copy.headers.remove("BCC") {
            copy.set_header(headers::ORIGINAL_BCC, bcc);
        }
        for name in headers::SET_BY_BROKER {
            copy.headers.remove(name);
        }
        copy.set_header(headers::FORMAT, headers::FORMAT_VERSION);
        copy
    }

    /// Returns the producer's timestamp, in epoch milliseconds.
    pub fn published_at(&self) -> Option<i64> {
        i64::try_from(self.properties.timestamp?).ok().map(epoch_ms)
    }

    /// Returns how many plugins and forwards led to this message.
    pub fn hops(&self) -> u32 {
        self.header_count(headers::HOPS)
    }

    /// Reads a header as a count. A header that is absent, negative or not a number reads as 0.
    pub fn header_count(&self, name: &str) -> u32 {
        let count = self.header_number(name).unwrap_or(0).max(0);
        u32::try_from(count).unwrap_or(u32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_readdressed_copy_still_reports_the_producers_properties() {
        let mut sent = Message {
            exchange: "partners".into(),
            routing_key: "task.log".into(),
            ..Message::default()
        };
        sent.properties.expiration = Some("500".into());
        sent.properties.user_id = Some("someone".into());
        for name in ["CC", "x-death", "x-delivery-count", "x-first-death-time"] {
            sent.set_header(name, 1);
        }

        let copy = sent.readdressed("q.retry.5s").readdressed("q_failed");

        assert_eq!(
            (copy.exchange.as_str(), copy.routing_key.as_str()),
            ("", "q_failed")
        );
        assert_eq!(copy.properties, Properties::default());
        for name in ["exchange", "routing-key", "expiration", "user-id"] {
            assert_eq!(copy.property(name), sent.property(name));
        }
        for name in ["CC", "x-death", "x-delivery-count"] {
            assert!(!copy.headers.contains_key(name), "{name}");
        }
        assert_eq!(copy.header_number("x-first-death-time"), Some(1));
        assert_eq!(copy.header_number(headers::ORIGINAL_CC), Some(1));
    }
}
