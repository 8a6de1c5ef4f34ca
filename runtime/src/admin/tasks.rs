//! The routes that find tasks in history, and show what happened to one.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use axum::{
    Extension, Json,
    extract::State,
    http::{StatusCode, Uri},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    ApiError, ApiResult,
    extract::{PathId, PathQueue, Query, page, query_with_labels},
    logs::kept_line,
    selection::{check_labels, check_search, parse_period},
    types::{
        Caller, EventReply, GapReply, PartnerQuery, TaskLinks, TaskReply, TaskSelection,
        TasksQuery, TasksReply, TimelineReply,
    },
};
use crate::{
    config::{Queue, RecordedTasks},
    engine::route::bounded_id,
    host::Host,
    model::{TaskState, text},
    storage::store::{EventDetail, EventKind, KeptLine, Page, TaskEvent, TaskFilter, TaskRow},
};

/// A timeline has at most this many events, and this many log lines.
const MAX_TIMELINE_ITEMS: u32 = 1000;
const MAX_GAPS: u32 = 100;
/// An error names at most this many of the partners that have a task with one id.
const MAX_NAMED_PARTNERS: u32 = 10;
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// Lists the tasks in a queue's history, with the latest change first. Each of the queue's labels
/// is a parameter too, as `label.NAME`.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/tasks",
    operation_id = "tasks",
    params(("queue" = String, Path), TasksQuery),
    responses((status = OK, body = TasksReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<TasksReply> {
    let is_label = |name: &str| has_label(&queue, name) && !TasksQuery::FIELDS.contains(&name);
    let (query, labels): (TasksQuery, _) = query_with_labels(&uri, is_label)?;
    let page = page(query.limit, query.offset);
    let filter = TaskFilter {
        text: check_search(query.search.clone())?,
        is_waiting: query.waiting == Some(true),
        ..selection_of(query, labels).to_filter(&queue, &caller)?
    };
    host.history.flush().await;
    let (tasks, total, gaps) = tokio::try_join!(
        async { Ok(host.store.tasks(&queue.name, &filter, page).await?) },
        async { Ok(host.store.count_tasks(&queue.name, &filter).await?) },
        gaps(&host, &queue, &caller, filter.since, filter.until),
    )?;
    Ok(Json(TasksReply {
        tasks: tasks
            .into_iter()
            .map(|task| task_reply(task, &caller))
            .collect(),
        total,
        record: recorded_tasks(&queue).to_string(),
        gaps,
    }))
}

/// Shows a task's timeline, and what its failed runs logged. If several partners have a task with
/// this id, name one.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/tasks/{id}",
    operation_id = "task",
    params(("queue" = String, Path), ("id" = String, Path), PartnerQuery),
    responses((status = OK, body = TimelineReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    PathId(id): PathId,
    Query(query): Query<PartnerQuery>,
) -> ApiResult<TimelineReply> {
    let filter = TaskFilter {
        id: Some(bounded_id(id)),
        partner: caller.partner_scope(query.partner)?,
        ..TaskFilter::default()
    };
    host.history.flush().await;
    let task = find_one(&host, &queue, &caller, &filter).await?;
    // A gap matters for as long as the task goes on.
    let ended_at = (!task.state.is_waiting()).then_some(task.updated_at);
    let (mut events, lines, gaps) = tokio::try_join!(
        async { Ok(host.store.task_events(&task, MAX_TIMELINE_ITEMS).await?) },
        async { Ok(host.store.task_lines(&task, MAX_TIMELINE_ITEMS).await?) },
        gaps(&host, &queue, &caller, Some(task.created_at), ended_at),
    )?;
    events.extend(unwritten_success(&task, &events));
    let to_log_line = |line| {
        kept_line(KeptLine {
            task_id: task.id.clone(),
            partner: task.partner.clone(),
            queue: task.queue.clone(),
            task_type: task.task_type.clone(),
            labels: task.labels.clone(),
            line,
        })
    };
    Ok(Json(TimelineReply {
        events: events
            .into_iter()
            .map(|event| event_reply(event, &caller))
            .collect(),
        logs: lines.into_iter().map(to_log_line).collect(),
        links: links(&task),
        gaps,
        task: task_reply(task, &caller),
    }))
}

async fn find_one(
    host: &Host,
    queue: &Queue,
    caller: &Caller,
    filter: &TaskFilter,
) -> Result<TaskRow, ApiError> {
    let page = Page::first(MAX_NAMED_PARTNERS);
    let mut found = host.store.tasks(&queue.name, filter, page).await?;
    // A request cannot name "no partner", so that is what leaving the partner out means.
    if let Some(index) = found.iter().position(|task| task.partner.is_none()) {
        return Ok(found.swap_remove(index));
    }
    let id = filter.id.as_deref().unwrap_or_default();
    if found.len() > 1 {
        let partners: Vec<_> = found.into_iter().filter_map(|task| task.partner).collect();
        let message = format!(
            "several partners have a task \"{id}\"; name one, such as {}",
            partners.join(", ")
        );
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "ambiguous_task",
            message,
        ));
    }
    if let Some(task) = found.pop() {
        return Ok(task);
    }
    let why = match recorded_tasks(queue) {
        RecordedTasks::Unusual => {
            "It may have succeeded at its first run, which history leaves out unless \
             history.record is \"all\". It may also not have run yet, or be older than history.keep"
        }
        RecordedTasks::All => "It may not have run yet, or be older than history.keep",
        RecordedTasks::None if queue.consume => "The queue's history.record is \"none\"",
        RecordedTasks::None => "Another program consumes the queue, so it has no history",
    };
    let mut message = format!("the history of {} has no task \"{id}\". {why}", queue.name);
    if let Some(gap) = gaps(host, queue, caller, None, None).await?.first() {
        message += &format!(
            ". History also has a gap from {} to {}",
            gap.since, gap.until
        );
    }
    Err(ApiError::not_found("unknown_task", message))
}

impl TaskSelection {
    /// Returns the filter for the chosen tasks of `queue`. A partner gets only its own tasks.
    pub fn to_filter(&self, queue: &Queue, caller: &Caller) -> Result<TaskFilter, ApiError> {
        check_labels(queue, &self.labels)?;
        let (since, until) = parse_period(self.since.as_deref(), self.until.as_deref())?;
        Ok(TaskFilter {
            id: self.id.clone().map(bounded_id),
            state: self.state,
            wait_reason: self.wait_reason,
            partner: caller.partner_scope(self.partner.clone())?,
            task_type: self.task_type.clone(),
            route: self.route.clone(),
            labels: self.labels.clone(),
            since,
            until,
            ..TaskFilter::default()
        })
    }
}

fn selection_of(query: TasksQuery, labels: BTreeMap<String, String>) -> TaskSelection {
    TaskSelection {
        id: query.id,
        state: query.state,
        wait_reason: query.wait_reason,
        partner: query.partner,
        task_type: query.task_type,
        route: query.route,
        labels,
        since: query.since,
        until: query.until,
    }
}

fn has_label(queue: &Queue, name: &str) -> bool {
    queue.labels.iter().any(|(label, _)| label == name)
}

/// Returns which of the queue's tasks have a history, whatever its setting says.
pub(super) fn recorded_tasks(queue: &Queue) -> RecordedTasks {
    if queue.has_history() {
        queue.history.record
    } else {
        RecordedTasks::None
    }
}

/// Lists the latest gaps that overlap a period, newest first.
pub(super) async fn gaps(
    host: &Host,
    queue: &Queue,
    caller: &Caller,
    since: Option<i64>,
    until: Option<i64>,
) -> Result<Vec<GapReply>, ApiError> {
    let gaps = host.store.gaps(&queue.name, since, until, MAX_GAPS).await?;
    let replies = gaps.into_iter().map(|gap| GapReply {
        since: text::time(gap.since),
        until: text::time(gap.until),
        cause: gap.cause,
        dropped: gap.dropped.filter(|_| caller.partner.is_none()),
    });
    Ok(replies.collect())
}

/// A task that succeeds at its first run has a row and no event, so its event is made from the row.
fn unwritten_success(task: &TaskRow, events: &[TaskEvent]) -> Option<TaskEvent> {
    let is_written = events
        .iter()
        .any(|event| event.detail.kind == EventKind::Succeeded && event.at == task.state_at);
    if task.state != TaskState::Succeeded || task.duration_ms.is_none() || is_written {
        return None;
    }
    let detail = EventDetail {
        kind: EventKind::Succeeded,
        attempt: Some(task.attempts),
        duration_ms: task.duration_ms,
        digest: task.digest.clone(),
        ..EventDetail::default()
    };
    Some(TaskEvent::new(task.state_at, detail))
}

fn links(task: &TaskRow) -> TaskLinks {
    let queue = utf8_percent_encode(&task.queue, PATH_SEGMENT);
    let letter = |id| format!("/api/dlq/{queue}/messages/{id}");
    let tracker = |id| format!("/api/trackers?id={id}");
    TaskLinks {
        letter: task.letter_id.as_ref().map(letter),
        tracker: task.tracker_id.as_ref().map(tracker),
    }
}

fn task_reply(task: TaskRow, caller: &Caller) -> TaskReply {
    TaskReply {
        id: task.id,
        partner: task.partner,
        state: task.state,
        reason: task.reason,
        wait_reason: task.wait_reason,
        next_run_at: task.next_run_at.map(text::time),
        attempts: task.attempts,
        task_type: task.task_type,
        route: task.route,
        plugin: task.plugin,
        plugin_digest: task.digest,
        labels: task.labels,
        letter_id: task.letter_id,
        tracker_id: task.tracker_id,
        archive_file: visible_path(task.archive_file, caller),
        created_at: text::time(task.created_at),
        updated_at: text::time(task.updated_at),
    }
}

fn event_reply(event: TaskEvent, caller: &Caller) -> EventReply {
    let detail = event.detail;
    EventReply {
        kind: detail.kind,
        at: text::time(event.at),
        times: event.times,
        last_at: text::time(event.last_at),
        attempt: detail.attempt,
        duration_ms: detail.duration_ms,
        plugin_digest: detail.digest,
        category: detail.category,
        code: detail.code,
        reason: detail.reason,
        wait_reason: detail.wait_reason,
        next_run_at: detail.next_run_at.map(text::time),
        by: detail.actor,
        letter_id: detail.letter_id,
        archive_file: visible_path(detail.archive_file, caller),
    }
}

/// A partner is told the file's name, but not its folder on the host.
fn visible_path(path: Option<String>, caller: &Caller) -> Option<String> {
    if caller.partner.is_none() {
        return path;
    }
    Some(Path::new(&path?).file_name()?.display().to_string())
}
