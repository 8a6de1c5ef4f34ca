//! The HTTP front on `admin.listen`.

mod actions;
mod audit;
mod auth;
mod dashboard;
mod error;
mod extract;
mod groups;
pub mod health;
mod holds;
mod letters;
mod logs;
mod plugins;
mod queues;
mod redrives;
mod selection;
mod server;
mod status;
mod token_file;
mod tracker_import;
mod trackers;

use std::sync::Arc;

use auth::Access;
use axum::{Json, Router, extract::DefaultBodyLimit, middleware, routing::get};
use error::ApiError;
pub use extract::LONGEST_PAGE;
pub use server::serve;
pub use token_file::{read_token_file, tokens};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    config::Token,
    host::{Host, Part},
};

type Api = OpenApiRouter<Arc<Host>>;
type Reply<T> = Result<Json<T>, ApiError>;

#[derive(OpenApi)]
#[openapi(info(title = "Wharfage"), security(("token" = [])), components(schemas(crate::storage::store::Order)))]
struct Document;

/// The probes and metrics are served whichever parts run.
pub fn router(host: Arc<Host>, tokens: Vec<Token>) -> Router {
    let tokens = Arc::new(tokens);
    let probes = Api::with_openapi(Document::openapi())
        .routes(routes!(status::live))
        .routes(routes!(status::ready));
    let status = Api::new()
        .routes(routes!(status::health))
        .routes(routes!(status::metrics));
    let access = if host.config.get().admin.open_status {
        Access::Open
    } else {
        Access::Staff
    };
    let open = probes.merge(status.route_layer(middleware::from_fn_with_state(
        (tokens.clone(), access),
        auth::guard,
    )));
    let router = if host.runs(Part::Api) {
        with_api(open, &tokens)
    } else {
        open.into()
    };
    router
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(DefaultBodyLimit::max(host.config.get().limits.api_request))
        .layer(middleware::map_response(dashboard::with_safety_headers))
        .with_state(host)
}

fn with_api(open: Api, tokens: &Arc<Vec<Token>>) -> Router<Arc<Host>> {
    // Each of these must keep to its caller's partner.
    let for_all = Api::new()
        .routes(routes!(queues::list))
        .routes(routes!(queues::stats))
        .routes(routes!(letters::list))
        .routes(routes!(letters::show))
        .routes(routes!(groups::list))
        .routes(routes!(actions::retry_all))
        .routes(routes!(actions::retry_by_header))
        .routes(routes!(actions::retry))
        .routes(routes!(actions::edit))
        .routes(routes!(redrives::list, redrives::start))
        .routes(routes!(redrives::show))
        .routes(routes!(redrives::cancel))
        .routes(routes!(holds::list))
        .routes(routes!(logs::list))
        .routes(routes!(plugins::list))
        .routes(routes!(plugins::show))
        .routes(routes!(plugins::push))
        .routes(routes!(plugins::trial))
        .routes(routes!(plugins::promote))
        .routes(routes!(plugins::rollback))
        .routes(routes!(trackers::list));
    let for_staff = Api::new()
        .routes(routes!(audit::audit))
        .routes(routes!(actions::retry_by_position))
        .routes(routes!(actions::archive))
        .routes(routes!(actions::process))
        .routes(routes!(actions::purge))
        .routes(routes!(actions::rescan))
        .routes(routes!(holds::pause))
        .routes(routes!(holds::resume))
        .routes(routes!(trackers::export))
        .routes(routes!(tracker_import::import))
        .routes(routes!(trackers::reset));
    let guard = |access| middleware::from_fn_with_state((tokens.clone(), access), auth::guard);
    let all = open
        .merge(for_all.route_layer(guard(Access::Any)))
        .merge(for_staff.route_layer(guard(Access::Staff)));
    let (router, mut document) = all.split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme(
            "token",
            SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
        );
    error::document(&mut document);
    router
        .route(
            "/api/openapi.json",
            get(Json(document)).route_layer(guard(Access::Any)),
        )
        .merge(dashboard::files())
}
