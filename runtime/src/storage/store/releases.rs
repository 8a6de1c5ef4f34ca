//! Uploaded versions of plugins, and which version of each plugin serves.

use super::{Store, StoreError};
use crate::{
    config::Plugin,
    storage::driver::{Row, sql},
};

/// The name of the version that is the plugin's configured file. An upload is named by its digest.
pub const FILE: &str = "file";
/// How many uploads are kept for each plugin, besides those that its release names.
const MAX_VERSIONS_KEPT: i64 = 10;

const SELECT_RELEASES: &str = "
    SELECT plugin, revision, file, owner, active, previous, canary, percent, note, changed_at,
        canary_runs, canary_failures, stable_runs, stable_failures,
        (SELECT COUNT(*) FROM wharfage_canary_rollbacks AS ended
            WHERE ended.plugin = wharfage_releases.plugin
            AND ended.revision = wharfage_releases.revision) AS is_canary_rollback
    FROM wharfage_releases";

/// An uploaded version of a plugin, without its bytes.
pub struct Version {
    pub digest: String,
    pub size: i64,
    pub actor: String,
    pub uploaded_at: i64,
    /// Its place among the plugin's uploads, from 1. An upload to an older host has none.
    pub number: Option<u64>,
    /// What the uploader called it, which may be nothing.
    pub label: String,
}

/// The file and the owner that a plugin had when its release was made.
///
/// The release lapses when the file changes. It also lapses when the owner changes, because one
/// partner's code must not get another partner's messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Basis {
    /// The file's digest.
    pub file: String,
    /// This is empty if the plugin has no owner.
    pub owner: String,
}

/// Which versions of a plugin serve. Each change is a new revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    pub plugin: String,
    /// This is 0 if the release has never been stored.
    pub revision: i64,
    pub basis: Basis,
    /// The version that gets every task that the canary does not.
    pub active: String,
    /// The version that a rollback returns to.
    pub previous: Option<String>,
    pub canary: Option<String>,
    /// The canary's share of the tasks.
    pub percent: u32,
    /// The last change, in words.
    pub note: String,
    /// Whether the last change rolled back a canary. The database works this out from the change.
    pub is_canary_rollback: bool,
    pub changed_at: i64,
    /// The runs since the last change.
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

fn owner(plugin: &Plugin) -> &str {
    plugin.owner.as_deref().unwrap_or_default()
}

impl Basis {
    /// `file` is the digest of the plugin's file.
    pub fn of(plugin: &Plugin, file: &str) -> Self {
        Self {
            file: file.to_owned(),
            owner: owner(plugin).to_owned(),
        }
    }
}

impl Version {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            digest: row.get("digest")?,
            size: row.get("size")?,
            actor: row.get("actor")?,
            uploaded_at: row.get("uploaded_at")?,
            number: row.get("number")?,
            label: row.get("label")?,
        })
    }
}

impl Release {
    /// Returns the digest of a version, which may be the file.
    pub fn digest_of<'a>(&'a self, version: &'a str) -> &'a str {
        if version == FILE {
            &self.basis.file
        } else {
            version
        }
    }

    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            plugin: row.get("plugin")?,
            revision: row.get("revision")?,
            basis: Basis {
                file: row.get("file")?,
                owner: row.get("owner")?,
            },
            active: row.get("active")?,
            previous: row.get("previous")?,
            canary: row.get("canary")?,
            percent: row.get("percent")?,
            note: row.get("note")?,
            is_canary_rollback: row.get("is_canary_rollback")?,
            changed_at: row.get("changed_at")?,
            runs: CanaryRuns {
                canary: Runs {
                    runs: row.get("canary_runs")?,
                    failures: row.get("canary_failures")?,
                },
                active: Runs {
                    runs: row.get("stable_runs")?,
                    failures: row.get("stable_failures")?,
                },
            },
        })
    }
}

impl Store {
    /// Stores an upload, and deletes the plugin's surplus old uploads. A version that is already
    /// stored becomes the newest.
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
        let delete_surplus = sql!(
            "DELETE FROM wharfage_versions WHERE plugin = $1
             AND digest NOT IN (SELECT digest FROM wharfage_versions WHERE plugin = $1
                 ORDER BY uploaded_at DESC LIMIT $2)
             AND NOT EXISTS (SELECT 1 FROM wharfage_releases WHERE plugin = $1
                 AND digest IN (active, previous, canary))",
            &*plugin.name,
            MAX_VERSIONS_KEPT,
        );
        let name = sql!(
            "INSERT INTO wharfage_version_names
             SELECT $1, $2, COALESCE(MAX(number), 0) + 1, $3 FROM wharfage_version_names
             WHERE plugin = $1 ON CONFLICT (plugin, digest) DO UPDATE SET label = $3 WHERE $3 <> ''",
            &*plugin.name,
            &*version.digest,
            &*version.label,
        );
        // The highest number stays, so that no number is given twice.
        let delete_names = sql!(
            "DELETE FROM wharfage_version_names WHERE plugin = $1
             AND digest NOT IN (SELECT digest FROM wharfage_versions WHERE plugin = $1)
             AND number < (SELECT MAX(number) FROM wharfage_version_names WHERE plugin = $1)",
            &*plugin.name,
        );
        let statements = [insert.durable(), name, delete_surplus, delete_names];
        self.db.execute(statements).await?;
        Ok(())
    }

    /// Lists the versions that were uploaded under the plugin's present owner, newest first.
    pub async fn versions(&self, plugin: &Plugin) -> Result<Vec<Version>, StoreError> {
        let select = sql!(
            "SELECT digest, size, actor, uploaded_at, number, COALESCE(label, '') AS label
             FROM wharfage_versions LEFT JOIN wharfage_version_names USING (plugin, digest)
             WHERE plugin = $1 AND owner = $2 ORDER BY uploaded_at DESC",
            &*plugin.name,
            owner(plugin),
        );
        self.db.query(select).await?.convert(Version::read)
    }

    /// Returns a version's code, if it was uploaded under the plugin's present owner.
    pub async fn version_bytes(
        &self,
        plugin: &Plugin,
        digest: &str,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let select = sql!(
            "SELECT bytes FROM wharfage_versions WHERE plugin = $1 AND owner = $2 AND digest = $3",
            &*plugin.name,
            owner(plugin),
            digest,
        );
        self.db.query(select).await?.first("bytes")
    }

    /// Lists the stored release of every plugin that has one.
    pub async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        let rows = self.db.query(sql!(SELECT_RELEASES)).await?;
        rows.convert(Release::read)
    }

    /// Stores `release` as the revision after `release.revision`, with its runs set to 0. Returns
    /// false, and changes nothing, if someone else has already stored that revision.
    pub async fn revise(&self, release: Release) -> Result<bool, StoreError> {
        let upsert = sql!(
            "INSERT INTO wharfage_releases
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 0, 0, 0, 0)
             ON CONFLICT (plugin) DO UPDATE SET revision = $2, file = $3, owner = $4, active = $5,
                 previous = $6, canary = $7, percent = $8, note = $9, changed_at = $10,
                 canary_runs = 0, canary_failures = 0, stable_runs = 0, stable_failures = 0
             WHERE wharfage_releases.revision = $11",
            release.plugin,
            release.revision + 1,
            release.basis.file,
            release.basis.owner,
            release.active,
            release.previous,
            release.canary,
            i64::from(release.percent),
            release.note,
            release.changed_at,
            release.revision,
        );
        Ok(self.db.execute([upsert.durable()]).await? == 1)
    }

    /// Adds one replica's runs to a release's counts, unless the release has a newer revision.
    pub async fn add_runs(
        &self,
        plugin: &str,
        revision: i64,
        runs: CanaryRuns,
    ) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_releases
             SET canary_runs = canary_runs + $1, canary_failures = canary_failures + $2,
                 stable_runs = stable_runs + $3, stable_failures = stable_failures + $4
             WHERE plugin = $5 AND revision = $6",
            runs.canary.runs as i64,
            runs.canary.failures as i64,
            runs.active.runs as i64,
            runs.active.failures as i64,
            plugin,
            revision,
        );
        self.db.execute([update]).await?;
        Ok(())
    }
}
