//! Listing dead letters. This reads the catalogue, and consumes nothing.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, Reply,
    extract::{Query, Served, page},
};
use crate::{
    dlq::Rescan,
    host::Host,
    message::{now_ms, text},
    store::{Filter, Listed, Order, Page},
};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// 50 by default, and at most 1000.
    limit: Option<u32>,
    offset: Option<u32>,
    order: Option<Order>,
    /// Scan the queue first.
    refresh: Option<bool>,
    /// Text to find in the id, reason, properties, headers or body, in any letter case.
    #[serde(alias = "q")]
    search: Option<String>,
    category: Option<String>,
    severity: Option<String>,
    task_type: Option<String>,
    partner: Option<String>,
    route: Option<String>,
    plugin: Option<String>,
    code: Option<String>,
    /// A failure time: RFC 3339, a date, or how long ago, such as 2h.
    since: Option<String>,
    until: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Letters {
    messages: Vec<LetterReply>,
    /// How many match, on all pages.
    total: i64,
    /// When the list was last known to match the queue.
    as_of: Option<String>,
    /// Why it may not match now.
    warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Letter)]
pub struct LetterReply {
    id: String,
    /// From 0, oldest first, among all of the queue's letters whatever the filter.
    position: i64,
    /// The body, if it is JSON of up to 64 KiB.
    #[schema(value_type = Option<Value>)]
    task_info: Option<Box<RawValue>>,
    /// Otherwise up to 64 KiB of it, as text or as Base64.
    body_text: Option<String>,
    body_base64: Option<String>,
    body_size: i64,
    body_truncated: bool,
    error_message: String,
    retry_count: u32,
    /// When it failed, if it says.
    enqueued_at: Option<String>,
    category: String,
    severity: String,
    code: Option<String>,
    task_type: Option<String>,
    partner: Option<String>,
    route: Option<String>,
    plugin: Option<String>,
    #[schema(value_type = Object)]
    headers: Option<Box<RawValue>>,
    #[schema(value_type = Object)]
    properties: Option<Box<RawValue>>,
}

impl From<Listed> for LetterReply {
    fn from(Listed { position, entry }: Listed) -> Self {
        let body = |kind| (entry.body_kind == kind).then(|| entry.body.clone());
        let raw = |json| RawValue::from_string(json).ok();
        Self {
            position,
            task_info: body("json").and_then(raw),
            body_text: body("text"),
            body_base64: body("base64"),
            body_size: entry.body_size,
            body_truncated: entry.is_cut_short(),
            id: entry.letter.id,
            error_message: entry.letter.reason,
            retry_count: entry.letter.retries,
            enqueued_at: Some(entry.letter.failed_at).filter(|time| *time > 0).map(text::time),
            category: entry.letter.category,
            severity: entry.letter.severity,
            code: entry.letter.code,
            task_type: entry.letter.task_type,
            partner: entry.letter.partner,
            route: entry.letter.route,
            plugin: entry.letter.plugin,
            headers: raw(entry.headers),
            properties: raw(entry.properties),
        }
    }
}

/// Dead letters, by failure time and then id.
#[utoipa::path(get, path = "/api/dlq/{queue}/messages", operation_id = "messages", params(("queue" = String, Path), ListQuery), responses((status = OK, body = Letters)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Query(query): Query<ListQuery>,
) -> Reply<Letters> {
    let ListQuery {
        limit,
        offset,
        order,
        refresh,
        search,
        category,
        severity,
        task_type,
        partner,
        route,
        plugin,
        code,
        since,
        until,
    } = query;
    let time = |given: Option<String>| {
        given.map(|given| text::parse_time(&given, now_ms())).transpose().map_err(ApiError::invalid)
    };
    let filter = Filter {
        category,
        severity,
        task_type,
        partner,
        route,
        plugin,
        code,
        text: search,
        since: time(since)?,
        until: time(until)?,
        ..Filter::all(&queue.name)
    };
    let (store, standing) = (&host.services.store, host.dlq.standing(&queue, Rescan::asked(refresh)).await?);
    let (total, listed) = store.page_of_letters(filter, order.unwrap_or_default(), page(limit, offset)).await?;
    Ok(Json(Letters {
        messages: listed.into_iter().map(Into::into).collect(),
        total,
        as_of: standing.as_of.map(text::time),
        warning: standing.doubt,
    }))
}

/// One dead letter.
#[utoipa::path(get, path = "/api/dlq/{queue}/messages/{id}", operation_id = "message", params(("queue" = String, Path), ("id" = String, Path)), responses((status = OK, body = LetterReply)))]
pub async fn show(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    path: Path<(String, String)>,
) -> Reply<LetterReply> {
    let Path((_, id)) = path;
    host.dlq.standing(&queue, Rescan::IfSmall).await?;
    let filter = Filter { id: Some(id.clone()), ..Filter::all(&queue.name) };
    let found = host.services.store.letters(&filter, Order::Oldest, Page::first(1)).await?.pop();
    let gone = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "unknown_letter",
            format!("{} has no letter \"{id}\"; it may have been retried or archived", queue.dead_letter_queue),
        )
    };
    Ok(Json(found.ok_or_else(gone)?.into()))
}
