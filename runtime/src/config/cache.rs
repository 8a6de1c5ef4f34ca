//! `[cache]`: where the host keeps compiled plugins.

use std::path::PathBuf;

use super::{
    item::Item,
    key::{Key, Kind},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[Key::new("path", Kind::Path)
    .default("state/cache")
    .description("The folder in which the host keeps compiled plugins.")];

/// Returns the cache's folder.
pub(super) fn read(section: &Section) -> PathBuf {
    section.read_or_default("path", Item::path)
}
