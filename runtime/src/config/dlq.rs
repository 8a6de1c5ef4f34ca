//! `[dlq]`: the automatic handling of dead letters.

use std::time::Duration;

use super::{
    item::Item,
    key::{Key, Kind, Variable},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("consumer", Kind::Flag)
        .default("false")
        .variable(Variable::Value("DLQ_CONSUMER_ENABLED"))
        .description(
            "Whether the host runs `dlq process` continuously, to retry or archive dead letters \
             by their categories.",
        ),
    Key::new("interval", Kind::Duration)
        .default("10s")
        .description("The time between two rounds of `dlq process`."),
];

/// The settings for processing dead letters automatically. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Dlq {
    pub consumer: bool,
    pub interval: Duration,
}

impl Dlq {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            consumer: section.read_or_default("consumer", Item::flag),
            interval: section.read_or_default("interval", Item::duration),
        }
    }
}
