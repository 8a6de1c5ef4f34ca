//! Extractors for the parts of a request. Unlike axum's own, they refuse with an [`ApiError`].

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, Uri, request::Parts},
};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::{ApiError, types::Caller};
use crate::{config::Queue, host::Host, model::text, storage::store::Page};

const DEFAULT_PAGE_SIZE: u32 = 50;
/// The most rows that one page of a list can have.
pub const MAX_PAGE_SIZE: u32 = 1000;

/// The configured queue that the path's `{queue}` names.
pub struct PathQueue(pub Arc<Queue>);

impl FromRequestParts<Arc<Host>> for PathQueue {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        let name = path_parameter(parts, "queue").await?;
        find_queue(host, &name).map(Self)
    }
}

/// The path's `{id}`.
pub struct PathId(pub String);

impl<S: Sync> FromRequestParts<S> for PathId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        path_parameter(parts, "id").await.map(Self)
    }
}

/// Returns the part of the path that the route calls `{name}`.
pub async fn path_parameter(parts: &mut Parts, name: &str) -> Result<String, ApiError> {
    let Path(mut parameters) = Path::<HashMap<String, String>>::from_request_parts(parts, &())
        .await
        .map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    Ok(parameters.remove(name).unwrap_or_default())
}

/// Finds a work queue by its name on the broker, or by its key in the configuration.
pub fn find_queue(host: &Host, name: &str) -> Result<Arc<Queue>, ApiError> {
    let config = host.config.get();
    if let Some(queue) = config.queue(name) {
        return Ok(queue.clone());
    }
    let mut known = Vec::new();
    for queue in &config.queues {
        if queue.key == queue.name {
            known.push(queue.name.clone());
        } else {
            known.push(format!("{} ({})", queue.name, queue.key));
        }
    }
    let known = known.join(", ");
    let message = format!("no work queue \"{name}\" is configured, only {known}");
    Err(ApiError::not_found("unknown_queue", message))
}

/// Returns the broker's name for the queue that a query gives, if it gives one.
pub fn resolve_queue_name(host: &Host, name: Option<&str>) -> Result<Option<String>, ApiError> {
    match name {
        Some(name) => Ok(Some(find_queue(host, name)?.name.clone())),
        None => Ok(None),
    }
}

/// The query string. An empty value counts as absent, because that is how a form sends a blank.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parse_query(query_pairs(&parts.uri)).map(Self)
    }
}

/// Parses a query string that may also choose by labels. A label's parameter is `label.NAME`, or
/// just `NAME` if `is_label` says so.
pub fn query_with_labels<T: DeserializeOwned>(
    uri: &Uri,
    is_label: impl Fn(&str) -> bool,
) -> Result<(T, BTreeMap<String, String>), ApiError> {
    let mut labels = BTreeMap::new();
    let mut others = Vec::new();
    for pair in query_pairs(uri) {
        let (name, value) = form_urlencoded::parse(pair.as_bytes())
            .next()
            .unwrap_or_default();
        let label = name
            .strip_prefix("label.")
            .or(is_label(&name).then_some(&name));
        let Some(label) = label else {
            others.push(pair);
            continue;
        };
        if labels
            .insert(label.to_owned(), value.into_owned())
            .is_some()
        {
            return Err(ApiError::invalid(format!(
                "the label {label} is given twice"
            )));
        }
    }
    Ok((parse_query(others)?, labels))
}

fn query_pairs(uri: &Uri) -> Vec<&str> {
    let pairs = uri.query().unwrap_or_default().split('&');
    pairs.filter(|pair| !has_empty_value(pair)).collect()
}

fn parse_query<T: DeserializeOwned>(pairs: Vec<&str>) -> Result<T, ApiError> {
    let uri: Uri = format!("/?{}", pairs.join("&"))
        .parse()
        .map_err(|_| ApiError::invalid("the query is not valid"))?;
    axum::extract::Query::try_from_uri(&uri)
        .map(|query| query.0)
        .map_err(|rejection| ApiError::invalid(rejection.body_text()))
}

fn has_empty_value(pair: &str) -> bool {
    pair.split_once('=')
        .is_some_and(|(_, value)| value.is_empty())
}

/// The caller of a route that changes something.
///
/// Such a route refuses a query string. Otherwise it would ignore `?maxMessages=1`, and retry
/// every letter.
pub struct ActingCaller(pub Caller);

impl<S: Sync> FromRequestParts<S> for ActingCaller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(ApiError::invalid(
                "this route takes its arguments as a JSON body, not in the query",
            ));
        }
        match parts.extensions.get::<Caller>() {
            Some(caller) => Ok(Self(caller.clone())),
            None => Err(ApiError::invalid("this route needs a token")),
        }
    }
}

/// A JSON body, whatever its content type. An empty body is read as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Host>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, host: &Arc<Host>) -> Result<Self, ApiError> {
        let bytes = read_body(request, host).await?;
        let decoded = text::decode_file(&bytes).map_err(ApiError::invalid)?;
        let json = match decoded.trim() {
            "" => "{}",
            json => json,
        };
        // serde would also fill a struct from an array, by position.
        if !json.starts_with('{') {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        axum::Json::from_bytes(json.as_bytes())
            .map(|body| Self(body.0))
            .map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// Reads a body of up to `limits.api_request`.
pub async fn read_body(request: Request, host: &Arc<Host>) -> Result<Bytes, ApiError> {
    match Bytes::from_request(request, host).await {
        Ok(bytes) => Ok(bytes),
        Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            let limit = text::size(host.config.get().limits.api_request);
            let message = format!("the request is over {limit} (limits.api_request)");
            Err(ApiError::new(rejection.status(), "too_large", message))
        }
        Err(rejection) => Err(ApiError::invalid(rejection.body_text())),
    }
}

/// Returns the page that a query asks for. A limit over the maximum is lowered to the maximum.
pub fn page(limit: Option<u32>, offset: Option<u32>) -> Page {
    Page {
        limit: limit.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE),
        offset: offset.unwrap_or(0),
    }
}
