//! Redrive jobs, and what has become of each of their letters.
//!
//! A job's letters are chosen when it starts. Each is `pending` in batch 0 until it is sent.

use super::{
    Filter, MAX_SUBJECTS, Page, Store, StoreError, Subject, SubjectFilter, optional_name, subjects,
};
use crate::{
    config::Rate,
    storage::driver::{Row, Statement, sql},
};

const COLUMNS: &str = "
    id, queue, partner, actor, selection, rate, max_failure_percent, state, note, batches,
    next_batch, sent_at, due_at, created_at, emptied_at";
const WITH_SUBJECTS: &str = "COALESCE(about, '[]') AS about
    FROM wharfage_redrives LEFT JOIN wharfage_redrive_subjects ON job = id";
/// How many jobs are kept for each queue and partner.
const MAX_JOBS_KEPT: u32 = 20;
const MAX_JOBS_LISTED: u32 = 50;
/// The start of a statement that adds letters to a job. [`Redrive::finish_insert`] ends it.
const INSERT_LETTERS: &str = "INSERT INTO wharfage_redriven SELECT job.id, chosen.*, 'pending', 0
    FROM (SELECT id, failed_at, body_hash FROM wharfage_letters";
const IDS_PER_INSERT: usize = 500;

/// Where a redrive stands.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    strum::Display,
    strum::EnumString,
    serde::Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Finished,
    /// The redrive stopped by itself.
    Stopped,
    Cancelled,
}

/// What has become of a letter that is no longer pending.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum LetterOutcome {
    Sent,
    Succeeded,
    Failed,
    Skipped,
}

/// The `state` column of a job's letter, which is `pending` or a [`LetterOutcome`].
#[derive(strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum LetterState {
    Pending,
    Sent,
    Succeeded,
    Failed,
    Skipped,
}

/// A job that sends dead letters back to their work queue in batches.
#[derive(Clone, Debug)]
pub struct Redrive {
    pub id: String,
    pub queue: String,
    /// This is set if the job is confined to one partner's letters.
    pub partner: Option<String>,
    pub actor: String,
    /// Which letters were chosen, in words.
    pub selection: String,
    pub rate: Rate,
    pub max_failure_percent: u32,
    pub state: JobState,
    /// Why the job stopped, or what it is waiting for.
    pub note: String,
    /// How many batches have been sent.
    pub batches: i64,
    /// How many letters the next batch will have.
    pub next_batch: u32,
    /// When the last batch was sent.
    pub sent_at: i64,
    /// When the work queue was first seen empty after the last batch, or 0. This is used only for a
    /// queue that another program consumes.
    pub emptied_at: i64,
    /// When the job's next step is due. The replica that changes this time takes that step.
    pub due_at: i64,
    pub created_at: i64,
    /// The kinds of task among the job's letters.
    pub about: Vec<Subject>,
}

impl Redrive {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            id: row.get("id")?,
            queue: row.get("queue")?,
            partner: optional_name(row, "partner")?,
            actor: row.get("actor")?,
            selection: row.get("selection")?,
            rate: row.parse("rate", "a rate such as 50/s")?,
            max_failure_percent: row.get("max_failure_percent")?,
            state: row.parse("state", "a redrive's state")?,
            note: row.get("note")?,
            batches: row.get("batches")?,
            next_batch: row.get("next_batch")?,
            sent_at: row.get("sent_at")?,
            emptied_at: row.get("emptied_at")?,
            due_at: row.get("due_at")?,
            created_at: row.get("created_at")?,
            about: row.json("about", "a list of subjects")?,
        })
    }

    /// Inserts the job as a new one. It does nothing if the queue and partner have a job running.
    fn insert(&self) -> Statement {
        let text = format!(
            "INSERT INTO wharfage_redrives ({COLUMNS})
             VALUES ($1, $2, $3, $4, $5, $6, $7, 'running', '', 0, $8, $9, $9, $9, 0)
             ON CONFLICT DO NOTHING"
        );
        sql!(
            text,
            &*self.id,
            &*self.queue,
            self.partner.as_deref().unwrap_or_default(),
            &*self.actor,
            &*self.selection,
            self.rate.to_string(),
            i64::from(self.max_failure_percent),
            i64::from(self.next_batch),
            self.created_at,
        )
    }

    /// Adds the catalogue's letters that have these ids to the job.
    fn insert_letters(&self, ids: &[String]) -> Statement {
        let text = format!("{INSERT_LETTERS} WHERE queue = $1 AND id IN (NULL");
        let mut insert = sql!(text, &*self.queue);
        for id in ids {
            insert = insert.append_with(", ?", id.as_str());
        }
        self.finish_insert(insert.append(")"))
    }

    /// The join with the job's row yields no letters if the job was not inserted.
    fn finish_insert(&self, insert: Statement) -> Statement {
        let end = ") AS chosen, wharfage_redrives AS job WHERE job.id = ?";
        insert.append_with(end, &*self.id)
    }

    /// Deletes the rows of `table` whose `id_column` names one of the surplus old jobs of this
    /// job's queue and partner.
    fn delete_surplus(&self, table: &str, id_column: &str) -> Statement {
        let text = format!(
            "DELETE FROM {table} WHERE {id_column} IN (SELECT id FROM wharfage_redrives
             WHERE queue = $1 AND partner = $2 ORDER BY created_at DESC"
        );
        let surplus = Page {
            limit: u32::MAX,
            offset: MAX_JOBS_KEPT,
        };
        let partner = self.partner.as_deref().unwrap_or_default();
        surplus.apply(sql!(text, &*self.queue, partner)).append(")")
    }
}

/// How many of a job's letters are in each state.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Letters that are still in the dead-letter queue.
    pub pending: u64,
    /// Letters that have been sent, and have not run yet.
    pub under_way: u64,
    pub succeeded: u64,
    /// Letters whose first run failed. They go on through their retries.
    pub failed: u64,
    /// Letters that were no longer in the queue when their turn came, or were too large to send.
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
    /// Adds the job, with up to `limit` of the oldest letters that match `filter` now. Returns
    /// false, and adds nothing, if the job's queue and partner already have a job running.
    pub async fn add_redrive(
        &self,
        job: &Redrive,
        filter: &Filter,
        limit: u32,
    ) -> Result<bool, StoreError> {
        if !filter.is_search() {
            let insert = job.finish_insert(self.oldest(INSERT_LETTERS, filter, limit));
            return self.insert_redrive(job, vec![insert]).await;
        }
        // A search can be slow, so it must not run on a connection that tasks need.
        let select = self.oldest("SELECT id FROM wharfage_letters", filter, limit);
        let ids: Vec<String> = self.db.read(select).await?.column("id")?;
        self.add_redrive_of(job, &ids).await
    }

    /// Does what [`Self::add_redrive`] does, with the letters that have these ids.
    pub async fn add_redrive_of(&self, job: &Redrive, ids: &[String]) -> Result<bool, StoreError> {
        let chunks = ids.chunks(IDS_PER_INSERT);
        let inserts = chunks.map(|ids| job.insert_letters(ids)).collect();
        self.insert_redrive(job, inserts).await
    }

    async fn insert_redrive(
        &self,
        job: &Redrive,
        mut inserts: Vec<Statement>,
    ) -> Result<bool, StoreError> {
        inserts.insert(0, job.insert().durable());
        if self.db.execute(inserts).await? == 0 {
            return Ok(false);
        }
        // The job has started, whether or not this succeeds. The next job deletes what is left.
        let deletes = [
            job.delete_surplus("wharfage_redriven", "job"),
            job.delete_surplus("wharfage_redrives", "id"),
        ];
        let _ = self.db.execute(deletes).await;
        Ok(true)
    }

    /// Stores and returns the subjects of a new job. Call it before the job's letters leave the
    /// catalogue.
    pub async fn note_redrive_subjects(&self, job: &Redrive) -> Result<Vec<Subject>, StoreError> {
        let select = sql!(
            "SELECT DISTINCT partner, task_type, route
             FROM wharfage_redriven AS chosen CROSS JOIN wharfage_letters AS letter
             WHERE job = $1 AND queue = $2 AND letter.id = chosen.id ORDER BY 1, 2, 3",
            &*job.id,
            &*job.queue,
        );
        let select = Page::first(MAX_SUBJECTS as u32).apply(select);
        let about = self.db.read(select).await?.convert(|row| {
            Ok(Subject {
                partner: row.get("partner")?,
                task_type: row.get("task_type")?,
                route: row.get("route")?,
            })
        })?;
        let insert = "INSERT INTO wharfage_redrive_subjects VALUES ($1, $2)";
        let insert = sql!(insert, &*job.id, subjects::to_json(&about));
        self.db.execute([insert]).await?;
        Ok(about)
    }

    fn oldest(&self, start: &str, filter: &Filter, limit: u32) -> Statement {
        let select = self.filtered(start, filter);
        Page::first(limit).apply(select.append("ORDER BY failed_at, id"))
    }

    /// Lists a queue's jobs. Those that are running come first, and then the newest.
    pub async fn redrives(
        &self,
        queue: &str,
        partner: Option<&str>,
        id: Option<&str>,
        filter: &SubjectFilter,
    ) -> Result<Vec<Redrive>, StoreError> {
        let text = format!("SELECT {COLUMNS}, {WITH_SUBJECTS} WHERE queue = $1");
        let select = sql!(text, queue)
            .append_if("AND partner = ?", partner)
            .append_if("AND id = ?", id);
        let select = self
            .with_subject(select, filter, "created_at")
            .append("ORDER BY state = 'running' DESC, created_at DESC");
        let select = Page::first(MAX_JOBS_LISTED).apply(select);
        self.db.read(select).await?.convert(Redrive::read)
    }

    /// Lists the running jobs of every queue.
    pub async fn running_redrives(&self) -> Result<Vec<Redrive>, StoreError> {
        let text = format!("SELECT {COLUMNS}, {WITH_SUBJECTS} WHERE state = 'running'");
        self.db.query(sql!(text)).await?.convert(Redrive::read)
    }

    /// Writes the job's progress if its row is still running and still due at `was_due_at`. Returns
    /// whether it wrote.
    pub async fn advance_redrive(
        &self,
        job: &Redrive,
        was_due_at: i64,
    ) -> Result<bool, StoreError> {
        let update = sql!(
            "UPDATE wharfage_redrives SET state = $1, note = $2, batches = $3, next_batch = $4,
                 sent_at = $5, due_at = $6, emptied_at = $7
             WHERE id = $8 AND state = 'running' AND due_at = $9",
            job.state.to_string(),
            &*job.note,
            job.batches,
            i64::from(job.next_batch),
            job.sent_at,
            job.due_at,
            job.emptied_at,
            &*job.id,
            was_due_at,
        );
        Ok(self.db.execute([update]).await? == 1)
    }

    /// Cancels a job, and returns whether it was running.
    pub async fn cancel_redrive(&self, id: &str, note: &str) -> Result<bool, StoreError> {
        let update = sql!(
            "UPDATE wharfage_redrives SET state = 'cancelled', note = $1
             WHERE id = $2 AND state = 'running'",
            note,
            id,
        );
        Ok(self.db.execute([update.durable()]).await? == 1)
    }

    /// Counts a job's letters in `first_batch` and later batches. Pending letters are in batch 0.
    pub async fn count_redriven(&self, job: &str, first_batch: i64) -> Result<Counts, StoreError> {
        let select = sql!(
            "SELECT state, COUNT(*) AS total FROM wharfage_redriven
             WHERE job = $1 AND batch >= $2 GROUP BY state",
            job,
            first_batch,
        );
        let totals: Vec<(LetterState, u64)> = self.db.read(select).await?.convert(|row| {
            let state = row.parse("state", "the state of a redrive's letter")?;
            Ok((state, row.get("total")?))
        })?;
        let mut counts = Counts::default();
        for (state, total) in totals {
            match state {
                LetterState::Pending => counts.pending = total,
                LetterState::Sent => counts.under_way = total,
                LetterState::Succeeded => counts.succeeded = total,
                LetterState::Failed => counts.failed = total,
                LetterState::Skipped => counts.skipped = total,
            }
        }
        Ok(counts)
    }

    /// Returns the ids of the letters for the job's next batch, which are its oldest pending
    /// letters.
    pub async fn pending_letters(&self, job: &Redrive) -> Result<Vec<String>, StoreError> {
        let select = sql!(
            "SELECT id FROM wharfage_redriven WHERE job = $1 AND state = 'pending' AND batch = 0
             ORDER BY failed_at",
            &*job.id,
        );
        let select = Page::first(job.next_batch).apply(select);
        self.db.query(select).await?.column("id")
    }

    /// Records which letters were in the job's latest batch, and what became of each. A letter
    /// whose run has already been reported keeps that result.
    pub async fn note_batch(
        &self,
        job: &Redrive,
        outcomes: Vec<(String, LetterOutcome)>,
    ) -> Result<(), StoreError> {
        let update = "UPDATE wharfage_redriven
                      SET batch = $1, state = CASE WHEN state = 'pending' THEN $2 ELSE state END
                      WHERE job = $3 AND id = $4 AND batch = 0";
        let updates: Vec<_> = outcomes
            .into_iter()
            .map(|(id, outcome)| sql!(update, job.batches, outcome.to_string(), &*job.id, id))
            .collect();
        self.db.execute(updates).await?;
        Ok(())
    }

    /// Records how a redriven letter's run ended. Only the letter's first run counts.
    pub async fn note_rerun(
        &self,
        job: &str,
        id: &str,
        outcome: LetterOutcome,
    ) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_redriven SET state = $1
             WHERE job = $2 AND id = $3 AND state NOT IN ('succeeded', 'failed')",
            outcome.to_string(),
            job,
            id,
        );
        self.db.execute([update]).await?;
        Ok(())
    }

    /// Records, as batch -1, the letters that are not in the job but have the same body as a letter
    /// that is. [`Store::infer_reruns`] must not mistake them for letters that have failed again.
    pub async fn note_same_body_letters(&self, job: &Redrive) -> Result<(), StoreError> {
        let insert = sql!(
            "INSERT INTO wharfage_redriven
             SELECT $2, id, failed_at, body_hash, 'pending', -1 FROM wharfage_letters
             WHERE queue = $1
                 AND body_hash IN (SELECT body_hash FROM wharfage_redriven WHERE job = $2)
             ON CONFLICT DO NOTHING",
            &*job.queue,
            &*job.id,
        );
        self.db.execute([insert]).await?;
        Ok(())
    }

    /// Decides how the sent letters ended, for a queue on which no worker reports. A letter has
    /// failed if its body is back in the catalogue, and otherwise it has succeeded.
    pub async fn infer_reruns(&self, job: &Redrive) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_redriven SET state = CASE WHEN body_hash IN
                 (SELECT body_hash FROM wharfage_letters WHERE queue = $1 AND id NOT IN
                     (SELECT id FROM wharfage_redriven WHERE job = $2 AND state = 'pending'))
             THEN 'failed' ELSE 'succeeded' END
             WHERE job = $2 AND state = 'sent'",
            &*job.queue,
            &*job.id,
        );
        self.db.execute([update]).await?;
        Ok(())
    }
}
