//! The routes with which the dashboard signs a person in and out. [`crate::access::oidc`] describes
//! the steps.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};

use super::{
    ApiError, ApiResult,
    auth::{Peer, SessionId},
    extract::JsonBody,
    tokens::{audit, describe_role, token_reply},
    types::{
        BegunSignInReply, ChangedReply, CreatedTokenReply, FinishSignInRequest, SignInMethodsReply,
    },
};
use crate::{
    access::{
        NewToken,
        oidc::{Attempt, SignInError},
    },
    config::Oidc,
    host::Host,
    model::{millis, now_ms},
};

/// Says whether the host offers single sign-on.
#[utoipa::path(
    get,
    path = "/api/sign-in",
    operation_id = "signInMethods",
    security(()),
    responses((status = OK, body = SignInMethodsReply))
)]
pub async fn methods(State(host): State<Arc<Host>>) -> Json<SignInMethodsReply> {
    let single_sign_on_at = settings(&host).ok().map(|oidc| oidc.redirect_uri);
    Json(SignInMethodsReply { single_sign_on_at })
}

/// Begins a single sign-on.
#[utoipa::path(
    post,
    path = "/api/sign-in/begin",
    operation_id = "beginSignIn",
    security(()),
    responses((status = OK, body = BegunSignInReply))
)]
pub async fn begin(
    State(host): State<Arc<Host>>,
    Extension(peer): Extension<Peer>,
) -> ApiResult<BegunSignInReply> {
    host.access.provider.take_turn(peer.0).await?;
    let (url, attempt) = host.access.provider.begin(&settings(&host)?).await?;
    Ok(Json(BegunSignInReply {
        url: url.into(),
        attempt: attempt.0,
    }))
}

/// Ends a single sign-on, and returns a token that lasts for `admin.oidc.session`.
#[utoipa::path(
    post,
    path = "/api/sign-in/finish",
    operation_id = "finishSignIn",
    security(()),
    request_body = FinishSignInRequest,
    responses((status = OK, body = CreatedTokenReply))
)]
pub async fn finish(
    State(host): State<Arc<Host>>,
    Extension(peer): Extension<Peer>,
    JsonBody(body): JsonBody<FinishSignInRequest>,
) -> ApiResult<CreatedTokenReply> {
    host.access.provider.take_turn(peer.0).await?;
    let oidc = settings(&host)?;
    let attempt = Attempt(body.attempt);
    let person = host
        .access
        .provider
        .finish(&oidc, &attempt, &body.code, &body.state)
        .await?;
    let session = NewToken {
        name: person.name,
        role: person.role,
        partner: person.partner,
        rule: Some(person.rule),
        created_by: oidc.issuer,
        expires_at: Some(now_ms() + millis(oidc.session)),
    };
    let (token, secret) = host.access.stored.create(session).await?;
    audit(
        &host,
        &token.name,
        "signIn",
        &token,
        format!(
            "signed in as {}, from the provider's account {}",
            describe_role(&token),
            person.subject
        ),
    )
    .await;
    Ok(Json(CreatedTokenReply {
        secret,
        token: token_reply(token, &host.config.get()),
        warning: None,
    }))
}

/// Ends the caller's single sign-on. Any other token goes on working.
#[utoipa::path(
    post,
    path = "/api/sign-out",
    operation_id = "signOut",
    responses((status = OK, body = ChangedReply))
)]
pub async fn sign_out(
    State(host): State<Arc<Host>>,
    session: Option<Extension<SessionId>>,
) -> ApiResult<ChangedReply> {
    let mut message = "this token is not from a sign-in, so it goes on working";
    if let Some(Extension(SessionId(id))) = session {
        host.access.stored.revoke(&[id]).await?;
        message = "signed out";
    }
    Ok(Json(ChangedReply {
        success: true,
        message: message.to_owned(),
        still_held: None,
    }))
}

fn settings(host: &Host) -> Result<Oidc, ApiError> {
    let oidc = host.config.get().admin.oidc.clone();
    oidc.ok_or_else(|| {
        ApiError::not_found(
            "no_single_sign_on",
            "single sign-on is not set up (admin.oidc)",
        )
    })
}

impl From<SignInError> for ApiError {
    fn from(error: SignInError) -> Self {
        if !matches!(error, SignInError::TooMany) {
            tracing::warn!(%error, "a sign-in failed");
        }
        let (status, code) = match error {
            SignInError::Provider(_) => (StatusCode::BAD_GATEWAY, "provider_unavailable"),
            SignInError::Refused(_) => (StatusCode::UNAUTHORIZED, "sign_in_refused"),
            SignInError::TooMany => (StatusCode::TOO_MANY_REQUESTS, "too_many_sign_ins"),
            SignInError::NoRole(_) => (StatusCode::FORBIDDEN, "no_role"),
        };
        Self::new(status, code, error.to_string())
    }
}
