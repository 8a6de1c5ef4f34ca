//! The HTTP front on `admin.listen`.

use std::sync::Arc;

use axum::{Json, Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use serde_json::json;

use crate::host::Host;

pub fn router(host: Arc<Host>) -> Router {
    Router::new().route("/live", get(live)).route("/ready", get(ready)).with_state(host)
}

async fn live() -> impl IntoResponse {
    Json(json!({"status": "live"}))
}

async fn ready(State(host): State<Arc<Host>>) -> impl IntoResponse {
    match host.unready() {
        None => (StatusCode::OK, Json(json!({"status": "ready"}))),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "not ready", "reason": reason}))),
    }
}
