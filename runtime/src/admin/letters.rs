//! Listing dead letters. This reads the catalogue, and consumes nothing.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, Reply,
    auth::Caller,
    extract::{Id, Query, Served, page},
    selection::choosing,
};
use crate::{
    config::Queue,
    dlq::Rescan,
    host::Host,
    letters::group,
    model::text,
    storage::store::{Entry, Filter, Listed, Order, Page},
};

choosing! {
    #[derive(Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct ListQuery {
        /// 50 by default, and at most 1000.
        limit: Option<u32>,
        offset: Option<u32>,
        order: Option<Order>,
        /// Scan the queue first.
        refresh: Option<bool>,
    }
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
    /// From 0, oldest first, among all of the queue's letters whatever the filter. A partner is not told.
    position: Option<i64>,
    group: String,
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
    /// Of the version that failed it.
    plugin_digest: Option<String>,
    #[schema(value_type = Object)]
    headers: Option<Box<RawValue>>,
    #[schema(value_type = Object)]
    properties: Option<Box<RawValue>>,
}

impl LetterReply {
    pub fn listed(Listed { position, entry }: Listed, caller: &Caller) -> Self {
        Self {
            position: Some(position).filter(|_| caller.partner.is_none()),
            ..entry.into()
        }
    }
}

impl From<Entry> for LetterReply {
    fn from(entry: Entry) -> Self {
        let body = |kind| (entry.body_kind == kind).then(|| entry.body.clone());
        let raw = |json| RawValue::from_string(json).ok();
        Self {
            position: None,
            group: group::id(&entry.letter),
            task_info: body("json").and_then(raw),
            body_text: body("text"),
            body_base64: body("base64"),
            body_size: entry.body_size,
            body_truncated: entry.is_cut_short(),
            id: entry.letter.id,
            error_message: entry.letter.reason,
            retry_count: entry.letter.retries,
            enqueued_at: Some(entry.letter.failed_at)
                .filter(|time| *time > 0)
                .map(text::time),
            category: entry.letter.category,
            severity: entry.letter.severity,
            code: entry.letter.code,
            task_type: entry.letter.task_type,
            partner: entry.letter.partner,
            route: entry.letter.route,
            plugin: entry.letter.plugin,
            plugin_digest: entry.letter.digest,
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
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListQuery>,
) -> Reply<Letters> {
    let (store, filter) = (&host.store, query.filter(&queue, &caller)?);
    let standing = host
        .dlq
        .standing(&queue, caller.rescan(query.refresh))
        .await?;
    let (total, listed) = store
        .page_of_letters(
            filter,
            query.order.unwrap_or_default(),
            page(query.limit, query.offset),
        )
        .await?;
    Ok(Json(Letters {
        messages: listed
            .into_iter()
            .map(|listed| LetterReply::listed(listed, &caller))
            .collect(),
        total,
        as_of: standing.as_of.map(text::time),
        warning: caller.warning(standing.doubt),
    }))
}

/// One dead letter.
#[utoipa::path(get, path = "/api/dlq/{queue}/messages/{id}", operation_id = "message", params(("queue" = String, Path), ("id" = String, Path)), responses((status = OK, body = LetterReply)))]
pub async fn show(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
) -> Reply<LetterReply> {
    host.dlq.standing(&queue, Rescan::IfSmall).await?;
    let filter = Filter {
        id: Some(id.clone()),
        partner: caller.partner.clone(),
        ..Filter::all(&queue.name)
    };
    let found = host
        .store
        .letters(&filter, Order::Oldest, Page::first(1))
        .await?
        .pop();
    Ok(Json(LetterReply::listed(
        found.ok_or_else(|| unknown(&queue, &id))?,
        &caller,
    )))
}

pub fn unknown(queue: &Queue, id: &str) -> ApiError {
    let message = format!(
        "{} has no letter \"{id}\"; give its whole id, unless it has been retried or archived",
        queue.dead_letter_queue
    );
    ApiError::new(StatusCode::NOT_FOUND, "unknown_letter", message)
}
