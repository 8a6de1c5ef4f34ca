//! The routes from which a dead letter is replayed: its recording, and its whole body.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};

use super::{
    ApiError,
    extract::{PathId, PathQueue},
    letters::{find_letter, unknown_letter},
    types::Caller,
};
use crate::{
    config::{Config, Role},
    history,
    host::Host,
    letters::{Letter, base_of},
};

/// Returns the recording of a letter's last run. It can hold data that the letter does not, so only
/// an admin or the partner that owns the plugin may read it.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/messages/{id}/recording",
    params(("queue" = String, Path), ("id" = String, Path)),
    responses((status = OK, body = Object, description = "docs/replaying.md describes the format."))
)]
pub async fn recording(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    PathId(id): PathId,
) -> Result<Response, ApiError> {
    let letter = find_letter(&host, &queue, &caller, &id).await?.entry.letter;
    let config = host.config.get();
    let refusal = || {
        ApiError::forbidden(format!(
            "{} may not read this recording; only an admin or the plugin's owner may",
            caller.name
        ))
    };
    let owner_of = |plugin: &str| config.plugins.get(plugin)?.owner.as_deref();
    let may_read = |owner: Option<&str>| {
        caller.role == Role::Admin || (owner.is_some() && owner == caller.partner.as_deref())
    };
    // A letter that no plugin failed has no recording, and anyone who can see it may be told so.
    if letter
        .plugin
        .as_ref()
        .is_some_and(|plugin| !may_read(owner_of(plugin)))
    {
        return Err(refusal());
    }
    host.history.flush().await;
    let Some(stored) = host
        .store
        .recording(&queue.name, base_of(&letter.id))
        .await?
    else {
        return Err(no_recording(&config, &letter));
    };
    // A producer can write a letter's headers, and a plugin can have had another owner.
    if !may_read(owner_of(&stored.plugin)) || !may_read(stored.owner.as_deref()) {
        return Err(refusal());
    }
    let json = history::unpack(stored).await.map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

fn no_recording(config: &Config, letter: &Letter) -> ApiError {
    let plugin = letter.plugin.as_ref();
    let why = match plugin.map(|name| config.plugins.get(name)) {
        None => "no plugin failed it".to_owned(),
        Some(Some(plugin)) if !plugin.record => format!("plugins.{}.record is false", plugin.name),
        Some(_) => "it failed before its plugin ran, or before the host kept recordings, or the \
                    store has not got it"
            .to_owned(),
    };
    let message = format!(
        "letter {} has no recording, because {why}; `wharfage plugin run` can run its body",
        letter.id
    );
    ApiError::not_found("no_recording", message)
}

/// Returns a letter's whole body, decompressed. For a body of over 64 KiB this scans the queue.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/messages/{id}/body",
    params(("queue" = String, Path), ("id" = String, Path)),
    responses((status = OK, body = Vec<u8>, content_type = "application/octet-stream"))
)]
pub async fn body(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    PathId(id): PathId,
) -> Result<Response, ApiError> {
    let entry = find_letter(&host, &queue, &caller, &id).await?.entry;
    let body = host
        .dlq
        .whole_body(&queue, &entry, &host.supervisor.tasks)
        .await?;
    let body = body.ok_or_else(|| unknown_letter(&queue, &id))?;
    // A producer chose these bytes, so a browser must not show them as a page.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, body).into_response())
}
