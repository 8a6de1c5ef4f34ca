//! `[archive]`.

use std::{path::PathBuf, time::Duration};

use super::{item::Item, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub path: PathBuf,
    pub gzip: bool,
    /// How long files stay. `None` is forever.
    pub keep: Option<Duration>,
}

impl Archive {
    pub(super) fn read(section: &Section) -> Self {
        let path = section
            .overridden("path", "DLQ_ARCHIVE_PATH")
            .and_then(|item| item.path());
        Self {
            path: path.unwrap_or_else(|| section.reader().folder.join("dlq_archives")),
            keep: section.read("keep", Item::duration_or_forever).flatten(),
            gzip: section.read("gzip", Item::flag).unwrap_or(false),
        }
    }
}
