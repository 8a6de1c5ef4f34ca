//! Checks bearer tokens, and restricts what their owners may do.
//!
//! A viewer's token may only read. A partner's token opens only the routes that restrict a partner
//! to its own data.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{ApiError, types::Caller};
use crate::{
    access::{Denial, Holder},
    config::Role,
    dlq::ScanCondition,
    host::Host,
};

/// Who may call a route.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The route needs no token while `admin.open_status` holds, and is otherwise for staff. A
    /// partner's token is always refused.
    Status,
    /// The route needs an admin's or a viewer's token.
    Staff,
    /// The route needs a token, which may be a partner's.
    AnyToken,
    /// The route needs a token, and even a viewer may use it to change something.
    OwnSession,
}

/// The address that a request came from. Every request has this extension.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// The id of the caller's token. A request has this extension if its caller has signed in.
#[derive(Clone)]
pub struct SessionId(pub String);

impl Caller {
    /// Returns the partner that a query is restricted to. A partner may request only itself.
    pub fn partner_scope(&self, requested: Option<String>) -> Result<Option<String>, ApiError> {
        let Some(own) = &self.partner else {
            return Ok(requested);
        };
        if requested.is_some_and(|requested| requested != *own) {
            return Err(ApiError::forbidden(format!(
                "{} may see only partner {own}",
                self.name
            )));
        }
        Ok(Some(own.clone()))
    }

    /// Returns as much of a warning as the caller may see. A partner gets a general warning,
    /// because the full text can include the totals of a queue.
    pub fn visible_warning(&self, warning: Option<String>) -> Option<String> {
        if warning.is_some() && self.partner.is_some() {
            return Some("this may be out of date".to_owned());
        }
        warning
    }

    /// Decides when a listing scans the queue first. A partner's `refresh` is ignored, because a
    /// scan is costly.
    pub fn allowed_rescan(&self, refresh: Option<bool>) -> ScanCondition {
        if self.partner.is_some() {
            return ScanCondition::for_listing(None);
        }
        ScanCondition::for_listing(refresh)
    }
}

/// The middleware that checks a request's token. Handlers get the [`Caller`] as an extension.
pub async fn guard(
    State((host, access)): State<(Arc<Host>, Access)>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let holder = match authenticate(&host, request.headers(), peer).await {
        Ok(holder) => holder,
        Err(_) if access == Access::Status && host.access.is_status_open() => {
            return next.run(request).await;
        }
        Err(refusal) => return *refusal,
    };
    let name = &holder.name;
    let is_reading = request.method().is_safe();
    if holder.role == Role::Viewer && !is_reading && access != Access::OwnSession {
        let message = format!("{name} is a viewer, and this needs an admin's token");
        return ApiError::forbidden(message).into_response();
    }
    if holder.role == Role::Partner && matches!(access, Access::Status | Access::Staff) {
        let message = format!("{name} is a partner's token, and this is not for partners");
        return ApiError::forbidden(message).into_response();
    }
    // Staff and their monitoring must still be able to see an outage of the store.
    if holder.is_unconfirmed && (holder.role == Role::Partner || !is_reading) {
        return cannot_confirm().into_response();
    }
    if let Some(id) = holder.session {
        request.extensions_mut().insert(SessionId(id));
    }
    request.extensions_mut().insert(Caller {
        name: holder.name,
        role: holder.role,
        partner: holder.partner,
    });
    next.run(request).await
}

/// Finds out whose token the request presents.
async fn authenticate(
    host: &Host,
    headers: &HeaderMap,
    peer: Peer,
) -> Result<Holder, Box<Response>> {
    let Some(secret) = bearer_secret(headers) else {
        return Err(unauthorized("send a token as Authorization: Bearer TOKEN"));
    };
    host.access
        .authenticate(secret, peer.0)
        .await
        .map_err(|denial| match denial {
            Denial::Wrong => unauthorized("the token is wrong"),
            Denial::TooManyWrong => Box::new(too_many_tries()),
            Denial::StoreUnavailable => Box::new(cannot_confirm().into_response()),
        })
}

fn too_many_tries() -> Response {
    let message =
        "too many wrong tokens have come from this address; check the token, and try again";
    let error = ApiError::new(
        StatusCode::TOO_MANY_REQUESTS,
        "too_many_wrong_tokens",
        message,
    );
    ([(header::RETRY_AFTER, "5")], error).into_response()
}

fn cannot_confirm() -> ApiError {
    let message = "the store is unavailable, so this token cannot be \
         confirmed; one from the configuration still works";
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "store_unavailable",
        message,
    )
}

fn bearer_secret(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, secret) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn unauthorized(message: &str) -> Box<Response> {
    let error = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
    Box::new(([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response())
}
