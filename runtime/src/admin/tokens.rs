//! The routes that list, create and revoke API tokens.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, Query},
    types::{
        ChangedReply, CreateTokenRequest, CreatedTokenReply, RevokeTokenRequest, TokenReply,
        TokenSource, TokenState, TokensQuery, TokensReply,
    },
};
use crate::{
    access::{NewToken, is_rule_in_force},
    config::{Config, Role},
    host::Host,
    model::{millis, now_ms, text},
    storage::store::{Change, StoredToken, Subject},
};

const MAX_NAME_BYTES: usize = 200;
/// The last moment of the year 9999, after which a time cannot be written.
const MAX_TIME_MS: i64 = 253_402_200_000_000;

/// Lists the tokens, without their secrets.
#[utoipa::path(
    get,
    path = "/api/tokens",
    operation_id = "tokens",
    params(TokensQuery),
    responses((status = OK, body = TokensReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    Query(query): Query<TokensQuery>,
) -> ApiResult<TokensReply> {
    let config = host.config.get();
    let mut tokens = Vec::new();
    for token in host.access.configured_tokens() {
        tokens.push(TokenReply {
            id: None,
            name: token.name,
            role: token.role,
            partner: token.partner,
            source: TokenSource::Configuration,
            state: TokenState::Valid,
            created_by: None,
            created_at: None,
            expires_at: None,
            last_used_at: None,
        });
    }
    for token in host.store.tokens().await? {
        tokens.push(token_reply(token, &config));
    }
    tokens.retain(|token| token.state == TokenState::Valid || query.all == Some(true));
    tokens.retain(|token| query.partner.is_none() || token.partner == query.partner);
    Ok(Json(TokensReply { tokens }))
}

pub fn token_reply(token: StoredToken, config: &Config) -> TokenReply {
    let state = if token.revoked_at.is_some() || !is_rule_in_force(&token, config) {
        TokenState::Revoked
    } else if token.has_expired(now_ms()) {
        TokenState::Expired
    } else {
        TokenState::Valid
    };
    TokenReply {
        id: Some(token.id),
        name: token.name,
        role: token.role,
        partner: token.partner,
        source: if token.rule.is_some() {
            TokenSource::SignIn
        } else {
            TokenSource::Store
        },
        state,
        created_by: Some(token.created_by),
        created_at: Some(text::time(token.created_at)),
        expires_at: token.expires_at.map(text::time),
        last_used_at: token.last_used_at.map(text::time),
    }
}

/// Creates a token in the store. It works on every replica at once.
#[utoipa::path(
    post,
    path = "/api/tokens",
    operation_id = "createToken",
    request_body = CreateTokenRequest,
    responses((status = OK, body = CreatedTokenReply))
)]
pub async fn create(
    State(host): State<Arc<Host>>,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<CreateTokenRequest>,
) -> ApiResult<CreatedTokenReply> {
    if (body.role == Role::Partner) != body.partner.is_some() {
        return Err(ApiError::invalid(
            "a partner's token needs its partner, and no other role can have one",
        ));
    }
    let new = NewToken {
        name: check_name("name", &body.name)?,
        role: body.role,
        partner: body
            .partner
            .map(|partner| check_name("partner", &partner))
            .transpose()?,
        rule: None,
        created_by: caller.name.clone(),
        expires_at: body.expires.as_deref().map(parse_expiry).transpose()?,
    };
    let was_status_open = host.access.is_status_open();
    let (token, secret) = host.access.stored.create(new).await?;
    let end = token
        .expires_at
        .map(|time| format!(", until {}", text::time(time)));
    let summary = format!(
        "created the token {}{}",
        describe(&token),
        end.unwrap_or_default()
    );
    audit(&host, &caller.name, "createToken", &token, summary).await;

    let config = host.config.get();
    let mut warnings = Vec::new();
    if let Some(partner) = &token.partner
        && let Some(known) = similar_partner(&config, partner)
    {
        warnings.push(format!(
            "the configuration has no partner {partner}, but it has {known}"
        ));
    }
    if was_status_open && !host.access.is_status_open() {
        warnings.push(
            "a partner has access, so /metrics and /api/health \
             now need a token (admin.open_status)"
                .to_owned(),
        );
    }
    Ok(Json(CreatedTokenReply {
        secret,
        token: token_reply(token, &config),
        warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
    }))
}

/// Returns the configured partner that `name` seems to be a misspelling of. An unknown name is no
/// error, because a partner can use a shared plugin and have no file.
fn similar_partner<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
    let is_similar = |known: &&str| {
        strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= 1
    };
    config
        .partners()
        .find(is_similar)
        .filter(|_| config.partners().all(|known| known != name))
}

fn check_name(field: &str, written: &str) -> Result<String, ApiError> {
    let name = written.trim();
    if name.is_empty() || name.len() > MAX_NAME_BYTES || text::printable(name) != name {
        return Err(ApiError::invalid(format!(
            "the {field} must have 1 to {MAX_NAME_BYTES} bytes, and no control characters"
        )));
    }
    Ok(name.to_owned())
}

/// Unlike a filter's time, a duration here counts forward.
fn parse_expiry(written: &str) -> Result<i64, ApiError> {
    let now = now_ms();
    let time = match humantime::parse_duration(written.trim()) {
        Ok(duration) => Some(now.saturating_add(millis(duration))),
        Err(_) => text::parse_time(written, now).ok(),
    };
    time.filter(|time| (now + 1..MAX_TIME_MS).contains(time))
        .ok_or_else(|| {
            ApiError::invalid(
                "the expiry must be a duration such as 90d, or a date or time in the future",
            )
        })
}

/// Ends tokens in the store. Every replica refuses them within two seconds.
#[utoipa::path(
    post,
    path = "/api/tokens/revoke",
    operation_id = "revokeToken",
    request_body = RevokeTokenRequest,
    responses((status = OK, body = ChangedReply))
)]
pub async fn revoke(
    State(host): State<Arc<Host>>,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<RevokeTokenRequest>,
) -> ApiResult<ChangedReply> {
    let given = body.token.trim();
    let mut tokens = host.store.valid_tokens(now_ms()).await?;
    tokens.retain(|token| token.id == given || token.name == given);
    let configured = host.access.configured_tokens();
    let is_configured = configured.iter().any(|token| token.name == given);
    let advice = format!(
        "the token \"{given}\" of the configuration works until it is taken out of its file"
    );
    if tokens.is_empty() && is_configured {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "configured_token",
            advice,
        ));
    }
    if tokens.is_empty() {
        // What was given is not repeated, because it may be a secret.
        return Err(ApiError::not_found(
            "unknown_token",
            "no valid token has this id or name; see `wharfage token list`",
        ));
    }

    let ids: Vec<_> = tokens.iter().map(|token| token.id.clone()).collect();
    host.access.stored.revoke(&ids).await?;
    for token in &tokens {
        audit(
            &host,
            &caller.name,
            "revokeToken",
            token,
            format!("revoked the token {}", describe(token)),
        )
        .await;
    }
    let mut message = format!(
        "revoked {}",
        text::count(ids.len() as u64, "token", "tokens")
    );
    if is_configured {
        message = format!("{message}; {advice}");
    }
    Ok(Json(ChangedReply {
        success: true,
        message,
        still_held: None,
    }))
}

fn describe(token: &StoredToken) -> String {
    format!("{} ({}, {})", token.name, token.id, describe_role(token))
}

pub fn describe_role(token: &StoredToken) -> String {
    match &token.partner {
        Some(partner) => format!("partner {partner}"),
        None => token.role.to_string(),
    }
}

pub async fn audit(host: &Host, actor: &str, action: &str, token: &StoredToken, summary: String) {
    let about = token.partner.clone().map(|partner| Subject {
        partner: Some(partner),
        ..Subject::default()
    });
    let change = Change {
        actor: actor.to_owned(),
        action: action.to_owned(),
        queue: None,
        count: 1,
        detail: describe(token),
        summary,
        about: about.into_iter().collect(),
    };
    host.store.audit(change).await;
}
