//! One version of one configuration file, and how two versions differ.

use std::collections::{BTreeMap, BTreeSet};

use super::Environment;
use crate::model::fingerprint;

/// A file's text, with all that was read into it. It has secrets, so it cannot be printed.
///
/// That is enough to read the version again after its file, or one of its secrets, has gone.
pub struct Version {
    pub source: String,
    pub environment: Environment,
    /// A hash of the text and the environment.
    pub fingerprint: String,
    /// The value of each key that is set, by the key's dotted name.
    settings: BTreeMap<String, String>,
}

impl Version {
    pub fn new(
        source: String,
        environment: Environment,
        settings: BTreeMap<String, String>,
    ) -> Self {
        let mut inputs = vec![source.as_bytes()];
        for (name, value) in &environment.variables {
            inputs.extend([name.as_bytes(), value.as_bytes()]);
        }
        for (path, contents) in &environment.files {
            inputs.extend([path.as_os_str().as_encoded_bytes(), contents.as_bytes()]);
        }
        Self {
            fingerprint: fingerprint(&inputs),
            source,
            environment,
            settings,
        }
    }

    /// Names the keys that differ from those of `old`. It gives no value, because any value could
    /// be a secret.
    pub fn describe_changes(&self, old: &Self) -> String {
        let mut changed = Vec::new();
        for (key, value) in &self.settings {
            if old.settings.get(key).is_some_and(|old| old != value) {
                changed.push(key.as_str());
            }
        }
        let mut parts = Vec::new();
        for (verb, keys) in [
            ("added", self.keys_missing_from(old)),
            ("changed", changed),
            ("removed", old.keys_missing_from(self)),
        ] {
            if !keys.is_empty() {
                parts.push(format!("{verb} {}", keys.join(", ")));
            }
        }
        if parts.is_empty() {
            return "changed only in its order, layout or comments".to_owned();
        }
        parts.join(" and ")
    }

    /// A table that is missing as a whole is named without its keys.
    fn keys_missing_from(&self, other: &Self) -> Vec<&str> {
        let keys = self.settings.keys().map(String::as_str);
        let missing: BTreeSet<_> = keys
            .filter(|key| !other.settings.contains_key(*key))
            .collect();
        let is_outermost = |key: &&str| {
            let mut parents = key.match_indices(['.', '[']).map(|(end, _)| &key[..end]);
            !parents.any(|parent| missing.contains(parent))
        };
        missing.iter().copied().filter(is_outermost).collect()
    }
}
