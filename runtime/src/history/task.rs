//! Describing a task as a row of history.

use std::borrow::Cow;

use crate::{
    engine::RoutedMessage,
    model::{Fields, TaskState, Waiting, text},
    storage::store::TaskRow,
};

/// Partners and task types come from messages, so they can have any length.
const MAX_NAME_BYTES: usize = 256;
const MAX_REASON_BYTES: usize = 1024;

/// Returns a partner's name, a task's type or a task's id as history keeps it. Names that the store
/// could not tell apart are made the same here, because one statement cannot write a row twice.
pub fn storable_name(name: &str) -> Cow<'_, str> {
    if name.len() <= MAX_NAME_BYTES && !name.contains('\0') {
        return name.into();
    }
    text::shorten(&name.replace('\0', "\u{fffd}"), MAX_NAME_BYTES).into()
}

pub fn shorten_reason(reason: &str) -> String {
    text::shorten(reason, MAX_REASON_BYTES)
}

/// Returns the row of a task that came into `state` at the time `at`.
pub fn row(routed: &RoutedMessage, labels: &Fields, state: TaskState, at: i64) -> TaskRow {
    let route = routed.route();
    let label = |(name, value): &(String, String)| (name.clone(), TaskRow::storable_label(value));
    TaskRow {
        queue: routed.queue.name.clone(),
        id: storable_name(routed.id()).into(),
        partner: routed.partner().map(|name| storable_name(name).into()),
        created_at: at,
        updated_at: at,
        state_at: at,
        state,
        task_type: routed.task_type().map(|name| storable_name(name).into()),
        route: route.map(|route| route.name.clone()),
        plugin: route.map(|route| route.handler.plugin.name.clone()),
        attempts: routed.retry_state.retries,
        duration_ms: None,
        wait_reason: None,
        reason: None,
        next_run_at: None,
        labels: labels.iter().map(label).collect(),
        letter_id: None,
        tracker_id: routed.tracker().map(|tracker| tracker.id()),
        digest: None,
        archive_file: None,
    }
}

/// Returns the row of a task that began to wait at the time `at`.
pub fn waiting_row(routed: &RoutedMessage, labels: &Fields, waiting: Waiting, at: i64) -> TaskRow {
    TaskRow {
        wait_reason: Some(waiting.reason),
        next_run_at: Some(waiting.until),
        ..row(routed, labels, waiting.reason.state(), at)
    }
}
