//! Errors as JSON, each with a stable code and a message that names the cause.

use axum::{
    Json,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Content, OpenApi, Ref, ResponseBuilder},
};

use crate::{
    dlq::DlqError, rabbitmq::BrokerError, releases::ReleaseError, storage::store::StoreError,
};

#[derive(Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// Always false.
    success: bool,
    code: &'static str,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            success: false,
            code,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<DlqError> for ApiError {
    fn from(error: DlqError) -> Self {
        let (status, code) = match &error {
            DlqError::Broker(BrokerError::Busy(_)) => (StatusCode::CONFLICT, "busy"),
            DlqError::Unreadable(_) | DlqError::PolicyLimit { .. } => {
                (StatusCode::CONFLICT, "unreadable_queue")
            }
            DlqError::NotOwn(_) => (StatusCode::FORBIDDEN, "forbidden"),
            DlqError::BadEdit(_) => return Self::invalid(error.to_string()),
            DlqError::Redriving => (StatusCode::CONFLICT, "redrive_under_way"),
            DlqError::NoneMatch => (StatusCode::NOT_FOUND, "no_letters"),
            DlqError::Moved => (StatusCode::CONFLICT, "positions_changed"),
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

pub async fn no_route(uri: Uri) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "not_found",
        format!("this process serves nothing at {}", uri.path()),
    )
}

pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "wrong_method",
        format!("{} does not take {method}", uri.path()),
    )
}

/// Says once that any operation can answer with an error.
pub fn document(api: &mut OpenApi) {
    api.components
        .get_or_insert_default()
        .schemas
        .insert(ApiError::name().into(), ApiError::schema());
    let error = ResponseBuilder::new()
        .description("An error")
        .content(
            "application/json",
            Content::new(Some(Ref::from_schema_name(ApiError::name()))),
        )
        .build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation
                .responses
                .responses
                .insert("default".to_owned(), error.clone().into());
        }
    }
}
