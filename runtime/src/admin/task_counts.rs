//! The routes that count a queue's waiting tasks, and its deliveries by minute.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{PathQueue, Query},
    selection::parse_period,
    tasks::{gaps, recorded_tasks},
    types::{
        Caller, CountsQuery, CountsReply, MinuteReply, PartnerQuery, WaitingGroupReply,
        WaitingReply,
    },
};
use crate::{
    host::Host,
    model::{DAY_MS, HOUR_MS, MINUTE_MS, now_ms, text},
    storage::store::{CountFilter, MinuteCount},
    telemetry::metrics::DeliveryOutcome,
};

/// This is enough for every minute of the default `history.keep`.
const MAX_ENTRIES: u32 = 25_000;

/// Counts the tasks that are scheduled, retrying or held, by partner and reason.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/waiting",
    params(("queue" = String, Path), PartnerQuery),
    responses((status = OK, body = WaitingReply))
)]
pub async fn waiting(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    Query(query): Query<PartnerQuery>,
) -> ApiResult<WaitingReply> {
    let partner = caller.partner_scope(query.partner)?;
    host.history.flush().await;
    let now = now_ms();
    let groups = host
        .store
        .waiting_tasks(&queue.name, partner.as_deref(), now - MINUTE_MS);
    let waiting: Vec<_> = groups
        .await?
        .into_iter()
        .map(|group| WaitingGroupReply {
            partner: group.partner,
            state: group.reason.state(),
            wait_reason: group.reason,
            count: group.count,
            overdue: group.overdue,
            since: text::time(group.since),
            next_run_at: group.next_run_at.map(text::time),
        })
        .collect();
    Ok(Json(WaitingReply {
        total: waiting.iter().map(|group| group.count).sum(),
        waiting,
        record: recorded_tasks(&queue).to_string(),
        gaps: gaps(&host, &queue, &caller, Some(now - DAY_MS), None).await?,
    }))
}

/// Counts deliveries by minute and outcome, over all replicas. Other replicas' latest five seconds
/// may be missing.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/counts",
    params(("queue" = String, Path), CountsQuery),
    responses((status = OK, body = CountsReply))
)]
pub async fn counts(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    Query(query): Query<CountsQuery>,
) -> ApiResult<CountsReply> {
    let partner = caller.partner_scope(query.partner)?;
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let until = until.unwrap_or_else(now_ms);
    let since = since.unwrap_or(until.saturating_sub(HOUR_MS));
    let filter = CountFilter {
        queue: &queue.name,
        since: since.saturating_sub(since.rem_euclid(MINUTE_MS)),
        until,
        partner: partner.as_deref(),
        route: query.route.as_deref(),
        by: query.by,
    };
    host.history.write_counts().await;
    let minutes = host.store.counts(&filter, MAX_ENTRIES + 1).await?;
    if minutes.len() > MAX_ENTRIES as usize {
        return Err(ApiError::invalid(format!(
            "that is more than {MAX_ENTRIES} entries; ask for a shorter period"
        )));
    }
    Ok(Json(CountsReply {
        minutes: minutes.into_iter().map(minute_reply).collect(),
        gaps: gaps(&host, &queue, &caller, Some(since), Some(until)).await?,
    }))
}

fn minute_reply(minute: MinuteCount) -> MinuteReply {
    let count = |outcome: DeliveryOutcome| minute.counts[outcome as usize];
    MinuteReply {
        at: text::time(minute.at),
        done: count(DeliveryOutcome::Done),
        skipped: count(DeliveryOutcome::Skipped),
        duplicate: count(DeliveryOutcome::Duplicate),
        forwarded: count(DeliveryOutcome::Forwarded),
        held: count(DeliveryOutcome::Held),
        retried: count(DeliveryOutcome::Retried),
        dead_lettered: count(DeliveryOutcome::DeadLettered),
        archived: count(DeliveryOutcome::Archived),
        partner: minute.partner,
        route: minute.route,
    }
}
