//! The audit log.

use std::sync::Arc;

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    extract::{Query, page, served},
};
use crate::{host::Host, model::text, storage::store::Change};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    queue: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Audit {
    entries: Vec<AuditEntry>,
}

#[derive(Serialize, ToSchema)]
struct AuditEntry {
    at: String,
    actor: String,
    action: String,
    queue: Option<String>,
    count: u64,
    detail: String,
}

/// Every change, newest first.
#[utoipa::path(get, path = "/api/audit", params(AuditQuery), responses((status = OK, body = Audit)))]
pub async fn audit(State(host): State<Arc<Host>>, Query(query): Query<AuditQuery>) -> Reply<Audit> {
    let queue = query.queue.map(|name| served(&host, &name)).transpose()?;
    let changes = host
        .store
        .changes(
            queue.as_ref().map(|queue| &*queue.name),
            page(query.limit, query.offset),
        )
        .await?;
    let entry = |(
        at,
        Change {
            actor,
            action,
            queue,
            count,
            detail,
        },
    )| AuditEntry {
        at: text::time(at),
        actor,
        action,
        queue,
        count,
        detail,
    };
    Ok(Json(Audit {
        entries: changes.into_iter().map(entry).collect(),
    }))
}
