//! The routes for monitoring: the probes, health and the metrics.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::json;

use super::{ApiError, types::HealthReply};
use crate::{host::Host, telemetry};

const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers 200 while the process runs.
#[utoipa::path(get, path = "/live", security(()), responses((status = OK)))]
pub async fn live() -> impl IntoResponse {
    Json(json!({"status": "live"}))
}

/// Answers 200 once the plugins are loaded and the consumers attached, or else 503 with the reason.
#[utoipa::path(get, path = "/ready", security(()), responses((status = OK)))]
pub async fn ready(State(host): State<Arc<Host>>) -> Result<impl IntoResponse, ApiError> {
    probe_answer("ready", host.unready())
}

/// Answers 200 from the time that the host is first ready until it begins to stop, even while the
/// broker is down. A load balancer that asks here keeps the dashboard reachable in an outage.
#[utoipa::path(get, path = "/serving", security(()), responses((status = OK)))]
pub async fn serving(State(host): State<Arc<Host>>) -> Result<impl IntoResponse, ApiError> {
    probe_answer("serving", host.not_serving())
}

/// Answers a probe with `status`, unless there is a reason to fail it.
fn probe_answer(
    status: &str,
    reason: Option<&'static str>,
) -> Result<Json<serde_json::Value>, ApiError> {
    match reason {
        None => Ok(Json(json!({"status": status}))),
        Some(reason) => Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "not_ready",
            reason,
        )),
    }
}

/// Reports the state of each component. The answer is 200 even if the host is unhealthy.
#[utoipa::path(
    get,
    path = "/api/health",
    security(()),
    responses((status = OK, body = HealthReply))
)]
pub async fn health(State(host): State<Arc<Host>>) -> Json<HealthReply> {
    Json(super::health::check(&host).await)
}

/// Serves the metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
pub async fn metrics() -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)],
        telemetry::metrics::render(),
    )
}
