//! Writing tasks' rows, labels, events and log lines.

use std::sync::LazyLock;

use super::{EventDetail, TaskEvent, TaskRow, TaskUpdate, rows::label_term, statements_for_rows};
use crate::storage::{
    driver::{Param, Statement, sql},
    store::{Store, StoreError, trackers::to_json},
};

pub(super) const COLUMNS: &str = "queue, id, partner, created_at, updated_at, state_at, state, \
    task_type, route, plugin, attempts, duration_ms, wait_reason, reason, next_run_at, labels, \
    letter_id, tracker_id, digest, archive_file";

/// Makes a row that is already stored keep the newer of the two states.
static KEEP_NEWER: LazyLock<String> = LazyLock::new(|| {
    let assignments: Vec<_> = COLUMNS
        .split(", ")
        .skip_while(|column| *column != "created_at")
        .map(|column| {
            let new = format!("excluded.{column}");
            let old = format!("wharfage_tasks.{column}");
            let is_newer = "excluded.state_at >= wharfage_tasks.state_at";
            let choice = match column {
                "created_at" => format!("{new} < {old} THEN {new} ELSE {old}"),
                "updated_at" => format!("{new} > {old} THEN {new} ELSE {old}"),
                "digest" | "archive_file" => {
                    format!("{is_newer} THEN COALESCE({new}, {old}) ELSE COALESCE({old}, {new})")
                }
                _ => format!("{is_newer} THEN {new} ELSE {old}"),
            };
            format!("{column} = CASE WHEN {choice} END")
        })
        .collect();
    let assignments = assignments.join(", ");
    format!("ON CONFLICT (id, queue, partner) DO UPDATE SET {assignments}")
});

/// Ends a list of values whose first three columns name a task, and joins them to its row.
const WITH_THEIR_TASKS: &str = ") AS given CROSS JOIN wharfage_tasks
    WHERE id = given.column1 AND queue = given.column2 AND partner = given.column3";

const MERGE_EVENT: &str = "ON CONFLICT (task, event_key) DO UPDATE SET
    times = old.times + excluded.times,
    at = CASE WHEN excluded.at < old.at THEN excluded.at ELSE old.at END,
    last_at = CASE WHEN excluded.last_at > old.last_at THEN excluded.last_at ELSE old.last_at END,
    detail = CASE WHEN excluded.last_at > old.last_at THEN excluded.detail ELSE old.detail END";

/// A purge changes this many tasks in one transaction.
const PURGE_BATCH: i64 = 500;

impl Store {
    /// Writes the updates in one transaction. They must have been through
    /// [`TaskUpdate::merge_all`], whose order also keeps two replicas from deadlocking.
    pub async fn update_tasks(&self, updates: &[TaskUpdate]) -> Result<(), StoreError> {
        let rows = updates.iter().map(|update| row_params(&update.row));
        let insert = format!("INSERT INTO wharfage_tasks ({COLUMNS})");
        let mut statements = statements_for_rows(&insert, rows.collect(), &KEEP_NEWER);
        statements.extend(label_statements(updates));
        statements.extend(event_statements(updates));
        statements.extend(line_statements(updates));
        self.db.execute(statements).await.map(drop)
    }

    /// Adds an event to each task whose letter was in the queue when a purge began. The task stays
    /// dead, and has no letter any more.
    pub async fn note_purge(
        &self,
        queue: &str,
        began_at: i64,
        detail: EventDetail,
    ) -> Result<(), StoreError> {
        let event = TaskEvent::new(began_at + 1, detail);
        let batch = format!(
            "SELECT number FROM wharfage_tasks
             WHERE queue = $1 AND state <> 'succeeded' AND state = 'dead' AND updated_at < $2
                AND letter_id IS NOT NULL AND NOT EXISTS
                    (SELECT 1 FROM wharfage_letters AS letter WHERE letter.queue = $1
                        AND letter.id = wharfage_tasks.letter_id)
             ORDER BY updated_at, created_at, number LIMIT {PURGE_BATCH}"
        );
        let add_events = format!(
            "INSERT INTO wharfage_task_events SELECT number, $3, $2, $2, 1, $4
             FROM ({batch}) AS purged WHERE true ON CONFLICT DO NOTHING"
        );
        let touch_labels =
            format!("UPDATE wharfage_task_labels SET last_at = $2 WHERE task IN ({batch})");
        let unlink = format!(
            "UPDATE wharfage_tasks SET letter_id = NULL, updated_at = $2 WHERE number IN ({batch})"
        );
        loop {
            let detail = to_json(&event.detail);
            let statements = [
                sql!(add_events.clone(), queue, event.at, &*event.key, detail),
                sql!(touch_labels.clone(), queue, event.at),
                sql!(unlink.clone(), queue, event.at),
            ];
            if self.db.execute(statements).await? == 0 {
                return Ok(());
            }
        }
    }
}

fn row_params(row: &TaskRow) -> [Param; 20] {
    let [id, queue, partner] = key_params(row);
    [
        queue,
        id,
        partner,
        row.created_at.into(),
        row.updated_at.into(),
        row.state_at.into(),
        <&str>::from(row.state).into(),
        row.task_type.as_deref().into(),
        row.route.as_deref().into(),
        row.plugin.as_deref().into(),
        i64::from(row.attempts).into(),
        row.duration_ms.into(),
        row.wait_reason.map(<&str>::from).into(),
        row.reason.as_deref().into(),
        row.next_run_at.into(),
        to_json(&row.labels).into(),
        row.letter_id.as_deref().into(),
        row.tracker_id.as_deref().into(),
        row.digest.as_deref().into(),
        row.archive_file.as_deref().into(),
    ]
}

fn key_params(row: &TaskRow) -> [Param; 3] {
    let (id, queue, partner) = row.key();
    [id, queue, partner.unwrap_or_default()].map(Param::from)
}

fn label_statements(updates: &[TaskUpdate]) -> Vec<Statement> {
    let mut rows = Vec::new();
    for TaskUpdate { row, .. } in updates {
        for (name, value) in &row.labels {
            let [id, queue, partner] = key_params(row);
            rows.push([
                id,
                queue,
                partner,
                label_term(&row.queue, name, value).into(),
            ]);
        }
    }
    let insert = "INSERT INTO wharfage_task_labels
        SELECT number, column4, created_at, updated_at FROM (";
    let merge = format!(
        "{WITH_THEIR_TASKS} ON CONFLICT (task, term)
         DO UPDATE SET first_at = excluded.first_at, last_at = excluded.last_at"
    );
    statements_for_rows(insert, rows, &merge)
}

fn event_statements(updates: &[TaskUpdate]) -> Vec<Statement> {
    let mut rows = Vec::new();
    for TaskUpdate { row, events, .. } in updates {
        for event in events {
            let [id, queue, partner] = key_params(row);
            rows.push([
                id,
                queue,
                partner,
                event.key.as_str().into(),
                event.at.into(),
                event.last_at.into(),
                (event.times as i64).into(),
                to_json(&event.detail).into(),
            ]);
        }
    }
    let insert = "INSERT INTO wharfage_task_events AS old
        SELECT number, column4, column5, column6, column7, column8 FROM (";
    statements_for_rows(insert, rows, &format!("{WITH_THEIR_TASKS} {MERGE_EVENT}"))
}

fn line_statements(updates: &[TaskUpdate]) -> Vec<Statement> {
    let mut rows = Vec::new();
    for TaskUpdate { row, lines, .. } in updates {
        for (place, line) in (0_i64..).zip(lines) {
            let [id, queue, partner] = key_params(row);
            rows.push([
                id,
                queue,
                partner,
                line.at.into(),
                place.into(),
                i64::from(line.attempt).into(),
                line.plugin.as_str().into(),
                line.digest.as_str().into(),
                line.level.as_str().into(),
                line.text.as_str().into(),
            ]);
        }
    }
    let insert = "INSERT INTO wharfage_task_lines SELECT number, partner,
        column4, column5, column6, column7, column8, column9, column10 FROM (";
    statements_for_rows(insert, rows, WITH_THEIR_TASKS)
}
