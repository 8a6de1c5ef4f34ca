//! Starting, watching and cancelling redrive jobs.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ApiError, Reply,
    auth::Caller,
    extract::{Acting, Body, Id, Served},
    selection::Selection,
};
use crate::{
    config::{Queue, Rate},
    dlq::Plan,
    host::Host,
    model::text,
    storage::store::{Counts, JobState, Redrive},
};

const RATE: Rate = Rate::per_second(50);
const MAX_FAILURE_PERCENT: u32 = 20;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StartRedrive {
    #[serde(default)]
    filter: Selection,
    /// Such as "50/s", which is the default.
    rate: Option<String>,
    /// It stops when more than this share of its latest letters fail again. 20 by default.
    max_failure_percent: Option<u32>,
    /// Only so many of the oldest.
    max_messages: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Redrive)]
pub struct RedriveReply {
    id: String,
    state: JobState,
    /// Why it stopped, or what is in its way.
    note: Option<String>,
    selection: String,
    partner: Option<String>,
    rate: String,
    max_failure_percent: u32,
    total: u64,
    #[serde(flatten)]
    counts: Counts,
    started_by: String,
    started_at: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
pub struct Redrives {
    redrives: Vec<RedriveReply>,
}

async fn described(host: &Host, job: Redrive) -> Result<RedriveReply, ApiError> {
    let counts = host.store.count_redriven(&job.id, 0).await?;
    let (total, note) = (
        counts.total(),
        Some(job.note).filter(|note| !note.is_empty()),
    );
    let progress = format!(
        "{}: {} of {total} succeeded, {} failed again",
        job.state, counts.succeeded, counts.failed
    );
    Ok(RedriveReply {
        message: [Some(&*progress), note.as_deref()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; "),
        id: job.id,
        state: job.state,
        note,
        selection: job.selection,
        partner: job.partner,
        rate: job.rate.to_string(),
        max_failure_percent: job.max_failure_percent,
        total,
        counts,
        started_by: job.actor,
        started_at: text::time(job.created_at),
    })
}

async fn find(host: &Host, queue: &Queue, caller: &Caller, id: &str) -> Result<Redrive, ApiError> {
    let found = host
        .store
        .redrives(&queue.name, caller.partner.as_deref(), Some(id))
        .await?
        .pop();
    found.ok_or_else(|| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "unknown_redrive",
            format!("{} has no redrive \"{id}\"", queue.name),
        )
    })
}

/// Starts a job that sends back the letters that match now: a few at first, and more for as long as they succeed.
#[utoipa::path(post, path = "/api/dlq/{queue}/redrives", operation_id = "startRedrive", params(("queue" = String, Path)), request_body = Option<StartRedrive>, responses((status = OK, body = RedriveReply)))]
pub async fn start(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Acting(caller): Acting,
    Body(body): Body<StartRedrive>,
) -> Reply<RedriveReply> {
    let rate = body
        .rate
        .map_or(Ok(RATE), |rate| rate.parse())
        .map_err(|hint| ApiError::invalid(format!("rate is wrong: {hint}")))?;
    let max_failure_percent = body.max_failure_percent.unwrap_or(MAX_FAILURE_PERCENT);
    if max_failure_percent > 100 || body.max_messages == Some(0) {
        return Err(ApiError::invalid(
            "maxFailurePercent is at most 100, and maxMessages at least 1",
        ));
    }
    let (filter, selection) = (body.filter.filter(&queue, &caller)?, body.filter.in_words());
    let plan = Plan {
        filter,
        selection,
        most: body.max_messages,
        rate,
        max_failure_percent,
    };
    let id = host.dlq.start_redrive(&caller.name, &queue, plan).await?;
    Ok(Json(
        described(&host, find(&host, &queue, &caller, &id).await?).await?,
    ))
}

/// The latest jobs: those that are running, and then the newest.
#[utoipa::path(get, path = "/api/dlq/{queue}/redrives", operation_id = "redrives", params(("queue" = String, Path)), responses((status = OK, body = Redrives)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Extension(caller): Extension<Caller>,
) -> Reply<Redrives> {
    let mut redrives = Vec::new();
    for job in host
        .store
        .redrives(&queue.name, caller.partner.as_deref(), None)
        .await?
    {
        redrives.push(described(&host, job).await?);
    }
    Ok(Json(Redrives { redrives }))
}

/// One job's progress.
#[utoipa::path(get, path = "/api/dlq/{queue}/redrives/{id}", operation_id = "redrive", params(("queue" = String, Path), ("id" = String, Path)), responses((status = OK, body = RedriveReply)))]
pub async fn show(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
) -> Reply<RedriveReply> {
    Ok(Json(
        described(&host, find(&host, &queue, &caller, &id).await?).await?,
    ))
}

/// Sends no further batch. A job that has ended stays as it is.
#[utoipa::path(post, path = "/api/dlq/{queue}/redrives/{id}/cancel", operation_id = "cancelRedrive", params(("queue" = String, Path), ("id" = String, Path)), responses((status = OK, body = RedriveReply)))]
pub async fn cancel(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Acting(caller): Acting,
    Id(id): Id,
) -> Reply<RedriveReply> {
    host.dlq
        .cancel_redrive(&caller.name, &find(&host, &queue, &caller, &id).await?)
        .await?;
    Ok(Json(
        described(&host, find(&host, &queue, &caller, &id).await?).await?,
    ))
}
