//! The routes that show and release the blocked keys of an ordered queue.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::Uri};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathQueue, page, query_with_labels},
    holds::success,
    selection::{check_labels, parse_period},
    types::{
        BlockedKeyReply, BlockedKeysReply, Caller, ChangedReply, KeysQuery, ReleaseKeyRequest,
    },
};
use crate::{
    host::Host,
    model::{OrderKey, now_ms, text},
    queues::hurry::Release,
    storage::store::{BlockedKey, Change, KeyFilter, Subject},
};

/// Lists the keys whose tasks wait for an earlier task.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/keys",
    operation_id = "blocked_keys",
    params(("queue" = String, Path), KeysQuery),
    responses((status = OK, body = BlockedKeysReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> ApiResult<BlockedKeysReply> {
    let (query, labels): (KeysQuery, _) = query_with_labels(&uri, |_| false)?;
    check_labels(&queue, &labels)?;
    let (since, until) = parse_period(query.since.as_deref(), query.until.as_deref())?;
    let partner = caller.partner_scope(query.partner)?;
    let worker = host.worker.get();
    let mut reply = BlockedKeysReply {
        order_by: queue.order_by.as_ref().map(ToString::to_string),
        standing_by: worker.is_some_and(|worker| worker.is_standing_by(&queue.name)),
        total: 0,
        keys: Vec::new(),
    };
    if queue.order_by.is_some() {
        let wanted = OrderKey::new(partner, query.key.clone().unwrap_or_default());
        let filter = KeyFilter {
            key: query.key.and(Some(wanted.key)),
            partner: wanted.partner,
            task_type: query.task_type,
            since,
            until,
            labels,
        };
        let page = page(query.limit, query.offset);
        host.history.flush().await;
        let (keys, total) = host.store.blocked_keys(&queue.name, &filter, page).await?;
        reply.keys = keys.into_iter().map(to_reply).collect();
        reply.total = total;
    }
    Ok(Json(reply))
}

fn to_reply(blocked: BlockedKey) -> BlockedKeyReply {
    BlockedKeyReply {
        key: blocked.key.key,
        partner: blocked.key.partner,
        since: text::time(blocked.since),
        tasks: blocked.tasks,
        task_id: blocked.task_id,
        reason: blocked
            .reason
            .unwrap_or_else(|| "it is next, and runs when its wait ends".into()),
        due_at: text::time(blocked.due_at),
        task_type: blocked.task_type,
        labels: blocked.labels,
    }
}

/// Lets a key's later tasks go on without its first one. That task keeps its attempts, and runs
/// out of order when it comes back.
#[utoipa::path(
    post,
    path = "/api/queues/{queue}/keys/release",
    operation_id = "release_key",
    params(("queue" = String, Path)),
    request_body = ReleaseKeyRequest,
    responses((status = OK, body = ChangedReply))
)]
pub async fn release(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<ReleaseKeyRequest>,
) -> ApiResult<ChangedReply> {
    let name = &queue.name;
    if queue.order_by.is_none() {
        return Err(ApiError::invalid(format!(
            "{name} has no order_by, so it has no keys"
        )));
    }
    let key = OrderKey::new(body.partner, body.key);
    let target = match &key.partner {
        Some(partner) => format!("key \"{}\" of partner {partner}", key.key),
        None => format!("key \"{}\"", key.key),
    };
    let releasing = host
        .store
        .release_key(name, &key, body.task_id.as_deref(), now_ms());
    let Some(task_id) = releasing.await? else {
        let mut message = format!("{target} is not blocked on {name}");
        if body.task_id.is_some() {
            message += " by that task";
        } else if key.partner.is_none() && queue.partner_from.is_some() {
            message += "; if the key is a partner's, name the partner too";
        } else {
            message += " by a task that has had its turn";
        }
        return Err(ApiError::not_found("key_not_blocked", message));
    };
    let change = Change {
        actor: caller.name,
        action: "release-key".to_owned(),
        queue: Some(name.clone()),
        count: 1,
        detail: format!("{target}, from task {task_id}"),
        summary: format!("released {target}"),
        about: vec![Subject::of_partner(key.partner.clone())],
    };
    host.store.audit(change).await;
    host.hurrier.release(name, Release::Keys([key].into()));
    Ok(success(format!(
        "released {target}; its later tasks go on, and task {task_id} runs out of order"
    )))
}
