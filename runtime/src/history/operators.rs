//! The events that come from outside the worker: retrying, archiving, purging and hurrying.

use std::sync::Arc;

use super::{
    History,
    task::{row, shorten_reason, waiting_row},
};
use crate::{
    config::{Config, Queue, RecordedTasks},
    engine::RoutedMessage,
    letters::base_id,
    model::{Message, TaskState, WaitReason, Waiting, headers},
    storage::store::{EventDetail, EventKind, TaskEvent, TaskRow, TaskUpdate},
    supervisor::off_thread,
};

/// A task whose letter has been retried.
pub struct RetriedTask {
    pub id: String,
    pub partner: Option<String>,
    pub letter_id: String,
    /// The time of the retry's event. Whatever comes of the retry has a later time.
    pub at: i64,
}

impl Queue {
    /// Returns whether the queue's tasks have a history. The host sees too little of the tasks that
    /// another program consumes.
    pub fn has_history(&self) -> bool {
        self.consume && self.history.record != RecordedTasks::None
    }
}

impl History {
    /// Notes that a letter's `copy` has been published. The copy has the headers that say when, and
    /// `detail` says by whom.
    pub fn note_retried(&self, copy: &RoutedMessage, detail: EventDetail) -> Option<RetriedTask> {
        let waiting = Waiting::from_headers(&copy.message)?;
        let at = copy.message.header_number(headers::EVENT_AT)?;
        let row = TaskRow {
            reason: Some(describe(&detail)),
            ..waiting_row(copy, copy.labels()?, waiting, at)
        };
        let retried = RetriedTask {
            id: row.id.clone(),
            partner: row.partner.clone(),
            letter_id: detail.letter_id.clone()?,
            at,
        };
        self.add_event(row, detail);
        Some(retried)
    }

    /// Notes that each letter has been written to its file. `cause` says by whom and why. With no
    /// actor, the letters had expired or were sent straight to the archive.
    pub async fn note_archived(
        &self,
        config: Arc<Config>,
        queue: &Arc<Queue>,
        archived: Vec<(Message, String)>,
        cause: EventDetail,
        archived_at: i64,
    ) {
        if !queue.has_history() {
            return;
        }
        let queue = queue.clone();
        let read = move || -> Vec<_> {
            let read_one =
                |(letter, file)| archived_row(&config, &queue, letter, file, archived_at);
            archived.into_iter().map(read_one).collect()
        };
        for (row, letter_id) in off_thread(read).await {
            let detail = EventDetail {
                kind: EventKind::Archived,
                letter_id: Some(letter_id),
                archive_file: row.archive_file.clone(),
                ..cause.clone()
            };
            self.add_event(row, detail);
        }
    }

    /// Notes a purge on the tasks that were dead when it began. If the store is down, they keep
    /// their links to letters that are gone.
    pub async fn note_purged(self: &Arc<Self>, queue: &Queue, began_at: i64, actor: &str) {
        let detail = EventDetail {
            kind: EventKind::Purged,
            actor: Some(actor.to_owned()),
            ..EventDetail::default()
        };
        self.flush().await;
        let _ = self.store.note_purge(&queue.name, began_at, detail).await;
    }

    /// Notes that a waiting task was moved to its work queue at the time `at`.
    pub fn note_moved(
        &self,
        task: &RoutedMessage,
        reason: WaitReason,
        at: i64,
        detail: EventDetail,
    ) {
        let Some(labels) = task.labels().filter(|_| task.queue.has_history()) else {
            return;
        };
        let row = TaskRow {
            reason: Some(describe(&detail)),
            ..waiting_row(task, labels, Waiting { reason, until: at }, at)
        };
        self.add_event(row, detail);
    }

    fn add_event(&self, row: TaskRow, detail: EventDetail) {
        self.add(TaskUpdate {
            events: vec![TaskEvent::new(row.updated_at, detail)],
            row,
            lines: Vec::new(),
            is_plain_success: false,
        });
    }
}

/// Says who or what caused an event, as in `hurried by ops` or `released: its pause ended`.
fn describe(detail: &EventDetail) -> String {
    let kind = detail.kind;
    match &detail.actor {
        Some(actor) => format!("{kind} by {actor}"),
        None => format!("{kind}: {}", detail.reason.as_deref().unwrap_or_default()),
    }
}

/// Returns the row of an archived letter's task, and the letter's id. This blocks.
fn archived_row(
    config: &Arc<Config>,
    queue: &Arc<Queue>,
    letter: Message,
    file: String,
    now: i64,
) -> (TaskRow, String) {
    let letter_id = base_id(queue, &letter);
    let task = RoutedMessage::read(config, queue, letter, &letter_id);
    let letter = &task.message;
    let labels = task.labels().cloned().unwrap_or_default();
    let row = TaskRow {
        // A producer may have sent the task again since this letter died. Archiving the letter must
        // not hide what became of that, so the state counts from the letter's own time.
        state_at: letter.last_event_at(now).map_or(0, |at| at + 1),
        attempts: task.attempt(),
        reason: letter
            .header_text(headers::REASON)
            .as_deref()
            .map(shorten_reason),
        digest: letter
            .header_text(headers::PLUGIN_DIGEST)
            .as_deref()
            .map(shorten_reason),
        archive_file: Some(file),
        ..row(
            &task,
            &labels,
            TaskState::Archived,
            letter.next_event_at(now),
        )
    };
    (row, letter_id)
}
