//! The schema's version, and the migrations that bring it up to date.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::model::now_ms;

pub const CREATE_VERSION_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS wharfage_schema (version BIGINT PRIMARY KEY)";
pub const SELECT_VERSION: &str = "SELECT COALESCE(MAX(version), 0) FROM wharfage_schema";

/// The scripts that build a schema, oldest first. A released script never changes.
pub type Migrations = &'static [Migration];

/// The step from one version of the schema to the next, written for each engine.
pub struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

impl Migration {
    pub const fn for_both(script: &'static str) -> Self {
        Self {
            sqlite: script,
            postgres: script,
        }
    }
}

/// A schema's migrations, and whether the schema has vanished while this process ran.
pub struct Schema {
    migrations: Migrations,
    was_seen: AtomicBool,
    lost_at: OnceLock<i64>,
}

impl Schema {
    pub fn new(migrations: Migrations) -> Self {
        Self {
            migrations,
            was_seen: AtomicBool::new(false),
            lost_at: OnceLock::new(),
        }
    }

    pub fn latest_version(&self) -> i64 {
        self.migrations.len() as i64
    }

    /// Whether this process has ever found or created the schema.
    pub fn was_seen(&self) -> bool {
        self.was_seen.load(Relaxed)
    }

    /// When a database that once had the schema was found empty.
    pub fn lost_at(&self) -> Option<i64> {
        self.lost_at.get().copied()
    }

    pub fn note_seen(&self) {
        self.was_seen.store(true, Relaxed);
    }

    /// Notes that the database had `version`, and now has the latest. The caller must have read
    /// `was_seen` before it read `version`.
    pub fn note_migrated_from(&self, version: i64, was_seen: bool) {
        self.note_seen();
        if was_seen && version == 0 && self.lost_at.set(now_ms()).is_ok() {
            tracing::error!("the store was deleted or emptied; going on with an empty one");
        }
    }

    /// Returns the script that takes the schema from `version` to the latest. `script_of` chooses
    /// the engine. A version that is newer than this program is refused.
    pub fn upgrade_script(
        &self,
        version: i64,
        script_of: fn(&Migration) -> &'static str,
    ) -> Result<String, String> {
        let latest = self.latest_version();
        if !(0..=latest).contains(&version) {
            return Err(format!(
                "its schema is version {version}, and this Wharfage knows only up to {latest}; \
                 upgrade Wharfage"
            ));
        }
        let mut script = String::new();
        for (index, migration) in self.migrations.iter().enumerate().skip(version as usize) {
            let reached = index + 1;
            script.push_str(script_of(migration));
            script.push_str(&format!(
                "\nINSERT INTO wharfage_schema VALUES ({reached});\n"
            ));
        }
        Ok(script)
    }
}
