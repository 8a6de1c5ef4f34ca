//! The routes that list dead letters. They read the catalogue, and consume nothing.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::Uri};
use serde_json::value::RawValue;

use super::{
    ApiError, ApiResult,
    extract::{PathId, PathQueue, page, query_with_labels},
    types::{Caller, LetterReply, LettersQuery, LettersReply, Selection, TotalMode},
};
use crate::{
    config::Queue,
    dlq::ScanCondition,
    host::Host,
    model::{search::SearchMode, text},
    storage::store::{BodyKind, Entry, Filter, ListedLetter, Order, Page, Total},
};

/// Lists dead letters, by failure time and then by id.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/messages",
    operation_id = "messages",
    params(("queue" = String, Path), LettersQuery),
    responses((status = OK, body = LettersReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<LettersReply> {
    let (query, labels): (LettersQuery, _) = query_with_labels(&uri, |_| false)?;
    let selection = Selection::from((&query, labels));
    let filter = selection.to_shown_filter(&host, &queue, &caller).await?;
    let by_words = filter.search_mode == SearchMode::Words;
    let rescan = caller.allowed_rescan(query.refresh);
    let status = host.dlq.refresh_catalogue(&queue, rescan).await?;
    let order = query.order.unwrap_or_default();
    let page = page(query.limit, query.offset);
    let (total, letters) = match query.total.unwrap_or_default() {
        TotalMode::Exact => {
            let (count, letters) = host.store.page_of_letters(filter, order, page).await?;
            (Total::Exact(count), letters)
        }
        TotalMode::Estimate => host.store.page_with_estimate(filter, order, page).await?,
    };
    let (Total::Exact(count) | Total::Estimate(count)) = total;
    Ok(Json(LettersReply {
        messages: letters
            .into_iter()
            .map(|listed| listed_letter_reply(listed, &caller))
            .collect(),
        total: count,
        total_is_estimate: matches!(total, Total::Estimate(_)),
        by_words,
        as_of: status.as_of.map(text::time),
        warning: caller.visible_warning(status.warning),
    }))
}

/// Shows one dead letter.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/messages/{id}",
    operation_id = "message",
    params(("queue" = String, Path), ("id" = String, Path)),
    responses((status = OK, body = LetterReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    PathId(id): PathId,
) -> ApiResult<LetterReply> {
    let listed = find_letter(&host, &queue, &caller, &id).await?;
    Ok(Json(listed_letter_reply(listed, &caller)))
}

/// Finds a letter in the catalogue. Another partner's letter is unknown.
pub async fn find_letter(
    host: &Host,
    queue: &Arc<Queue>,
    caller: &Caller,
    id: &str,
) -> Result<ListedLetter, ApiError> {
    host.dlq
        .refresh_catalogue(queue, ScanCondition::IfSmall)
        .await?;
    let filter = Filter {
        id: Some(id.to_owned()),
        partner: caller.partner.clone(),
        ..Filter::all(&queue.name)
    };
    let mut found = host
        .store
        .letters(&filter, Order::Oldest, Page::first(1))
        .await?;
    found.pop().ok_or_else(|| unknown_letter(queue, id))
}

/// Builds the reply for a letter, with its position unless the caller is a partner.
pub fn listed_letter_reply(listed: ListedLetter, caller: &Caller) -> LetterReply {
    let mut reply = letter_reply(listed.entry);
    if caller.partner.is_none() {
        reply.position = Some(listed.position);
    }
    reply
}

/// Builds the reply for a letter, without its position.
pub fn letter_reply(entry: Entry) -> LetterReply {
    LetterReply {
        position: None,
        task_id: entry.task_id(),
        labels: entry.labels.clone().unwrap_or_default(),
        group: entry.group.clone(),
        task_info: body_of_kind(&entry, BodyKind::Json).and_then(raw_json),
        body_text: body_of_kind(&entry, BodyKind::Text),
        body_base64: body_of_kind(&entry, BodyKind::Base64),
        body_size: entry.body_size,
        body_truncated: entry.is_cut_short(),
        id: entry.letter.id,
        error_message: entry.letter.reason,
        retry_count: entry.letter.retries,
        enqueued_at: time_if_known(entry.letter.failed_at),
        category: entry.letter.category,
        severity: entry.letter.severity,
        code: entry.letter.code,
        task_type: entry.letter.task_type,
        partner: entry.letter.partner,
        route: entry.letter.route,
        plugin: entry.letter.plugin,
        plugin_digest: entry.letter.digest,
        headers: raw_json(entry.headers),
        properties: raw_json(entry.properties),
    }
}

fn body_of_kind(entry: &Entry, kind: BodyKind) -> Option<String> {
    (entry.body_kind == kind).then(|| entry.body.clone())
}

fn raw_json(json: String) -> Option<Box<RawValue>> {
    RawValue::from_string(json).ok()
}

/// Formats a time from the store, where 0 means that the time is unknown.
pub fn time_if_known(epoch_ms: i64) -> Option<String> {
    (epoch_ms > 0).then(|| text::time(epoch_ms))
}

/// Returns the error for an id that names no letter of `queue`.
pub fn unknown_letter(queue: &Queue, id: &str) -> ApiError {
    let message = format!(
        "{} has no letter \"{id}\"; give its whole id, unless it has been retried or archived",
        queue.dead_letter_queue
    );
    ApiError::not_found("unknown_letter", message)
}
