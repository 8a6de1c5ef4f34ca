//! Overviews: the queues, and one queue's figures.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    auth::Caller,
    extract::{Query, Served},
    letters::LetterReply,
};
use crate::{
    host::Host,
    model::text,
    queues::monitor::{Sample, Tier},
    storage::{
        store,
        store::{Filter, Order, Page, TrackerFilter},
    },
};

const RECENT_FAILURES: u32 = 10;
/// A stage of `partner-log`. Clients read its count beside those of the states, so it is there even when it is 0.
const DOWNLOADED: &str = "downloaded";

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
    routes: Vec<String>,
}

/// The configured queues, and whose token this is.
#[utoipa::path(get, path = "/api/queues", operation_id = "queues", responses((status = OK, body = Queues)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
) -> Json<Queues> {
    let config = &host.config.get();
    let queues = config.queues.iter().map(|queue| QueueNames {
        name: queue.name.clone(),
        dead_letter_queue: queue.dead_letter_queue.clone(),
        archive_queue: queue.archive_queue.clone(),
        consumed: queue.consume,
        tracked: config.routes_of(queue).any(|route| route.track.is_some()),
        routes: config
            .routes_of(queue)
            .filter(|_| caller.partner.is_none())
            .map(|route| route.name.clone())
            .collect(),
    });
    Json(Queues {
        queues: queues.collect(),
        caller,
    })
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
    /// For a partner, its own letters. It is told of no other queue's depth.
    dlq: QueueCounts,
    work: Option<QueueCounts>,
    /// The wait queues, shortest first.
    waiting: Vec<Tier>,
    /// Letters that have left the dead-letter queue and are not yet files.
    to_archive: Option<u32>,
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
    Extension(caller): Extension<Caller>,
    Query(query): Query<StatsQuery>,
) -> Reply<Stats> {
    let (store, partner) = (&host.store, caller.partner.clone());
    let standing = host
        .dlq
        .standing(&queue, caller.rescan(query.refresh))
        .await;
    let reading = if partner.is_none() {
        Some(host.monitor.read(&queue).await?)
    } else {
        None
    };
    let trackers = TrackerFilter {
        queue: Some(queue.name.clone()),
        partner: partner.clone(),
        ..TrackerFilter::default()
    };
    let all = Filter {
        partner,
        ..Filter::all(&queue.name)
    };
    let stored = tokio::try_join!(
        store.categories(&all),
        store.count_trackers(&trackers),
        store.letters(&all, Order::Newest, Page::first(RECENT_FAILURES))
    );
    let (as_of, doubt) = standing.map_or_else(
        |error| (None, Some(error.to_string())),
        |standing| (standing.as_of, standing.doubt),
    );
    let warning = caller.warning(stored.as_ref().err().map(ToString::to_string).or(doubt));
    let (categories, mut trackers, recent) = if reading.is_some() {
        stored.unwrap_or_default()
    } else {
        stored?
    };
    for status in <store::State as strum::VariantNames>::VARIANTS
        .iter()
        .chain(&[DOWNLOADED])
    {
        trackers.entry((*status).to_owned()).or_default();
    }
    let counts = |(message_count, consumer_count), name: &str| QueueCounts {
        message_count,
        consumer_count,
        queue_name: name.to_owned(),
    };
    let own = (categories.iter().map(|(_, count)| *count as u32).sum(), 0);
    Ok(Json(Stats {
        dlq: counts(
            reading
                .as_ref()
                .map_or(own, |read| (read.letters, read.letter_consumers)),
            &queue.dead_letter_queue,
        ),
        work: reading
            .as_ref()
            .map(|read| counts((read.ready, read.consumers), &queue.name)),
        to_archive: reading.as_ref().map(|read| read.to_archive),
        history: if query.history == Some(true) && reading.is_some() {
            host.monitor.history(&queue)
        } else {
            Vec::new()
        },
        waiting: reading.map(|read| read.tiers).unwrap_or_default(),
        categories: categories.into_iter().collect(),
        trackers,
        recent_failures: recent
            .into_iter()
            .map(|listed| LetterReply::listed(listed, &caller))
            .collect(),
        as_of: as_of.map(text::time),
        warning,
    }))
}
