//! Who changed each plugin's release, and how the runs of its versions have gone.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Release, Runs, Store, StoreError};
use crate::{
    config::Plugin,
    model::MINUTE_MS,
    storage::driver::{Row, sql},
};

/// How many changes are kept for each plugin.
const MAX_CHANGES_KEPT: i64 = 50;
/// A version's runs are kept, and count as recent, for this long.
pub(super) const RECENT_RUNS_MS: i64 = 15 * MINUTE_MS;
/// Whether a version is failing is judged by its latest minutes that have this many runs together.
const RUNS_TO_JUDGE_BY: u64 = 10;

/// What a change did to a release.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReleaseAction {
    Promote,
    Canary,
    Rollback,
    /// A new file on disk took over.
    File,
}

/// One change to a plugin's release.
#[derive(Clone, Debug, PartialEq)]
pub struct ReleaseChange {
    pub at: i64,
    pub actor: String,
    pub action: ReleaseAction,
    /// The version that began to serve, and its name at that time.
    pub version: String,
    pub name: String,
    /// A canary's share of the tasks.
    pub percent: Option<u32>,
    pub summary: String,
}

/// The runs of one version of a plugin.
#[derive(Clone, Debug, PartialEq)]
pub struct VersionRuns {
    pub plugin: String,
    pub digest: String,
    pub runs: Runs,
}

/// How a version's runs have gone lately.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecentRuns {
    pub all: Runs,
    /// The runs of its latest few minutes.
    pub latest: Runs,
    /// The first of the minutes in a row, up to the latest, in which most of its runs failed.
    pub failing_since: Option<i64>,
    has_done_well: bool,
}

impl Runs {
    fn is_mostly_failures(self) -> bool {
        self.failures > 0 && 2 * self.failures >= self.runs
    }

    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.failures += other.failures;
    }
}

impl RecentRuns {
    pub fn is_failing(&self) -> bool {
        self.latest.is_mostly_failures()
    }

    /// Adds a minute that is earlier than all those that have been added.
    fn add_earlier(&mut self, minute_at: i64, runs: Runs) {
        self.all.add(runs);
        if self.latest.runs < RUNS_TO_JUDGE_BY {
            self.latest.add(runs);
        }
        self.has_done_well |= !runs.is_mostly_failures();
        if !self.has_done_well {
            self.failing_since = Some(minute_at);
        }
    }
}

impl ReleaseChange {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            at: row.get("at")?,
            actor: row.get("actor")?,
            action: row.parse("action", "a change to a release")?,
            version: row.get("version")?,
            name: row.get("name")?,
            percent: row.get("percent")?,
            summary: row.get("summary")?,
        })
    }
}

impl Store {
    /// Records the change that made the revision after `release.revision`.
    pub async fn log_release(
        &self,
        release: &Release,
        change: &ReleaseChange,
    ) -> Result<(), StoreError> {
        let revision = release.revision + 1;
        let insert = sql!(
            "INSERT INTO wharfage_release_log VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT DO NOTHING",
            &*release.plugin,
            revision,
            &*release.basis.owner,
            change.at,
            &*change.actor,
            change.action.to_string(),
            &*change.version,
            &*change.name,
            change.percent.map(i64::from),
            &*change.summary,
        );
        let delete_surplus = sql!(
            "DELETE FROM wharfage_release_log WHERE plugin = $1 AND revision <= $2",
            &*release.plugin,
            revision - MAX_CHANGES_KEPT,
        );
        self.db.execute([insert, delete_surplus]).await.map(drop)
    }

    /// Lists the changes that were made under the plugin's present owner, newest first.
    pub async fn release_log(&self, plugin: &Plugin) -> Result<Vec<ReleaseChange>, StoreError> {
        let select = sql!(
            "SELECT at, actor, action, version, name, percent, summary FROM wharfage_release_log
             WHERE plugin = $1 AND owner = $2 ORDER BY revision DESC",
            &*plugin.name,
            plugin.owner.as_deref().unwrap_or_default(),
        );
        self.db.read(select).await?.convert(ReleaseChange::read)
    }

    /// Adds one replica's runs to the minute that `now` is in.
    pub async fn add_version_runs(
        &self,
        mut versions: Vec<VersionRuns>,
        now: i64,
    ) -> Result<(), StoreError> {
        // Replicas write in the same order, so that they cannot deadlock.
        versions.sort_by(|a, b| (&a.plugin, &a.digest).cmp(&(&b.plugin, &b.digest)));
        let upsert = |version: VersionRuns| {
            sql!(
                "INSERT INTO wharfage_version_runs VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (minute_at, plugin, digest) DO UPDATE SET
                     runs = wharfage_version_runs.runs + excluded.runs,
                     failures = wharfage_version_runs.failures + excluded.failures",
                now - now % MINUTE_MS,
                version.plugin,
                version.digest,
                version.runs.runs as i64,
                version.runs.failures as i64,
            )
        };
        let upserts: Vec<_> = versions.into_iter().map(upsert).collect();
        self.db.execute(upserts).await.map(drop)
    }

    /// Returns the recent runs of every version that has had any, by plugin and digest.
    pub async fn recent_runs(
        &self,
        now: i64,
    ) -> Result<HashMap<(String, String), RecentRuns>, StoreError> {
        let select = sql!(
            "SELECT minute_at, plugin, digest, runs, failures FROM wharfage_version_runs
             WHERE minute_at > $1 ORDER BY minute_at DESC",
            now - RECENT_RUNS_MS,
        );
        let mut versions: HashMap<_, RecentRuns> = HashMap::new();
        self.db.read(select).await?.convert(|row| {
            let runs = Runs {
                runs: row.get("runs")?,
                failures: row.get("failures")?,
            };
            let version = (row.get("plugin")?, row.get("digest")?);
            let recent = versions.entry(version).or_default();
            recent.add_earlier(row.get("minute_at")?, runs);
            Ok(())
        })?;
        Ok(versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(newest_first: &[(u64, u64)]) -> RecentRuns {
        let mut recent = RecentRuns::default();
        for (age, &(failures, runs)) in newest_first.iter().enumerate() {
            recent.add_earlier(100 - age as i64, Runs { runs, failures });
        }
        recent
    }

    #[test]
    fn a_version_is_judged_by_its_latest_runs() {
        let broken = after(&[(6, 6), (9, 9), (0, 90_000), (5, 5)]);
        assert!(broken.is_failing());
        assert_eq!(broken.failing_since, Some(99));

        assert!(!after(&[(0, 12), (500, 500)]).is_failing());
        assert!(!after(&[(1, 1), (0, 40)]).is_failing());
        assert!(!after(&[]).is_failing());
    }
}
