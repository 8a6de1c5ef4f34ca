//! Bearer tokens. A viewer's may only read, and a partner's opens only the routes that keep to its partner.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::ApiError;
use crate::{
    config::{Role, Token},
    dlq::Rescan,
};

/// Who made a request. Handlers get it as an extension.
#[derive(Clone, serde::Serialize, utoipa::ToSchema)]
pub struct Caller {
    pub name: String,
    role: Role,
    /// The only partner whose data it may see.
    pub partner: Option<String>,
}

/// Whom a route lets in.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It needs no token, but is still not for partners.
    Open,
    Staff,
    Any,
}

impl Caller {
    /// The partner to keep to, given the one that was `asked` for.
    pub fn scope(&self, asked: Option<String>) -> Result<Option<String>, ApiError> {
        match (&self.partner, asked) {
            (Some(own), Some(asked)) if *own != asked => Err(forbidden(format!(
                "{} may see only partner {own}",
                self.name
            ))),
            (own, asked) => Ok(own.clone().or(asked)),
        }
    }

    /// A partner is not told of the host's troubles, whose words can hold the totals of a queue.
    pub fn warning(&self, doubt: Option<String>) -> Option<String> {
        doubt.map(|doubt| {
            if self.partner.is_some() {
                "this may be out of date".to_owned()
            } else {
                doubt
            }
        })
    }

    /// A scan is too costly to leave to partners.
    pub fn rescan(&self, refresh: Option<bool>) -> Rescan {
        Rescan::asked(refresh.filter(|_| self.partner.is_none()))
    }
}

fn forbidden(message: String) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
}

pub async fn guard(
    State((tokens, access)): State<(Arc<Vec<Token>>, Access)>,
    mut request: Request,
    next: Next,
) -> Response {
    let header = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| Sha256::digest(token.trim()));
    // Digests have one length, and every token is compared, so the time taken says nothing.
    let is_given = |token: &Token| {
        given.is_some_and(|given| {
            given[..]
                .ct_eq(&Sha256::digest(token.secret.expose()))
                .into()
        })
    };
    match tokens.iter().fold(
        None,
        |found, token| if is_given(token) { Some(token) } else { found },
    ) {
        None if access == Access::Open => next.run(request).await,
        None => {
            let message = if given.is_some() {
                "the token is wrong"
            } else {
                "send a token as Authorization: Bearer TOKEN"
            };
            (
                [(header::WWW_AUTHENTICATE, "Bearer")],
                ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message),
            )
                .into_response()
        }
        Some(token) if token.role == Role::Viewer && !request.method().is_safe() => {
            forbidden(format!(
                "{} is a viewer, and this needs an admin's token",
                token.name
            ))
            .into_response()
        }
        Some(token) if token.role == Role::Partner && access != Access::Any => forbidden(format!(
            "{} is a partner's token, and this is not for partners",
            token.name
        ))
        .into_response(),
        Some(token) => {
            request.extensions_mut().insert(Caller {
                name: token.name.clone(),
                role: token.role,
                partner: token.partner.clone(),
            });
            next.run(request).await
        }
    }
}
