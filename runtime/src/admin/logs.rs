//! What plugins have lately logged on this replica.

use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    auth::Caller,
    extract::{Query, page},
};
use crate::{
    model::text,
    telemetry::{recent, recent::Line},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogsQuery {
    partner: Option<String>,
    plugin: Option<String>,
    /// A task's id.
    task: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Logs {
    lines: Vec<LogLine>,
    total: usize,
}

#[derive(Serialize, ToSchema)]
struct LogLine {
    at: String,
    level: &'static str,
    plugin: String,
    partner: Option<String>,
    task: String,
    text: String,
}

/// The latest lines of each partner's tasks, newest first.
#[utoipa::path(get, path = "/api/logs", operation_id = "logs", params(LogsQuery), responses((status = OK, body = Logs)))]
pub async fn list(
    Extension(caller): Extension<Caller>,
    Query(query): Query<LogsQuery>,
) -> Reply<Logs> {
    let (partner, page) = (
        caller.scope(query.partner)?,
        page(query.limit, query.offset),
    );
    let found = recent::lines(|line| {
        (partner.is_none() || line.partner == partner)
            && query
                .plugin
                .as_ref()
                .is_none_or(|plugin| *plugin == line.plugin)
            && query.task.as_ref().is_none_or(|task| *task == line.task)
    });
    let shown = |Line {
                     at,
                     level,
                     plugin,
                     partner,
                     task,
                     text,
                 }| LogLine {
        at: text::time(at),
        level,
        plugin,
        partner,
        task,
        text,
    };
    let total = found.len();
    Ok(Json(Logs {
        lines: found
            .into_iter()
            .skip(page.offset as usize)
            .take(page.limit as usize)
            .map(shown)
            .collect(),
        total,
    }))
}
