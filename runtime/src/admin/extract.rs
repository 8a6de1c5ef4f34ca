//! Reading requests, with refusals in the API's own form.

use std::{collections::HashMap, sync::Arc};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;

use super::{ApiError, auth::Caller};
use crate::{config::Queue, host::Host, model::text, storage::store::Page};

pub const LONGEST_PAGE: u32 = 1000;

/// The configured queue that the path's `{queue}` names.
pub struct Served(pub Arc<Queue>);

impl FromRequestParts<Arc<Host>> for Served {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        served(host, &in_path(parts, "queue").await?).map(Self)
    }
}

/// The path's `{id}`.
pub struct Id(pub String);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        in_path(parts, "id").await.map(Self)
    }
}

pub async fn in_path(parts: &mut Parts, name: &str) -> Result<String, ApiError> {
    let path = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    Ok(path
        .map_err(|refusal| ApiError::invalid(refusal.body_text()))?
        .remove(name)
        .unwrap_or_default())
}

pub fn served(host: &Host, name: &str) -> Result<Arc<Queue>, ApiError> {
    let config = &host.config.get();
    config.queue(name).cloned().ok_or_else(|| {
        let named = |queue: &Arc<Queue>| match queue.key == queue.name {
            true => queue.name.clone(),
            false => format!("{} ({})", queue.name, queue.key),
        };
        let known: Vec<_> = config.queues.iter().map(named).collect();
        ApiError::new(
            StatusCode::NOT_FOUND,
            "unknown_queue",
            format!(
                "no work queue \"{name}\" is configured, only {}",
                known.join(", ")
            ),
        )
    })
}

/// The query string. An empty value counts as absent, as a form sends it.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let pairs: Vec<_> = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| {
                pair.split_once('=')
                    .is_none_or(|(_, value)| !value.is_empty())
            })
            .collect();
        let uri = format!("/?{}", pairs.join("&"))
            .parse()
            .map_err(|_| ApiError::invalid("the query is not valid"))?;
        axum::extract::Query::try_from_uri(&uri)
            .map(|query| Self(query.0))
            .map_err(|refusal| ApiError::invalid(refusal.body_text()))
    }
}

/// The caller of a route that changes something. It has no query: `?maxMessages=1` would be ignored, and everything retried.
pub struct Acting(pub Caller);

impl<S: Sync> FromRequestParts<S> for Acting {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(ApiError::invalid(
                "this route takes its arguments as a JSON body, not in the query",
            ));
        }
        parts
            .extensions
            .get()
            .cloned()
            .map(Self)
            .ok_or_else(|| ApiError::invalid("this route needs a token"))
    }
}

/// A JSON body, whatever its content type. None at all reads as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Host>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, host: &Arc<Host>) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, host)
            .await
            .map_err(|refusal| match refusal.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
                    status,
                    "too_large",
                    format!(
                        "the request is over {} (limits.api_request)",
                        text::size(host.config.get().limits.api_request)
                    ),
                ),
                _ => ApiError::invalid(refusal.body_text()),
            })?;
        let json = text::decode_file(&bytes).map_err(ApiError::invalid)?;
        let json = Some(json.trim())
            .filter(|json| !json.is_empty())
            .unwrap_or("{}");
        // serde would also fill a struct from an array, by position.
        if !json.starts_with('{') {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        axum::Json::from_bytes(json.as_bytes())
            .map(|body| Self(body.0))
            .map_err(|refusal| ApiError::invalid(refusal.body_text()))
    }
}

/// A limit past the longest page is cut to it.
pub fn page(limit: Option<u32>, offset: Option<u32>) -> Page {
    Page {
        limit: limit.unwrap_or(50).min(LONGEST_PAGE),
        offset: offset.unwrap_or(0),
    }
}
