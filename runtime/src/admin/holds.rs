//! The routes that pause and resume messages, and that show why messages are being held.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathQueue},
    flow::{Holds, first_few},
    types::{Caller, ChangedReply, HoldReply, HoldsReply, PauseRequest},
};
use crate::{
    config::{Config, Queue},
    host::Host,
    model::{now_ms, text},
    queues::hurry::Release,
    storage::store::{Change, HeldTasks, OpenBreaker, Pause, Subject},
};

/// The limit on a pause's route, partner and reason.
const MAX_TEXT_BYTES: usize = 256;

/// Shows why a queue's messages are being held.
#[utoipa::path(
    get,
    path = "/api/queues/{queue}/holds",
    operation_id = "holds",
    params(("queue" = String, Path)),
    responses((status = OK, body = HoldsReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
) -> ApiResult<HoldsReply> {
    let config = host.config.get();
    let partner = caller.partner.as_deref();

    host.history.flush().await;
    let holds = Holds::read_store(&host)
        .await?
        .visible_on(&config, &queue, partner);
    let held = host.store.held_tasks(&queue.name, partner).await?;
    let held = queue.has_history().then_some(&held[..]);
    let mut loads = match host.worker.get() {
        Some(worker) => worker.scheduler.loads(&queue.name),
        None => Vec::new(),
    };
    loads.retain(|load| partner.is_none() || load.partner.as_deref() == partner);
    let pauses = holds.pauses.into_iter();
    let breakers = holds.breakers.into_iter();
    Ok(Json(HoldsReply {
        pauses: pauses.map(|pause| hold_of_pause(pause, held)).collect(),
        breakers: breakers.map(|open| hold_of_breaker(open, held)).collect(),
        loads,
    }))
}

fn hold_of_pause(pause: Pause, held: Option<&[HeldTasks]>) -> HoldReply {
    HoldReply {
        held: held.map(|held| pause.count_held(held)),
        route: pause.route,
        partner: pause.partner,
        since: text::time(pause.since),
        reason: pause.reason,
        by: Some(pause.actor),
    }
}

fn hold_of_breaker(breaker: OpenBreaker, held: Option<&[HeldTasks]>) -> HoldReply {
    HoldReply {
        held: held.map(|held| breaker.count_held(held)),
        route: Some(breaker.route),
        partner: breaker.partner,
        since: text::time(breaker.since),
        reason: breaker.reason,
        by: None,
    }
}

/// Holds messages on every replica, without spending their attempts. Running tasks finish.
#[utoipa::path(
    post,
    path = "/api/queues/{queue}/pause",
    params(("queue" = String, Path)),
    request_body = Option<PauseRequest>,
    responses((status = OK, body = ChangedReply))
)]
pub async fn pause(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<PauseRequest>,
) -> ApiResult<ChangedReply> {
    check_name_lengths(&body)?;
    check_can_pause(&body, &host.config.get(), &queue)?;
    let hint = match &body.partner {
        Some(partner) if !has_had_traffic(&host, &queue, partner).await? => {
            unknown_partner_hint(&host, partner).unwrap_or_default()
        }
        _ => String::new(),
    };

    let pause = to_pause(body, &queue, caller.name);
    let target = pause.target();
    let is_new = host.store.pause(pause.clone()).await?;
    if !is_new {
        return Ok(success(format!("{target} is paused already")));
    }
    let detail = match pause.reason.as_str() {
        "" => target.clone(),
        reason => format!("{target}: {reason}"),
    };
    audit_and_apply(&host, &pause, "pause", format!("paused {detail}"), detail).await;
    let max_hold = text::duration(queue.max_hold);
    Ok(success(format!(
        "paused {target}; a message that is held for {max_hold} becomes a dead letter{hint}"
    )))
}

/// Ends the pause that has exactly this route and partner. Its held tasks are then released, a few
/// at first.
#[utoipa::path(
    post,
    path = "/api/queues/{queue}/resume",
    params(("queue" = String, Path)),
    request_body = Option<PauseRequest>,
    responses((status = OK, body = ChangedReply))
)]
pub async fn resume(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<PauseRequest>,
) -> ApiResult<ChangedReply> {
    check_name_lengths(&body)?;
    let pause = to_pause(body, &queue, caller.name);
    let target = pause.target();
    let route = pause.route.as_deref();
    let partner = pause.partner.as_deref();
    let was_paused = host.store.resume(&queue.name, route, partner).await?;
    if !was_paused {
        let message = format!(
            "there is no pause of just {target}; name the route and partner as the pause did"
        );
        return Err(ApiError::not_found("unknown_pause", message));
    }
    audit_and_apply(
        &host,
        &pause,
        "resume",
        format!("resumed {target}"),
        target.clone(),
    )
    .await;
    let holds = Holds::read(&host).await;
    let others = holds
        .visible_on(&host.config.get(), &queue, None)
        .overlapping(route, partner);
    let release = Release::Pause {
        route: pause.route,
        partner: pause.partner,
    };
    host.hurrier.release(&queue.name, release);
    let still_held = !others.is_empty();
    let message = if still_held {
        let others = first_few(others).join(", ");
        format!("resumed {target}, but tasks are still held by {others}")
    } else {
        format!("resumed {target}; its held tasks are being released")
    };
    Ok(Json(ChangedReply {
        success: true,
        message,
        still_held: Some(still_held),
    }))
}

/// Returns the pause that a request makes or ends.
fn to_pause(request: PauseRequest, queue: &Queue, actor: String) -> Pause {
    Pause {
        queue: queue.name.clone(),
        route: request.route,
        partner: request.partner,
        actor,
        reason: text::shorten(&request.reason.unwrap_or_default(), MAX_TEXT_BYTES),
        since: now_ms(),
    }
}

pub(super) fn success(message: String) -> Json<ChangedReply> {
    Json(ChangedReply {
        success: true,
        message,
        still_held: None,
    })
}

fn check_name_lengths(request: &PauseRequest) -> Result<(), ApiError> {
    for name in [&request.route, &request.partner].into_iter().flatten() {
        if name.is_empty() || name.len() > MAX_TEXT_BYTES {
            return Err(ApiError::invalid(
                "a route or partner has from 1 to 256 bytes; leave it out to mean them all",
            ));
        }
    }
    Ok(())
}

/// Refuses a pause that could never hold a message.
fn check_can_pause(request: &PauseRequest, config: &Config, queue: &Queue) -> Result<(), ApiError> {
    let name = &queue.name;
    if !queue.consume {
        return Err(ApiError::invalid(format!(
            "another program consumes {name}, so it cannot be paused here"
        )));
    }
    check_route(config, queue, request.route.as_deref())?;
    if request.partner.is_some() && queue.partner_from.is_none() {
        return Err(ApiError::invalid(format!(
            "{name} has no partner_from, so its messages have no partner"
        )));
    }
    Ok(())
}

/// Refuses the name of a route that the queue does not have.
pub(super) fn check_route(
    config: &Config,
    queue: &Queue,
    route: Option<&str>,
) -> Result<(), ApiError> {
    let routes: Vec<_> = config.routes_of(queue).map(|route| &*route.name).collect();
    if let Some(route) = route
        && !routes.contains(&route)
    {
        let message = format!(
            "{} has no route \"{route}\", only {}",
            queue.name,
            routes.join(", ")
        );
        return Err(ApiError::not_found("unknown_route", message));
    }
    Ok(())
}

/// Returns whether any replica has counted a delivery of this partner on the queue.
async fn has_had_traffic(host: &Host, queue: &Queue, partner: &str) -> Result<bool, ApiError> {
    host.history.write_counts().await;
    Ok(host.store.has_counts(&queue.name, partner).await?)
}

/// Returns a sentence to add to the reply if the partner is unknown. A partner can be paused before
/// its first message, but an unknown name is more likely misspelt.
fn unknown_partner_hint(host: &Host, partner: &str) -> Option<String> {
    let mut known = host
        .worker
        .get()
        .map(|worker| worker.scheduler.recent_partners())
        .unwrap_or_default();
    known.extend(host.config.get().partners().map(str::to_owned));
    if known.iter().any(|name| name == partner) {
        return None;
    }
    let lowercase = partner.to_lowercase();
    let hint = match known.iter().find(|name| name.to_lowercase() == lowercase) {
        Some(name) => format!(". Letter case matters, so this does not hold partner {name}"),
        None => ". Check the name: this replica has not seen it lately".to_owned(),
    };
    Some(hint)
}

/// Audits a change to the pauses, and makes it take effect on this replica at once.
async fn audit_and_apply(
    host: &Host,
    pause: &Pause,
    action: &str,
    summary: String,
    detail: String,
) {
    let change = Change {
        actor: pause.actor.clone(),
        action: action.to_owned(),
        queue: Some(pause.queue.clone()),
        count: 1,
        summary,
        detail,
        about: vec![Subject {
            route: pause.route.clone(),
            ..Subject::of_partner(pause.partner.clone())
        }],
    };
    host.store.audit(change).await;
    if let Some(worker) = host.worker.get() {
        worker.holds.load_pauses().await;
    }
}
