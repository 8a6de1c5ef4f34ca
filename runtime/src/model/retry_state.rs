//! The retry counters and the history of attempts, which a message carries in its own headers.

use std::time::Duration;

use super::{Message, Table, Value, WaitReason, Waiting, headers, millis, now_ms, text};

const MAX_HISTORY_ENTRIES: usize = 10;
const MAX_HISTORY_REASON_BYTES: usize = 256;

/// The counters that limit how often a message is retried, and how long it is held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RetryState {
    /// How many runs failed and were retried.
    pub retries: u32,
    pub holds: u32,
    /// The total length of the holds. Holds spend no attempts.
    pub held: Duration,
    /// What is left of a wait that takes more than one wait queue.
    pub remaining_delay: Duration,
}

impl RetryState {
    /// Reads the counters from the message's headers. An invalid counter reads as zero.
    pub fn from_headers(message: &Message) -> Self {
        Self {
            retries: message.header_count(headers::RETRIES),
            holds: message.header_count(headers::HOLDS),
            held: header_duration(message, headers::HELD_MS),
            remaining_delay: time_left_if_early(message)
                .unwrap_or_else(|| header_duration(message, headers::WAIT_MS)),
        }
    }

    /// Writes the counters to the message's headers. A zero is left out, except for the retries.
    pub fn write(self, message: &mut Message) {
        message.set_header(headers::RETRIES, i64::from(self.retries));
        let counters = [
            (headers::HOLDS, self.holds.into()),
            (headers::HELD_MS, millis(self.held)),
            (headers::WAIT_MS, millis(self.remaining_delay)),
        ];
        for (name, value) in counters {
            if value == 0 {
                message.headers.remove(name);
            } else {
                message.set_header(name, value);
            }
        }
    }
}

/// Returns what is left of the message's wait, if a wait queue's delivery limit has sent it back
/// before its time. A scheduled task needs no such help, because its due time is in its message.
fn time_left_if_early(message: &Message) -> Option<Duration> {
    let waiting = Waiting::from_headers(message)?;
    let is_early = message.header_text(headers::FIRST_DEATH_REASON)? == "delivery_limit";
    (is_early && waiting.reason != WaitReason::NotDue).then(|| waiting.time_left(now_ms()))
}

/// Reads a header as milliseconds. A header that is absent, negative or not a number reads as zero.
fn header_duration(message: &Message, name: &str) -> Duration {
    let ms = message.header_number(name).unwrap_or(0);
    Duration::from_millis(u64::try_from(ms).unwrap_or(0))
}

/// One failed run, as the history header keeps it.
pub struct Attempt<'a> {
    pub number: u32,
    /// When the run ended, in epoch milliseconds.
    pub ended_at: i64,
    pub took: Duration,
    pub category: &'a str,
    pub code: Option<&'a str>,
    pub reason: &'a str,
}

impl Attempt<'_> {
    /// Adds this attempt to the message's history, and drops the oldest entries over the limit.
    pub fn record(&self, message: &mut Message) {
        let mut entry = Table::from([
            ("attempt".to_owned(), i64::from(self.number).into()),
            ("at".to_owned(), self.ended_at.into()),
            ("duration-ms".to_owned(), millis(self.took).into()),
            ("category".to_owned(), self.category.into()),
            (
                "reason".to_owned(),
                text::shorten(self.reason, MAX_HISTORY_REASON_BYTES).into(),
            ),
        ]);
        if let Some(code) = self.code {
            entry.insert("code".to_owned(), code.into());
        }
        let mut history = match message.headers.remove(headers::HISTORY) {
            Some(Value::Array(history)) => history,
            _ => Vec::new(),
        };
        history.push(Value::Table(entry));
        history.drain(..history.len().saturating_sub(MAX_HISTORY_ENTRIES));
        message.set_header(headers::HISTORY, Value::Array(history));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_counters_read_as_zero() {
        for invalid in [
            Value::I8(-1),
            "many".into(),
            Value::Void,
            Value::Array(vec![]),
        ] {
            let mut message = Message::default();
            for name in [
                headers::RETRIES,
                headers::HOLDS,
                headers::HELD_MS,
                headers::WAIT_MS,
            ] {
                message.set_header(name, invalid.clone());
            }
            assert_eq!(RetryState::from_headers(&message), RetryState::default());
        }
    }

    #[test]
    fn history_keeps_the_latest_attempts() {
        let mut message = Message::default();
        for number in 1..=25 {
            Attempt {
                number,
                ended_at: 0,
                took: Duration::ZERO,
                category: "transient",
                code: None,
                reason: "no",
            }
            .record(&mut message);
        }
        let history = message.headers[headers::HISTORY].to_json();
        let numbers: Vec<_> = history
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["attempt"].as_u64().unwrap())
            .collect();
        assert_eq!(numbers, (16..=25).collect::<Vec<_>>());
    }
}
