//! The route that publishes a message, for producers that have only HTTP.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
};
use tokio::sync::Semaphore;

use super::{
    ApiError, ApiResult,
    extract::{PathQueue, Query, read_body},
    types::{Caller, PublishReply},
};
use crate::{
    config::{Config, Queue},
    engine::route::{Routing, route},
    host::Host,
    model::{MAX_SHORT_STRING_BYTES, Message, Selector, View, body, now_ms, random_id, text},
    rabbitmq::PublishError,
    telemetry::metrics::{self, SourceOutcome},
};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
/// In the query, a name with this prefix stands for one of the message's headers.
const HEADER_PREFIX: &str = "header.";

/// A small request can inflate to `limits.decompressed_body`, so few are decoded at once.
static DECODE_PERMITS: Semaphore = Semaphore::const_new(2);

/// Publishes the request's body as one message, and answers once the broker has confirmed it.
///
/// `Content-Type` and `Content-Encoding` become the message's properties. Each query parameter
/// `header.NAME` becomes the header `NAME`.
#[utoipa::path(
    post,
    path = "/api/queues/{queue}/messages",
    operation_id = "publish",
    params(
        ("queue" = String, Path),
        ("messageId" = Option<String>, Query, description = "By default a random id."),
        ("correlationId" = Option<String>, Query),
        ("type" = Option<String>, Query, description = "The message's `type` property."),
    ),
    request_body(content = String, content_type = "*/*"),
    responses((status = OK, body = PublishReply))
)]
pub async fn publish(
    State(host): State<Arc<Host>>,
    PathQueue(queue): PathQueue,
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Vec<(String, String)>>,
    request: Request,
) -> ApiResult<PublishReply> {
    if let Some(partner) = &caller.partner
        && !queue.accepts_publisher(partner)
    {
        let key = &queue.key;
        let message = format!("partner {partner} is not in queues.{key}.publishers");
        return Err(ApiError::forbidden(message));
    }
    let config = host.config.get();
    let mut message = message_without_body(&queue, parameters, request.headers())?;
    message.body = read_body(request, &host).await?;
    if message.body.is_empty() {
        return Err(ApiError::invalid(
            "the request has no body, and the body is the message",
        ));
    }
    if let Some(partner) = caller.partner {
        message = as_partner(message, partner, queue.clone(), config.clone()).await?;
    }

    if host.broker.is_blocked() {
        let cause = "the broker is blocking publishers, so the message was not sent";
        return Err(unconfirmed(cause));
    }
    let publishing = host.topology.publish(&config, &queue, &message);
    match tokio::time::timeout(CONFIRM_TIMEOUT, publishing).await {
        Ok(confirm) => confirm?,
        Err(_) => {
            let limit = text::duration(CONFIRM_TIMEOUT);
            return Err(unconfirmed(format!("no confirm came within {limit}")));
        }
    }
    let outcome = SourceOutcome::Published;
    metrics::count_source_messages("http", &caller.name, &queue.name, outcome, 1);
    Ok(Json(PublishReply {
        success: true,
        queue: queue.name.clone(),
        message_id: message.properties.message_id.unwrap_or_default(),
    }))
}

fn message_without_body(
    queue: &Queue,
    parameters: Vec<(String, String)>,
    http_headers: &HeaderMap,
) -> Result<Message, ApiError> {
    let mut message = Message {
        routing_key: queue.name.clone(),
        ..Message::default()
    };
    for (name, value) in parameters {
        let properties = &mut message.properties;
        let is_repeated = match name.as_str() {
            "messageId" => properties
                .message_id
                .replace(short_string(&name, value)?)
                .is_some(),
            "correlationId" => properties
                .correlation_id
                .replace(short_string(&name, value)?)
                .is_some(),
            "type" => properties
                .kind
                .replace(short_string(&name, value)?)
                .is_some(),
            _ => {
                let header = header_name(queue, &name)?;
                message.headers.insert(header, value.into()).is_some()
            }
        };
        if is_repeated {
            return Err(ApiError::invalid(format!("the query has {name} twice")));
        }
    }
    let properties = &mut message.properties;
    properties.message_id.get_or_insert_with(random_id);
    properties.timestamp = u64::try_from(now_ms() / 1000).ok();
    properties.content_type = property_from(http_headers, &header::CONTENT_TYPE)?;
    properties.content_encoding = property_from(http_headers, &header::CONTENT_ENCODING)?;
    Ok(message)
}

/// Returns the header that a query parameter stands for, unless the host keeps it for itself.
fn header_name(queue: &Queue, parameter: &str) -> Result<String, ApiError> {
    let quoted = text::shorten(parameter, MAX_SHORT_STRING_BYTES);
    let Some(name) = parameter
        .strip_prefix(HEADER_PREFIX)
        .filter(|name| !name.is_empty())
    else {
        return Err(ApiError::invalid(format!(
            "the query has \"{quoted}\", and takes only messageId, correlationId, type and \
             header.NAME"
        )));
    };
    if queue.reserves_header(name) {
        let message = format!("{quoted} cannot be set, because that header is the host's");
        return Err(ApiError::forbidden(message));
    }
    short_string("a header's name", name.to_owned())
}

fn property_from(http_headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, ApiError> {
    let Some(value) = http_headers.get(name) else {
        return Ok(None);
    };
    let not_ascii = |_| ApiError::invalid(format!("{name} is not ASCII"));
    short_string(name.as_str(), value.to_str().map_err(not_ascii)?.to_owned()).map(Some)
}

/// Returns the value if it fits in one of AMQP's short strings.
fn short_string(what: &str, value: String) -> Result<String, ApiError> {
    if value.len() > MAX_SHORT_STRING_BYTES || value.contains('\0') {
        let message = format!("{what} may have at most 255 bytes, and no zero byte");
        return Err(ApiError::invalid(message));
    }
    Ok(value)
}

/// Returns the message if the worker will take it for this partner's. If the queue reads the
/// partner from a header that the message lacks, this adds the header.
async fn as_partner(
    mut message: Message,
    partner: String,
    queue: Arc<Queue>,
    config: Arc<Config>,
) -> Result<Message, ApiError> {
    let Some(selector) = queue.partner_from.clone() else {
        return Err(ApiError::internal(
            "a queue with publishers has partner_from",
        ));
    };
    if let Selector::Header(name) = &selector {
        let header = message.headers.entry(name.clone());
        header.or_insert_with(|| partner.as_str().into());
    }
    let permit = DECODE_PERMITS.acquire().await;
    let check = move || {
        let _permit = permit;
        let decoded = body::decode(&message, config.limits.decompressed_body);
        let view = View::new(&message, &decoded, config.limits.json_depth);
        let identity = queue.identify(&view);
        // The next queue could read another partner from the message.
        let may_be_forwarded = match route(&config, &queue, &view, &identity) {
            Routing::Forward(_) => true,
            Routing::Hold => matches!(queue.unmatched, crate::config::Unmatched::Forward(_)),
            Routing::Route(_) | Routing::Refuse(_) => false,
        };
        if may_be_forwarded {
            let why = "no route takes the message, and a partner's message is never forwarded";
            return Err(ApiError::forbidden(why));
        }
        let found = match (identity.partner, &selector, &view.json) {
            (Some(found), ..) if found == partner => return Ok(message),
            (Some(other), ..) => format!("\"{}\"", text::shorten(&other, 80)),
            (None, Selector::Pointer(_), Err(error)) => {
                return Err(ApiError::invalid(error.to_string()));
            }
            (None, ..) => "nothing".to_owned(),
        };
        Err(ApiError::forbidden(format!(
            "this token may publish only as partner {partner}, and the message has {found} at \
             {selector}"
        )))
    };
    let checked = tokio::task::spawn_blocking(check).await;
    checked.map_err(ApiError::internal)?
}

fn unconfirmed(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "publish_failed", message)
}

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        let message = format!("the message was not confirmed: {error}");
        match error {
            PublishError::TooLarge(_) => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
            }
            _ => unconfirmed(message),
        }
    }
}
