//! Finding tasks in history, reading their events, and counting those that wait.

use std::collections::BTreeMap;

use super::{TaskEvent, TaskRow, rows::label_term, write::COLUMNS};
use crate::{
    model::{TaskState, WaitReason},
    storage::{
        driver::{Statement, sql},
        store::{Page, Store, StoreError, optional_name, text_search::with_words},
    },
};

/// The condition under which `wharfage_tasks_by_state` has a task. A query can use that index only
/// if it repeats the condition.
const IS_INDEXED_BY_STATE: &str = "AND state <> 'succeeded'";
const IS_WAITING: &str = "AND state IN ('scheduled', 'retrying', 'held')";

/// Selects the tasks that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    pub id: Option<String>,
    pub state: Option<TaskState>,
    pub wait_reason: Option<WaitReason>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Selects tasks whose latest event is at or after this time.
    pub since: Option<i64>,
    /// Selects tasks whose first event is at or before this time.
    pub until: Option<i64>,
    /// Words to find in the id, partner, task type, reason or labels.
    pub text: Option<String>,
    /// Selects only the tasks that have yet to run again.
    pub is_waiting: bool,
}

/// The tasks of one partner that wait for one reason.
#[derive(Debug, PartialEq)]
pub struct WaitingGroup {
    pub partner: Option<String>,
    pub reason: WaitReason,
    pub count: u64,
    /// How many of them should have run by now.
    pub overdue: u64,
    /// The time of the first event of the oldest.
    pub since: i64,
    pub next_run_at: Option<i64>,
}

/// The tasks of one route and partner that are held for one reason.
pub struct HeldTasks {
    pub route: String,
    pub partner: Option<String>,
    pub reason: WaitReason,
    pub count: u64,
}

impl TaskFilter {
    /// An empty name in the filter stands for the tasks that have no partner.
    pub fn allows_partner(&self, partner: Option<&str>) -> bool {
        let wanted = self.partner.as_deref();
        wanted.is_none_or(|wanted| wanted == partner.unwrap_or_default())
    }

    fn has_more_than_labels_and_times(&self) -> bool {
        let names = [
            &self.id,
            &self.partner,
            &self.task_type,
            &self.route,
            &self.text,
        ];
        names.iter().any(|name| name.is_some())
            || self.state.is_some()
            || self.wait_reason.is_some()
            || self.is_waiting
    }

    /// Returns whether the search goes through the index of labels.
    fn starts_from_label(&self) -> bool {
        self.id.is_none() && !self.labels.is_empty()
    }

    fn excludes_successes(&self) -> bool {
        self.wait_reason.is_some()
            || self.is_waiting
            || self
                .state
                .is_some_and(|state| state != TaskState::Succeeded)
    }
}

impl Store {
    /// Lists the matching tasks of a queue, with the latest change first.
    pub async fn tasks(
        &self,
        queue: &str,
        filter: &TaskFilter,
        page: Page,
    ) -> Result<Vec<TaskRow>, StoreError> {
        let order = if filter.starts_from_label() {
            "ORDER BY last_at DESC, first_at DESC, task DESC"
        } else {
            "ORDER BY updated_at DESC, created_at DESC, number DESC"
        };
        let select = self.select_tasks(COLUMNS, queue, filter).append(order);
        self.db
            .read(page.apply(select))
            .await?
            .convert(TaskRow::read)
    }

    pub async fn count_tasks(&self, queue: &str, filter: &TaskFilter) -> Result<u64, StoreError> {
        let count = "COUNT(*) AS total";
        // The index of labels can count by itself, without reading each task's row.
        let select = if filter.starts_from_label() && !filter.has_more_than_labels_and_times() {
            let select = sql!(format!(
                "SELECT {count} FROM wharfage_task_labels AS label WHERE"
            ));
            with_labels_and_times(select, queue, filter)
        } else {
            self.select_tasks(count, queue, filter)
        };
        Ok(self.db.read(select).await?.first("total")?.unwrap_or(0))
    }

    /// Returns a task's latest `limit` events, oldest first.
    pub async fn task_events(
        &self,
        task: &TaskRow,
        limit: u32,
    ) -> Result<Vec<TaskEvent>, StoreError> {
        let select = sql!("SELECT event_key, at, last_at, times, detail FROM wharfage_task_events");
        let select = of_task(select, task).append("ORDER BY at DESC, event_key DESC");
        let rows = self.db.read(Page::first(limit).apply(select)).await?;
        let mut events = rows.convert(|row| {
            Ok(TaskEvent {
                key: row.get("event_key")?,
                at: row.get("at")?,
                last_at: row.get("last_at")?,
                times: row.get("times")?,
                detail: row.json("detail", "an event")?,
            })
        })?;
        events.reverse();
        Ok(events)
    }

    /// Counts a queue's waiting tasks by partner and reason, with the largest group first. A task
    /// is overdue if it should have run before `overdue_at`.
    pub async fn waiting_tasks(
        &self,
        queue: &str,
        partner: Option<&str>,
        overdue_at: i64,
    ) -> Result<Vec<WaitingGroup>, StoreError> {
        let text = format!(
            "SELECT partner, wait_reason, COUNT(*) AS total,
                COUNT(CASE WHEN next_run_at < $2 THEN 1 END) AS overdue,
                MIN(created_at) AS since,
                MIN(CASE WHEN next_run_at >= $2 THEN next_run_at END) AS first_run_at
             FROM wharfage_tasks {} WHERE queue = $1 {IS_INDEXED_BY_STATE} {IS_WAITING}",
            self.index_hint("wharfage_tasks_by_state")
        );
        let select = sql!(text, queue, overdue_at)
            .search()
            .append_if("AND partner = ?", partner)
            .append("GROUP BY partner, wait_reason ORDER BY total DESC, partner, wait_reason");
        self.db.read(select).await?.convert(|row| {
            Ok(WaitingGroup {
                partner: optional_name(row, "partner")?,
                reason: row.parse("wait_reason", "a reason for waiting")?,
                count: row.get("total")?,
                overdue: row.get("overdue")?,
                since: row.get("since")?,
                next_run_at: row.get("first_run_at")?,
            })
        })
    }

    /// Counts the tasks that pauses and open breakers hold, by route, partner and reason.
    pub async fn held_tasks(
        &self,
        queue: &str,
        partner: Option<&str>,
    ) -> Result<Vec<HeldTasks>, StoreError> {
        let text = format!(
            "SELECT route, partner, wait_reason, COUNT(*) AS total FROM wharfage_tasks {}
             WHERE queue = $1 {IS_INDEXED_BY_STATE} AND state = 'held' AND route IS NOT NULL
                AND wait_reason IN ('paused', 'breaker-open')",
            self.index_hint("wharfage_tasks_by_state")
        );
        let select = sql!(text, queue)
            .search()
            .append_if("AND partner = ?", partner)
            .append("GROUP BY route, partner, wait_reason");
        self.db.read(select).await?.convert(|row| {
            Ok(HeldTasks {
                route: row.get("route")?,
                partner: optional_name(row, "partner")?,
                reason: row.parse("wait_reason", "a reason for waiting")?,
                count: row.get("total")?,
            })
        })
    }

    fn select_tasks(&self, columns: &str, queue: &str, filter: &TaskFilter) -> Statement {
        let source = if filter.starts_from_label() {
            "wharfage_task_labels AS label CROSS JOIN wharfage_tasks WHERE number = task AND".into()
        } else {
            let index = if filter.id.is_some() {
                "wharfage_tasks_by_id"
            } else if filter.excludes_successes() {
                "wharfage_tasks_by_state"
            } else if filter.partner.is_some() {
                "wharfage_tasks_by_partner"
            } else {
                "wharfage_tasks_by_time"
            };
            format!("wharfage_tasks {} WHERE", self.index_hint(index))
        };
        let mut select = with_labels_and_times(
            sql!(format!("SELECT {columns} FROM {source}")),
            queue,
            filter,
        );
        if filter.excludes_successes() {
            select = select.append(IS_INDEXED_BY_STATE);
        }
        if filter.id.is_none() {
            select = select.search();
        }
        if filter.is_waiting {
            select = select.append(IS_WAITING);
        }
        let searched = ["id", "partner", "task_type", "reason", "labels"];
        with_words(select, &searched, filter.text.as_deref())
            .append_with("AND queue = ?", queue)
            .append_if("AND id = ?", filter.id.as_deref())
            .append_if("AND state = ?", filter.state.map(<&str>::from))
            .append_if(
                "AND state = ?",
                filter
                    .wait_reason
                    .map(|reason| <&str>::from(reason.state())),
            )
            .append_if("AND wait_reason = ?", filter.wait_reason.map(<&str>::from))
            .append_if("AND partner = ?", filter.partner.as_deref())
            .append_if("AND task_type = ?", filter.task_type.as_deref())
            .append_if("AND route = ?", filter.route.as_deref())
    }
}

/// Appends the first conditions of a `WHERE` clause: those on the filter's labels and times.
fn with_labels_and_times(select: Statement, queue: &str, filter: &TaskFilter) -> Statement {
    let labels = filter.labels.iter();
    let mut terms = labels.map(|(name, value)| label_term(queue, name, value));
    let (mut select, task) = if filter.starts_from_label() {
        let select = select
            .append_if("term = ?", terms.next())
            .append_if("AND last_at >= ?", filter.since)
            .append_if("AND first_at <= ?", filter.until);
        (select, "label.task")
    } else {
        let select = select
            .append("true")
            .append_if("AND updated_at >= ?", filter.since)
            .append_if("AND created_at <= ?", filter.until);
        (select, "number")
    };
    let has_label = format!(
        "AND EXISTS (SELECT 1 FROM wharfage_task_labels AS other
            WHERE other.task = {task} AND other.term = ?)"
    );
    for term in terms {
        select = select.append_with(&has_label, term);
    }
    select
}

/// Appends a `WHERE` clause that selects the rows whose `task` is this one.
pub(super) fn of_task(select: Statement, task: &TaskRow) -> Statement {
    let (id, queue, partner) = task.key();
    select
        .append_with(
            "WHERE task = (SELECT number FROM wharfage_tasks WHERE id = ?",
            id,
        )
        .append_with("AND queue = ?", queue)
        .append_with("AND partner = ?)", partner.unwrap_or_default())
}
