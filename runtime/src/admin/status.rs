//! Probes, health and metrics.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::json;

use super::{ApiError, health::Health};
use crate::{host::Host, telemetry};

/// 200 while the process runs.
#[utoipa::path(get, path = "/live", security(()), responses((status = OK)))]
pub async fn live() -> impl IntoResponse {
    Json(json!({"status": "live"}))
}

/// 200 once plugins are loaded and consumers attached; else 503 with the reason.
#[utoipa::path(get, path = "/ready", security(()), responses((status = OK)))]
pub async fn ready(State(host): State<Arc<Host>>) -> Result<impl IntoResponse, ApiError> {
    match host.unready() {
        None => Ok(Json(json!({"status": "ready"}))),
        Some(reason) => Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "not_ready",
            reason,
        )),
    }
}

/// The state of each component. The answer is 200 whatever they are.
#[utoipa::path(get, path = "/api/health", security(()), responses((status = OK, body = Health)))]
pub async fn health(State(host): State<Arc<Host>>) -> Json<Health> {
    Json(host.health().await)
}

/// Metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
pub async fn metrics() -> impl IntoResponse {
    (
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        telemetry::metrics::render(),
    )
}
