//! Redrive jobs, and what has become of each of their letters.

use super::{Filter, Page, Store, StoreError, holds::unless_empty};
use crate::{
    config::Rate,
    storage::driver::{Row, Statement, sql},
};

const COLUMNS: &str = "id, queue, partner, actor, selection, rate, max_failure_percent, state, note, batches, next_batch, sent_at, \
                       due_at, created_at, emptied_at";
/// Of each queue and partner.
const JOBS_KEPT: u32 = 20;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    strum::Display,
    strum::EnumString,
    serde::Serialize,
    utoipa::ToSchema,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Finished,
    /// By itself.
    Stopped,
    Cancelled,
}

/// Of a letter that is no longer pending.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Sent,
    Succeeded,
    Failed,
    Skipped,
}

#[derive(Clone, Debug)]
pub struct Redrive {
    pub id: String,
    pub queue: String,
    /// Set if all of its letters are this partner's.
    pub partner: Option<String>,
    pub actor: String,
    /// In words.
    pub selection: String,
    pub rate: Rate,
    pub max_failure_percent: u32,
    pub state: JobState,
    /// Why it stopped, or what is in its way.
    pub note: String,
    pub batches: i64,
    pub next_batch: u32,
    pub sent_at: i64,
    /// Where another program consumes: when the work queue was first seen empty after the last batch, or 0.
    pub emptied_at: i64,
    pub due_at: i64,
    pub created_at: i64,
}

impl Redrive {
    fn read(row: &mut Row) -> Self {
        Self {
            id: row.text(),
            queue: row.text(),
            partner: unless_empty(row),
            actor: row.text(),
            selection: row.text(),
            rate: row.text().parse().unwrap_or(Rate::per_second(1)),
            max_failure_percent: row.int() as u32,
            state: row.text().parse().unwrap_or(JobState::Stopped),
            note: row.text(),
            batches: row.int(),
            next_batch: row.int() as u32,
            sent_at: row.int(),
            due_at: row.int(),
            created_at: row.int(),
            emptied_at: row.int(),
        }
    }
}

/// How many of a job's letters are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Still in the dead-letter queue.
    pub pending: u64,
    /// Sent, and not yet run.
    pub under_way: u64,
    pub succeeded: u64,
    /// Their first run failed. They go on through their retries.
    pub failed: u64,
    /// No longer in the queue when their turn came, or too large to send.
    pub skipped: u64,
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.pending + self.skipped + self.sent()
    }

    pub fn sent(self) -> u64 {
        self.under_way + self.succeeded + self.failed
    }
}

impl Store {
    /// Adds the job with up to `most` of the oldest letters that `filter` takes now, unless its queue and partner have one running.
    pub async fn add_redrive(
        &self,
        job: &Redrive,
        filter: &Filter,
        most: u32,
    ) -> Result<bool, StoreError> {
        let partner = job.partner.as_deref().unwrap_or_default();
        let values = "$1, $2, $3, $4, $5, $6, $7, 'running', '', 0, $8, $9, $9, $9, 0";
        let insert = sql!(
            format!(
                "INSERT INTO wharfage_redrives ({COLUMNS}) VALUES ({values}) ON CONFLICT DO NOTHING"
            ),
            &*job.id,
            &*job.queue,
            partner,
            &*job.actor,
            &*job.selection,
            job.rate.to_string(),
            i64::from(job.max_failure_percent),
            i64::from(job.next_batch),
            job.created_at,
        );
        let start = "INSERT INTO wharfage_redriven SELECT job.id, chosen.*, 'pending', 0 FROM
            (SELECT id, failed_at, body_hash FROM wharfage_letters";
        let freeze = Page::first(most)
            .of(self.filtered(start, filter).then("ORDER BY failed_at, id"))
            .and(
                ") AS chosen, wharfage_redrives AS job WHERE job.id = ?",
                Some(&*job.id),
            );
        if self.db.execute([insert.lasting(), freeze]).await? == 0 {
            return Ok(false);
        }
        let old = "SELECT id FROM wharfage_redrives WHERE queue = $1 AND partner = $2 ORDER BY created_at DESC";
        let forget = |start: &str| {
            Page {
                limit: u32::MAX,
                offset: JOBS_KEPT,
            }
            .of(sql!(format!("{start} IN ({old}"), &*job.queue, partner))
            .then(")")
        };
        self.db
            .execute(
                [
                    "DELETE FROM wharfage_redriven WHERE job",
                    "DELETE FROM wharfage_redrives WHERE id",
                ]
                .map(forget),
            )
            .await?;
        Ok(true)
    }

    /// Newest first.
    pub async fn redrives(
        &self,
        queue: &str,
        partner: Option<&str>,
        id: Option<&str>,
    ) -> Result<Vec<Redrive>, StoreError> {
        let select = sql!(
            format!("SELECT {COLUMNS} FROM wharfage_redrives WHERE queue = $1"),
            queue
        )
        .and("AND partner = ?", partner)
        .and("AND id = ?", id);
        self.read_redrives(
            Page::first(50).of(select.then("ORDER BY state = 'running' DESC, created_at DESC")),
        )
        .await
    }

    pub async fn running_redrives(&self) -> Result<Vec<Redrive>, StoreError> {
        self.read_redrives(sql!(format!(
            "SELECT {COLUMNS} FROM wharfage_redrives WHERE state = 'running'"
        )))
        .await
    }

    async fn read_redrives(&self, select: Statement) -> Result<Vec<Redrive>, StoreError> {
        Ok(self
            .db
            .query(select)
            .await?
            .iter_mut()
            .map(Redrive::read)
            .collect())
    }

    /// Writes how `job` stands, and says whether it was still running and due at `was_due_at`.
    pub async fn advance_redrive(
        &self,
        job: &Redrive,
        was_due_at: i64,
    ) -> Result<bool, StoreError> {
        let update = sql!(
            "UPDATE wharfage_redrives SET state = $1, note = $2, batches = $3, next_batch = $4, sent_at = $5, due_at = $6,
             emptied_at = $9 WHERE id = $7 AND state = 'running' AND due_at = $8",
            job.state.to_string(), &*job.note, job.batches, i64::from(job.next_batch), job.sent_at, job.due_at, &*job.id, was_due_at,
            job.emptied_at,
        );
        Ok(self.db.execute([update]).await? == 1)
    }

    pub async fn cancel_redrive(&self, id: &str, note: &str) -> Result<bool, StoreError> {
        let update = "UPDATE wharfage_redrives SET state = 'cancelled', note = $1 WHERE id = $2 AND state = 'running'";
        Ok(self.db.execute([sql!(update, note, id).lasting()]).await? == 1)
    }

    /// Of the letters of batch `from` and later. Those that are pending count as batch 0.
    pub async fn count_redriven(&self, job: &str, from: i64) -> Result<Counts, StoreError> {
        let select = "SELECT state, COUNT(*) FROM wharfage_redriven WHERE job = $1 AND batch >= $2 GROUP BY state";
        let mut counts = Counts::default();
        for mut row in self.db.query(sql!(select, job, from)).await? {
            let count = match &*row.text() {
                "pending" => &mut counts.pending,
                "sent" => &mut counts.under_way,
                "succeeded" => &mut counts.succeeded,
                "failed" => &mut counts.failed,
                _ => &mut counts.skipped,
            };
            *count += row.int() as u64;
        }
        Ok(counts)
    }

    /// The ids of the oldest.
    pub async fn pending_letters(&self, job: &Redrive) -> Result<Vec<String>, StoreError> {
        let select = "SELECT id FROM wharfage_redriven WHERE job = $1 AND state = 'pending' AND batch = 0 ORDER BY failed_at";
        Ok(self
            .db
            .query(Page::first(job.next_batch).of(sql!(select, &*job.id)))
            .await?
            .iter_mut()
            .map(Row::text)
            .collect())
    }

    /// A letter's run may have been reported already, and then that stands.
    pub async fn note_batch(
        &self,
        job: &Redrive,
        fates: Vec<(String, Fate)>,
    ) -> Result<(), StoreError> {
        let update =
            "UPDATE wharfage_redriven SET batch = $1, state = CASE WHEN state = 'pending' THEN $2 ELSE state END
                      WHERE job = $3 AND id = $4 AND batch = 0";
        let updates = fates
            .into_iter()
            .map(|(id, fate)| sql!(update, job.batches, fate.to_string(), &*job.id, id));
        self.db.execute(updates.collect::<Vec<_>>()).await.map(drop)
    }

    /// Only a letter's first run counts.
    pub async fn note_rerun(&self, job: &str, id: &str, fate: Fate) -> Result<(), StoreError> {
        let update = "UPDATE wharfage_redriven SET state = $1 WHERE job = $2 AND id = $3 AND state NOT IN ('succeeded', 'failed')";
        self.db
            .execute([sql!(update, fate.to_string(), job, id)])
            .await
            .map(drop)
    }

    /// Records the letters that it does not take but that have the body of one that it does, since they are no sign of a failure.
    pub async fn note_bystanders(&self, job: &Redrive) -> Result<(), StoreError> {
        let insert = "INSERT INTO wharfage_redriven SELECT $2, id, failed_at, body_hash, 'pending', -1 FROM wharfage_letters
            WHERE queue = $1 AND body_hash IN (SELECT body_hash FROM wharfage_redriven WHERE job = $2) ON CONFLICT DO NOTHING";
        self.db
            .execute([sql!(insert, &*job.queue, &*job.id)])
            .await
            .map(drop)
    }

    /// Where no worker reports: a letter that was sent has failed if its body is back in the catalogue, and else has succeeded.
    pub async fn infer_reruns(&self, job: &Redrive) -> Result<(), StoreError> {
        let update = "UPDATE wharfage_redriven SET state = CASE WHEN body_hash IN
                (SELECT body_hash FROM wharfage_letters WHERE queue = $1 AND id NOT IN
                    (SELECT id FROM wharfage_redriven WHERE job = $2 AND state = 'pending'))
            THEN 'failed' ELSE 'succeeded' END WHERE job = $2 AND state = 'sent'";
        self.db
            .execute([sql!(update, &*job.queue, &*job.id)])
            .await
            .map(drop)
    }
}
