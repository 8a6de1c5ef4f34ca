//! The files that a configuration was made from.

use std::{collections::HashMap, fmt, path::Path, sync::Arc};

use super::{Config, Included, version::Version};

/// The version of each file that is in effect. A reload falls back on these, and compares with
/// them.
#[derive(Clone, Default)]
pub struct Files {
    /// This is `None` only in the configuration that a [`MainFile`] holds.
    pub main: Option<Arc<MainFile>>,
    /// The included files, in the order in which their routes are tried.
    pub included: Vec<Included>,
}

/// One version of the main file.
pub struct MainFile {
    pub name: String,
    /// The configuration without any included file.
    pub config: Config,
    pub(super) version: Version,
}

impl Files {
    pub fn included_by_path(&self) -> HashMap<&Path, &Included> {
        let files = self.included.iter();
        files.map(|file| (file.file.path.as_path(), file)).collect()
    }

    /// Returns the included files that have no version in effect.
    pub fn unusable(&self) -> impl Iterator<Item = &Included> {
        self.included.iter().filter(|file| file.serving().is_none())
    }

    /// Describes each file whose version in effect differs from that in `old`. No value is named.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if let Some((new, old)) = self.main.as_ref().zip(old.main.as_ref()) {
            if new.version.fingerprint != old.version.fingerprint {
                changes.push(format!(
                    "{}: {}",
                    new.name,
                    new.version.describe_changes(&old.version)
                ));
            } else if new.config.fingerprint != old.config.fingerprint {
                changes.push("changed the migrations".to_owned());
            }
        }
        let mut before = old.included_by_path();
        for file in &self.included {
            let name = &file.file.name;
            let old = before
                .remove(file.file.path.as_path())
                .and_then(Included::serving);
            match (file.serving(), old) {
                (None, Some(_)) => changes.push(format!("stopped using {name}")),
                (Some(new), Some(old)) if !new.is_same_version(old) => {
                    changes.push(format!(
                        "{name}: {}",
                        new.version.describe_changes(&old.version)
                    ));
                }
                (Some(_), None) => changes.push(format!("added {name}")),
                _ => {}
            }
        }
        for file in &old.included {
            if before.contains_key(file.file.path.as_path()) {
                changes.push(format!("removed {}", file.file.name));
            }
        }
        changes
    }
}

/// The files' text can hold secrets, so it is not printed.
impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Files")
    }
}
