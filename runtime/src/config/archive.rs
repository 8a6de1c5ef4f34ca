//! `[archive]`: the files that old dead letters are written to.

use std::{path::PathBuf, time::Duration};

use super::{
    item::Item,
    key::{Key, Kind, Variable},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("path", Kind::Path)
        .default("dlq_archives")
        .variable(Variable::Value("DLQ_ARCHIVE_PATH"))
        .description("The folder for archive files."),
    Key::new("gzip", Kind::Flag)
        .default("false")
        .description("Whether to compress each file, as `.json.gz`."),
    Key::new("keep", Kind::DurationOrForever)
        .default("forever")
        .description("Archive files that are older than this are deleted."),
];

/// The settings of the archive. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub path: PathBuf,
    pub gzip: bool,
    /// `None` keeps the files forever.
    pub keep: Option<Duration>,
}

impl Archive {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            path: section.read_or_default("path", Item::path),
            keep: section.read_or_default("keep", Item::duration_or_forever),
            gzip: section.read_or_default("gzip", Item::flag),
        }
    }
}
