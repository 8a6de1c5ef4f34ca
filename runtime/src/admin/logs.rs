//! The route that lists what plugins have logged.
//!
//! The lines of failed runs are in the store, so every replica has the same. Other lines are only
//! in the memory of the replica that ran them.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use axum::{Extension, Json, extract::State, http::Uri};
use tokio::time::{Instant, timeout_at};

use super::{
    ApiResult,
    extract::{page, query_with_labels, resolve_queue_name},
    selection::{check_search, parse_period},
    types::{Caller, LogLine, LogsQuery, LogsReply},
};
use crate::{
    host::Host,
    model::{
        search::{self, passes_filter},
        text,
    },
    storage::store::{KeptLine, LineFilter, StoreError},
    telemetry::recent::{self, Line},
};

/// A listing reaches back this many of the store's lines.
const MAX_KEPT_LINES: u32 = 10_000;
/// After this long, a listing makes do with the lines in memory.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// Lists the lines of failed runs, and this replica's latest other lines, newest first.
#[utoipa::path(
    get,
    path = "/api/logs",
    operation_id = "logs",
    params(LogsQuery),
    responses((status = OK, body = LogsReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<LogsReply> {
    let (query, labels): (LogsQuery, _) = query_with_labels(&uri, |_| false)?;
    let page = page(query.limit, query.offset);
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let filter = LineFilter {
        queue: resolve_queue_name(&host, query.queue.as_deref())?,
        partner: caller.partner_scope(query.partner)?,
        plugin: query.plugin,
        task_id: query.task,
        task_type: query.task_type,
        text: check_search(query.search)?,
        labels,
        since,
        until,
    };
    let needed = page.offset.saturating_add(page.limit).min(MAX_KEPT_LINES);
    // A flush that uses up the time leaves none for the read, and the reply then has its warning.
    let deadline = Instant::now() + STORE_TIMEOUT;
    let _ = timeout_at(deadline, host.history.flush()).await;
    // Memory is read before the store, so a line that is stored between the two reads is listed
    // twice. In the other order it would not be listed at all.
    let mut in_memory = recent::lines(|line| is_match(&filter, line));
    let read = timeout_at(deadline, read_store(&host, &filter, needed)).await;
    let stored = read.ok().and_then(Result::ok);
    let has_store = stored.is_some();
    let (kept, kept_total) = stored.unwrap_or_default();

    if has_store {
        in_memory.retain(|line| !line.is_kept);
    }
    let total = in_memory.len() + kept_total as usize;
    let kept = kept.into_iter().map(kept_line);
    let mut lines: Vec<_> = in_memory.into_iter().map(recent_line).chain(kept).collect();
    // These times sort as text. The sort is stable, so within a millisecond the lines from memory
    // keep their order, and so do the stored lines.
    lines.sort_by_cached_key(|line| Reverse(line.at.clone()));
    let lines = lines.into_iter().skip(page.offset as usize);
    let warning = "the store did not answer, so these are only this replica's latest lines";
    Ok(Json(LogsReply {
        lines: lines.take(page.limit as usize).collect(),
        total,
        warning: (!has_store).then(|| warning.to_owned()),
    }))
}

async fn read_store(
    host: &Host,
    filter: &LineFilter,
    limit: u32,
) -> Result<(Vec<KeptLine>, u64), StoreError> {
    tokio::try_join!(
        host.store.kept_lines(filter, limit),
        host.store.count_kept_lines(filter, MAX_KEPT_LINES),
    )
}

fn is_match(filter: &LineFilter, line: &Line) -> bool {
    let has_words = |words: &str| {
        let text = format!("{} {}", line.text, line.task).to_lowercase();
        let words = search::words_as_typed(words);
        words.iter().all(|word| text.contains(&word.to_lowercase()))
    };
    passes_filter(&filter.partner, line.partner.as_deref())
        && passes_filter(&filter.queue, Some(&line.queue))
        && passes_filter(&filter.plugin, Some(&line.plugin))
        && passes_filter(&filter.task_id, Some(&line.task))
        && passes_filter(&filter.task_type, line.task_type.as_deref())
        && filter.since.is_none_or(|since| line.at >= since)
        && filter.until.is_none_or(|until| line.at <= until)
        && filter.labels.is_empty()
        && filter.text.as_deref().is_none_or(has_words)
}

fn recent_line(line: Line) -> LogLine {
    LogLine {
        at: text::time(line.at),
        level: line.level.to_owned(),
        plugin: line.plugin,
        partner: line.partner,
        task: line.task,
        text: line.text,
        attempt: None,
        plugin_digest: None,
        queue: Some(line.queue),
        task_type: line.task_type,
        labels: Default::default(),
    }
}

pub(super) fn kept_line(kept: KeptLine) -> LogLine {
    let line = kept.line;
    LogLine {
        at: text::time(line.at),
        level: line.level,
        plugin: line.plugin,
        partner: kept.partner,
        task: kept.task_id,
        queue: Some(kept.queue),
        task_type: kept.task_type,
        labels: kept.labels,
        text: line.text,
        attempt: Some(line.attempt),
        plugin_digest: Some(line.digest),
    }
}
