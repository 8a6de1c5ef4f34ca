//! The dashboard's files, which travel inside the binary.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::get,
};

/// Nothing inline and nothing from elsewhere, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/dashboard/", $name), include_str!(concat!("../../assets/dashboard/", $name)))),*]
    };
}

pub fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = include_str!("../../assets/dashboard/index.html");
    let assets = assets![
        "style.css",
        "icon.svg",
        "main.js",
        "api.js",
        "dom.js",
        "format.js",
        "view.js",
        "chart.js",
        "overview.js",
        "letters.js",
        "detail.js",
        "actions.js",
        "tables.js"
    ];
    [("/", page), ("/dlq-monitor.html", page)].into_iter().chain(assets).fold(
        Router::new(),
        |router, (path, contents)| {
            let kind = match path.rsplit('.').next() {
                Some("css") => "text/css; charset=utf-8",
                Some("js") => "text/javascript; charset=utf-8",
                Some("svg") => "image/svg+xml",
                _ => "text/html; charset=utf-8",
            };
            router.route(path, get(([(header::CONTENT_TYPE, kind)], contents)))
        },
    )
}

pub async fn with_safety_headers(mut response: Response) -> Response {
    let safety = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(safety.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
