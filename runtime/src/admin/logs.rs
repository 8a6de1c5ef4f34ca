//! The route that lists what plugins have recently logged on this replica.

use axum::{Extension, Json};

use super::{
    ApiResult,
    extract::{Query, page},
    types::{Caller, LogLine, LogsQuery, LogsReply},
};
use crate::{
    model::text,
    telemetry::recent::{self, Line},
};

/// Lists the latest lines of each partner's tasks, newest first.
#[utoipa::path(
    get,
    path = "/api/logs",
    operation_id = "logs",
    params(LogsQuery),
    responses((status = OK, body = LogsReply))
)]
pub async fn list(
    Extension(caller): Extension<Caller>,
    Query(mut query): Query<LogsQuery>,
) -> ApiResult<LogsReply> {
    query.partner = caller.partner_scope(query.partner.take())?;
    let page = page(query.limit, query.offset);
    let matching = recent::lines(|line| is_match(&query, line));
    let total = matching.len();
    let lines = matching
        .into_iter()
        .skip(page.offset as usize)
        .take(page.limit as usize)
        .map(log_line)
        .collect();
    Ok(Json(LogsReply { lines, total }))
}

fn is_match(query: &LogsQuery, line: &Line) -> bool {
    (query.partner.is_none() || query.partner == line.partner)
        && query
            .plugin
            .as_ref()
            .is_none_or(|name| *name == line.plugin)
        && query.task.as_ref().is_none_or(|id| *id == line.task)
}

fn log_line(line: Line) -> LogLine {
    LogLine {
        at: text::time(line.at),
        level: line.level.to_owned(),
        plugin: line.plugin,
        partner: line.partner,
        task: line.task,
        text: line.text,
    }
}
