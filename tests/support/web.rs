//! A mock HTTP server, which gives the responses that a test sets and records every request.

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, State},
    http::{HeaderMap, Method, Response, Uri},
};
use parking_lot::Mutex;

/// A mock HTTP server on loopback. It runs until the test ends.
pub struct MockHttpServer {
    /// The base URL, with no slash at its end.
    pub url: String,
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
}

/// The state that the test and the server share.
#[derive(Default)]
struct Shared {
    /// The responses that each path has yet to give.
    responses: HashMap<String, VecDeque<MockResponse>>,
    requests: Vec<RecordedRequest>,
}

#[derive(Clone)]
struct MockResponse {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

/// A request that the server has received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The method, and the path with its query, such as `GET /api?key=k`.
    pub call: String,
    pub headers: HeaderMap,
    /// The body, which is decompressed if it was sent with gzip.
    pub body: String,
    /// The client's address.
    pub from: SocketAddr,
    /// When the request arrived, in milliseconds since the Unix epoch.
    pub at: i64,
}

impl MockHttpServer {
    /// A status that makes the server never respond.
    pub const NO_RESPONSE: u16 = 0;

    /// Starts a server on a free port.
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::<Mutex<Shared>>::default();
        let service = axum::Router::new()
            .fallback(serve)
            .with_state(shared.clone())
            .into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        Self {
            url: format!("http://{address}"),
            port: address.port(),
            shared,
        }
    }

    /// Adds a response for `path`. A path gives its responses in order, and repeats the last one
    /// for ever. A path with no response gives 404.
    pub fn answer(
        &self,
        path: &str,
        status: u16,
        headers: &[(&'static str, &str)],
        body: impl ToString,
    ) {
        self.answer_bytes(path, status, headers, body.to_string().into_bytes());
    }

    /// Does the same as [`answer`](Self::answer), with a body that need not be text.
    pub fn answer_bytes(
        &self,
        path: &str,
        status: u16,
        headers: &[(&'static str, &str)],
        body: Vec<u8>,
    ) {
        let headers = headers
            .iter()
            .map(|(name, value)| (*name, value.to_string()))
            .collect();
        let response = MockResponse {
            status,
            headers,
            body,
        };
        let mut shared = self.shared.lock();
        let responses = shared.responses.entry(path.to_owned()).or_default();
        responses.push_back(response);
    }

    /// Replaces all the responses for `path` with one that has this status and an empty body.
    pub fn answer_from_now(&self, path: &str, status: u16) {
        let responses = VecDeque::from([MockResponse::empty(status)]);
        self.shared
            .lock()
            .responses
            .insert(path.to_owned(), responses);
    }

    /// Returns every request so far, oldest first.
    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.shared.lock().requests.clone()
    }

    /// Returns the method and path of every request so far, oldest first.
    pub fn calls(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .map(|asked| asked.call)
            .collect()
    }
}

impl MockResponse {
    fn empty(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
        }
    }
}

impl Shared {
    /// Records a request, and returns the next response for its path.
    fn respond(&mut self, path: &str, request: RecordedRequest) -> MockResponse {
        self.requests.push(request);
        match self.responses.get_mut(path) {
            Some(responses) if responses.len() > 1 => responses.pop_front().unwrap(),
            Some(responses) => responses[0].clone(),
            None => MockResponse::empty(404),
        }
    }
}

async fn serve(
    State(shared): State<Arc<Mutex<Shared>>>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: axum::body::Bytes,
) -> Response<axum::body::Body> {
    let is_gzip = headers
        .get("content-encoding")
        .is_some_and(|encoding| encoding == "gzip");
    let body = if is_gzip {
        std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])).unwrap()
    } else {
        String::from_utf8(body.into()).unwrap()
    };
    let response = {
        let mut shared = shared.lock();
        // The time is read under the lock, so that the recorded requests are in order of time.
        let request = RecordedRequest {
            call: format!("{method} {uri}"),
            headers,
            body,
            from,
            at: super::now_ms(),
        };
        shared.respond(uri.path(), request)
    };
    if response.status == MockHttpServer::NO_RESPONSE {
        std::future::pending::<()>().await;
    }
    let mut builder = Response::builder().status(response.status);
    for (name, value) in response.headers {
        builder = builder.header(name, value);
    }
    builder.body(response.body.into()).unwrap()
}
