//! Dead letters by the way in which they failed.

use std::{cmp::Ordering, sync::Arc};

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    auth::Caller,
    extract::{Query, Served, page},
    letters::LetterReply,
    selection::choosing,
};
use crate::{
    host::Host,
    letters::group,
    model::{now_ms, text},
    storage::store::Group,
};

choosing! {
    #[derive(Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct GroupsQuery {
        limit: Option<u32>,
        offset: Option<u32>,
        /// Scan the queue first.
        refresh: Option<bool>,
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Groups {
    groups: Vec<GroupReply>,
    as_of: Option<String>,
    warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Group)]
struct GroupReply {
    id: String,
    count: i64,
    task_type: Option<String>,
    partner: Option<String>,
    plugin: Option<String>,
    category: String,
    code: Option<String>,
    /// The example's reason, with `#` for its ids and numbers.
    pattern: String,
    first_seen: Option<String>,
    last_seen: Option<String>,
    /// `rising`, `steady`, `falling` or `quiet`: the last hour against the one before.
    trend: &'static str,
    /// How many of its letters failed in each of the last 24 hours, the latest last.
    hourly: Vec<i64>,
    /// The latest.
    example: LetterReply,
}

impl From<Group> for GroupReply {
    fn from(
        Group {
            id,
            count,
            first_failed_at,
            latest,
            hourly,
        }: Group,
    ) -> Self {
        let (letter, [.., before, last]) = (latest.letter.clone(), hourly);
        let time = |at: i64| (at > 0).then(|| text::time(at));
        Self {
            id,
            count,
            pattern: group::pattern(&letter.reason),
            task_type: letter.task_type,
            partner: letter.partner,
            plugin: letter.plugin,
            category: letter.category,
            code: letter.code,
            first_seen: time(first_failed_at),
            last_seen: time(letter.failed_at),
            trend: match last.cmp(&before) {
                _ if last == 0 => "quiet",
                _ if 4 * (last - before).abs() <= before => "steady",
                Ordering::Greater => "rising",
                _ => "falling",
            },
            hourly: hourly.to_vec(),
            example: latest.into(),
        }
    }
}

/// Failure groups, largest first.
#[utoipa::path(get, path = "/api/dlq/{queue}/groups", operation_id = "groups", params(("queue" = String, Path), GroupsQuery), responses((status = OK, body = Groups)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Extension(caller): Extension<Caller>,
    Query(query): Query<GroupsQuery>,
) -> Reply<Groups> {
    let filter = query.filter(&queue, &caller)?;
    let standing = host
        .dlq
        .standing(&queue, caller.rescan(query.refresh))
        .await?;
    let groups = host
        .store
        .groups(&filter, page(query.limit, query.offset), now_ms())
        .await?;
    Ok(Json(Groups {
        groups: groups.into_iter().map(Into::into).collect(),
        as_of: standing.as_of.map(text::time),
        warning: caller.warning(standing.doubt),
    }))
}
