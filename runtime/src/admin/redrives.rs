//! The routes that start, watch and cancel redrive jobs.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathId, PathQueue},
    types::{Caller, RedriveReply, RedrivesReply, StartRedriveRequest},
};
use crate::{
    config::{Queue, Rate},
    dlq::Plan,
    host::Host,
    model::text,
    storage::store::Redrive,
};

const DEFAULT_RATE: Rate = Rate::per_second(50);
const DEFAULT_MAX_FAILURE_PERCENT: u32 = 20;

/// Starts a job that sends back the letters that match now. It sends a few at first, and more for
/// as long as they succeed.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/redrives",
    operation_id = "startRedrive",
    params(("queue" = String, Path)),
    request_body = Option<StartRedriveRequest>,
    responses((status = OK, body = RedriveReply))
)]
pub async fn start(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<StartRedriveRequest>,
) -> ApiResult<RedriveReply> {
    let plan = plan_redrive(&body, &queue, &caller)?;
    let id = host.dlq.start_redrive(&caller.name, &queue, plan).await?;
    let job = find_job(&host, &queue, &caller, &id).await?;
    Ok(Json(redrive_reply(&host, job).await?))
}

/// Lists the latest jobs: first those that are running, and then the newest.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/redrives",
    operation_id = "redrives",
    params(("queue" = String, Path)),
    responses((status = OK, body = RedrivesReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
) -> ApiResult<RedrivesReply> {
    let partner = caller.partner.as_deref();
    let mut redrives = Vec::new();
    for job in host.store.redrives(&queue.name, partner, None).await? {
        redrives.push(redrive_reply(&host, job).await?);
    }
    Ok(Json(RedrivesReply { redrives }))
}

/// Shows one job's progress.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/redrives/{id}",
    operation_id = "redrive",
    params(("queue" = String, Path), ("id" = String, Path)),
    responses((status = OK, body = RedriveReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    PathId(id): PathId,
) -> ApiResult<RedriveReply> {
    let job = find_job(&host, &queue, &caller, &id).await?;
    Ok(Json(redrive_reply(&host, job).await?))
}

/// Stops a job from sending any further batch. A job that has ended stays as it is.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/redrives/{id}/cancel",
    operation_id = "cancelRedrive",
    params(("queue" = String, Path), ("id" = String, Path)),
    responses((status = OK, body = RedriveReply))
)]
pub async fn cancel(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    PathId(id): PathId,
) -> ApiResult<RedriveReply> {
    let job = find_job(&host, &queue, &caller, &id).await?;
    host.dlq.cancel_redrive(&caller.name, &job).await?;
    let updated = find_job(&host, &queue, &caller, &id).await?;
    Ok(Json(redrive_reply(&host, updated).await?))
}

/// Checks a request, and fills in its defaults.
fn plan_redrive(
    request: &StartRedriveRequest,
    queue: &Queue,
    caller: &Caller,
) -> Result<Plan, ApiError> {
    let rate = match &request.rate {
        Some(rate) => rate
            .parse::<Rate>()
            .map_err(|hint| ApiError::invalid(format!("rate is wrong: {hint}")))?,
        None => DEFAULT_RATE,
    };
    let max_failure_percent = request
        .max_failure_percent
        .unwrap_or(DEFAULT_MAX_FAILURE_PERCENT);
    if max_failure_percent > 100 || request.max_messages == Some(0) {
        return Err(ApiError::invalid(
            "maxFailurePercent is at most 100, and maxMessages at least 1",
        ));
    }
    Ok(Plan {
        filter: request.filter.to_filter(queue, caller)?,
        selection: request.filter.describe(),
        max_letters: request.max_messages,
        rate,
        max_failure_percent,
    })
}

/// Finds a job that the caller may see.
async fn find_job(
    host: &Host,
    queue: &Queue,
    caller: &Caller,
    id: &str,
) -> Result<Redrive, ApiError> {
    let partner = caller.partner.as_deref();
    let mut found = host.store.redrives(&queue.name, partner, Some(id)).await?;
    found.pop().ok_or_else(|| {
        let message = format!("{} has no redrive \"{id}\"", queue.name);
        ApiError::not_found("unknown_redrive", message)
    })
}

async fn redrive_reply(host: &Host, job: Redrive) -> Result<RedriveReply, ApiError> {
    let counts = host.store.count_redriven(&job.id, 0).await?;
    let total = counts.total();
    let note = Some(job.note).filter(|note| !note.is_empty());
    let progress = format!(
        "{}: {} of {total} succeeded, {} failed again",
        job.state, counts.succeeded, counts.failed
    );
    let message = match &note {
        Some(note) => format!("{progress}; {note}"),
        None => progress,
    };
    Ok(RedriveReply {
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
        message,
    })
}
