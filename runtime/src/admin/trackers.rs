//! The routes that list, export and reset trackers.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Extension, Json, extract::State, http::Uri};
use serde_json::value::to_raw_value;

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, Query, page, query_with_labels, resolve_queue_name},
    selection::parse_period,
    tracker_import::common_queue,
    types::{
        Caller, ExportQuery, ExportReply, IdsRequest, ResetReply, TrackerReply, TrackersQuery,
        TrackersReply,
    },
};
use crate::{
    host::Host,
    model::{now_ms, text},
    storage::store::{Change, Page, Subject, Tracker, TrackerFilter},
};

const EXPORT_PAGE_SIZE: u32 = 1000;
/// The audit log names at most this many of the trackers that are reset together.
const MAX_NAMED_IN_AUDIT: usize = 50;

/// Lists trackers, with the latest change first. Each label is a parameter too, as `label.NAME`.
#[utoipa::path(
    get,
    path = "/api/trackers",
    operation_id = "trackers",
    params(TrackersQuery),
    responses((status = OK, body = TrackersReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<TrackersReply> {
    let (query, labels): (TrackersQuery, _) = query_with_labels(&uri, |_| false)?;
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let mut filter = TrackerFilter {
        partner: caller.partner_scope(query.partner)?,
        queue: resolve_queue_name(&host, query.queue.as_deref())?,
        task_type: query.task_type,
        key: query.key,
        id: query.id,
        labels,
        since,
        until,
        ..TrackerFilter::default()
    };
    // `stuck` is not a stored status. It chooses the trackers whose lease has run out.
    if query.status.as_deref() == Some("stuck") {
        filter.stuck_at = Some(now_ms());
    } else {
        filter.status = query.status;
    }
    let page = page(query.limit, query.offset);
    let mut trackers = Vec::new();
    for (id, tracker) in host.store.trackers(&filter, page).await? {
        trackers.push(tracker_reply(id, tracker));
    }
    let total = host.store.count_trackers(&filter).await?.values().sum();
    Ok(Json(TrackersReply { trackers, total }))
}

/// Lists every tracker. The pages are in the order of ids, so they do not shift as rows change.
#[utoipa::path(
    get,
    path = "/api/trackers/export",
    params(ExportQuery),
    responses((status = OK, body = ExportReply))
)]
pub async fn export(
    State(host): State<Arc<Host>>,
    Query(query): Query<ExportQuery>,
) -> ApiResult<ExportReply> {
    let filter = TrackerFilter {
        queue: resolve_queue_name(&host, query.queue.as_deref())?,
        after: Some(query.after.unwrap_or_default()),
        ..TrackerFilter::default()
    };
    let page = Page::first(EXPORT_PAGE_SIZE);
    let rows = host.store.trackers(&filter, page).await?;
    // Only a full page can have another page after it.
    let last_of_full_page = rows.get(EXPORT_PAGE_SIZE as usize - 1);
    let next = last_of_full_page.map(|(id, _)| id.clone());
    let mut trackers = Vec::new();
    for (id, tracker) in rows {
        let json = to_raw_value(&tracker_reply(id, tracker)).map_err(ApiError::internal)?;
        trackers.push(json);
    }
    Ok(Json(ExportReply { trackers, next }))
}

/// Forgets these trackers, so that their tasks can run again.
#[utoipa::path(
    post,
    path = "/api/trackers/reset",
    request_body = IdsRequest,
    responses((status = OK, body = ResetReply))
)]
pub async fn reset(
    State(host): State<Arc<Host>>,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<IdsRequest>,
) -> ApiResult<ResetReply> {
    let mut named = Vec::new();
    for id in body.ids.iter().take(MAX_NAMED_IN_AUDIT) {
        let filter = TrackerFilter {
            id: Some(id.clone()),
            ..TrackerFilter::default()
        };
        let found = host.store.trackers(&filter, Page::first(1)).await?;
        named.extend(found.into_iter().map(|(_, tracker)| tracker));
    }
    let keys: Vec<_> = named.iter().map(|tracker| tracker.key.join(" ")).collect();
    let about: BTreeSet<_> = named.iter().map(subject).collect();
    let count = host.store.reset_trackers(&body.ids).await?;
    let change = Change {
        actor: caller.name,
        action: "resetTrackers".to_owned(),
        queue: common_queue(&named),
        count,
        detail: body.ids.join(" "),
        summary: format!(
            "reset {} ({})",
            text::count(count, "tracker", "trackers"),
            keys.join(", ")
        ),
        about: about.into_iter().collect(),
    };
    host.store.audit(change).await;
    Ok(Json(ResetReply {
        success: true,
        reset_count: count,
    }))
}

fn subject(tracker: &Tracker) -> Subject {
    Subject {
        partner: tracker.partner.clone(),
        task_type: Some(tracker.task_type.clone()),
        route: None,
    }
}

fn tracker_reply(id: String, tracker: Tracker) -> TrackerReply {
    let status = tracker.status();
    let has_lease = tracker.lease_until > 0;
    TrackerReply {
        id,
        queue: tracker.queue,
        task_type: tracker.task_type,
        partner: tracker.partner,
        key: tracker.key,
        status,
        stage: tracker.stage,
        stuck: has_lease && tracker.lease_until <= now_ms(),
        task_id: tracker.task_id,
        attempts: tracker.attempts,
        duration_ms: tracker.duration_ms,
        last_error: tracker.last_error,
        labels: tracker.labels,
        annotations: tracker.annotations,
        created_at: text::time(tracker.created_at),
        updated_at: text::time(tracker.updated_at),
    }
}
