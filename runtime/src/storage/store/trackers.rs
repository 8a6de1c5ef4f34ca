//! Trackers: one row for each key of a tracked route, so that a task that is done is not done again.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{KeyWrites, Page, Store, StoreError, containing};
use crate::{
    model::{fingerprint, random_id},
    storage::driver::{Row, sql},
};

/// While a task is under way, the stage that its plugin named stands for its state.
const STATUS: &str =
    "CASE WHEN state = 'processing' AND stage IS NOT NULL THEN stage ELSE state END";
const COLUMNS: &str = "id, queue, task_type, partner, key_values, state, stage, lease_until, task_id, attempts, duration_ms, last_error, \
                       labels, annotations, created_at, updated_at";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Running, or waiting for a retry.
    #[default]
    Processing,
    /// The only state that makes a later copy a duplicate.
    Processed,
    Failed,
    Archived,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracker {
    pub queue: String,
    pub task_type: String,
    pub partner: Option<String>,
    pub key: Vec<String>,
    pub state: State,
    pub stage: Option<String>,
    /// 0 unless a run has claimed it and not reported back.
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

#[derive(Debug, PartialEq)]
pub enum Claim {
    Granted(Lease),
    Duplicate,
    /// Another copy is running.
    Busy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub tracker: String,
    token: String,
}

/// What a run says of itself. With no `state`, it is still running.
#[derive(Debug, Default)]
pub struct Report {
    pub state: Option<State>,
    pub stage: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub duration_ms: Option<i64>,
    pub error: Option<String>,
    /// Written in the same transaction.
    pub keys: KeyWrites,
}

#[derive(Clone, Debug, Default)]
pub struct TrackerFilter {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub status: Option<String>,
    /// One of the key's values.
    pub key: Option<String>,
    /// Only rows whose lease ran out before this time.
    pub stuck_at: Option<i64>,
    /// Only ids after this one, and in the order of ids, which holds still while rows change.
    pub after: Option<String>,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

impl Tracker {
    /// This is a stored format: it must give the same id in every later version.
    pub fn id(&self) -> String {
        let fixed = [
            &*self.queue,
            &*self.task_type,
            self.partner.as_deref().unwrap_or_default(),
        ];
        fingerprint(
            &fixed
                .into_iter()
                .chain(self.key.iter().map(String::as_str))
                .map(str::as_bytes)
                .collect::<Vec<_>>(),
        )
    }

    pub fn status(&self) -> String {
        self.stage
            .clone()
            .filter(|_| self.state == State::Processing)
            .unwrap_or_else(|| self.state.to_string())
    }

    /// Inserts the row. `on_conflict` says what to set if it is there; `$17` is `lease`.
    fn upsert(&self, lease: Option<&str>, on_conflict: &str) -> crate::storage::driver::Statement {
        sql!(
            format!(
                "INSERT INTO wharfage_trackers AS old ({COLUMNS}, lease) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
                 $14, $15, $16, $17) ON CONFLICT (id) DO UPDATE SET state = $6, stage = $7, lease_until = $8, task_id = $9, labels = $13,
                 updated_at = $16, lease = $17, {on_conflict}"
            ),
            self.id(), &*self.queue, &*self.task_type, self.partner.as_deref(), json(&self.key), self.state.to_string(), self.stage.as_deref(),
            self.lease_until, self.task_id.as_deref(), self.attempts, self.duration_ms, self.last_error.as_deref(), json(&self.labels),
            json(&self.annotations), self.created_at, self.updated_at, lease,
        )
    }

    fn read(mut row: Row) -> (String, Self) {
        fn parsed<T: serde::de::DeserializeOwned + Default>(row: &mut Row) -> T {
            serde_json::from_str(&row.text()).unwrap_or_default()
        }
        let id = row.text();
        let tracker = Self {
            queue: row.text(),
            task_type: row.text(),
            partner: row.optional_text(),
            key: parsed(&mut row),
            state: row.text().parse().unwrap_or_default(),
            stage: row.optional_text(),
            lease_until: row.int(),
            task_id: row.optional_text(),
            attempts: row.int(),
            duration_ms: row.optional_int(),
            last_error: row.optional_text(),
            labels: parsed(&mut row),
            annotations: parsed(&mut row),
            created_at: row.int(),
            updated_at: row.int(),
        };
        (id, tracker)
    }
}

impl TrackerFilter {
    fn on(&self, start: &str) -> crate::storage::driver::Statement {
        sql!(format!("{start} FROM wharfage_trackers WHERE 1 = 1"))
            .and("AND queue = ?", self.queue.as_deref())
            .and("AND partner = ?", self.partner.as_deref())
            .and("AND task_type = ?", self.task_type.as_deref())
            .and(&format!("AND {STATUS} = ?"), self.status.as_deref())
            .and(
                "AND key_values LIKE ? ESCAPE '!'",
                self.key.as_ref().map(|key| containing(&json(key))),
            )
            .and("AND lease_until > 0 AND lease_until <= ?", self.stuck_at)
            .and("AND id > ?", self.after.as_deref())
    }
}

impl Store {
    /// Claims `tracker` for one run, from its `updated_at` to its `lease_until`.
    pub async fn claim(&self, tracker: &Tracker) -> Result<Claim, StoreError> {
        let lease = Lease {
            tracker: tracker.id(),
            token: random_id(),
        };
        let if_free =
            "attempts = old.attempts + 1 WHERE old.state <> 'processed' AND old.lease_until <= $16";
        if self
            .db
            .execute([tracker.upsert(Some(&lease.token), if_free)])
            .await?
            == 1
        {
            return Ok(Claim::Granted(lease));
        }
        let processed = sql!(
            "SELECT COUNT(*) FROM wharfage_trackers WHERE id = $1 AND state = 'processed'",
            lease.tracker
        );
        Ok(if self.db.number(processed).await? == 1 {
            Claim::Duplicate
        } else {
            Claim::Busy
        })
    }

    /// Extends a lease, unless it has ended or another run has taken it.
    pub async fn renew(&self, lease: &Lease, until: i64) -> Result<(), StoreError> {
        let text = "UPDATE wharfage_trackers SET lease_until = $1 WHERE id = $2 AND lease = $3 AND lease_until > 0";
        self.db
            .execute([sql!(text, until, &*lease.tracker, &*lease.token)])
            .await
            .map(drop)
    }

    /// A run that has lost its lease may still report success, but nothing else.
    pub async fn report(&self, lease: &Lease, report: &Report, now: i64) -> Result<(), StoreError> {
        let update = sql!("UPDATE wharfage_trackers SET updated_at = $1", now)
            .and(", stage = ?", report.stage.as_deref())
            .and(
                ", annotations = ?",
                Some(&report.annotations)
                    .filter(|annotations| !annotations.is_empty())
                    .map(json),
            )
            .and(", duration_ms = ?", report.duration_ms)
            .and(", last_error = ?", report.error.as_deref())
            .and(
                ", lease_until = 0, state = ?",
                report.state.map(|state| state.to_string()),
            )
            .and(
                "WHERE state <> 'processed' AND id = ?",
                Some(&*lease.tracker),
            )
            .and(
                "AND lease = ?",
                Some(&*lease.token).filter(|_| report.state != Some(State::Processed)),
            );
        self.db
            .execute(report.keys.statements(now).into_iter().chain([update]))
            .await
            .map(drop)
    }

    /// Records what became of tasks' letters. A row that is processed or running keeps its state.
    pub async fn set_states(
        &self,
        ids: &[String],
        state: State,
        now: i64,
    ) -> Result<(), StoreError> {
        let update = |id: &String| {
            let text = "UPDATE wharfage_trackers SET state = $1, updated_at = $2, lease_until = 0 WHERE id = $3 AND state <> 'processed' AND lease_until <= $2";
            sql!(text, state.to_string(), now, &**id)
        };
        self.db
            .execute(ids.iter().map(update).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// Returns how many rows were written. One that is processed or running is left as it is.
    pub async fn import_trackers(&self, trackers: &[Tracker], now: i64) -> Result<u64, StoreError> {
        let rest = "attempts = $10, duration_ms = $11, last_error = $12, annotations = $14 WHERE old.state <> 'processed'";
        self.db
            .execute(
                trackers
                    .iter()
                    .map(|tracker| {
                        tracker
                            .upsert(None, rest)
                            .and("AND old.lease_until <= ?", Some(now))
                    })
                    .collect::<Vec<_>>(),
            )
            .await
    }

    /// Forgets rows, so that their tasks can run again. Returns how many there were.
    pub async fn reset_trackers(&self, ids: &[String]) -> Result<u64, StoreError> {
        self.db
            .execute(
                ids.iter()
                    .map(|id| sql!("DELETE FROM wharfage_trackers WHERE id = $1", &**id))
                    .collect::<Vec<_>>(),
            )
            .await
    }

    /// Each row with its id, the latest change first.
    pub async fn trackers(
        &self,
        filter: &TrackerFilter,
        page: Page,
    ) -> Result<Vec<(String, Tracker)>, StoreError> {
        let order = if filter.after.is_some() {
            "ORDER BY id"
        } else {
            "ORDER BY updated_at DESC, id"
        };
        Ok(self
            .db
            .query(page.of(filter.on(&format!("SELECT {COLUMNS}")).then(order)))
            .await?
            .into_iter()
            .map(Tracker::read)
            .collect())
    }

    pub async fn count_trackers(
        &self,
        filter: &TrackerFilter,
    ) -> Result<BTreeMap<String, i64>, StoreError> {
        let rows = self
            .db
            .query(
                filter
                    .on(&format!("SELECT {STATUS}, COUNT(*)"))
                    .then("GROUP BY 1"),
            )
            .await?;
        let none = <State as strum::VariantNames>::VARIANTS
            .iter()
            .map(|state| (state.to_string(), 0));
        Ok(none
            .chain(rows.into_iter().map(|mut row| (row.text(), row.int())))
            .collect())
    }
}
