//! The route that runs waiting tasks now.

use std::sync::Arc;

use axum::{Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathQueue},
    holds::check_route,
    selection::describe,
    types::{HurryReply, HurryRequest},
};
use crate::{
    config::Queue,
    host::Host,
    model::text,
    queues::hurry::Moved,
    storage::store::{Change, Subject, TaskFilter},
};

/// Moves the waiting tasks that match a filter to the work queue. They keep their attempts.
#[utoipa::path(
    post,
    path = "/api/queues/{queue}/hurry",
    params(("queue" = String, Path)),
    request_body = HurryRequest,
    responses((status = OK, body = HurryReply))
)]
pub async fn hurry(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<HurryRequest>,
) -> ApiResult<HurryReply> {
    if !queue.consume {
        return Err(ApiError::invalid(format!(
            "another program consumes {}, so its tasks do not wait here",
            queue.name
        )));
    }
    let filter = body.filter.to_filter(&queue, &caller)?;
    if let Some(state) = filter.state.filter(|state| !state.is_waiting()) {
        return Err(ApiError::invalid(format!(
            "a task that is {state} is not waiting; only scheduled, retrying and held tasks are"
        )));
    }
    check_route(&host.config.get(), &queue, filter.route.as_deref())?;
    let description = describe(&body.filter).unwrap_or_else(|| "every waiting task".to_owned());
    // In a task of its own, the scan finishes and is audited even if the caller hangs up.
    let tasks = host.supervisor.tasks.clone();
    let work =
        async move { hurry_and_audit(&host, &queue, caller.name, &filter, description).await };
    let moved = tasks.spawn(work).await.map_err(ApiError::internal)??;

    let mut message = format!("hurried {}", text::count(moved.count, "task", "tasks"));
    if moved.may_be_held_again {
        message += "; a task is held again if it is still paused, or its breaker is still open";
    }
    Ok(Json(HurryReply {
        success: true,
        hurried_count: moved.count,
        message,
    }))
}

/// Whoever hurries held tasks wants to know whether a fix has worked, so one of them gets to run.
fn probe_breakers(host: &Host, queue: &Queue, filter: &TaskFilter) {
    let Some(worker) = host.worker.get() else {
        return;
    };
    let route = filter.route.as_ref();
    worker.scheduler.probe_now(|breaker| {
        breaker.queue == queue.name
            && route.is_none_or(|route| *route == breaker.route)
            && filter.allows_partner(breaker.partner.as_deref())
    });
}

async fn hurry_and_audit(
    host: &Host,
    queue: &Arc<Queue>,
    actor: String,
    filter: &TaskFilter,
    description: String,
) -> Result<Moved, ApiError> {
    probe_breakers(host, queue, filter);
    let mut moved = Moved::default();
    let result = host.hurrier.hurry(&actor, queue, filter, &mut moved).await;
    if result.is_ok() || moved.count > 0 {
        let change = Change {
            actor,
            action: "hurry".to_owned(),
            queue: Some(queue.name.clone()),
            count: moved.count,
            summary: format!(
                "hurried {} ({description})",
                text::count(moved.count, "task", "tasks")
            ),
            about: vec![Subject {
                partner: filter.partner.clone(),
                task_type: filter.task_type.clone(),
                route: filter.route.clone(),
            }],
            detail: match &result {
                Ok(()) => description,
                Err(error) => format!("stopped part way: {error}; {description}"),
            },
        };
        host.store.audit(change).await;
    }
    let Err(error) = result else {
        return Ok(moved);
    };
    let mut error = ApiError::from(error);
    if moved.count > 0 {
        error.message = format!("stopped after hurrying {}: {}", moved.count, error.message);
    }
    Err(error)
}
