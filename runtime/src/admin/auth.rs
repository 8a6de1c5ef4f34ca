//! Checks bearer tokens, and restricts what their owners may do.
//!
//! A viewer's token may only read. A partner's token opens only the routes that restrict a partner
//! to its own data.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{ApiError, types::Caller};
use crate::{
    config::{Role, Token},
    dlq::ScanCondition,
};

/// Who may call a route.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The route needs no token. A partner's token is still refused.
    Public,
    /// The route needs an admin's or a viewer's token.
    Staff,
    /// The route needs a token, which may be a partner's.
    AnyToken,
}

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
    State((tokens, access)): State<(Arc<Vec<Token>>, Access)>,
    mut request: Request,
    next: Next,
) -> Response {
    let authenticated = authenticate(&tokens, request.headers());
    let token = match authenticated {
        Ok(token) => token,
        Err(_) if access == Access::Public => return next.run(request).await,
        Err(error) => return ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response(),
    };
    let name = &token.name;
    if token.role == Role::Viewer && !request.method().is_safe() {
        let message = format!("{name} is a viewer, and this needs an admin's token");
        return ApiError::forbidden(message).into_response();
    }
    if token.role == Role::Partner && access != Access::AnyToken {
        let message = format!("{name} is a partner's token, and this is not for partners");
        return ApiError::forbidden(message).into_response();
    }
    request.extensions_mut().insert(Caller {
        name: name.clone(),
        role: token.role,
        partner: token.partner.clone(),
    });
    next.run(request).await
}

/// Finds the configured token that the request presents.
fn authenticate<'a>(tokens: &'a [Token], headers: &HeaderMap) -> Result<&'a Token, ApiError> {
    let Some(secret) = bearer_secret(headers) else {
        return Err(unauthorized("send a token as Authorization: Bearer TOKEN"));
    };
    // All digests have the same length, and every token is compared, so the time that this takes
    // reveals nothing.
    let presented = Sha256::digest(secret);
    let mut found = None;
    for token in tokens {
        let expected = Sha256::digest(token.secret.expose());
        if bool::from(presented[..].ct_eq(&expected[..])) {
            found = Some(token);
        }
    }
    found.ok_or_else(|| unauthorized("the token is wrong"))
}

fn bearer_secret(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, secret) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}
