//! What a message remembers between deliveries, in its own headers.

use std::time::Duration;

use super::{Message, Table, Value, headers, millis, text};

const ATTEMPTS_REMEMBERED: usize = 10;
const REASON_REMEMBERED: usize = 256;

/// The counters that bound a message's time in the loop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RetryState {
    /// Runs that failed and were retried.
    pub retries: u32,
    pub holds: u32,
    /// Time spent in wait queues at no cost in attempts.
    pub held: Duration,
    /// What is left of a wait that takes more than one wait queue.
    pub remaining_delay: Duration,
}

impl RetryState {
    pub fn of(message: &Message) -> Self {
        let time = |name| {
            Duration::from_millis(
                message
                    .header_number(name)
                    .unwrap_or(0)
                    .try_into()
                    .unwrap_or(0),
            )
        };
        Self {
            retries: message.header_count(headers::RETRIES),
            holds: message.header_count(headers::HOLDS),
            held: time(headers::HELD_MS),
            remaining_delay: time(headers::WAIT_MS),
        }
    }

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

/// One failed run, as the history header keeps it.
pub struct Attempt<'a> {
    pub number: u32,
    pub ended_at: i64,
    pub took: Duration,
    pub category: &'a str,
    pub code: Option<&'a str>,
    pub reason: &'a str,
}

impl Attempt<'_> {
    /// Adds this to the message's history, which keeps the latest few.
    pub fn record(&self, message: &mut Message) {
        let mut entry = Table::from([
            ("attempt".to_owned(), i64::from(self.number).into()),
            ("at".to_owned(), self.ended_at.into()),
            ("duration-ms".to_owned(), millis(self.took).into()),
            ("category".to_owned(), self.category.into()),
            (
                "reason".to_owned(),
                text::shorten(self.reason, REASON_REMEMBERED).into(),
            ),
        ]);
        entry.extend(self.code.map(|code| ("code".to_owned(), code.into())));
        let mut history = match message.headers.remove(headers::HISTORY) {
            Some(Value::Array(history)) => history,
            _ => Vec::new(),
        };
        history.push(Value::Table(entry));
        history.drain(..history.len().saturating_sub(ATTEMPTS_REMEMBERED));
        message.set_header(headers::HISTORY, Value::Array(history));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_that_make_no_sense_read_as_zero() {
        for nonsense in [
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
                message.set_header(name, nonsense.clone());
            }
            assert_eq!(RetryState::of(&message), RetryState::default());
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
