//! The route that groups dead letters by the way in which they failed.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::Uri};

use super::{
    ApiResult,
    extract::{PathQueue, page, query_with_labels},
    letters::{letter_reply, time_if_known},
    types::{Caller, GroupReply, GroupsQuery, GroupsReply, ReasonReply, Selection},
};
use crate::{
    host::Host,
    letters::group,
    model::{now_ms, search::SearchMode, text},
    storage::store::Group,
};

const MAX_REASONS: usize = 5;

/// Lists failure groups, largest first.
#[utoipa::path(
    get,
    path = "/api/dlq/{queue}/groups",
    operation_id = "groups",
    params(("queue" = String, Path), GroupsQuery),
    responses((status = OK, body = GroupsReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<GroupsReply> {
    let (query, labels): (GroupsQuery, _) = query_with_labels(&uri, |_| false)?;
    let selection = Selection::from((&query, labels));
    let filter = selection.to_shown_filter(&host, &queue, &caller).await?;
    let by_words = filter.search_mode == SearchMode::Words;
    let rescan = caller.allowed_rescan(query.refresh);
    let status = host.dlq.refresh_catalogue(&queue, rescan).await?;
    let page = page(query.limit, query.offset);
    let groups = host.store.groups(&filter, page, now_ms()).await?;
    Ok(Json(GroupsReply {
        groups: groups.into_iter().map(group_reply).collect(),
        total: host.store.count_groups(&filter).await?,
        by_words,
        as_of: status.as_of.map(text::time),
        warning: caller.visible_warning(status.warning),
    }))
}

fn group_reply(stored: Group) -> GroupReply {
    let letter = stored.latest.letter.clone();
    let [.., hour_before, last_hour] = stored.hourly;
    let commonest = stored.reasons.iter().take(MAX_REASONS).cloned();
    GroupReply {
        id: stored.id,
        name: group::name(&letter),
        reasons: commonest
            .map(|(pattern, count)| ReasonReply { pattern, count })
            .collect(),
        reason_count: stored.reasons.len(),
        sampled: stored.reasons.iter().map(|(_, count)| count).sum(),
        count: stored.count,
        pattern: group::pattern(&letter.reason),
        task_type: letter.task_type,
        partner: letter.partner,
        plugin: letter.plugin,
        category: letter.category,
        code: letter.code,
        first_seen: time_if_known(stored.first_failed_at),
        last_seen: time_if_known(letter.failed_at),
        trend: trend(hour_before, last_hour).to_owned(),
        hourly: stored.hourly.to_vec(),
        example: letter_reply(stored.latest),
    }
}

/// Compares the failures of two hours. A change of up to a quarter counts as steady.
fn trend(hour_before: i64, last_hour: i64) -> &'static str {
    if last_hour == 0 {
        "quiet"
    } else if 4 * (last_hour - hour_before).abs() <= hour_before {
        "steady"
    } else if last_hour > hour_before {
        "rising"
    } else {
        "falling"
    }
}
