//! The HTTP server on `admin.listen`: the API, the dashboard, the probes and the metrics.
//!
//! This file lists the routes, and who may call each. [`types`] has the requests and replies.

mod actions;
mod archive;
mod audit;
mod auth;
mod dashboard;
mod error;
mod extract;
mod flow;
mod groups;
pub mod health;
mod holds;
mod hurry;
mod keys;
mod letters;
mod logs;
mod overview;
mod plugin_configuration;
mod plugin_details;
mod plugin_lock;
mod plugins;
mod preview;
mod publish;
mod queues;
mod recordings;
mod redrives;
mod selection;
mod server;
mod sign_in;
mod sources;
mod status;
mod task_counts;
mod tasks;
mod tokens;
mod tracker_import;
mod trackers;
pub mod types;

use std::sync::Arc;

use auth::Access;
use axum::{Json, Router, extract::DefaultBodyLimit, middleware, routing::get};
use error::ApiError;
pub use extract::MAX_PAGE_SIZE;
pub use server::serve;

use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::host::{Host, Part};

type ApiRouter = OpenApiRouter<Arc<Host>>;
type ApiResult<T> = Result<Json<T>, ApiError>;

// The parts of the OpenAPI document that no route adds.
#[derive(OpenApi)]
#[openapi(
    info(title = "Wharfage"),
    security(("token" = [])),
    components(schemas(
        crate::storage::store::Order,
        crate::storage::store::CountGrouping,
        types::TotalMode
    ))
)]
struct BaseDocument;

/// Builds the router. The probes, health and metrics are served even if the API is not.
fn router(host: Arc<Host>) -> Router {
    let config = host.config.get();
    let monitoring = probe_routes().merge(guarded(status_routes(), &host, Access::Status));
    let router = if host.runs(Part::Api) {
        with_api(monitoring, &host)
    } else {
        monitoring.into()
    };
    router
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(DefaultBodyLimit::max(config.limits.api_request))
        .layer(middleware::map_response(dashboard::with_security_headers))
        .with_state(host)
}

/// Adds the API, its OpenAPI document and the dashboard.
fn with_api(monitoring: ApiRouter, host: &Arc<Host>) -> Router<Arc<Host>> {
    let (router, mut document) = monitoring
        .merge(guarded(partner_routes(), host, Access::AnyToken))
        .merge(guarded(staff_routes(), host, Access::Staff))
        .merge(guarded(
            ApiRouter::new().routes(routes!(sign_in::sign_out)),
            host,
            Access::OwnSession,
        ))
        .routes(routes!(sign_in::methods))
        .routes(routes!(sign_in::begin))
        .routes(routes!(sign_in::finish))
        .split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme(
            "token",
            SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
        );
    error::add_to_document(&mut document);

    let guard = middleware::from_fn_with_state((host.clone(), Access::AnyToken), auth::guard);
    router
        .route("/api/openapi.json", get(Json(document)).route_layer(guard))
        .merge(dashboard::routes())
}

fn guarded(router: ApiRouter, host: &Arc<Host>, access: Access) -> ApiRouter {
    let guard = middleware::from_fn_with_state((host.clone(), access), auth::guard);
    router.route_layer(guard)
}

fn probe_routes() -> ApiRouter {
    ApiRouter::with_openapi(BaseDocument::openapi())
        .routes(routes!(status::live))
        .routes(routes!(status::ready))
        .routes(routes!(status::serving))
}

fn status_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(status::health))
        .routes(routes!(status::metrics))
}

/// The routes that a partner's token opens too. Each handler must itself restrict a partner to its
/// own data.
fn partner_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(overview::overview))
        .routes(routes!(queues::list))
        .routes(routes!(queues::stats))
        .routes(routes!(letters::list))
        .routes(routes!(letters::show))
        .routes(routes!(recordings::recording))
        .routes(routes!(recordings::body))
        .routes(routes!(groups::list))
        .routes(routes!(preview::preview))
        .routes(routes!(actions::retry_all))
        .routes(routes!(actions::retry_by_header))
        .routes(routes!(actions::retry))
        .routes(routes!(actions::edit))
        .routes(routes!(redrives::list, redrives::start))
        .routes(routes!(redrives::show))
        .routes(routes!(redrives::cancel))
        .routes(routes!(holds::list))
        .routes(routes!(keys::list))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::show))
        .routes(routes!(task_counts::waiting))
        .routes(routes!(task_counts::counts))
        .routes(routes!(publish::publish))
        .routes(routes!(logs::list))
        .routes(routes!(plugins::list))
        .routes(routes!(plugins::show))
        .routes(routes!(plugin_configuration::show))
        .routes(routes!(plugins::push))
        .routes(routes!(plugins::trial))
        .routes(routes!(plugins::promote))
        .routes(routes!(plugins::rollback))
        .routes(routes!(trackers::list))
}

/// The routes that are closed to partners.
fn staff_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(audit::audit))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke))
        .routes(routes!(archive::list))
        .routes(routes!(archive::show))
        .routes(routes!(archive::restore))
        .routes(routes!(actions::retry_by_position))
        .routes(routes!(actions::archive))
        .routes(routes!(actions::archive_all))
        .routes(routes!(actions::process))
        .routes(routes!(actions::purge))
        .routes(routes!(actions::rescan))
        .routes(routes!(holds::pause))
        .routes(routes!(holds::resume))
        .routes(routes!(hurry::hurry))
        .routes(routes!(keys::release))
        .routes(routes!(sources::list))
        .routes(routes!(trackers::export))
        .routes(routes!(tracker_import::import))
        .routes(routes!(trackers::reset))
}
