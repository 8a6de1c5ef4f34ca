//! Overviews: the queues, one queue's figures, and the audit log.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    auth::Caller,
    extract::{Query, Served, page, served},
    letters::LetterReply,
};
use crate::{
    dlq::Rescan,
    host::Host,
    message::text,
    monitor::{Sample, Tier},
    store::{Change, Filter, Order, Page, TrackerFilter},
};

const RECENT_FAILURES: u32 = 10;

#[derive(Serialize, ToSchema)]
pub struct Queues {
    caller: Caller,
    queues: Vec<QueueNames>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct QueueNames {
    name: String,
    dead_letter_queue: String,
    archive_queue: String,
    consumed: bool,
    tracked: bool,
}

/// The configured queues, and whose token this is.
#[utoipa::path(get, path = "/api/queues", operation_id = "queues", responses((status = OK, body = Queues)))]
pub async fn list(State(host): State<Arc<Host>>, Extension(caller): Extension<Caller>) -> Json<Queues> {
    let config = &host.services.config();
    let queues = config.queues.iter().map(|queue| QueueNames {
        name: queue.name.clone(),
        dead_letter_queue: queue.dead_letter_queue.clone(),
        archive_queue: queue.archive_queue.clone(),
        consumed: queue.consume,
        tracked: config.routes_of(queue).any(|route| route.track.is_some()),
    });
    Json(Queues { caller, queues: queues.collect() })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// Scan the queue first.
    refresh: Option<bool>,
    /// Add up to an hour of this replica's readings.
    history: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    dlq: QueueCounts,
    work: QueueCounts,
    /// The wait queues, shortest first.
    waiting: Vec<Tier>,
    /// Letters that have left the dead-letter queue and are not yet files.
    to_archive: u32,
    /// Dead letters by category.
    categories: BTreeMap<String, i64>,
    /// Tracked keys by status.
    trackers: BTreeMap<String, i64>,
    recent_failures: Vec<LetterReply>,
    history: Vec<Sample>,
    as_of: Option<String>,
    /// Why the categories, trackers and recent failures may be out of date or missing.
    warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct QueueCounts {
    message_count: u32,
    consumer_count: u32,
    queue_name: String,
}

/// A queue's depths and failures. The depths are served even while the store is down.
#[utoipa::path(get, path = "/api/dlq/{queue}/stats", params(("queue" = String, Path), StatsQuery), responses((status = OK, body = Stats)))]
pub async fn stats(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Query(query): Query<StatsQuery>,
) -> Reply<Stats> {
    let (store, all) = (&host.services.store, Filter::all(&queue.name));
    let standing = host.dlq.standing(&queue, Rescan::asked(query.refresh)).await;
    let reading = host.monitor.read(&queue).await?;
    let trackers = TrackerFilter { queue: Some(queue.name.clone()), ..TrackerFilter::default() };
    let stored = tokio::try_join!(
        store.categories(&all),
        store.count_trackers(&trackers),
        store.letters(&all, Order::Newest, Page::first(RECENT_FAILURES))
    );
    let (as_of, doubt) =
        standing.map_or_else(|error| (None, Some(error.to_string())), |standing| (standing.as_of, standing.doubt));
    let warning = stored.as_ref().err().map(ToString::to_string).or(doubt);
    let (categories, trackers, recent) = stored.unwrap_or_default();
    Ok(Json(Stats {
        dlq: QueueCounts {
            message_count: reading.letters,
            consumer_count: reading.letter_consumers,
            queue_name: queue.dead_letter_queue.clone(),
        },
        work: QueueCounts {
            message_count: reading.ready,
            consumer_count: reading.consumers,
            queue_name: queue.name.clone(),
        },
        waiting: reading.tiers,
        to_archive: reading.to_archive,
        categories: categories.into_iter().collect(),
        trackers,
        recent_failures: recent.into_iter().map(Into::into).collect(),
        history: if query.history == Some(true) { host.monitor.history(&queue) } else { Vec::new() },
        as_of: as_of.map(text::time),
        warning,
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    queue: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Audit {
    entries: Vec<AuditEntry>,
}

#[derive(Serialize, ToSchema)]
struct AuditEntry {
    at: String,
    actor: String,
    action: String,
    queue: Option<String>,
    count: u64,
    detail: String,
}

/// Every change, newest first.
#[utoipa::path(get, path = "/api/audit", params(AuditQuery), responses((status = OK, body = Audit)))]
pub async fn audit(State(host): State<Arc<Host>>, Query(query): Query<AuditQuery>) -> Reply<Audit> {
    let queue = query.queue.map(|name| served(&host, &name)).transpose()?;
    let changes =
        host.services.store.changes(queue.as_ref().map(|queue| &*queue.name), page(query.limit, query.offset)).await?;
    let entry = |(at, Change { actor, action, queue, count, detail })| AuditEntry {
        at: text::time(at),
        actor,
        action,
        queue,
        count,
        detail,
    };
    Ok(Json(Audit { entries: changes.into_iter().map(entry).collect() }))
}
