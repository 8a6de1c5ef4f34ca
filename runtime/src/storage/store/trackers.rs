//! Trackers. Each key of a tracked route has one row, so that a task that has succeeded is not run
//! again. This file writes the rows, and `tracker_lists` lists them.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Serialize;

use super::{KeyWrites, Store, StoreError};
use crate::{
    model::{fingerprint, random_id},
    storage::driver::{Row, Statement, sql},
};

pub(super) const COLUMNS: &str = "
    id, queue, task_type, partner, key_values, state, stage, lease_until, task_id, attempts,
    duration_ms, last_error, labels, annotations, created_at, updated_at";

static CLAIM: LazyLock<String> = LazyLock::new(|| {
    upsert_text(
        "attempts = old.attempts + 1 WHERE old.state <> 'processed' AND old.lease_until <= $16",
    )
});
static IMPORT: LazyLock<String> = LazyLock::new(|| {
    upsert_text(
        "attempts = $10, duration_ms = $11, last_error = $12, annotations = $14
         WHERE old.state <> 'processed'",
    )
});

/// Returns a statement that inserts a tracker, or updates it if it exists. `on_conflict` adds
/// further assignments and a `WHERE` clause to the update.
fn upsert_text(on_conflict: &str) -> String {
    format!(
        "INSERT INTO wharfage_trackers AS old ({COLUMNS}, lease)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
         ON CONFLICT (id) DO UPDATE SET state = $6, stage = $7, lease_until = $8, task_id = $9,
             labels = $13, updated_at = $16, lease = $17, {on_conflict}"
    )
}

/// Where a tracked task stands.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The task is running, or waiting for a retry.
    #[default]
    Processing,
    /// The task has succeeded. This is the only state that makes a later copy a duplicate.
    Processed,
    Failed,
    Archived,
}

/// The row of one tracked task. Its queue, task type, partner and key identify it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracker {
    pub queue: String,
    pub task_type: String,
    pub partner: Option<String>,
    pub key: Vec<String>,
    pub state: State,
    /// The stage that the plugin last named.
    pub stage: Option<String>,
    /// This is 0 unless a run has claimed the row and has not reported its result.
    pub lease_until: i64,
    pub task_id: Option<String>,
    pub attempts: i64,
    pub duration_ms: Option<i64>,
    pub last_error: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub created_at: i64,
    pub updated_at: i64,
}

/// The answer to a run that asks for a tracker.
#[derive(Debug, PartialEq)]
pub enum Claim {
    Granted(Lease),
    /// The task has already succeeded.
    Duplicate,
    /// Another copy of the task is running.
    Busy,
}

/// A run's right to update a tracker.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// The tracker's id.
    pub tracker: String,
    token: String,
}

/// A run's update of its tracker. A field that is empty leaves its column as it is.
#[derive(Debug, Default)]
pub struct Report {
    /// The run's result, which ends its lease. This is `None` while the run goes on.
    pub state: Option<State>,
    pub stage: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub duration_ms: Option<i64>,
    pub error: Option<String>,
    /// These keys are written in the same transaction.
    pub keys: KeyWrites,
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// While a task is under way, its status is the stage that its plugin named. Otherwise its status
/// is its state.
pub(super) fn status(state: State, stage: Option<&str>) -> String {
    match stage {
        Some(stage) if state == State::Processing => stage.to_owned(),
        _ => state.to_string(),
    }
}

pub(super) fn read_state(row: &mut Row) -> Result<State, StoreError> {
    row.parse("state", "a tracker's state")
}

impl Tracker {
    /// This is a stored format: it must give the same id in every later version.
    pub fn id(&self) -> String {
        let mut parts = Vec::with_capacity(3 + self.key.len());
        parts.push(self.queue.as_bytes());
        parts.push(self.task_type.as_bytes());
        parts.push(self.partner.as_deref().unwrap_or_default().as_bytes());
        parts.extend(self.key.iter().map(String::as_bytes));
        fingerprint(&parts)
    }

    /// Returns the stage while the task is under way and has one, and otherwise the state.
    pub fn status(&self) -> String {
        status(self.state, self.stage.as_deref())
    }

    /// Gives an [`upsert_text`] its parameters, which are [`COLUMNS`] in order and then `lease`.
    fn upsert(&self, text: &'static str, id: String, lease: Option<&str>) -> Statement {
        sql!(
            text,
            id,
            &*self.queue,
            &*self.task_type,
            self.partner.as_deref(),
            to_json(&self.key),
            self.state.to_string(),
            self.stage.as_deref(),
            self.lease_until,
            self.task_id.as_deref(),
            self.attempts,
            self.duration_ms,
            self.last_error.as_deref(),
            to_json(&self.labels),
            to_json(&self.annotations),
            self.created_at,
            self.updated_at,
            lease,
        )
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            queue: row.get("queue")?,
            task_type: row.get("task_type")?,
            partner: row.get("partner")?,
            key: row.json("key_values", "a JSON list of strings")?,
            state: read_state(row)?,
            stage: row.get("stage")?,
            lease_until: row.get("lease_until")?,
            task_id: row.get("task_id")?,
            attempts: row.get("attempts")?,
            duration_ms: row.get("duration_ms")?,
            last_error: row.get("last_error")?,
            labels: row.json("labels", "a JSON object of strings")?,
            annotations: row.json("annotations", "a JSON object of strings")?,
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
        })
    }
}

impl Store {
    /// Claims `tracker` for one run. The lease lasts from its `updated_at` to its `lease_until`.
    pub async fn claim(&self, tracker: &Tracker) -> Result<Claim, StoreError> {
        let lease = Lease {
            tracker: tracker.id(),
            token: random_id(),
        };
        let upsert = tracker.upsert(&CLAIM, lease.tracker.clone(), Some(&lease.token));
        if self.db.execute([upsert]).await? == 1 {
            return Ok(Claim::Granted(lease));
        }
        let select = sql!(
            "SELECT state FROM wharfage_trackers WHERE id = $1",
            lease.tracker
        );
        let states = self.db.query(select).await?.convert(read_state)?;
        if states.contains(&State::Processed) {
            Ok(Claim::Duplicate)
        } else {
            Ok(Claim::Busy)
        }
    }

    /// Extends a lease, unless it has ended or another run has claimed the tracker.
    pub async fn renew(&self, lease: &Lease, until: i64) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_trackers SET lease_until = $1
             WHERE id = $2 AND lease = $3 AND lease_until > 0",
            until,
            &*lease.tracker,
            &*lease.token,
        );
        self.db.execute([update]).await?;
        Ok(())
    }

    /// Writes a run's report. A run that has lost its lease may still report success, but nothing
    /// else.
    pub async fn report(&self, lease: &Lease, report: &Report, now: i64) -> Result<(), StoreError> {
        let annotations = (!report.annotations.is_empty()).then(|| to_json(&report.annotations));
        let state = report.state.map(|state| state.to_string());
        // Every tracked run comes here, so the text has room for all that may be appended.
        let mut text = String::with_capacity(256);
        text.push_str("UPDATE wharfage_trackers SET updated_at = $1");
        let mut update = sql!(text, now)
            .append_if(", stage = ?", report.stage.as_deref())
            .append_if(", annotations = ?", annotations)
            .append_if(", duration_ms = ?", report.duration_ms)
            .append_if(", last_error = ?", report.error.as_deref())
            .append_if(", lease_until = 0, state = ?", state)
            .append_with("WHERE state <> 'processed' AND id = ?", &*lease.tracker);
        if report.state != Some(State::Processed) {
            update = update.append_with("AND lease = ?", &*lease.token);
        }
        let statements = report.keys.statements(now).into_iter().chain([update]);
        self.db.execute(statements).await?;
        Ok(())
    }

    /// Records what became of tasks' dead letters. A tracker that is processed or running keeps its
    /// state.
    pub async fn set_states(
        &self,
        ids: &[String],
        state: State,
        now: i64,
    ) -> Result<(), StoreError> {
        let update = "UPDATE wharfage_trackers SET state = $1, updated_at = $2, lease_until = 0
                      WHERE id = $3 AND state <> 'processed' AND lease_until <= $2";
        let updates: Vec<_> = ids
            .iter()
            .map(|id| sql!(update, state.to_string(), now, id.as_str()))
            .collect();
        self.db.execute(updates).await?;
        Ok(())
    }

    /// Adds or replaces trackers, and returns how many were written. A tracker that is processed or
    /// running is left as it is.
    pub async fn import_trackers(&self, trackers: &[Tracker], now: i64) -> Result<u64, StoreError> {
        let mut upserts = Vec::with_capacity(trackers.len());
        for tracker in trackers {
            let upsert = tracker.upsert(&IMPORT, tracker.id(), None);
            upserts.push(upsert.append_with("AND old.lease_until <= ?", now));
        }
        self.db.execute(upserts).await
    }

    /// Deletes trackers, so that their tasks can run again. Returns how many existed.
    pub async fn reset_trackers(&self, ids: &[String]) -> Result<u64, StoreError> {
        let deletes: Vec<_> = ids
            .iter()
            .map(|id| sql!("DELETE FROM wharfage_trackers WHERE id = $1", id.as_str()))
            .collect();
        self.db.execute(deletes).await
    }
}
