//! Pauses, open breakers, and what each partner has in flight.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ApiError, Reply,
    auth::Caller,
    extract::{Acting, Body, Served},
};
use crate::{
    config::Queue,
    engine::LaneLoad,
    host::Host,
    model::{now_ms, text},
    storage::store::{Change, OpenBreaker, Pause},
};

const LONGEST_TEXT: usize = 256;

#[derive(Serialize, ToSchema)]
pub struct Holds {
    pauses: Vec<Hold>,
    /// Those that are open on any replica.
    breakers: Vec<Hold>,
    /// On this replica, now.
    loads: Vec<LaneLoad>,
}

#[derive(Serialize, ToSchema)]
struct Hold {
    /// Null in a pause of them all.
    route: Option<String>,
    partner: Option<String>,
    since: String,
    reason: String,
    /// Who made the pause.
    by: Option<String>,
}

/// Why a queue's messages are being held.
#[utoipa::path(get, path = "/api/queues/{queue}/holds", operation_id = "holds", params(("queue" = String, Path)), responses((status = OK, body = Holds)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Extension(caller): Extension<Caller>,
) -> Reply<Holds> {
    let (store, config, own) = (&host.store, host.config.get(), caller.partner.as_deref());
    let is_on_own_route = |pause: &Pause| {
        config.routes_of(&queue).any(|route| {
            pause.covers(&queue.name, &route.name, own) && route.handler.plugin.serves(own)
        })
    };
    let pauses = store
        .pauses()
        .await?
        .into_iter()
        .filter(|pause| pause.queue == queue.name && (own.is_none() || is_on_own_route(pause)));
    let pause = |Pause {
                     route,
                     partner,
                     actor,
                     reason,
                     since,
                     ..
                 }| {
        // The reason for a pause of everyone may be about someone else.
        let reason = if own.is_some() && partner.is_none() {
            String::new()
        } else {
            reason
        };
        Hold {
            route,
            partner,
            since: text::time(since),
            reason,
            by: Some(actor),
        }
    };
    let breaker = |OpenBreaker {
                       route,
                       partner,
                       reason,
                       since,
                       ..
                   }| Hold {
        route: Some(route),
        partner,
        since: text::time(since),
        reason,
        by: None,
    };
    let mut loads = host
        .worker
        .get()
        .map(|worker| worker.scheduler.loads(&queue.name))
        .unwrap_or_default();
    loads.retain(|load| own.is_none() || load.partner.as_deref() == own);
    let pauses = pauses.map(pause).collect();
    Ok(Json(Holds {
        pauses,
        breakers: store
            .breakers(&queue.name, own, now_ms())
            .await?
            .into_iter()
            .map(breaker)
            .collect(),
        loads,
    }))
}

/// With neither a route nor a partner, it is the whole queue.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    route: Option<String>,
    partner: Option<String>,
    /// For a pause. The partner sees it.
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Changed {
    success: bool,
    message: String,
}

impl Target {
    fn in_words(&self, queue: &Queue) -> Result<String, ApiError> {
        if [&self.route, &self.partner]
            .into_iter()
            .flatten()
            .any(|name| name.is_empty() || name.len() > LONGEST_TEXT)
        {
            return Err(ApiError::invalid(
                "a route or partner has from 1 to 256 bytes; leave it out to mean them all",
            ));
        }
        let partner = self
            .partner
            .as_ref()
            .map(|partner| format!("partner {partner} on "))
            .unwrap_or_default();
        Ok(partner
            + &self
                .route
                .as_ref()
                .map_or(format!("queue {}", queue.name), |route| {
                    format!("route {route}")
                }))
    }
}

async fn changed(host: &Host, queue: &Queue, actor: String, action: &str, detail: String) {
    host.store
        .audit(Change {
            actor,
            action: action.to_owned(),
            queue: Some(queue.name.clone()),
            count: 1,
            detail,
        })
        .await;
    if let Some(worker) = host.worker.get() {
        worker.holds.load_pauses().await;
    }
}

/// A partner can be paused before its first message, but an unknown one is more likely misspelt.
fn doubt(host: &Host, partner: &str) -> Option<String> {
    let mut known = host
        .worker
        .get()
        .map(|worker| worker.scheduler.recent_partners())
        .unwrap_or_default();
    known.extend(host.config.get().partners().map(str::to_owned));
    if known.iter().any(|name| name == partner) {
        return None;
    }
    Some(
        match known
            .iter()
            .find(|name| name.to_lowercase() == partner.to_lowercase())
        {
            Some(name) => format!(". Letter case matters, so this does not hold partner {name}"),
            None => ". Check the name: this replica has not seen it lately".to_owned(),
        },
    )
}

/// Holds messages on every replica, with no attempt spent. Those that are running finish.
#[utoipa::path(post, path = "/api/queues/{queue}/pause", params(("queue" = String, Path)), request_body = Option<Target>, responses((status = OK, body = Changed)))]
pub async fn pause(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Acting(caller): Acting,
    Body(target): Body<Target>,
) -> Reply<Changed> {
    let (
        what,
        Target {
            route,
            partner,
            reason,
        },
        config,
    ) = (target.in_words(&queue)?, target, host.config.get());
    let routes: Vec<_> = config.routes_of(&queue).map(|route| &*route.name).collect();
    if !queue.consume {
        return Err(ApiError::invalid(format!(
            "another program consumes {}, so it cannot be paused here",
            queue.name
        )));
    } else if let Some(name) = route.as_deref().filter(|name| !routes.contains(name)) {
        let message = format!(
            "{} has no route \"{name}\", only {}",
            queue.name,
            routes.join(", ")
        );
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "unknown_route",
            message,
        ));
    } else if partner.is_some() && queue.partner_from.is_none() {
        return Err(ApiError::invalid(format!(
            "{} has no partner_from, so its messages have no partner",
            queue.name
        )));
    }
    let reason = text::shorten(&reason.unwrap_or_default(), LONGEST_TEXT);
    let detail = if reason.is_empty() {
        what.clone()
    } else {
        format!("{what}: {reason}")
    };
    let doubt = partner
        .as_deref()
        .and_then(|partner| doubt(&host, partner))
        .unwrap_or_default();
    let pause = Pause {
        queue: queue.name.clone(),
        route,
        partner,
        actor: caller.name.clone(),
        reason,
        since: now_ms(),
    };
    if !host.store.pause(pause).await? {
        return Ok(Json(Changed {
            success: true,
            message: format!("{what} is paused already"),
        }));
    }
    changed(&host, &queue, caller.name, "pause", detail).await;
    let limit = text::duration(queue.max_hold);
    Ok(Json(Changed {
        success: true,
        message: format!(
            "paused {what}; a message that is held for {limit} becomes a dead letter{doubt}"
        ),
    }))
}

/// Ends the pause that has just this route and partner. Held messages run as their waits end.
#[utoipa::path(post, path = "/api/queues/{queue}/resume", params(("queue" = String, Path)), request_body = Option<Target>, responses((status = OK, body = Changed)))]
pub async fn resume(
    State(host): State<Arc<Host>>,
    Served(queue): Served,
    Acting(caller): Acting,
    Body(target): Body<Target>,
) -> Reply<Changed> {
    let what = target.in_words(&queue)?;
    if !host
        .store
        .resume(
            &queue.name,
            target.route.as_deref(),
            target.partner.as_deref(),
        )
        .await?
    {
        let message = format!(
            "there is no pause of just {what}; name the route and partner as the pause did"
        );
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "unknown_pause",
            message,
        ));
    }
    changed(&host, &queue, caller.name, "resume", what.clone()).await;
    Ok(Json(Changed {
        success: true,
        message: format!("resumed {what}; held messages run as their waits end"),
    }))
}
