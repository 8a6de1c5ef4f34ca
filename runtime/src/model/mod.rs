//! Messages as the host sees them, free of any broker's or sandbox's types.

pub mod body;
pub mod charset;
pub mod headers;
mod hold;
mod json;
mod retry_state;
mod selector;
mod task;
pub mod text;
mod time;
mod value;
mod view;

use bytes::Bytes;
pub use hold::HoldReason;
pub use retry_state::{Attempt, RetryState};
pub use selector::Selector;
use serde::{Deserialize, Serialize};
pub use task::{
    Action, Failure, Fields, Identity, Outcome, Progress, Severity, Task, Verdict, category, code,
};
pub use time::parse_time;
pub use value::{Table, Value};
pub use view::View;

/// The longest name, routing key or text property that AMQP can carry, in bytes.
pub const SHORT_STRING: usize = 255;

/// A message, with where it was sent or is to be sent.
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

impl Message {
    /// A header's value as text, unless it is absent or void.
    pub fn header_text(&self, name: &str) -> Option<String> {
        let value = self.headers.get(name)?;
        (*value != Value::Void).then(|| value.to_text())
    }

    pub fn header_number(&self, name: &str) -> Option<i64> {
        self.headers.get(name)?.to_i64()
    }

    pub fn set_header(&mut self, name: &str, value: impl Into<Value>) {
        self.headers.insert(name.to_owned(), value.into());
    }

    /// One of [`PROPERTY_NAMES`] as the producer set it, whatever queues it has been through since.
    pub fn property(&self, name: &str) -> Option<String> {
        let own = &self.properties;
        match name {
            "content-type" => own.content_type.clone(),
            "content-encoding" => own.content_encoding.clone(),
            "delivery-mode" => own.delivery_mode.map(|mode| mode.to_string()),
            "priority" => self.priority().map(|priority| priority.to_string()),
            "correlation-id" => own.correlation_id.clone(),
            "reply-to" => own.reply_to.clone(),
            "message-id" => own.message_id.clone(),
            "timestamp" => own.timestamp.map(|time| time.to_string()),
            "type" => own.kind.clone(),
            "app-id" => own.app_id.clone(),
            "expiration" => own
                .expiration
                .clone()
                .or_else(|| self.header_text(headers::ORIGINAL_EXPIRATION)),
            "user-id" => own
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

    /// The priority that the producer gave it.
    fn priority(&self) -> Option<u8> {
        self.properties.priority.or_else(|| {
            self.header_number(headers::ORIGINAL_PRIORITY)?
                .try_into()
                .ok()
        })
    }

    /// Undoes what [`Self::readdressed`] did to the priority, for a copy that goes to a consumer.
    pub fn restore_priority(&mut self) {
        self.properties.priority = self.priority();
        self.headers.remove(headers::ORIGINAL_PRIORITY);
    }

    /// How often a quorum queue has had this message put back.
    pub fn delivery_count(&self) -> u32 {
        self.header_count(headers::DELIVERY_COUNTS[0])
    }

    /// A copy that goes to `queue` alone and stays there. Whatever would expire it, copy it elsewhere or
    /// have it refused moves into a header. So does its priority: a quorum queue expires only its next
    /// message, so one with a high priority would keep older ones from expiring.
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
        // On a copy of ours, an expiration is what `topology migrate` left of the retention.
        if copy.headers.contains_key(headers::FORMAT) {
            copy.properties.expiration = None;
        }
        let moved = [
            (
                headers::ORIGINAL_EXPIRATION,
                copy.properties.expiration.take().map(Value::from),
            ),
            (
                headers::ORIGINAL_PRIORITY,
                copy.properties
                    .priority
                    .take()
                    .map(|priority| i64::from(priority).into()),
            ),
            (
                headers::ORIGINAL_USER_ID,
                copy.properties.user_id.take().map(Value::from),
            ),
            (headers::ORIGINAL_CC, copy.headers.remove("CC")),
            (headers::ORIGINAL_BCC, copy.headers.remove("BCC")),
        ];
        for (name, value) in moved {
            if let Some(value) = value {
                copy.set_header(name, value);
            }
        }
        for name in headers::SET_BY_BROKER {
            copy.headers.remove(name);
        }
        copy.set_header(headers::FORMAT, headers::FORMAT_VERSION);
        copy
    }

    /// The producer's timestamp, in epoch milliseconds.
    pub fn published_at(&self) -> Option<i64> {
        i64::try_from(self.properties.timestamp?).ok().map(epoch_ms)
    }

    /// How many plugins and forwards led to this message.
    pub fn hops(&self) -> u32 {
        self.header_count(headers::HOPS)
    }

    /// A header that counts something. Whatever is not a count reads as 0.
    pub fn header_count(&self, name: &str) -> u32 {
        let count = self.header_number(name).unwrap_or(0).max(0);
        u32::try_from(count).unwrap_or(u32::MAX)
    }
}

/// Milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// A time that may be in seconds or milliseconds. In milliseconds, the dividing line is in 1973.
pub fn epoch_ms(time: i64) -> i64 {
    if time < 100_000_000_000 {
        time.saturating_mul(1000)
    } else {
        time
    }
}

/// A duration in whole milliseconds, as headers and queue arguments carry it.
pub fn millis(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// 32 random hexadecimal digits.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// 32 hexadecimal digits that depend on each part and on where it ends.
pub fn fingerprint(parts: &[&[u8]]) -> String {
    use sha2::{Digest, Sha256};
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_readdressed_copy_still_tells_what_the_producer_set() {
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
