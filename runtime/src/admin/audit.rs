//! The route that lists the audit log.

use std::sync::Arc;

use axum::{Json, extract::State};

use super::{
    ApiResult,
    extract::{Query, page, resolve_queue_name},
    types::{AuditEntry, AuditQuery, AuditReply},
};
use crate::{host::Host, model::text};

/// Lists every change, newest first.
#[utoipa::path(
    get,
    path = "/api/audit",
    params(AuditQuery),
    responses((status = OK, body = AuditReply))
)]
pub async fn audit(
    State(host): State<Arc<Host>>,
    Query(query): Query<AuditQuery>,
) -> ApiResult<AuditReply> {
    let queue = resolve_queue_name(&host, query.queue.as_deref())?;
    let page = page(query.limit, query.offset);
    let mut entries = Vec::new();
    for (at, change) in host.store.changes(queue.as_deref(), page).await? {
        entries.push(AuditEntry {
            at: text::time(at),
            actor: change.actor,
            action: change.action,
            queue: change.queue,
            count: change.count,
            detail: change.detail,
        });
    }
    Ok(Json(AuditReply { entries }))
}
