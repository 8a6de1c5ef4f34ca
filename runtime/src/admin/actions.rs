//! The routes that act on a dead-letter queue.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    ApiError, Reply,
    auth::Caller,
    extract::{Acting, Body, Id, Served},
};
use crate::{
    config::Queue,
    dlq::{ActionCounts, Actor, Outcome, Request},
    host::Host,
    model::text,
};

/// A caller about to act on a queue.
pub struct Operation {
    host: Arc<Host>,
    actor: Actor,
    queue: Arc<Queue>,
}

impl FromRequestParts<Arc<Host>> for Operation {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        let Served(queue) = Served::from_request_parts(parts, host).await?;
        let Acting(Caller { name, partner, .. }) = Acting::from_request_parts(parts, host).await?;
        Ok(Self {
            host: host.clone(),
            actor: Actor { name, partner },
            queue,
        })
    }
}

impl Operation {
    /// Runs as a task of its own, so that it ends and is audited even if the caller hangs up.
    async fn perform(self, request: Request) -> Result<Outcome, ApiError> {
        let (tasks, Self { host, actor, queue }) = (self.host.supervisor.tasks.clone(), self);
        let performed = tasks
            .spawn(async move { host.dlq.perform(&actor, &queue, request).await })
            .await;
        let mut outcome = performed.map_err(|error| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal",
                error.to_string(),
            )
        })?;
        let Some(mut error) = outcome.error.take().map(ApiError::from) else {
            return Ok(outcome);
        };
        if outcome.tally.retried + outcome.tally.archived > 0 {
            error.message = format!(
                "stopped after retrying {} and archiving {}: {}",
                outcome.tally.retried, outcome.tally.archived, error.message
            );
        }
        Err(error)
    }

    async fn retry(self, request: Request) -> Reply<Retried> {
        let outcome = self.perform(request).await?;
        let message = summary(
            format!("retried {}", letters(outcome.tally.retried)),
            &outcome,
        );
        Ok(Json(Retried {
            success: true,
            retried_count: outcome.tally.retried,
            message,
            missing: outcome.tally.missing,
        }))
    }
}

fn letters(count: u64) -> String {
    text::count(count, "letter", "letters")
}

fn summary(done: String, outcome: &Outcome) -> String {
    let missing = Some(outcome.tally.missing.len())
        .filter(|count| *count > 0)
        .map(|count| format!("{count} no longer in the queue"));
    let too_large = Some(outcome.tally.too_large)
        .filter(|count| *count > 0)
        .map(|count| format!("{count} too large to publish, and left there"));
    [Some(done), missing, too_large]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retried {
    success: bool,
    retried_count: u64,
    message: String,
    /// Ids that were no longer in the queue.
    missing: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryAll {
    /// Only so many of the oldest.
    max_messages: Option<u32>,
}

/// Retries what the queue holds now. Letters that fail again meanwhile are not taken twice.
#[utoipa::path(post, path = "/api/dlq/{queue}/retryAll", params(("queue" = String, Path)), request_body = Option<RetryAll>, responses((status = OK, body = Retried)))]
pub async fn retry_all(operation: Operation, Body(body): Body<RetryAll>) -> Reply<Retried> {
    operation
        .retry(Request::RetryAll {
            most: body.max_messages,
        })
        .await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryByPosition {
    start_position: u32,
    end_position: u32,
    /// If given, these must be the letters at those positions, or the answer is 409.
    ids: Option<Vec<String>>,
}

/// Retries the letters at these positions, from 0 and inclusive.
#[utoipa::path(post, path = "/api/dlq/{queue}/retryByPosition", params(("queue" = String, Path)), request_body = RetryByPosition, responses((status = OK, body = Retried)))]
pub async fn retry_by_position(
    operation: Operation,
    Body(body): Body<RetryByPosition>,
) -> Reply<Retried> {
    if body.end_position < body.start_position {
        return Err(ApiError::invalid("endPosition is before startPosition"));
    }
    operation
        .retry(Request::RetryPositions {
            start: body.start_position,
            end: body.end_position,
            ids: body.ids,
        })
        .await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryByHeader {
    header_name: String,
    /// Compared as text, so "3" matches 3.
    header_value: serde_json::Value,
    max_messages: Option<u32>,
}

/// Retries the letters that have this header.
#[utoipa::path(post, path = "/api/dlq/{queue}/retryByHeader", params(("queue" = String, Path)), request_body = RetryByHeader, responses((status = OK, body = Retried)))]
pub async fn retry_by_header(
    operation: Operation,
    Body(body): Body<RetryByHeader>,
) -> Reply<Retried> {
    operation
        .retry(Request::RetryByHeader {
            name: body.header_name,
            value: text::of_json(&body.header_value),
            most: body.max_messages,
        })
        .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ids {
    pub ids: Vec<String>,
}

/// Retries these letters.
#[utoipa::path(post, path = "/api/dlq/{queue}/retry", params(("queue" = String, Path)), request_body = Ids, responses((status = OK, body = Retried)))]
pub async fn retry(operation: Operation, Body(Ids { ids }): Body<Ids>) -> Reply<Retried> {
    operation.retry(Request::Retry { ids }).await
}

/// Exactly one of these.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Edit {
    /// The new body as JSON, which is sent as it is written.
    #[schema(value_type = Option<Value>)]
    task_info: Option<Box<RawValue>>,
    body_text: Option<String>,
    body_base64: Option<String>,
}

/// Retries one letter with another body, and archives the original.
#[utoipa::path(post, path = "/api/dlq/{queue}/messages/{id}/edit", params(("queue" = String, Path), ("id" = String, Path)), request_body = Edit, responses((status = OK, body = Retried)))]
pub async fn edit(operation: Operation, Id(id): Id, Body(edit): Body<Edit>) -> Reply<Retried> {
    let body = match (edit.task_info, edit.body_text, edit.body_base64) {
        (Some(json), None, None) => json.get().as_bytes().to_vec(),
        (None, Some(text), None) => text.into_bytes(),
        (None, None, Some(coded)) => BASE64_STANDARD
            .decode(coded)
            .map_err(|error| ApiError::invalid(format!("bodyBase64 is wrong: {error}")))?,
        _ => {
            return Err(ApiError::invalid(
                "give the new body as one of taskInfo, bodyText and bodyBase64",
            ));
        }
    };
    let unknown = super::letters::unknown(&operation.queue, &id);
    let reply = operation
        .retry(Request::Edit {
            id,
            body: body.into(),
        })
        .await?;
    if reply.missing.is_empty() {
        Ok(reply)
    } else {
        Err(unknown)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Archived {
    success: bool,
    archived_count: u64,
    message: String,
    missing: Vec<String>,
}

/// Writes these letters to archive files, and takes them out of the queue.
#[utoipa::path(post, path = "/api/dlq/{queue}/archive", params(("queue" = String, Path)), request_body = Ids, responses((status = OK, body = Archived)))]
pub async fn archive(operation: Operation, Body(Ids { ids }): Body<Ids>) -> Reply<Archived> {
    let outcome = operation.perform(Request::Archive { ids }).await?;
    let message = summary(
        format!("archived {}", letters(outcome.tally.archived)),
        &outcome,
    );
    Ok(Json(Archived {
        success: true,
        archived_count: outcome.tally.archived,
        message,
        missing: outcome.tally.missing,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Process {
    dry_run: Option<bool>,
    max_messages: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Processed {
    success: bool,
    dry_run: bool,
    retried_count: u64,
    archived_count: u64,
    kept_count: u64,
    /// How many letters of each category were looked at.
    categories: BTreeMap<String, u64>,
    /// And what was chosen for them.
    actions: BTreeMap<String, ActionCounts>,
    message: String,
}

/// Retries, archives or keeps each letter, as its category says.
#[utoipa::path(post, path = "/api/dlq/{queue}/process", params(("queue" = String, Path)), request_body = Option<Process>, responses((status = OK, body = Processed)))]
pub async fn process(operation: Operation, Body(body): Body<Process>) -> Reply<Processed> {
    let dry_run = body.dry_run.unwrap_or(false);
    let outcome = operation
        .perform(Request::Process {
            dry_run,
            most: body.max_messages,
        })
        .await?;
    let (retried_count, archived_count, kept_count) =
        (outcome.tally.retried, outcome.tally.archived, outcome.kept);
    let done = match dry_run {
        true => {
            format!("would retry {retried_count}, archive {archived_count} and keep {kept_count}")
        }
        false => {
            format!("retried {retried_count}, archived {archived_count} and kept {kept_count}")
        }
    };
    Ok(Json(Processed {
        success: true,
        dry_run,
        retried_count,
        archived_count,
        kept_count,
        message: summary(done, &outcome),
        categories: outcome
            .categories
            .iter()
            .map(|(name, counts)| (name.clone(), counts.retry + counts.archive + counts.keep))
            .collect(),
        actions: outcome.categories,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Purge {
    /// Must be true.
    confirm: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Purged {
    success: bool,
    purged_count: u64,
    message: String,
}

/// Deletes every letter, for good.
#[utoipa::path(delete, path = "/api/dlq/{queue}/purge", params(("queue" = String, Path)), request_body = Purge, responses((status = OK, body = Purged)))]
pub async fn purge(operation: Operation, Body(body): Body<Purge>) -> Reply<Purged> {
    if body.confirm != Some(true) {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "not_confirmed",
            "a purge deletes every letter for good; send {\"confirm\": true}",
        ));
    }
    let purged_count = operation.perform(Request::Purge).await?.purged;
    Ok(Json(Purged {
        success: true,
        purged_count,
        message: format!("purged {}", letters(purged_count)),
    }))
}

#[derive(Serialize, ToSchema)]
pub struct Rescanned {
    success: bool,
    message: String,
}

/// Reads the queue again, after a policy's delivery limit that stopped the scans has been removed.
#[utoipa::path(post, path = "/api/dlq/{queue}/rescan", params(("queue" = String, Path)), responses((status = OK, body = Rescanned)))]
pub async fn rescan(operation: Operation) -> Reply<Rescanned> {
    operation.perform(Request::ResumeScans).await?;
    Ok(Json(Rescanned {
        success: true,
        message: "scanned the queue; its automatic scans are on".to_owned(),
    }))
}
