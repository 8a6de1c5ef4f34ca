//! Deleting the rows that have expired. docs/store.md lists the bound on each kind of row.

use super::{Store, StoreError, holds::BREAKER_RETENTION_MS, release_log::RECENT_RUNS_MS};
use crate::{
    config::Retention,
    model::{DAY_MS, millis},
    storage::driver::{Statement, sql},
};

/// How many rows one transaction deletes. Tasks get the store between two transactions.
pub const SWEEP_BATCH: u64 = 500;
const ENDED_TOKEN_RETENTION_MS: i64 = 30 * DAY_MS;
const MARK_RETENTION_MS: i64 = 30 * DAY_MS;
/// How long a queue's letters, redrives and history stay after the last host that had it
/// configured.
const REMOVED_QUEUE_RETENTION_MS: i64 = 30 * DAY_MS;

/// A duplicate of a finished task comes back within one wait, unless every host is down meanwhile.
const FINISHED_SEQUENCE_RETENTION_MS: i64 = 7 * DAY_MS;
/// This is for a released task, and for a waiting one whose queue is no longer ordered.
const OTHER_SEQUENCE_RETENTION_MS: i64 = 90 * DAY_MS;

/// Only the marks whose names come from messages expire: one for each retried body, one for
/// each partner's breaker, and one for each alert to a channel. The configuration bounds all other
/// marks. Some of those must never expire, such as the finding that a policy limits
/// deliveries.
const IS_EXPIRED_MARK: &str = "at < $1 AND claimed_until < $1
    AND (name LIKE 'retried:%' OR name LIKE 'breaker:%' OR name LIKE 'incident:%')";

impl Store {
    /// Deletes one small batch of each kind of expired row, and returns how many rows that was.
    /// There are no more to delete once that is less than [`SWEEP_BATCH`].
    pub async fn sweep(&self, retention: &Retention, now: i64) -> Result<u64, StoreError> {
        let mut deletes = self.deletes_of_expired(retention, now);
        for queue in self.removed_queues(now).await? {
            deletes.extend(self.deletes_of_history(&queue, i64::MAX));
            deletes.extend(self.deletes_of_queue(&queue));
        }
        let mut deleted = 0;
        for delete in deletes {
            deleted += self.db.execute([delete]).await?;
        }
        Ok(deleted)
    }

    /// Deletes one small batch of each kind of row that a queue's history has from before `time`,
    /// and returns how many rows that was.
    pub async fn sweep_history(&self, queue: &str, time: i64) -> Result<u64, StoreError> {
        let mut deleted = 0;
        for delete in self.deletes_of_history(queue, time) {
            deleted += self.db.execute([delete]).await?;
        }
        Ok(deleted)
    }

    /// A task takes its labels, events and lines with it. A task that is still going on, or whose
    /// id keeps being used, loses only its old events and lines.
    pub(super) fn deletes_of_history(&self, queue: &str, time: i64) -> [Statement; 5] {
        let is_finished =
            "queue = $1 AND updated_at < $2 AND (next_run_at IS NULL OR next_run_at < $2)";
        let of_old_task = "task IN (SELECT number FROM wharfage_tasks
            WHERE queue = $1 AND created_at < $2 AND updated_at > created_at)";
        // The plus keeps SQLite from reading the old lines of every queue.
        let deletes = [
            self.delete_batch("wharfage_tasks", is_finished),
            self.delete_batch(
                "wharfage_task_events",
                &format!("{of_old_task} AND last_at < $2"),
            ),
            self.delete_batch(
                "wharfage_task_lines",
                &format!("{of_old_task} AND +at < $2"),
            ),
            self.delete_batch("wharfage_counts", "queue = $1 AND minute_at < $2"),
            self.delete_batch("wharfage_gaps", "queue = $1 AND ended_at < $2"),
        ];
        deletes.map(|delete| sql!(delete, queue, time))
    }

    /// Records that this host has these work queues in its configuration. Call it before each round
    /// of sweeps. [`Store::sweep`] deletes the letters and redrives of a queue that no host has
    /// named for a long time.
    pub async fn note_configured_queues(
        &self,
        queues: &[String],
        now: i64,
    ) -> Result<(), StoreError> {
        // A queue that has rows and has never been named starts its time now. The `WHERE` keeps
        // SQLite from reading `ON CONFLICT` as part of a join.
        let add_unnamed = sql!(
            "INSERT INTO wharfage_queues SELECT queue, $1 FROM
                 (SELECT queue FROM wharfage_groups UNION SELECT queue FROM wharfage_redrives)
             AS used WHERE true ORDER BY queue ON CONFLICT DO NOTHING",
            now,
        );
        self.db.execute([add_unnamed]).await?;
        // Each queue has its own transaction, so that two replicas cannot deadlock.
        for queue in queues {
            let upsert = sql!(
                "INSERT INTO wharfage_queues VALUES ($1, $2)
                 ON CONFLICT (queue) DO UPDATE SET configured_at = $2",
                queue.as_str(),
                now,
            );
            self.db.execute([upsert]).await?;
        }
        Ok(())
    }

    async fn removed_queues(&self, now: i64) -> Result<Vec<String>, StoreError> {
        let select = sql!(
            "SELECT queue FROM wharfage_queues WHERE configured_at < $1",
            now - REMOVED_QUEUE_RETENTION_MS,
        );
        self.db.query(select).await?.column("queue")
    }

    pub(super) fn deletes_of_expired(&self, retention: &Retention, now: i64) -> Vec<Statement> {
        let keys = self.delete_batch("wharfage_keys", "expires_at <= $1");
        let marks = self.delete_batch("wharfage_marks", IS_EXPIRED_MARK);
        let breakers = self.delete_batch("wharfage_breakers", "said_at < $1");
        let incidents = self.delete_batch("wharfage_incidents", "seen_at < $1");
        let runs = self.delete_batch("wharfage_version_runs", "minute_at < $1");
        let is_finished = "state = 'finished' AND updated_at < $1";
        let is_forgotten = "state IN ('waiting', 'releasing', 'released') AND updated_at < $1";
        let finished = self.delete_batch("wharfage_sequences", is_finished);
        let forgotten = self.delete_batch("wharfage_sequences", is_forgotten);
        let expired_tokens = self.delete_batch("wharfage_tokens", "expires_at < $1");
        let revoked_tokens = self.delete_batch("wharfage_tokens", "revoked_at < $1");
        let mut statements = vec![
            sql!(expired_tokens, now - ENDED_TOKEN_RETENTION_MS),
            sql!(revoked_tokens, now - ENDED_TOKEN_RETENTION_MS),
            sql!(finished, now - FINISHED_SEQUENCE_RETENTION_MS),
            sql!(forgotten, now - OTHER_SEQUENCE_RETENTION_MS),
            sql!(keys, now),
            sql!(marks, now - MARK_RETENTION_MS),
            sql!(breakers, now - BREAKER_RETENTION_MS),
            sql!(runs, now - RECENT_RUNS_MS),
            sql!(incidents, now - MARK_RETENTION_MS),
        ];
        if let Some(age) = retention.trackers {
            let is_expired = "updated_at < $1 AND lease_until <= $2";
            let trackers = self.delete_batch("wharfage_trackers", is_expired);
            statements.push(sql!(trackers, now.saturating_sub(millis(age)), now));
        }
        if let Some(age) = retention.audit {
            let audit = self.delete_batch("wharfage_audit", "at < $1");
            statements.push(sql!(audit, now.saturating_sub(millis(age))));
        }
        statements
    }

    /// A redrive is deleted only after its letters, because the sweep finds those letters through
    /// it. For the same reason, the queue's own row is deleted last.
    pub(super) fn deletes_of_queue(&self, queue: &str) -> [Statement; 4] {
        let is_of_its_jobs = "job IN (SELECT id FROM wharfage_redrives WHERE queue = $1)";
        let is_empty_job = "queue = $1
            AND NOT EXISTS (SELECT 1 FROM wharfage_redriven WHERE job = wharfage_redrives.id)";
        let is_empty_queue = "queue = $1
            AND NOT EXISTS (SELECT 1 FROM wharfage_tasks WHERE queue = $1)
            AND NOT EXISTS (SELECT 1 FROM wharfage_counts WHERE queue = $1)
            AND NOT EXISTS (SELECT 1 FROM wharfage_groups WHERE queue = $1)
            AND NOT EXISTS (SELECT 1 FROM wharfage_redrives WHERE queue = $1)";
        let deletes = [
            self.delete_batch("wharfage_letters", "queue = $1"),
            self.delete_batch("wharfage_redriven", is_of_its_jobs),
            self.delete_batch("wharfage_redrives", is_empty_job),
            self.delete_batch("wharfage_queues", is_empty_queue),
        ];
        deletes.map(|delete| sql!(delete, queue))
    }

    /// Returns the SQL that deletes one batch of the rows of `table` that meet `condition`.
    fn delete_batch(&self, table: &str, condition: &str) -> String {
        let batch = format!("FROM {table} WHERE {condition} LIMIT {SWEEP_BATCH}");
        if self.db.is_sqlite() {
            format!("DELETE FROM {table} WHERE rowid IN (SELECT rowid {batch})")
        } else {
            // A row that a task or another replica is changing is left for a later sweep.
            format!(
                "DELETE FROM {table}
                 WHERE ctid = ANY (ARRAY(SELECT ctid {batch} FOR UPDATE SKIP LOCKED))"
            )
        }
    }
}
