//! The tasks of ordered queues that are in wait queues, and the keys that those tasks block.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{Page, Store, StoreError, optional_name};
use crate::{
    model::{OrderKey, Sequence},
    storage::driver::{Row, Statement, sql},
};

/// The tasks of a queue are loaded this many at a time, so that no query takes long.
const LOAD_BATCH: usize = 10_000;

const COLUMNS: &str = "token, partner, order_key, number, is_sent, due_at";

/// What has become of a task that has a sequence number.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SequenceState {
    /// The later tasks of its key wait for it.
    Waiting,
    /// An operator has released its key, and the queue's consumer has not noticed yet.
    Releasing,
    /// No task waits for it any more. If it comes back, it runs apart from its key.
    Released,
    /// It has succeeded or failed for good. Any further copy of it is a duplicate.
    Finished,
}

/// A task that has a sequence number.
#[derive(Clone, Debug, PartialEq)]
pub struct SequencedTask {
    pub key: OrderKey,
    pub sequence: Sequence,
    /// Whether the broker is known to have confirmed the task's copy.
    pub is_sent: bool,
    /// When the task is to return from its wait queue.
    pub due_at: i64,
}

/// One change to the tasks of an ordered queue.
#[derive(Clone, Debug)]
pub enum SequenceChange {
    /// A task is about to go to a wait queue for the first time.
    Added {
        task: SequencedTask,
        task_id: String,
        /// This is `None` if the task only waits for an earlier one.
        reason: Option<String>,
    },
    /// The broker has confirmed the task's copy.
    Sent(Uuid),
    /// A task had its turn, and goes to a wait queue again.
    WaitsAgain {
        token: Uuid,
        /// With `None`, the earlier reason stays.
        reason: Option<String>,
        due_at: i64,
    },
    Ended(Uuid, SequenceState),
}

/// A key whose tasks wait for the first of them.
#[derive(Debug)]
pub struct BlockedKey {
    pub key: OrderKey,
    /// How many of the key's tasks have a sequence number, including the first.
    pub tasks: u64,
    pub since: i64,
    /// This and the following fields describe the first task.
    pub task_id: String,
    /// This is `None` if the task has not had its turn, and is only on its way back.
    pub reason: Option<String>,
    pub due_at: i64,
    /// These two are known only if history has the task.
    pub task_type: Option<String>,
    pub labels: BTreeMap<String, String>,
}

/// Selects the blocked keys that match every field that is set.
#[derive(Default)]
pub struct KeyFilter {
    pub partner: Option<String>,
    pub key: Option<String>,
    /// These two apply to when the key was blocked.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// These two apply to the key's first task.
    pub task_type: Option<String>,
    pub labels: BTreeMap<String, String>,
}

/// Joins each row of `blocked` to its first task, and to that task's history.
const WITH_FIRST_TASKS: &str = "FROM blocked JOIN wharfage_sequences AS task
        ON task.queue = $1 AND task.state = 'waiting' AND task.partner = blocked.partner
        AND task.order_key = blocked.order_key AND task.number = first_number
    LEFT JOIN wharfage_tasks AS history
        ON history.id = task_id AND history.queue = $1 AND history.partner = blocked.partner
    WHERE true";

fn read_key(row: &mut Row) -> Result<OrderKey, StoreError> {
    Ok(OrderKey {
        partner: optional_name(row, "partner")?,
        key: row.get("order_key")?,
    })
}

impl SequencedTask {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            key: read_key(row)?,
            sequence: Sequence {
                number: row.get("number")?,
                token: row.parse("token", "a UUID")?,
            },
            is_sent: row.get::<i64>("is_sent")? != 0,
            due_at: row.get("due_at")?,
        })
    }
}

impl SequenceChange {
    fn statement(&self, queue: &str, now: i64) -> Statement {
        match self.clone() {
            Self::Added {
                task,
                task_id,
                reason,
            } => sql!(
                "INSERT INTO wharfage_sequences
                 VALUES ($1, $2, $3, $4, $5, 'waiting', 0, $6, $7, $8, $9, $8)
                 ON CONFLICT DO NOTHING",
                task.sequence.token.to_string(),
                queue,
                task.key.partner.unwrap_or_default(),
                task.key.key,
                task.sequence.number,
                task_id,
                reason,
                now,
                task.due_at,
            )
            .durable(),
            Self::Sent(token) => sql!(
                "UPDATE wharfage_sequences SET is_sent = 1 WHERE token = $1",
                token.to_string(),
            ),
            Self::WaitsAgain {
                token,
                reason,
                due_at,
            } => sql!(
                "UPDATE wharfage_sequences
                 SET reason = COALESCE($2, reason), due_at = $3, updated_at = $4 WHERE token = $1",
                token.to_string(),
                reason,
                due_at,
                now,
            ),
            Self::Ended(token, state) => sql!(
                "UPDATE wharfage_sequences SET state = $2, updated_at = $3 WHERE token = $1",
                token.to_string(),
                <&str>::from(state),
                now,
            ),
        }
    }
}

impl Store {
    /// Makes the changes in one transaction. Making them a second time does no harm.
    pub async fn change_sequences(
        &self,
        queue: &str,
        changes: &[SequenceChange],
        now: i64,
    ) -> Result<(), StoreError> {
        let statements = changes.iter().map(|change| change.statement(queue, now));
        self.db.execute(statements).await.map(drop)
    }

    /// Returns every task of the queue that is in this state.
    pub async fn sequenced_tasks(
        &self,
        queue: &str,
        state: SequenceState,
    ) -> Result<Vec<SequencedTask>, StoreError> {
        let select =
            format!("SELECT {COLUMNS} FROM wharfage_sequences WHERE queue = $1 AND state = $2");
        let mut tasks: Vec<SequencedTask> = Vec::new();
        loop {
            let mut batch = sql!(select.clone(), queue, <&str>::from(state));
            if let Some(last) = tasks.last() {
                let partner = last.key.partner.as_deref().unwrap_or_default();
                batch = batch
                    .append_with("AND (partner, order_key, number) > (?,", partner)
                    .append_with("?,", last.key.key.as_str())
                    .append_with("?)", last.sequence.number);
            }
            let batch = batch
                .append("ORDER BY partner, order_key, number")
                .append_with("LIMIT ?", LOAD_BATCH as i64);
            let found = self.db.query(batch).await?.convert(SequencedTask::read)?;
            let is_last_batch = found.len() < LOAD_BATCH;
            tasks.extend(found);
            if is_last_batch {
                return Ok(tasks);
            }
        }
    }

    /// Returns the state of the task that has this token, if the store knows the task.
    pub async fn sequence_state(
        &self,
        queue: &str,
        token: Uuid,
    ) -> Result<Option<SequenceState>, StoreError> {
        let select = sql!(
            "SELECT state FROM wharfage_sequences WHERE token = $1 AND queue = $2",
            token.to_string(),
            queue,
        );
        let rows = self.db.query(select).await?;
        let mut states = rows.convert(|row| row.parse("state", "a sequence's state"))?;
        Ok(states.pop())
    }

    /// Lists a queue's blocked keys, oldest first, and returns how many there are in all.
    pub async fn blocked_keys(
        &self,
        queue: &str,
        filter: &KeyFilter,
        page: Page,
    ) -> Result<(Vec<BlockedKey>, u64), StoreError> {
        let with_keys = sql!(
            "WITH blocked AS (
                 SELECT partner, order_key, MIN(number) AS first_number, MIN(since) AS blocked_at,
                     COUNT(*) AS tasks
                 FROM wharfage_sequences WHERE queue = $1 AND state = 'waiting'",
            queue,
        )
        .append_if("AND partner = ?", filter.partner.as_deref())
        .append_if("AND order_key = ?", filter.key.as_deref())
        .append("GROUP BY partner, order_key)");
        let select = |columns: &str| {
            let mut select = with_keys
                .clone()
                .append(&format!("SELECT {columns} {WITH_FIRST_TASKS}"))
                .append_if("AND blocked_at >= ?", filter.since)
                .append_if("AND blocked_at <= ?", filter.until)
                .append_if("AND task_type = ?", filter.task_type.as_deref());
            for (name, value) in &filter.labels {
                select = self.with_json_member(select, "labels", name, value);
            }
            select
        };

        let total: Option<u64> = self.db.read(select("COUNT(*) AS n")).await?.first("n")?;
        let select = select(
            "blocked.partner, blocked.order_key, blocked_at, tasks, task_id, task.reason, due_at,
             task_type, COALESCE(labels, '{}') AS labels",
        )
        .append("ORDER BY blocked_at, first_number");
        let keys = self.db.read(page.apply(select)).await?.convert(|row| {
            Ok(BlockedKey {
                key: read_key(row)?,
                tasks: row.get("tasks")?,
                since: row.get("blocked_at")?,
                task_id: row.get("task_id")?,
                reason: row.get("reason")?,
                due_at: row.get("due_at")?,
                task_type: row.get("task_type")?,
                labels: row.json("labels", "an object of labels")?,
            })
        })?;
        Ok((keys, total.unwrap_or(0)))
    }

    /// Asks the queue's consumer to stop waiting for the first task of a key. Returns that task's
    /// id, or `None` if the key is not blocked. With a `task_id`, the first task must be that one.
    /// Without one, it must have had its turn, so that a repeated request releases nothing more.
    pub async fn release_key(
        &self,
        queue: &str,
        key: &OrderKey,
        task_id: Option<&str>,
        now: i64,
    ) -> Result<Option<String>, StoreError> {
        let select = sql!(
            "SELECT token, task_id, reason FROM wharfage_sequences
             WHERE queue = $1 AND state = 'waiting' AND partner = $2 AND order_key = $3
             ORDER BY number LIMIT 1",
            queue,
            key.partner.as_deref().unwrap_or_default(),
            key.key.as_str(),
        );
        let mut firsts: Vec<(String, String, Option<String>)> = self
            .db
            .query(select)
            .await?
            .convert(|row| Ok((row.get("token")?, row.get("task_id")?, row.get("reason")?)))?;
        let Some((token, first_id, reason)) = firsts.pop() else {
            return Ok(None);
        };
        if task_id.map_or(reason.is_none(), |id| id != first_id) {
            return Ok(None);
        }
        let update = sql!(
            "UPDATE wharfage_sequences SET state = 'releasing', updated_at = $2
             WHERE token = $1 AND state = 'waiting'",
            token,
            now,
        );
        let changed = self.db.execute([update.durable()]).await?;
        Ok((changed == 1).then_some(first_id))
    }
}
