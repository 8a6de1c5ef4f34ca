//! Serves the dashboard's files, which are embedded in the binary.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::get,
};
use include_dir::{Dir, File, include_dir};

/// The policy allows nothing inline and nothing from another origin, and it keeps scripts from
/// turning text into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/runtime/assets/dashboard");

/// Returns the routes for the dashboard's page, and for each file that the page loads.
pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let index = FILES.get_file("index.html").map_or(&[][..], File::contents);
    let mut router = Router::new();
    for path in ["/", "/dlq-monitor.html"] {
        router = with_file(router, path, index);
    }
    let mut folders = vec![&FILES];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            let path = format!("/dashboard/{}", file.path().display());
            router = with_file(router, &path, file.contents());
        }
    }
    router
}

fn with_file<S: Clone + Send + Sync + 'static>(
    router: Router<S>,
    path: &str,
    contents: &'static [u8],
) -> Router<S> {
    let content_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let response = ([(header::CONTENT_TYPE, content_type)], contents);
    router.route(path, get(response))
}

/// Adds the headers that restrict what a browser does with a response.
pub async fn with_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}
