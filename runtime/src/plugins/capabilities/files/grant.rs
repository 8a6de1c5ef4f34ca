//! `allow.files`: the folders that a plugin may read.

use std::{collections::BTreeMap, path::PathBuf};

use crate::config::reading::{Key, Kind, Section};

pub const GRANT_KEY: Key = Key::new("files", Kind::Map(&Kind::Text)).description(
    "The folders that the plugin may read, by name, as in `{ logs = \"partner-logs/{partner}\" }`. \
     The optional `{partner}` stands for the task's partner.",
);

/// A folder that a plugin may read.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The folder that a relative `template` starts from.
    pub base: PathBuf,
    /// The folder's path, in which [`Mount::PARTNER`] stands for the task's partner.
    pub template: String,
}

impl Mount {
    pub const PARTNER: &str = "{partner}";

    pub fn is_per_partner(&self) -> bool {
        self.template.contains(Self::PARTNER)
    }
}

/// Reads the mounts, by their names.
pub fn read_grant(allow: &Section) -> BTreeMap<String, Mount> {
    let mut mounts = BTreeMap::new();
    for (name, item) in allow.section("files").entries() {
        if let Some(template) = item.non_empty_text() {
            let base = allow.reader().folder.clone();
            mounts.insert(name.to_owned(), Mount { base, template });
        }
    }
    mounts
}
