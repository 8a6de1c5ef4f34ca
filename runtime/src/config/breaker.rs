//! A route's `breaker`, which holds the tasks of a partner that keeps failing.

use std::time::Duration;

use super::{
    item::Item,
    key::{Key, Kind},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("failures", Kind::Number(1, 1_000_000))
        .default("10")
        .description("The breaker opens after this many retryable failures in a row."),
    Key::new("probe_every", Kind::Duration)
        .default("30s")
        .description("How often an open breaker lets a task run, to see whether it succeeds."),
];

/// The settings of a route's circuit breaker. [`KEYS`] describes each field.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failures: u32,
    pub probe_every: Duration,
}

impl Breaker {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            failures: section.read_or_default("failures", Item::number),
            probe_every: section.read_or_default("probe_every", Item::duration),
        }
    }
}
