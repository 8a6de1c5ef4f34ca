//! The routes that list the queues, and that give one queue's figures.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{Extension, Json, extract::State};
use strum::VariantNames;

use super::{
    ApiResult,
    extract::{PathQueue, Query},
    letters::listed_letter_reply,
    types::{Caller, QueueCounts, QueueReply, QueuesReply, StatsQuery, StatsReply},
};
use crate::{
    config::Queue,
    host::Host,
    model::text,
    queues::monitor::Reading,
    storage::store::{self, Filter, ListedLetter, Order, Page, Store, StoreError, TrackerFilter},
};

const MAX_RECENT_FAILURES: u32 = 10;
/// A stage of the `partner-log` plugin. Clients read its count beside the counts of the states, so
/// the reply has it even when it is 0.
const DOWNLOADED_STAGE: &str = "downloaded";

/// Lists the configured queues, and says whose token this is.
#[utoipa::path(
    get,
    path = "/api/queues",
    operation_id = "queues",
    responses((status = OK, body = QueuesReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
) -> Json<QueuesReply> {
    let config = host.config.get();
    let mut queues = Vec::new();
    for queue in &config.queues {
        let mut routes = Vec::new();
        let mut task_types = BTreeSet::new();
        if caller.partner.is_none() {
            task_types.extend(
                config
                    .routes_of(queue)
                    .map(|route| route.task_type.as_str()),
            );
            routes.extend(config.routes_of(queue).map(|route| route.name.clone()));
        }
        queues.push(QueueReply {
            name: queue.name.clone(),
            dead_letter_queue: queue.dead_letter_queue.clone(),
            archive_queue: queue.archive_queue.clone(),
            consumed: queue.consume,
            tracked: config.routes_of(queue).any(|route| route.track.is_some()),
            ordered: queue.order_by.is_some(),
            has_sources: config.sources.iter().any(|one| one.queue == queue.name)
                || config.schedules.iter().any(|one| one.queue == queue.name),
            routes,
            task_types: task_types.into_iter().map(str::to_owned).collect(),
            labels: queue.labels.iter().map(|(name, _)| name.clone()).collect(),
            has_partners: queue.partner_from.is_some(),
        });
    }
    Json(QueuesReply { caller, queues })
}

/// Shows a queue's depths and failures. The depths are served even while the store is down.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/stats",
    params(("queue" = String, Path), StatsQuery),
    responses((status = OK, body = StatsReply))
)]
pub async fn stats(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    Query(query): Query<StatsQuery>,
) -> ApiResult<StatsReply> {
    let rescan = caller.allowed_rescan(query.refresh);
    let (as_of, mut warning) = match host.dlq.refresh_catalogue(&queue, rescan).await {
        Ok(status) => (status.as_of, status.warning),
        Err(error) => (None, Some(error.to_string())),
    };
    // The broker's depths count every partner's messages, so a partner is not told them.
    let depths = if caller.partner.is_none() {
        Some(host.monitor.read(&queue).await?)
    } else {
        None
    };
    let stored = match read_stored_stats(&host.store, &queue, &caller).await {
        Ok(stored) => stored,
        Err(error) if depths.is_some() => {
            warning = Some(error.to_string());
            StoredStats::default()
        }
        Err(error) => return Err(error.into()),
    };

    let mut reply = reply_from_store(stored, &queue, &caller);
    reply.as_of = as_of.map(text::time);
    reply.warning = caller.visible_warning(warning);
    if let Some(depths) = depths {
        add_depths(&mut reply, depths, &queue);
        if query.history == Some(true) {
            reply.history = host.monitor.history(&queue);
        }
    }
    Ok(Json(reply))
}

/// The figures that come from the store. For a partner, they cover only its own tasks.
#[derive(Default)]
struct StoredStats {
    categories: Vec<(String, i64)>,
    trackers: BTreeMap<String, i64>,
    recent_failures: Vec<ListedLetter>,
}

async fn read_stored_stats(
    store: &Store,
    queue: &Queue,
    caller: &Caller,
) -> Result<StoredStats, StoreError> {
    let tracker_filter = TrackerFilter {
        queue: Some(queue.name.clone()),
        partner: caller.partner.clone(),
        ..TrackerFilter::default()
    };
    let letter_filter = Filter {
        partner: caller.partner.clone(),
        ..Filter::all(&queue.name)
    };
    let recent = Page::first(MAX_RECENT_FAILURES);
    let (categories, trackers, recent_failures) = tokio::try_join!(
        store.categories(&letter_filter),
        store.count_trackers(&tracker_filter),
        store.letters(&letter_filter, Order::Newest, recent)
    )?;
    Ok(StoredStats {
        categories,
        trackers,
        recent_failures,
    })
}

/// Builds a reply that has nothing from the broker. Its count of letters is the catalogue's.
fn reply_from_store(stored: StoredStats, queue: &Queue, caller: &Caller) -> StatsReply {
    let mut trackers = stored.trackers;
    for &status in store::State::VARIANTS.iter().chain(&[DOWNLOADED_STAGE]) {
        trackers.entry(status.to_owned()).or_default();
    }
    let letters = stored
        .categories
        .iter()
        .map(|(_, count)| *count as u32)
        .sum();
    StatsReply {
        dlq: QueueCounts {
            message_count: letters,
            consumer_count: 0,
            queue_name: queue.dead_letter_queue.clone(),
        },
        work: None,
        waiting: Vec::new(),
        to_archive: None,
        categories: stored.categories.into_iter().collect(),
        trackers,
        recent_failures: stored
            .recent_failures
            .into_iter()
            .map(|listed| listed_letter_reply(listed, caller))
            .collect(),
        history: Vec::new(),
        as_of: None,
        warning: None,
    }
}

fn add_depths(reply: &mut StatsReply, depths: Reading, queue: &Queue) {
    reply.dlq.message_count = depths.letters;
    reply.dlq.consumer_count = depths.letter_consumers;
    reply.work = Some(QueueCounts {
        message_count: depths.ready,
        consumer_count: depths.consumers,
        queue_name: queue.name.clone(),
    });
    reply.to_archive = Some(depths.to_archive);
    reply.waiting = depths.tiers;
}
