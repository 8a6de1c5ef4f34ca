//! `retry = { delays, max_attempts }`, wherever it stands.

use std::time::Duration;

use super::{item::Item, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    /// Never empty. The last one repeats.
    pub delays: Vec<Duration>,
    /// Counts the first run.
    pub max_attempts: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            delays: [5, 30, 300, 1800].map(Duration::from_secs).to_vec(),
            max_attempts: 5,
        }
    }
}

/// The keys that were written, to be laid over a wider setting.
#[derive(Clone, Debug, Default)]
pub struct RetryOverride {
    pub delays: Option<Vec<Duration>>,
    pub max_attempts: Option<u32>,
}

impl RetryOverride {
    pub(super) fn read(section: &Section) -> Self {
        let delays = section.read("delays", |item| match item.list() {
            none if none.is_empty() => {
                item.refuse("is empty", "for no retries, set max_attempts = 1")
            }
            delays => Some(delays.iter().filter_map(Item::duration).collect::<Vec<_>>()),
        });
        Self {
            delays: delays.filter(|delays| !delays.is_empty()),
            max_attempts: section.read("max_attempts", |item| item.number(1..=1_000_000)),
        }
    }

    pub(super) fn over(self, wider: &Retry) -> Retry {
        Retry {
            delays: self.delays.unwrap_or_else(|| wider.delays.clone()),
            max_attempts: self.max_attempts.unwrap_or(wider.max_attempts),
        }
    }
}
