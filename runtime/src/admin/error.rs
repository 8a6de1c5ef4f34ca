//! Turns errors into replies, each with a stable code and a message that names the cause.

use axum::{
    Json,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Content, OpenApi, Ref, ResponseBuilder},
};

use super::types::ErrorReply;
use crate::{
    dlq::DlqError, queues::hurry::HurryError, rabbitmq::BrokerError, releases::ReleaseError,
    storage::store::StoreError,
};

/// A request's failure. It is sent as an [`ErrorReply`].
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    /// The request itself is wrong.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// The caller's token does not allow this.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// Something that the request names does not exist.
    pub fn not_found(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    /// The host failed in a way that only a bug can cause.
    pub fn internal(error: impl ToString) -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            error.to_string(),
        )
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let reply = ErrorReply {
            success: false,
            code: self.code.to_owned(),
            message: self.message,
        };
        (self.status, Json(reply)).into_response()
    }
}

impl From<DlqError> for ApiError {
    fn from(error: DlqError) -> Self {
        let (status, code) = match &error {
            DlqError::Broker(BrokerError::Busy(_)) => (StatusCode::CONFLICT, "busy"),
            DlqError::Unreadable(_) | DlqError::PolicyLimit { .. } => {
                (StatusCode::CONFLICT, "unreadable_queue")
            }
            DlqError::WrongPartner(_) => (StatusCode::FORBIDDEN, "forbidden"),
            DlqError::BadEdit(_) => return Self::invalid(error.to_string()),
            DlqError::RedriveUnderWay(_) => (StatusCode::CONFLICT, "redrive_under_way"),
            DlqError::LettersChanged => (StatusCode::CONFLICT, "letters_changed"),
            DlqError::NoneMatch => (StatusCode::NOT_FOUND, "no_letters"),
            DlqError::PositionsChanged => (StatusCode::CONFLICT, "positions_changed"),
            DlqError::Broker(_) => (StatusCode::SERVICE_UNAVAILABLE, "broker_unavailable"),
            DlqError::Publish(..) => (StatusCode::SERVICE_UNAVAILABLE, "publish_failed"),
            DlqError::Store(_) => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            DlqError::Archive(_) => (StatusCode::SERVICE_UNAVAILABLE, "archive_unavailable"),
            DlqError::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl From<ReleaseError> for ApiError {
    fn from(error: ReleaseError) -> Self {
        let (status, code) = match error {
            ReleaseError::Store(error) => return error.into(),
            ReleaseError::Pinned(_) => (StatusCode::CONFLICT, "pinned"),
            ReleaseError::Conflict(_) => (StatusCode::CONFLICT, "release_conflict"),
            ReleaseError::Unloadable(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_plugin"),
            ReleaseError::UnknownVersion(_) => (StatusCode::NOT_FOUND, "unknown_version"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl From<HurryError> for ApiError {
    fn from(error: HurryError) -> Self {
        match error {
            HurryError::Broker(error) => error.into(),
            HurryError::Stopping => DlqError::Stopping.into(),
            HurryError::Publish(..) | HurryError::Blocked => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "publish_failed",
                error.to_string(),
            ),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        DlqError::from(error).into()
    }
}

impl From<BrokerError> for ApiError {
    fn from(error: BrokerError) -> Self {
        DlqError::from(error).into()
    }
}

/// Answers a request for a path that has no route.
pub async fn no_route(uri: Uri) -> ApiError {
    ApiError::not_found(
        "not_found",
        format!("this process serves nothing at {}", uri.path()),
    )
}

/// Answers a request whose path has a route, but not for that method.
pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "wrong_method",
        format!("{} does not take {method}", uri.path()),
    )
}

/// Adds the error reply to every operation, so that no route has to declare it.
pub fn add_to_document(api: &mut OpenApi) {
    api.components
        .get_or_insert_default()
        .schemas
        .insert(ErrorReply::name().into(), ErrorReply::schema());
    let error = ResponseBuilder::new()
        .description("An error")
        .content(
            "application/json",
            Content::new(Some(Ref::from_schema_name(ErrorReply::name()))),
        )
        .build();
    for path in api.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation
                .responses
                .responses
                .insert("default".to_owned(), error.clone().into());
        }
    }
}
