//! `history = { record, keep }`: which of a queue's tasks have a history, and for how long.

use std::time::Duration;

use strum::VariantNames;

use super::{
    item::Item,
    key::{Key, Kind},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("record", Kind::Choice(RecordedTasks::VARIANTS))
        .default("unusual")
        .description(
            "Which tasks have a history. `unusual` leaves out those that simply succeed at their \
             first run.",
        ),
    Key::new("keep", Kind::DurationOrForever)
        .default("14d")
        .description("How long a task's history, and the counts by minute, are kept."),
];

/// A queue's settings for task history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct History {
    pub record: RecordedTasks,
    /// A task's age counts from its latest event. `None` keeps it forever.
    pub keep: Option<Duration>,
}

/// The tasks that have a history.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum RecordedTasks {
    Unusual,
    All,
    None,
}

impl History {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            record: section.read_or_default("record", Item::choice),
            keep: section.read_or_default("keep", Item::duration_or_forever),
        }
    }
}
