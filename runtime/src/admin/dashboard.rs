//! The dashboard's files, which travel inside the binary.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::get,
};
use include_dir::{Dir, File, include_dir};

/// Nothing inline and nothing from elsewhere, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/dashboard");

pub fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = FILES.get_file("index.html").map_or(&[][..], File::contents);
    let assets = FILES.files().map(|file| {
        (
            format!("/dashboard/{}", file.path().display()),
            file.contents(),
        )
    });
    ["/", "/dlq-monitor.html"]
        .map(|path| (path.to_owned(), page))
        .into_iter()
        .chain(assets)
        .fold(Router::new(), |router, (path, contents)| {
            let kind = match path.rsplit('.').next() {
                Some("css") => "text/css; charset=utf-8",
                Some("js") => "text/javascript; charset=utf-8",
                Some("svg") => "image/svg+xml",
                _ => "text/html; charset=utf-8",
            };
            router.route(&path, get(([(header::CONTENT_TYPE, kind)], contents)))
        })
}

pub async fn with_safety_headers(mut response: Response) -> Response {
    let safety = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(safety.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
