//! Uploaded versions of plugins, and which version of each serves.

use super::{Store, StoreError};
use crate::{
    config::Plugin,
    storage::driver::{Row, sql},
};

/// The version that is the plugin's configured file. Every other is an upload's digest.
pub const FILE: &str = "file";
/// Of each plugin, beside those that its release names.
const VERSIONS_KEPT: i64 = 10;

pub struct Version {
    pub digest: String,
    pub size: i64,
    pub actor: String,
    pub uploaded_at: i64,
}

/// What a release was made for. It lapses when the file changes; and when the owner does, since one partner's code must
/// not meet another's messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Basis {
    /// The file's digest.
    pub file: String,
    /// Empty for none.
    pub owner: String,
}

impl Basis {
    pub fn of(plugin: &Plugin, file: &str) -> Self {
        Self {
            file: file.to_owned(),
            owner: owner(plugin).to_owned(),
        }
    }
}

fn owner(plugin: &Plugin) -> &str {
    plugin.owner.as_deref().unwrap_or_default()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    pub plugin: String,
    /// 0 if it has never been stored.
    pub revision: i64,
    pub basis: Basis,
    pub active: String,
    pub previous: Option<String>,
    pub canary: Option<String>,
    pub percent: u32,
    /// The last change, in words.
    pub note: String,
    pub changed_at: i64,
    /// Since the last change: the canary's, and then the active version's.
    pub runs: CanaryRuns,
}

/// How many tasks a version has run, and how many of them it failed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
pub struct Runs {
    pub runs: u64,
    pub failures: u64,
}

/// The runs of a canary and of the active version, since the canary began.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CanaryRuns {
    pub canary: Runs,
    pub active: Runs,
}

impl Store {
    /// A version that is there already becomes the latest.
    pub async fn add_version(
        &self,
        plugin: &Plugin,
        version: &Version,
        bytes: Vec<u8>,
    ) -> Result<(), StoreError> {
        let insert = sql!(
            "INSERT INTO wharfage_versions VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (plugin, digest) DO UPDATE SET owner = $3, actor = $5, uploaded_at = $6",
            &*plugin.name,
            &*version.digest,
            owner(plugin),
            version.size,
            &*version.actor,
            version.uploaded_at,
            bytes,
        );
        let prune = sql!(
            "DELETE FROM wharfage_versions WHERE plugin = $1
             AND digest NOT IN (SELECT digest FROM wharfage_versions WHERE plugin = $1 ORDER BY uploaded_at DESC LIMIT $2)
             AND NOT EXISTS (SELECT 1 FROM wharfage_releases WHERE plugin = $1 AND digest IN (active, previous, canary))",
            &*plugin.name, VERSIONS_KEPT,
        );
        self.db.execute([insert.lasting(), prune]).await.map(drop)
    }

    /// Those uploaded under its present owner, newest first.
    pub async fn versions(&self, plugin: &Plugin) -> Result<Vec<Version>, StoreError> {
        let select = "SELECT digest, size, actor, uploaded_at FROM wharfage_versions WHERE plugin = $1 AND owner = $2 ORDER BY 4 DESC";
        let read = |row: &mut Row| Version {
            digest: row.text(),
            size: row.int(),
            actor: row.text(),
            uploaded_at: row.int(),
        };
        Ok(self
            .db
            .query(sql!(select, &*plugin.name, owner(plugin)))
            .await?
            .iter_mut()
            .map(read)
            .collect())
    }

    pub async fn version_bytes(
        &self,
        plugin: &Plugin,
        digest: &str,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let select =
            "SELECT bytes FROM wharfage_versions WHERE plugin = $1 AND owner = $2 AND digest = $3";
        let select = sql!(select, &*plugin.name, owner(plugin), digest);
        Ok(self
            .db
            .query(select)
            .await?
            .first_mut()
            .and_then(Row::optional_blob))
    }

    pub async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        let select =
            "SELECT plugin, revision, file, owner, active, previous, canary, percent, note, changed_at, canary_runs,
                      canary_failures, stable_runs, stable_failures FROM wharfage_releases";
        let read = |row: &mut Row| Release {
            plugin: row.text(),
            revision: row.int(),
            basis: Basis {
                file: row.text(),
                owner: row.text(),
            },
            active: row.text(),
            previous: row.optional_text(),
            canary: row.optional_text(),
            percent: row.int() as u32,
            note: row.text(),
            changed_at: row.int(),
            runs: CanaryRuns {
                canary: Runs {
                    runs: row.int() as u64,
                    failures: row.int() as u64,
                },
                active: Runs {
                    runs: row.int() as u64,
                    failures: row.int() as u64,
                },
            },
        };
        Ok(self
            .db
            .query(sql!(select))
            .await?
            .iter_mut()
            .map(read)
            .collect())
    }

    /// Stores the revision after `release.revision`, and says whether nobody else had.
    pub async fn revise(&self, release: Release) -> Result<bool, StoreError> {
        let Release {
            plugin,
            revision,
            basis,
            active,
            previous,
            canary,
            percent,
            note,
            changed_at,
            ..
        } = release;
        let upsert = sql!(
            "INSERT INTO wharfage_releases VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 0, 0, 0, 0) ON CONFLICT (plugin) DO UPDATE
             SET revision = $2, file = $3, owner = $4, active = $5, previous = $6, canary = $7, percent = $8, note = $9, changed_at = $10,
             canary_runs = 0, canary_failures = 0, stable_runs = 0, stable_failures = 0 WHERE wharfage_releases.revision = $11",
            plugin, revision + 1, basis.file, basis.owner, active, previous, canary, i64::from(percent), note, changed_at, revision,
        );
        Ok(self.db.execute([upsert.lasting()]).await? == 1)
    }

    pub async fn add_runs(
        &self,
        plugin: &str,
        revision: i64,
        CanaryRuns {
            canary,
            active: stable,
        }: CanaryRuns,
    ) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_releases SET canary_runs = canary_runs + $1, canary_failures = canary_failures + $2,
             stable_runs = stable_runs + $3, stable_failures = stable_failures + $4 WHERE plugin = $5 AND revision = $6",
            canary.runs as i64, canary.failures as i64, stable.runs as i64, stable.failures as i64, plugin, revision,
        );
        self.db.execute([update]).await.map(drop)
    }
}
