//! The routes that search the archive, open its files and restore them.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, Uri},
};

use super::{
    ApiError, ApiResult, MAX_PAGE_SIZE,
    actions::retried_task_reply,
    extract::{ActingCaller, JsonBody, Query, find_queue, page, query_with_labels},
    letters::letter_reply,
    selection::{check_search, parse_period},
    types::{
        ArchiveFileQuery, ArchiveFileReply, ArchiveFilesReply, ArchiveQuery, ArchivedLetterReply,
        RestoreReply, RestoreRequest,
    },
};
use crate::{
    config::Queue,
    dlq::Restored,
    host::Host,
    model::text,
    storage::archive::search::{self, ArchiveFilter, ArchivedLetter},
    supervisor::off_thread,
};

/// Lists the archive's files, newest first. Each label is a parameter too, as `label.NAME`.
#[utoipa::path(
    get,
    path = "/api/archive",
    operation_id = "archiveFiles",
    params(ArchiveQuery),
    responses((status = OK, body = ArchiveFilesReply))
)]
pub async fn list(State(host): State<Arc<Host>>, uri: Uri) -> ApiResult<ArchiveFilesReply> {
    let (query, labels): (ArchiveQuery, _) = query_with_labels(&uri, |_| false)?;
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let config = host.config.get();
    let broker_name = |name: String| config.queue(&name).map_or(name, |queue| queue.name.clone());
    let filter = ArchiveFilter {
        queue: query.queue.map(broker_name),
        partner: query.partner,
        task_type: query.task_type,
        category: query.category,
        text: check_search(query.search)?,
        labels,
        since,
        until,
    };
    let limit = page(query.limit, None).limit as usize;
    let storage = host.archive.storage();
    let found = search::search(&storage, config, filter, query.after.as_deref(), limit)
        .await
        .map_err(unavailable)?;
    let warning = found.unreadable.first().map(|first| {
        let files = text::count(found.unreadable.len() as u64, "file", "files");
        format!("{files} could not be read, such as {first}")
    });
    Ok(Json(ArchiveFilesReply {
        files: found.letters.into_iter().map(file_reply).collect(),
        next: found.next,
        warning,
    }))
}

fn unavailable(error: std::io::Error) -> ApiError {
    let message = format!("the archive cannot be read: {error}");
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "archive_unavailable",
        message,
    )
}

fn file_reply(archived: ArchivedLetter) -> ArchiveFileReply {
    let letter = letter_reply(archived.entry);
    ArchiveFileReply {
        file: archived.file,
        archived_at: archived.archived_at.map(text::time),
        queue: archived.queue,
        task_type: letter.task_type,
        partner: letter.partner,
        category: letter.category,
        reason: letter.error_message,
        task_id: letter.task_id,
        labels: letter.labels,
    }
}

/// Shows one archive file as a letter.
#[utoipa::path(
    get,
    path = "/api/archive/file",
    operation_id = "archiveFile",
    params(ArchiveFileQuery),
    responses((status = OK, body = ArchivedLetterReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    Query(query): Query<ArchiveFileQuery>,
) -> ApiResult<ArchivedLetterReply> {
    let archived = read(&host, query.file).await?;
    Ok(Json(ArchivedLetterReply {
        file: archived.file,
        archived_at: archived.archived_at.map(text::time),
        queue: archived.queue,
        letter: letter_reply(archived.entry),
    }))
}

async fn read(host: &Host, name: String) -> Result<ArchivedLetter, ApiError> {
    let storage = host.archive.storage();
    let unknown = || {
        let message = format!(
            "this replica's archive has no file \"{name}\"; it may have been pruned, or be in \
             another replica's folder"
        );
        ApiError::not_found("unknown_file", message)
    };
    let file = storage.name_within(&name).ok_or_else(unknown)?;
    let bytes = storage
        .read(&file)
        .await
        .map_err(unavailable)?
        .ok_or_else(unknown)?;
    let config = host.config.get();
    off_thread(move || search::parse(&config, file, &bytes))
        .await
        .map_err(|cause| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_file", cause))
}

/// Publishes archived messages again, with their attempts reset. The files are kept. If any file is
/// missing or damaged, nothing is restored.
#[utoipa::path(
    post,
    path = "/api/archive/restore",
    request_body = RestoreRequest,
    responses((status = OK, body = RestoreReply))
)]
pub async fn restore(
    State(host): State<Arc<Host>>,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<RestoreRequest>,
) -> ApiResult<RestoreReply> {
    if !(1..=MAX_PAGE_SIZE as usize).contains(&body.files.len()) {
        return Err(ApiError::invalid(format!(
            "give from 1 to {MAX_PAGE_SIZE} files"
        )));
    }
    // A file that is named twice is restored once, and the oldest file goes first.
    let mut queues = BTreeMap::new();
    for name in body.files {
        let archived = read(&host, name).await?;
        let queue = destination(&host, &archived, body.queue.as_deref())?;
        queues.insert(archived.file, queue);
    }
    // In a task of its own, the restore finishes and is audited even if the caller hangs up.
    let tasks = host.supervisor.tasks.clone();
    let work = async move { restore_all(&host, &caller.name, queues, body.to_dlq).await };
    tasks.spawn(work).await.map_err(ApiError::internal)?
}

fn destination(
    host: &Host,
    archived: &ArchivedLetter,
    requested: Option<&str>,
) -> Result<Arc<Queue>, ApiError> {
    let file = &archived.file;
    let Some(name) = requested.or(archived.queue.as_deref()) else {
        return Err(ApiError::invalid(format!(
            "{file} names no queue; choose one with `queue`"
        )));
    };
    find_queue(host, name).map_err(|mut error| {
        error.message = format!("{file} cannot be restored: {}", error.message);
        error
    })
}

/// Each file is read again here, so that only one message at a time is in memory.
async fn restore_all(
    host: &Host,
    actor: &str,
    queues_by_file: BTreeMap<String, Arc<Queue>>,
    to_dlq: bool,
) -> ApiResult<RestoreReply> {
    let mut by_queue: BTreeMap<String, Restored> = BTreeMap::new();
    let publish_all = async {
        for (file, queue) in queues_by_file {
            let letter = read(host, file).await?.message;
            let restored = by_queue.entry(queue.name.clone()).or_default();
            host.dlq
                .restore(actor, &queue, &letter, to_dlq, restored)
                .await?;
        }
        Ok::<_, ApiError>(())
    };
    let result = publish_all.await;

    let mut count = 0;
    let mut tasks = Vec::new();
    for (queue, restored) in by_queue.iter().filter(|(_, done)| done.retried > 0) {
        host.dlq.audit_restore(actor, queue, to_dlq, restored).await;
        count += restored.retried;
        tasks.extend(restored.tasks.iter().map(retried_task_reply));
    }
    let messages = text::count(count, "message", "messages");
    if let Err(mut error) = result {
        error.message = format!("stopped after restoring {messages}: {}", error.message);
        return Err(error);
    }
    let place = if to_dlq { " as dead letters" } else { "" };
    Ok(Json(RestoreReply {
        success: true,
        restored_count: count,
        message: format!("restored {messages}{place}"),
        tasks,
    }))
}
