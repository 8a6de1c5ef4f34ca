//! Reading the log lines of failed runs.

use std::collections::BTreeMap;

use super::{TaskRow, lists::of_task};
use crate::{
    storage::{
        driver::{Row, Statement, sql},
        store::{Page, Store, StoreError, optional_name, text_search::with_words},
    },
    telemetry::recent::LineId,
};

const COLUMNS: &str = "at, attempt, line_plugin, line_digest, level, line";
const NEWEST_FIRST: &str = "ORDER BY at DESC, place DESC";

/// One line that a failed run logged.
#[derive(Clone, Debug, PartialEq)]
pub struct RunLine {
    pub at: i64,
    pub attempt: u32,
    pub plugin: String,
    /// The version of the plugin that logged the line.
    pub digest: String,
    pub level: String,
    pub text: String,
    /// The line's copy among this process's recent lines, if it has one. This is not stored.
    pub recent_id: Option<LineId>,
}

/// A line, with the task that it belongs to.
pub struct KeptLine {
    pub task_id: String,
    pub partner: Option<String>,
    pub queue: String,
    pub task_type: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub line: RunLine,
}

/// Selects the lines that match every field that is set.
#[derive(Default)]
pub struct LineFilter {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub plugin: Option<String>,
    pub task_id: Option<String>,
    pub task_type: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Words to find in the line or its task's id.
    pub text: Option<String>,
}

impl RunLine {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            at: row.get("at")?,
            attempt: row.get("attempt")?,
            plugin: row.get("line_plugin")?,
            digest: row.get("line_digest")?,
            level: row.get("level")?,
            text: row.get("line")?,
            recent_id: None,
        })
    }
}

impl Store {
    /// Returns a task's latest `limit` lines, oldest first.
    pub async fn task_lines(&self, task: &TaskRow, limit: u32) -> Result<Vec<RunLine>, StoreError> {
        let select = of_task(
            sql!(format!("SELECT {COLUMNS} FROM wharfage_task_lines")),
            task,
        );
        let select = Page::first(limit).apply(select.append(NEWEST_FIRST));
        let mut lines = self.db.read(select).await?.convert(RunLine::read)?;
        lines.reverse();
        Ok(lines)
    }

    /// Returns the latest `limit` lines that match, from every queue, newest first.
    pub async fn kept_lines(
        &self,
        filter: &LineFilter,
        limit: u32,
    ) -> Result<Vec<KeptLine>, StoreError> {
        let select = self.select_lines(
            &format!("SELECT id, partner, queue, task_type, labels, {COLUMNS}"),
            filter,
        );
        let select = Page::first(limit).apply(select.append(NEWEST_FIRST));
        self.db.read(select).await?.convert(|row| {
            Ok(KeptLine {
                task_id: row.get("id")?,
                partner: optional_name(row, "partner")?,
                queue: row.get("queue")?,
                task_type: row.get("task_type")?,
                labels: row.json("labels", "an object of labels")?,
                line: RunLine::read(row)?,
            })
        })
    }

    /// Counts the lines that match, and stops counting at `limit`.
    pub async fn count_kept_lines(
        &self,
        filter: &LineFilter,
        limit: u32,
    ) -> Result<u64, StoreError> {
        let select = self.select_lines("SELECT COUNT(*) AS total FROM (SELECT 1", filter);
        let select = Page::first(limit).apply(select).append(") AS counted");
        Ok(self.db.read(select).await?.first("total")?.unwrap_or(0))
    }

    /// SQLite reads the tables of a `CROSS JOIN` in the order in which they are written.
    fn select_lines(&self, start: &str, filter: &LineFilter) -> Statement {
        let tables = match filter.task_id {
            Some(_) => format!(
                "wharfage_tasks CROSS JOIN wharfage_task_lines {}",
                self.index_hint("wharfage_task_lines_by_task")
            ),
            None => "wharfage_task_lines CROSS JOIN wharfage_tasks".to_owned(),
        };
        let mut select = sql!(format!("{start} FROM {tables} WHERE number = task"))
            .search()
            .append_if("AND id = ?", filter.task_id.as_deref())
            .append_if("AND line_partner = ?", filter.partner.as_deref())
            .append_if("AND line_plugin = ?", filter.plugin.as_deref())
            .append_if("AND queue = ?", filter.queue.as_deref())
            .append_if("AND task_type = ?", filter.task_type.as_deref())
            .append_if("AND at >= ?", filter.since)
            .append_if("AND at <= ?", filter.until);
        for (name, value) in &filter.labels {
            select = self.with_json_member(select, "labels", name, value);
        }
        with_words(select, &["line", "id"], filter.text.as_deref())
    }
}
