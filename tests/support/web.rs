//! An HTTP server that answers as it is told to, and remembers what it was asked.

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

type Answer = (u16, Vec<(&'static str, String)>, String);

pub struct Web {
    pub url: String,
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    answers: HashMap<String, VecDeque<Answer>>,
    asked: Vec<Asked>,
}

#[derive(Clone, Debug)]
pub struct Asked {
    /// The method and the path.
    pub call: String,
    pub headers: HeaderMap,
    pub body: String,
    pub from: SocketAddr,
    pub at: i64,
}

impl Web {
    /// With this status, no answer ever comes.
    pub const SILENCE: u16 = 0;

    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Shared>>::default(),
        );
        let app = axum::Router::new()
            .fallback(serve)
            .with_state(shared.clone());
        tokio::spawn(
            axum::serve(
                listener,
                app.into_make_service_with_connect_info::<SocketAddr>(),
            )
            .into_future(),
        );
        Self {
            url: format!("http://{address}"),
            port: address.port(),
            shared,
        }
    }

    /// A path's answers are given in turn, and its last one for ever. A path with none gets 404.
    pub fn answer(
        &self,
        path: &str,
        status: u16,
        headers: &[(&'static str, &str)],
        body: impl ToString,
    ) {
        let headers = headers
            .iter()
            .map(|(name, value)| (*name, value.to_string()))
            .collect();
        self.shared
            .lock()
            .answers
            .entry(path.to_owned())
            .or_default()
            .push_back((status, headers, body.to_string()));
    }

    /// In place of the answers that a path had.
    pub fn answer_from_now(&self, path: &str, status: u16) {
        self.shared.lock().answers.insert(
            path.to_owned(),
            [(status, Vec::new(), String::new())].into(),
        );
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.shared.lock().asked.clone()
    }

    pub fn calls(&self) -> Vec<String> {
        self.asked().into_iter().map(|asked| asked.call).collect()
    }
}

async fn serve(
    State(shared): State<Arc<Mutex<Shared>>>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: axum::body::Bytes,
) -> Response<String> {
    let body = match headers
        .get("content-encoding")
        .is_some_and(|encoding| encoding == "gzip")
    {
        true => std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])).unwrap(),
        false => String::from_utf8(body.into()).unwrap(),
    };
    let (status, headers, body) = {
        let mut shared = shared.lock();
        shared.asked.push(Asked {
            call: format!("{method} {uri}"),
            headers,
            body,
            from,
            at: super::now_ms(),
        });
        match shared.answers.get_mut(uri.path()) {
            Some(answers) if answers.len() > 1 => answers.pop_front().unwrap(),
            Some(answers) => answers[0].clone(),
            None => (404, Vec::new(), String::new()),
        }
    };
    if status == Web::SILENCE {
        std::future::pending::<()>().await;
    }
    let response = headers
        .into_iter()
        .fold(Response::builder(), |response, (name, value)| {
            response.header(name, value)
        });
    response.status(status).body(body).unwrap()
}
