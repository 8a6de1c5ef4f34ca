//! `[dlq]`: the automatic handling of dead letters.

use std::time::Duration;

use super::{item::Item, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Dlq {
    /// Whether to run `process` continuously.
    pub consumer: bool,
    pub interval: Duration,
}

impl Dlq {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            consumer: section
                .overridden("consumer", "DLQ_CONSUMER_ENABLED")
                .and_then(|item| item.flag())
                .unwrap_or(false),
            interval: section
                .read("interval", Item::duration)
                .unwrap_or(Duration::from_secs(10)),
        }
    }
}
