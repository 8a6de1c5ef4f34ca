//! A task's row in history, and its events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::RunLine;
use crate::{
    model::{TaskState, WaitReason, random_id, text},
    storage::{
        driver::Row,
        store::{StoreError, optional_name},
    },
};

/// Where a task stands. A queue, an id and a partner identify it.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskRow {
    pub queue: String,
    pub id: String,
    pub partner: Option<String>,
    pub created_at: i64,
    pub updated_at: i64,
    /// Of two rows for one task, the one with the later `state_at` has the task's state.
    pub state_at: i64,
    pub state: TaskState,
    pub task_type: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    /// How many attempts the task has had since an operator last retried it.
    pub attempts: u32,
    /// How long its successful run took.
    pub duration_ms: Option<i64>,
    pub wait_reason: Option<WaitReason>,
    /// Why the task is in its state, in words.
    pub reason: Option<String>,
    pub next_run_at: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub letter_id: Option<String>,
    pub tracker_id: Option<String>,
    /// The version that ran last. A row without one keeps that of an earlier row.
    pub digest: Option<String>,
    /// A row without one keeps that of another row.
    pub archive_file: Option<String>,
}

/// Something that happened to a task.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskEvent {
    /// Events of one task that have the same key are one event. Events of the same time are in the
    /// order of their keys.
    pub key: String,
    pub at: i64,
    /// When it last happened, and how many times it has.
    pub last_at: i64,
    pub times: u64,
    pub detail: EventDetail,
}

/// The kinds of event. docs/history.md describes them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    Scheduled,
    Held,
    Failed,
    CanaryFailed,
    Succeeded,
    Skipped,
    Duplicate,
    Forwarded,
    Dead,
    Archived,
    Retried,
    Redriven,
    Edited,
    Hurried,
    Released,
    Purged,
    /// A newer host wrote the event.
    #[default]
    #[serde(other)]
    Other,
}

/// What is known about an event. It is stored as JSON, without the fields that do not apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventDetail {
    pub kind: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_reason: Option<WaitReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub letter_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive_file: Option<String>,
}

/// A task's new state, with the events and log lines that led to it.
#[derive(Clone, Debug)]
pub struct TaskUpdate {
    pub row: TaskRow,
    pub events: Vec<TaskEvent>,
    pub lines: Vec<RunLine>,
    /// Whether the task succeeded at its first delivery, so that nothing else is known about it.
    pub is_plain_success: bool,
}

impl TaskRow {
    /// A label's value is cut to this length.
    pub const MAX_LABEL_BYTES: usize = 1024;

    /// Returns a label's value as the store keeps it.
    pub fn storable_label(value: &str) -> String {
        crate::model::text::shorten(value, Self::MAX_LABEL_BYTES)
    }

    /// Returns what identifies the task, in the order in which replicas lock rows.
    pub fn key(&self) -> (&str, &str, Option<&str>) {
        (&self.id, &self.queue, self.partner.as_deref())
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, StoreError> {
        let wait_reason: Option<String> = row.get("wait_reason")?;
        Ok(Self {
            queue: row.get("queue")?,
            id: row.get("id")?,
            partner: optional_name(row, "partner")?,
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
            state_at: row.get("state_at")?,
            state: row.parse("state", "a task's state")?,
            task_type: row.get("task_type")?,
            route: row.get("route")?,
            plugin: row.get("plugin")?,
            attempts: row.get("attempts")?,
            duration_ms: row.get("duration_ms")?,
            // A newer host may know more reasons.
            wait_reason: wait_reason.and_then(|reason| reason.parse().ok()),
            reason: row.get("reason")?,
            next_run_at: row.get("next_run_at")?,
            labels: row.json("labels", "a JSON object")?,
            letter_id: row.get("letter_id")?,
            tracker_id: row.get("tracker_id")?,
            digest: row.get("digest")?,
            archive_file: row.get("archive_file")?,
        })
    }

    /// Combines two rows of one task, by the same rules as the statement in `write.rs`.
    fn merge(&mut self, other: &mut Self) {
        if other.state_at >= self.state_at {
            std::mem::swap(self, other);
        }
        self.created_at = self.created_at.min(other.created_at);
        self.updated_at = self.updated_at.max(other.updated_at);
        self.digest = self.digest.take().or(other.digest.take());
        self.archive_file = self.archive_file.take().or(other.archive_file.take());
    }
}

impl TaskEvent {
    /// Returns an event that happens once.
    pub fn new(at: i64, detail: EventDetail) -> Self {
        // One delivery can have a canary's failure, a failure, and then what follows from them.
        let rank = match detail.kind {
            EventKind::CanaryFailed => 0,
            EventKind::Failed => 1,
            _ => 2,
        };
        // Two messages can have one task id, and an operator can archive both in one millisecond.
        // The random part keeps such events apart.
        let key = format!("{rank} {} {at} {:.8}", detail.kind, random_id());
        Self::with_key(key, at, detail)
    }

    /// Returns an event that updates any earlier one of its kind in the same `series`.
    pub fn repeating(series: &str, at: i64, detail: EventDetail) -> Self {
        Self::with_key(format!("2 {} {series}", detail.kind), at, detail)
    }

    fn with_key(key: String, at: i64, detail: EventDetail) -> Self {
        Self {
            key,
            at,
            last_at: at,
            times: 1,
            detail,
        }
    }
}

impl TaskUpdate {
    /// Sorts updates by task, and combines those of each task. A statement cannot write a row
    /// twice.
    pub fn merge_all(updates: &mut Vec<Self>) {
        updates.sort_by(|a, b| a.row.key().cmp(&b.row.key()));
        updates.dedup_by(|later, earlier| {
            let is_same_task = later.row.key() == earlier.row.key();
            if is_same_task {
                earlier.row.merge(&mut later.row);
                earlier.events.append(&mut later.events);
                earlier.lines.append(&mut later.lines);
            }
            is_same_task
        });
        for events in updates.iter_mut().map(|update| &mut update.events) {
            events.sort_by(|a, b| (&a.key, a.last_at).cmp(&(&b.key, b.last_at)));
            events.dedup_by(|later, earlier| {
                let is_repeat = later.key == earlier.key;
                if is_repeat {
                    later.at = later.at.min(earlier.at);
                    later.times += earlier.times;
                    std::mem::swap(later, earlier);
                }
                is_repeat
            });
        }
    }

    /// Estimates how many bytes the update takes in memory.
    pub fn size(&self) -> usize {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let labels = self.row.labels.values().map(|value| 128 + value.len());
        let events = self.events.iter();
        let events = events.map(|event| 512 + length(&event.detail.reason));
        let lines = self.lines.iter().map(|line| 256 + line.text.len());
        768 + length(&self.row.reason) + labels.chain(events).chain(lines).sum::<usize>()
    }
}

/// Returns the number under which a queue's tasks with this label are indexed. It is stored, so the
/// way in which it is computed must not change.
pub(super) fn label_term(queue: &str, name: &str, value: &str) -> i64 {
    let value = text::shorten(value, TaskRow::MAX_LABEL_BYTES);
    let mut hash = Sha256::new();
    // Neither a queue's name nor a label's has a zero byte.
    for part in [queue, "\0", name, "\0", &value] {
        hash.update(part);
    }
    let mut term = [0; 8];
    term.copy_from_slice(&hash.finalize()[..8]);
    i64::from_be_bytes(term)
}
