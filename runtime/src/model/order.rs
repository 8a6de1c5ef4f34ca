//! What identifies a task's place in an ordered queue.

use std::fmt;

use uuid::Uuid;

use super::{Message, fingerprint, headers, text};

/// A longer partner or key is shortened, so that memory and the store's indexes stay bounded.
const MAX_PART_BYTES: usize = 200;
/// A shortened part keeps this much of its start, for people to read.
const READABLE_BYTES: usize = 160;

/// Tasks that have the same partner and key run one at a time, in queue order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OrderKey {
    pub partner: Option<String>,
    pub key: String,
}

/// The number that a task takes with it when it leaves for a wait queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sequence {
    /// Among the tasks of one key, the lowest number runs first.
    pub number: i64,
    /// Tells this task from one that got the same number before the store was lost.
    pub token: Uuid,
}

impl OrderKey {
    pub fn new(partner: Option<String>, key: String) -> Self {
        Self {
            partner: partner.map(storable),
            key: storable(key),
        }
    }
}

/// Returns text that the store keeps unchanged. Different inputs give different results.
fn storable(part: String) -> String {
    if part.len() <= MAX_PART_BYTES && !part.contains('\0') {
        return part;
    }
    let start = text::shorten(&part, READABLE_BYTES).replace('\0', " ");
    format!("{start}#{}", fingerprint(&[part.as_bytes()]))
}

impl Sequence {
    pub fn new(number: i64) -> Self {
        Self {
            number,
            token: Uuid::new_v4(),
        }
    }

    /// Returns the sequence that a message carries, if it has a valid one.
    pub fn from_headers(message: &Message) -> Option<Self> {
        let written = message.header_text(headers::SEQUENCE)?;
        let (number, token) = written.split_once(' ')?;
        Some(Self {
            number: number.parse().ok()?,
            token: token.parse().ok()?,
        })
    }
}

/// Writes the value of the header [`headers::SEQUENCE`], which is a stored format.
impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.number, self.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_or_binary_key_is_bounded_and_stays_distinct() {
        let key = |text: String| OrderKey::new(None, text).key;
        let long = "ż".repeat(5000);

        assert_eq!(key("order 7".into()), "order 7");
        assert!(key(long.clone()).len() <= MAX_PART_BYTES);
        assert_ne!(key(format!("{long}a")), key(format!("{long}b")));
        assert_ne!(key("a\0b".into()), key("a b".into()));
        assert!(!key("a\0b".into()).contains('\0'));
        // An operator releases a key by the text that is shown for it.
        assert_eq!(key(key(long.clone())), key(long));
    }
}
