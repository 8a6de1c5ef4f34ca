//! The routes that act on a dead-letter queue.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathId, PathQueue},
    letters::unknown_letter,
    selection::parse_preview,
    types::{
        ArchiveAllRequest, ArchiveReply, Caller, EditRequest, IdsRequest, ProcessReply,
        ProcessRequest, PurgeReply, PurgeRequest, RescanReply, RetriedTaskReply, RetryAllRequest,
        RetryByHeaderRequest, RetryByPositionRequest, RetryReply, Selection,
    },
};
use crate::{
    config::Queue,
    dlq::{Actor, MatchingLetters, Outcome, Request},
    history::RetriedTask,
    host::Host,
    model::text,
};

/// What every action needs: who is acting, and on which queue.
pub struct ActionContext {
    host: Arc<Host>,
    caller: Caller,
    queue: Arc<Queue>,
}

impl FromRequestParts<Arc<Host>> for ActionContext {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        let PathQueue(queue) = PathQueue::from_request_parts(parts, host).await?;
        let ActingCaller(caller) = ActingCaller::from_request_parts(parts, host).await?;
        Ok(Self {
            host: host.clone(),
            caller,
            queue,
        })
    }
}

impl ActionContext {
    /// Performs the request in a task of its own, so that it finishes and is audited even if the
    /// caller hangs up.
    async fn perform(self, request: Request) -> Result<Outcome, ApiError> {
        let Self {
            host,
            caller,
            queue,
        } = self;
        let actor = Actor {
            name: caller.name,
            partner: caller.partner,
        };
        let tasks = host.supervisor.tasks.clone();
        let task = tasks.spawn(async move { host.dlq.perform(&actor, &queue, request).await });
        let mut outcome = task.await.map_err(ApiError::internal)?;
        let Some(error) = outcome.error.take() else {
            return Ok(outcome);
        };
        let mut error = ApiError::from(error);
        if outcome.results.retried + outcome.results.archived > 0 {
            error.message = format!(
                "stopped after retrying {} and archiving {}: {}",
                outcome.results.retried, outcome.results.archived, error.message
            );
        }
        Err(error)
    }

    /// Performs a request that retries letters, and builds its reply.
    async fn retry(self, request: Request) -> ApiResult<RetryReply> {
        let outcome = self.perform(request).await?;
        let done = format!("retried {}", count_letters(outcome.results.retried));
        Ok(Json(RetryReply {
            tasks: outcome
                .results
                .tasks
                .iter()
                .map(retried_task_reply)
                .collect(),
            success: true,
            retried_count: outcome.results.retried,
            message: summarize(done, &outcome),
            missing: outcome.results.missing,
        }))
    }

    /// Performs a request that archives letters, and builds its reply.
    async fn archive(self, request: Request) -> ApiResult<ArchiveReply> {
        let outcome = self.perform(request).await?;
        let done = format!("archived {}", count_letters(outcome.results.archived));
        Ok(Json(ArchiveReply {
            success: true,
            archived_count: outcome.results.archived,
            message: summarize(done, &outcome),
            missing: outcome.results.missing,
        }))
    }

    async fn matching(
        &self,
        selection: &Selection,
        max_letters: Option<u32>,
        preview: Option<&str>,
    ) -> Result<MatchingLetters, ApiError> {
        // This is what a script sends when its variable is not set.
        if selection
            .search
            .as_deref()
            .is_some_and(|text| text.trim().is_empty())
        {
            return Err(ApiError::invalid(
                "`search` is empty, so it would match every letter",
            ));
        }
        let preview = parse_preview(preview)?;
        let filter = selection
            .to_action_filter(&self.host, &self.queue, &self.caller, preview.as_ref())
            .await?;
        let description = selection.describe(&self.host, &filter).await;
        Ok(MatchingLetters {
            description: (!selection.is_everything()).then_some(description),
            preview,
            filter,
            max_letters,
        })
    }
}

pub fn retried_task_reply(task: &RetriedTask) -> RetriedTaskReply {
    RetriedTaskReply {
        id: task.id.clone(),
        partner: task.partner.clone(),
        letter_id: task.letter_id.clone(),
        retried_at: text::time(task.at),
    }
}

fn count_letters(count: u64) -> String {
    text::count(count, "letter", "letters")
}

/// Says what was done, and then which letters it could not be done to.
fn summarize(done: String, outcome: &Outcome) -> String {
    let mut parts = vec![done];
    let missing = outcome.results.missing.len();
    if missing > 0 {
        parts.push(format!("{missing} no longer in the queue"));
    }
    let too_large = outcome.results.too_large;
    if too_large > 0 {
        parts.push(format!("{too_large} too large to publish, and left there"));
    }
    parts.join("; ")
}

/// Retries the letters that the queue holds now. A letter that fails again meanwhile is not retried
/// twice.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/retryAll",
    params(("queue" = String, Path)),
    request_body = Option<RetryAllRequest>,
    responses((status = OK, body = RetryReply))
)]
pub async fn retry_all(
    context: ActionContext,
    JsonBody(body): JsonBody<RetryAllRequest>,
) -> ApiResult<RetryReply> {
    let max_letters = body.max_messages;
    let preview = body.preview.as_deref();
    let request = if body.filter.is_everything() && preview.is_none() {
        Request::RetryAll { max_letters }
    } else {
        Request::RetryMatching(context.matching(&body.filter, max_letters, preview).await?)
    };
    context.retry(request).await
}

/// Retries the letters at these positions. Positions start at 0, and the range is inclusive.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/retryByPosition",
    params(("queue" = String, Path)),
    request_body = RetryByPositionRequest,
    responses((status = OK, body = RetryReply))
)]
pub async fn retry_by_position(
    context: ActionContext,
    JsonBody(body): JsonBody<RetryByPositionRequest>,
) -> ApiResult<RetryReply> {
    if body.end_position < body.start_position {
        return Err(ApiError::invalid("endPosition is before startPosition"));
    }
    let request = Request::RetryPositions {
        start: body.start_position,
        end: body.end_position,
        ids: body.ids,
    };
    context.retry(request).await
}

/// Retries the letters that have this header.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/retryByHeader",
    params(("queue" = String, Path)),
    request_body = RetryByHeaderRequest,
    responses((status = OK, body = RetryReply))
)]
pub async fn retry_by_header(
    context: ActionContext,
    JsonBody(body): JsonBody<RetryByHeaderRequest>,
) -> ApiResult<RetryReply> {
    let request = Request::RetryByHeader {
        name: body.header_name,
        value: text::of_json(&body.header_value),
        max_letters: body.max_messages,
    };
    context.retry(request).await
}

/// Retries these letters.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/retry",
    params(("queue" = String, Path)),
    request_body = IdsRequest,
    responses((status = OK, body = RetryReply))
)]
pub async fn retry(
    context: ActionContext,
    JsonBody(body): JsonBody<IdsRequest>,
) -> ApiResult<RetryReply> {
    context.retry(Request::Retry { ids: body.ids }).await
}

/// Retries one letter with another body, and archives the original.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/messages/{id}/edit",
    params(("queue" = String, Path), ("id" = String, Path)),
    request_body = EditRequest,
    responses((status = OK, body = RetryReply))
)]
pub async fn edit(
    context: ActionContext,
    PathId(id): PathId,
    JsonBody(body): JsonBody<EditRequest>,
) -> ApiResult<RetryReply> {
    let queue = context.queue.clone();
    let request = Request::Edit {
        id: id.clone(),
        body: edited_body(body)?.into(),
    };
    let reply = context.retry(request).await?;
    if !reply.missing.is_empty() {
        return Err(unknown_letter(&queue, &id));
    }
    Ok(reply)
}

fn edited_body(edit: EditRequest) -> Result<Vec<u8>, ApiError> {
    match (edit.task_info, edit.body_text, edit.body_base64) {
        (Some(json), None, None) => Ok(json.get().as_bytes().to_vec()),
        (None, Some(text), None) => Ok(text.into_bytes()),
        (None, None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|error| ApiError::invalid(format!("bodyBase64 is wrong: {error}"))),
        _ => Err(ApiError::invalid(
            "give the new body as one of taskInfo, bodyText and bodyBase64",
        )),
    }
}

/// Writes these letters to archive files, and takes them out of the queue.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/archive",
    params(("queue" = String, Path)),
    request_body = IdsRequest,
    responses((status = OK, body = ArchiveReply))
)]
pub async fn archive(
    context: ActionContext,
    JsonBody(body): JsonBody<IdsRequest>,
) -> ApiResult<ArchiveReply> {
    context.archive(Request::Archive { ids: body.ids }).await
}

/// Writes the letters that match a filter to archive files, and takes them out of the queue.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/archiveAll",
    params(("queue" = String, Path)),
    request_body = ArchiveAllRequest,
    responses((status = OK, body = ArchiveReply))
)]
pub async fn archive_all(
    context: ActionContext,
    JsonBody(body): JsonBody<ArchiveAllRequest>,
) -> ApiResult<ArchiveReply> {
    let matching = context
        .matching(&body.filter, body.max_messages, body.preview.as_deref())
        .await?;
    context.archive(Request::ArchiveMatching(matching)).await
}

/// Retries, archives or keeps each letter, as its category says.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/process",
    params(("queue" = String, Path)),
    request_body = Option<ProcessRequest>,
    responses((status = OK, body = ProcessReply))
)]
pub async fn process(
    context: ActionContext,
    JsonBody(body): JsonBody<ProcessRequest>,
) -> ApiResult<ProcessReply> {
    let dry_run = body.dry_run.unwrap_or(false);
    let request = Request::Process {
        dry_run,
        max_letters: body.max_messages,
        preview: parse_preview(body.preview.as_deref())?,
    };
    let outcome = context.perform(request).await?;

    let retried_count = outcome.results.retried;
    let archived_count = outcome.results.archived;
    let kept_count = outcome.kept;
    let done = if dry_run {
        format!("would retry {retried_count}, archive {archived_count} and keep {kept_count}")
    } else {
        format!("retried {retried_count}, archived {archived_count} and kept {kept_count}")
    };
    let mut categories = BTreeMap::new();
    for (name, counts) in &outcome.categories {
        categories.insert(name.clone(), counts.retry + counts.archive + counts.keep);
    }
    Ok(Json(ProcessReply {
        success: true,
        dry_run,
        retried_count,
        archived_count,
        kept_count,
        message: summarize(done, &outcome),
        categories,
        actions: outcome.categories,
        preview: outcome.preview.map(|preview| preview.to_string()),
    }))
}

/// Deletes every letter, for good.
#[utoipa::path(
    delete,
    path = "/api/dlq/{queue}/purge",
    params(("queue" = String, Path)),
    request_body = PurgeRequest,
    responses((status = OK, body = PurgeReply))
)]
pub async fn purge(
    context: ActionContext,
    JsonBody(body): JsonBody<PurgeRequest>,
) -> ApiResult<PurgeReply> {
    if body.confirm != Some(true) {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "not_confirmed",
            "a purge deletes every letter for good; send {\"confirm\": true}",
        ));
    }
    let preview = parse_preview(body.preview.as_deref())?;
    let purged_count = context.perform(Request::Purge(preview)).await?.purged;
    Ok(Json(PurgeReply {
        success: true,
        purged_count,
        message: format!("purged {}", count_letters(purged_count)),
    }))
}

/// Resumes the scans that a policy's delivery limit stopped. Remove the limit first.
#[utoipa::path(
    post,
    path = "/api/dlq/{queue}/rescan",
    params(("queue" = String, Path)),
    responses((status = OK, body = RescanReply))
)]
pub async fn rescan(context: ActionContext) -> ApiResult<RescanReply> {
    context.perform(Request::ResumeScans).await?;
    Ok(Json(RescanReply {
        success: true,
        message: "scanned the queue; its automatic scans are on".to_owned(),
    }))
}
