//! The route that lists the audit log.

use std::sync::Arc;

use axum::{Json, extract::State};

use super::{
    ApiResult,
    extract::{Query, page, resolve_queue_name},
    selection::{check_search, parse_period},
    types::{AuditEntry, AuditQuery, AuditReply},
};
use crate::{
    host::Host,
    model::text,
    storage::store::{AuditFilter, Change, SubjectFilter},
};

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
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let filter = AuditFilter {
        queue: resolve_queue_name(&host, query.queue.as_deref())?,
        text: check_search(query.search)?,
        subject: SubjectFilter {
            partner: query.partner,
            task_type: query.task_type,
            since,
            until,
        },
    };
    let page = page(query.limit, query.offset);
    let mut entries = Vec::new();
    for (at, change) in host.store.changes(&filter, page).await? {
        entries.push(AuditEntry {
            at: text::time(at),
            summary: summary(&change),
            about: change.about,
            actor: change.actor,
            action: change.action,
            queue: change.queue,
            count: change.count,
            detail: change.detail,
        });
    }
    Ok(Json(AuditReply { entries }))
}

/// Some changes are stored without a summary, as are all those that older hosts have made.
fn summary(change: &Change) -> String {
    if !change.summary.is_empty() {
        return change.summary.clone();
    }
    let (verb, singular, plural) = match change.action.as_str() {
        "retry" | "retryAll" | "retryByPosition" | "retryByHeader" => {
            ("retried", "letter", "letters")
        }
        "archive" | "archiveAll" => ("archived", "letter", "letters"),
        "edit" => ("edited and retried", "letter", "letters"),
        "purge" => ("purged", "letter", "letters"),
        "restore" => ("restored", "archived message", "archived messages"),
        "prune" => ("deleted", "archive file", "archive files"),
        "importTrackers" => ("imported", "tracker", "trackers"),
        "resetTrackers" => ("reset", "tracker", "trackers"),
        action => return format!("{action} {}", change.detail).trim_end().to_owned(),
    };
    format!("{verb} {}", text::count(change.count, singular, plural))
}
