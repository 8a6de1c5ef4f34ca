//! `retry = { delays, max_attempts }`. A queue has a whole policy, and a route or a category can
//! override either key.

use std::time::Duration;

use super::{
    item::Item,
    key::{Key, Kind},
    section::Section,
};

const DELAYS: Key = Key::new("delays", Kind::List(&Kind::Duration))
    .description("The wait before each retry, in order. The last delay repeats.");
const MAX_ATTEMPTS: Key = Key::new("max_attempts", Kind::Number(1, 1_000_000))
    .description("How many attempts a task gets. The first run counts as an attempt.");

pub(super) const KEYS: &[Key] = &[
    DELAYS.default_list(&["5s", "30s", "5m", "30m"]),
    MAX_ATTEMPTS.default("5"),
];
pub(super) const OVERRIDE_KEYS: &[Key] = &[DELAYS, MAX_ATTEMPTS];

/// When a failed task runs again, and how many times.
#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    /// This is never empty. The last delay repeats.
    pub delays: Vec<Duration>,
    /// The first run counts as an attempt.
    pub max_attempts: u32,
}

impl Retry {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            delays: section.read_or_default("delays", read_delays),
            max_attempts: section.read_or_default("max_attempts", Item::number),
        }
    }
}

/// The parts of a [`Retry`] that a route or a category sets for itself.
#[derive(Clone, Debug, Default)]
pub struct RetryOverride {
    pub delays: Option<Vec<Duration>>,
    pub max_attempts: Option<u32>,
}

impl RetryOverride {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            delays: section.read("delays", read_delays),
            max_attempts: section.read("max_attempts", Item::number),
        }
    }

    pub(super) fn apply_to(self, base: &Retry) -> Retry {
        Retry {
            delays: self.delays.unwrap_or_else(|| base.delays.clone()),
            max_attempts: self.max_attempts.unwrap_or(base.max_attempts),
        }
    }
}

/// Returns `None` unless at least one delay is valid.
fn read_delays(item: &Item) -> Option<Vec<Duration>> {
    item.non_empty_list_of("for no retries, set max_attempts = 1", Item::duration)
        .filter(|delays| !delays.is_empty())
}
