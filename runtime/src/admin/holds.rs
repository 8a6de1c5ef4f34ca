//! The routes that pause and resume messages, and that show why messages are being held.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, PathQueue},
    types::{Caller, ChangedReply, HoldReply, HoldsReply, PauseRequest},
};
use crate::{
    config::{Config, Queue},
    host::Host,
    model::{now_ms, text},
    queues::hurry::Release,
    storage::store::{Change, OpenBreaker, Pause},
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

    let mut pauses = Vec::new();
    for pause in host.store.pauses().await? {
        let is_visible = partner.is_none() || affects_partner(&pause, &config, &queue, partner);
        if pause.queue == queue.name && is_visible {
            pauses.push(hold_of_pause(pause, &caller));
        }
    }
    let mut loads = match host.worker.get() {
        Some(worker) => worker.scheduler.loads(&queue.name),
        None => Vec::new(),
    };
    loads.retain(|load| partner.is_none() || load.partner.as_deref() == partner);
    let breakers = host.store.breakers(&queue.name, partner, now_ms()).await?;
    Ok(Json(HoldsReply {
        pauses,
        breakers: breakers.into_iter().map(hold_of_breaker).collect(),
        loads,
    }))
}

/// Whether the pause holds the partner's messages on any route that serves the partner.
fn affects_partner(pause: &Pause, config: &Config, queue: &Queue, partner: Option<&str>) -> bool {
    config.routes_of(queue).any(|route| {
        pause.covers(&queue.name, &route.name, partner) && route.handler.plugin.serves(partner)
    })
}

fn hold_of_pause(pause: Pause, caller: &Caller) -> HoldReply {
    // The reason for pausing every partner may be about another partner than the caller.
    let reason = if caller.partner.is_some() && pause.partner.is_none() {
        String::new()
    } else {
        pause.reason
    };
    HoldReply {
        route: pause.route,
        partner: pause.partner,
        since: text::time(pause.since),
        reason,
        by: Some(pause.actor),
    }
}

fn hold_of_breaker(breaker: OpenBreaker) -> HoldReply {
    HoldReply {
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
    let target = describe_target(&body, &queue);
    let reason = text::shorten(&body.reason.unwrap_or_default(), MAX_TEXT_BYTES);
    let detail = if reason.is_empty() {
        target.clone()
    } else {
        format!("{target}: {reason}")
    };
    let hint = match &body.partner {
        Some(partner) => unknown_partner_hint(&host, partner).unwrap_or_default(),
        None => String::new(),
    };

    let pause = Pause {
        queue: queue.name.clone(),
        route: body.route,
        partner: body.partner,
        actor: caller.name.clone(),
        reason,
        since: now_ms(),
    };
    let is_new = host.store.pause(pause).await?;
    if !is_new {
        return Ok(success(format!("{target} is paused already")));
    }
    audit_and_apply(&host, &queue, caller.name, "pause", detail).await;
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
    let target = describe_target(&body, &queue);
    let route = body.route.as_deref();
    let partner = body.partner.as_deref();
    let was_paused = host.store.resume(&queue.name, route, partner).await?;
    if !was_paused {
        let message = format!(
            "there is no pause of just {target}; name the route and partner as the pause did"
        );
        return Err(ApiError::not_found("unknown_pause", message));
    }
    audit_and_apply(&host, &queue, caller.name, "resume", target.clone()).await;
    let release = Release::Pause {
        route: body.route,
        partner: body.partner,
    };
    host.hurrier.release(&queue.name, release);
    Ok(success(format!(
        "resumed {target}; its held tasks are being released"
    )))
}

pub(super) fn success(message: String) -> Json<ChangedReply> {
    Json(ChangedReply {
        success: true,
        message,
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

/// Names what a request pauses or resumes, such as `partner acme on route invoices`.
fn describe_target(request: &PauseRequest, queue: &Queue) -> String {
    let scope = match &request.route {
        Some(route) => format!("route {route}"),
        None => format!("queue {}", queue.name),
    };
    match &request.partner {
        Some(partner) => format!("partner {partner} on {scope}"),
        None => scope,
    }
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
async fn audit_and_apply(host: &Host, queue: &Queue, actor: String, action: &str, detail: String) {
    let change = Change {
        actor,
        action: action.to_owned(),
        queue: Some(queue.name.clone()),
        count: 1,
        detail,
    };
    host.store.audit(change).await;
    if let Some(worker) = host.worker.get() {
        worker.holds.load_pauses().await;
    }
}
