//! The routes that start, watch and cancel redrive jobs.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathId, PathQueue, Query},
    flow::{Holds, first_few},
    selection::{letter_of_group, parse_period, parse_preview},
    types::{
        Caller, RedriveOutcome, RedriveReply, RedrivesQuery, RedrivesReply, StartRedriveRequest,
    },
};
use crate::{
    config::{Queue, Rate},
    dlq::Plan,
    host::Host,
    model::text,
    storage::store::{Counts, JobState, Redrive, SubjectFilter},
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
    let plan = plan_redrive(&host, &body, &queue, &caller).await?;
    let id = host.dlq.start_redrive(&caller.name, &queue, plan).await?;
    let job = find_job(&host, &queue, &caller, &id).await?;
    Ok(Json(redrive_reply(&host, &queue, &caller, job).await?))
}

/// Lists the latest jobs: first those that are running, and then the newest.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/redrives",
    operation_id = "redrives",
    params(("queue" = String, Path), RedrivesQuery),
    responses((status = OK, body = RedrivesReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    Query(query): Query<RedrivesQuery>,
) -> ApiResult<RedrivesReply> {
    caller.partner_scope(query.partner.clone())?;
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let filter = SubjectFilter {
        partner: query.partner,
        task_type: query.task_type,
        since,
        until,
    };
    let partner = caller.partner.as_deref();
    let mut redrives = Vec::new();
    for job in host
        .store
        .redrives(&queue.name, partner, None, &filter)
        .await?
    {
        redrives.push(redrive_reply(&host, &queue, &caller, job).await?);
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
    Ok(Json(redrive_reply(&host, &queue, &caller, job).await?))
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
    Ok(Json(redrive_reply(&host, &queue, &caller, updated).await?))
}

/// Checks a request, and fills in its defaults.
async fn plan_redrive(
    host: &Host,
    request: &StartRedriveRequest,
    queue: &Arc<Queue>,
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
    let preview = parse_preview(request.preview.as_deref())?;
    let mut filter = request
        .filter
        .to_action_filter(host, queue, caller, preview.as_ref())
        .await?;
    // A group's letters have one partner. As that partner's job, this one keeps no other waiting.
    if let Some(letter) = letter_of_group(host, &filter).await {
        filter.partner = letter.partner;
    }
    Ok(Plan {
        selection: request.filter.describe(host, &filter).await,
        preview,
        filter,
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
    let mut found = host
        .store
        .redrives(&queue.name, partner, Some(id), &SubjectFilter::default())
        .await?;
    found.pop().ok_or_else(|| {
        let message = format!("{} has no redrive \"{id}\"", queue.name);
        ApiError::not_found("unknown_redrive", message)
    })
}

/// Says how a job has gone. A job can finish although each of its letters has failed again.
pub fn outcome_of(job: &Redrive, counts: &Counts) -> RedriveOutcome {
    match (job.state, counts.succeeded, counts.failed) {
        (JobState::Running, ..) => RedriveOutcome::Running,
        (JobState::Stopped, ..) => RedriveOutcome::Stopped,
        (JobState::Cancelled, ..) => RedriveOutcome::Cancelled,
        (JobState::Finished, 0, 0) => RedriveOutcome::NothingSent,
        (JobState::Finished, _, 0) => RedriveOutcome::Succeeded,
        (JobState::Finished, 0, _) => RedriveOutcome::Failed,
        (JobState::Finished, ..) => RedriveOutcome::PartlyFailed,
    }
}

pub fn describe_progress(job: &Redrive, counts: &Counts) -> String {
    let mut progress = format!(
        "{}: {} of {} succeeded, {} failed again",
        job.state,
        counts.succeeded,
        counts.total(),
        counts.failed
    );
    if counts.skipped > 0 {
        progress += &format!(", {} skipped", counts.skipped);
    }
    if !job.note.is_empty() {
        progress += &format!("; {}", job.note);
    }
    progress
}

/// Names the pauses and open breakers that keep a job's letters from running.
async fn holds_on(host: &Host, queue: &Queue, caller: &Caller, job: &Redrive) -> Vec<String> {
    let holds = Holds::read(host).await;
    let holds = holds.visible_on(&host.config.get(), queue, caller.partner.as_deref());
    let mut names = Vec::new();
    for subject in &job.about {
        // A letter with no partner is held by no partner's hold.
        let partner = subject.partner.as_deref().unwrap_or_default();
        names.extend(holds.overlapping(subject.route.as_deref(), Some(partner)));
    }
    names.sort();
    names.dedup();
    first_few(names)
}

async fn redrive_reply(
    host: &Host,
    queue: &Queue,
    caller: &Caller,
    mut job: Redrive,
) -> Result<RedriveReply, ApiError> {
    let counts = host.store.count_redriven(&job.id, 0).await?;
    if job.state == JobState::Running && job.note.is_empty() && counts.under_way > 0 {
        let holds = holds_on(host, queue, caller, &job).await;
        if !holds.is_empty() {
            job.note = format!("waiting for tasks that are held by {}", holds.join(", "));
        }
    }
    let message = describe_progress(&job, &counts);
    Ok(RedriveReply {
        outcome: Some(outcome_of(&job, &counts)),
        about: job.about,
        id: job.id,
        state: job.state,
        note: Some(job.note).filter(|note| !note.is_empty()),
        selection: job.selection,
        partner: job.partner,
        rate: job.rate.to_string(),
        max_failure_percent: job.max_failure_percent,
        total: counts.total(),
        counts,
        started_by: job.actor,
        started_at: text::time(job.created_at),
        message,
    })
}
