//! Looking trackers up, exporting them, and resetting them.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    ApiError, Reply,
    actions::Ids,
    auth::Caller,
    extract::{Acting, Body, Query, page, served},
};
use crate::{
    host::Host,
    model::{now_ms, text},
    storage::store::{Change, Page, Tracker, TrackerFilter},
};

const EXPORT_PAGE: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    queue: Option<String>,
    task_type: Option<String>,
    partner: Option<String>,
    /// A state, a stage, or `stuck`.
    status: Option<String>,
    /// One of the key's values.
    key: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tracker)]
struct TrackerReply {
    id: String,
    queue: String,
    task_type: String,
    partner: Option<String>,
    key: Vec<String>,
    /// `processing`, `processed`, `failed`, `archived`, or the stage of a task that is under way.
    status: String,
    stage: Option<String>,
    /// Its run passed its deadline without a word. It blocks nothing.
    stuck: bool,
    task_id: Option<String>,
    attempts: i64,
    duration_ms: Option<i64>,
    last_error: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    created_at: String,
    updated_at: String,
}

impl From<(String, Tracker)> for TrackerReply {
    fn from((id, row): (String, Tracker)) -> Self {
        let (status, stuck) = (row.status(), (1..=now_ms()).contains(&row.lease_until));
        let Tracker {
            queue,
            task_type,
            partner,
            key,
            stage,
            task_id,
            attempts,
            duration_ms,
            last_error,
            labels,
            annotations,
            ..
        } = row;
        let (created_at, updated_at) = (text::time(row.created_at), text::time(row.updated_at));
        Self {
            id,
            queue,
            task_type,
            partner,
            key,
            status,
            stage,
            stuck,
            task_id,
            attempts,
            duration_ms,
            last_error,
            labels,
            annotations,
            created_at,
            updated_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Trackers {
    trackers: Vec<TrackerReply>,
    total: i64,
}

fn broker_name(host: &Host, queue: Option<String>) -> Result<Option<String>, ApiError> {
    queue
        .map(|name| Ok(served(host, &name)?.name.clone()))
        .transpose()
}

/// Trackers, the latest change first.
#[utoipa::path(get, path = "/api/trackers", operation_id = "trackers", params(ListQuery), responses((status = OK, body = Trackers)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ListQuery>,
) -> Reply<Trackers> {
    let ListQuery {
        queue,
        task_type,
        partner,
        mut status,
        key,
        limit,
        offset,
    } = query;
    let partner = caller.scope(partner)?;
    let stuck_at = status.take_if(|status| status == "stuck").map(|_| now_ms());
    let (store, filter) = (
        &host.store,
        TrackerFilter {
            queue: broker_name(&host, queue)?,
            partner,
            task_type,
            status,
            key,
            stuck_at,
            after: None,
        },
    );
    let trackers = store
        .trackers(&filter, page(limit, offset))
        .await?
        .into_iter()
        .map(Into::into)
        .collect();
    Ok(Json(Trackers {
        trackers,
        total: store.count_trackers(&filter).await?.values().sum(),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    queue: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Export {
    trackers: Vec<TrackerReply>,
    /// Null on the last page.
    next: Option<String>,
}

/// Every tracker, in pages that hold still while rows change.
#[utoipa::path(get, path = "/api/trackers/export", params(ExportQuery), responses((status = OK, body = Export)))]
pub async fn export(
    State(host): State<Arc<Host>>,
    Query(query): Query<ExportQuery>,
) -> Reply<Export> {
    let filter = TrackerFilter {
        queue: broker_name(&host, query.queue)?,
        after: Some(query.after.unwrap_or_default()),
        ..TrackerFilter::default()
    };
    let rows = host
        .store
        .trackers(&filter, Page::first(EXPORT_PAGE))
        .await?;
    let next = rows.get(EXPORT_PAGE as usize - 1).map(|(id, _)| id.clone());
    Ok(Json(Export {
        trackers: rows.into_iter().map(Into::into).collect(),
        next,
    }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    success: bool,
    reset_count: u64,
}

/// Forgets these trackers, so that their tasks can run again.
#[utoipa::path(post, path = "/api/trackers/reset", request_body = Ids, responses((status = OK, body = Reset)))]
pub async fn reset(
    State(host): State<Arc<Host>>,
    Acting(caller): Acting,
    Body(Ids { ids }): Body<Ids>,
) -> Reply<Reset> {
    let count = host.store.reset_trackers(&ids).await?;
    host.store
        .audit(Change {
            actor: caller.name,
            action: "resetTrackers".to_owned(),
            queue: None,
            count,
            detail: ids.join(" "),
        })
        .await;
    Ok(Json(Reset {
        success: true,
        reset_count: count,
    }))
}
