//! The HTTP front on `admin.listen`.

mod actions;
mod auth;
mod dashboard;
mod error;
mod extract;
mod letters;
mod queues;
mod status;
mod trackers;

use std::sync::Arc;

use axum::{Json, Router, extract::DefaultBodyLimit, middleware, routing::get};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub use auth::{read_token_file, tokens};

use crate::{
    config::Token,
    host::{Host, Part},
};
use error::ApiError;

type Api = OpenApiRouter<Arc<Host>>;
type Reply<T> = Result<Json<T>, ApiError>;

#[derive(OpenApi)]
#[openapi(info(title = "Wharfage"), security(("token" = [])), components(schemas(crate::store::Order)))]
struct Document;

/// The probes and metrics are served whichever parts run.
pub fn router(host: Arc<Host>, tokens: Vec<Token>) -> Router {
    let open = Api::with_openapi(Document::openapi())
        .routes(routes!(status::live))
        .routes(routes!(status::ready))
        .routes(routes!(status::health))
        .routes(routes!(status::metrics));
    let router = if host.runs(Part::Api) { with_api(open, tokens) } else { open.into() };
    router
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(DefaultBodyLimit::max(host.services.config().limits.api_request))
        .layer(middleware::map_response(dashboard::with_safety_headers))
        .with_state(host)
}

fn with_api(open: Api, tokens: Vec<Token>) -> Router<Arc<Host>> {
    let guarded = Api::new()
        .routes(routes!(queues::list))
        .routes(routes!(queues::stats))
        .routes(routes!(queues::audit))
        .routes(routes!(letters::list))
        .routes(routes!(letters::show))
        .routes(routes!(actions::retry_all))
        .routes(routes!(actions::retry_by_position))
        .routes(routes!(actions::retry_by_header))
        .routes(routes!(actions::retry))
        .routes(routes!(actions::archive))
        .routes(routes!(actions::process))
        .routes(routes!(actions::purge))
        .routes(routes!(trackers::list))
        .routes(routes!(trackers::export))
        .routes(routes!(trackers::import))
        .routes(routes!(trackers::reset));
    let ((open, mut document), (guarded, guarded_paths)) = (open.split_for_parts(), guarded.split_for_parts());
    document.merge(guarded_paths);
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    error::document(&mut document);
    let guarded = guarded.route("/api/openapi.json", get(Json(document)));
    open.merge(guarded.route_layer(middleware::from_fn_with_state(Arc::new(tokens), auth::guard)))
        .merge(dashboard::files())
}
