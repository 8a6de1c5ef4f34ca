//! `http`: the gate that every request of a plugin passes, whichever interface it came through.

mod client;
pub mod grant;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use client::prepare;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{granted, http::grant::reach, invalid, over_limit, quoted};
use crate::{
    config,
    model::{Failure, Fields, category, text},
    plugins::sandbox::{
        Observer, redact,
        state::State,
        wit,
        wit::{ErrorKind, HostError},
    },
    telemetry::trace::{KeyValue, Span, SpanKind},
};

/// Only `wasi:http` can have more than one under way. The rest wait.
const REQUESTS_AT_ONCE: usize = 16;
const LARGEST_HEAD: usize = 64 << 10;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeout: Option<Duration>,
}

pub type Response = http::Response<Bytes>;

/// One run's way out.
pub struct Gate {
    plugin: Arc<config::Plugin>,
    is_handler: bool,
    observer: Option<Arc<Observer>>,
    trace: Fields,
    limit: usize,
    /// The bytes of bodies that the host may yet hold for this run.
    room: Arc<Semaphore>,
    under_way: Semaphore,
    closed: CancellationToken,
    /// The latest error that the guest could not be told in words.
    untold: Mutex<Option<HostError>>,
}

/// A body that counts against its gate's room for as long as it lives.
#[derive(Default)]
pub struct Held {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl wit::http::Host for State {
    async fn send(
        &mut self,
        request: wit::http::Request,
    ) -> Result<wit::http::Response, HostError> {
        let (gate, mut headers, mut body) =
            (self.gate().clone(), HeaderMap::new(), Held::default());
        for (name, value) in &request.headers {
            let header = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            let appended = header.and_then(|(name, value)| headers.try_append(name, value).ok());
            appended.ok_or_else(|| {
                invalid(format!(
                    "the header {} has a name or value that HTTP does not allow",
                    quoted(name)
                ))
            })?;
        }
        gate.hold(&mut body, &request.body)?;
        let method = request.method.to_ascii_uppercase().parse();
        let request = Request {
            method: method.map_err(|_| {
                invalid(format!("{} is not an HTTP method", quoted(&request.method)))
            })?,
            url: request
                .url
                .parse()
                .map_err(|error| invalid(format!("the request's URL is wrong: {error}")))?,
            headers,
            body: Bytes::from_owner(body),
            timeout: request.timeout_ms.map(Duration::from_millis),
        };
        let (head, body) = gate.send(request).await?.into_parts();
        let field = |(name, value): (&HeaderName, &HeaderValue)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into_owned(),
            )
        };
        Ok(wit::http::Response {
            status: head.status.as_u16(),
            headers: head.headers.iter().map(field).collect(),
            body: body.to_vec(),
        })
    }
}

impl State {
    pub(super) fn gate(&mut self) -> &Arc<Gate> {
        self.call.gate.get_or_insert_with(|| {
            Arc::new(Gate {
                plugin: self.plugin.clone(),
                is_handler: self.call.is_handler,
                observer: self.call.observer.clone(),
                trace: self.call.trace.clone(),
                limit: self.limits.http,
                room: Arc::new(Semaphore::new(self.limits.http)),
                under_way: Semaphore::new(REQUESTS_AT_ONCE),
                closed: CancellationToken::new(),
                untold: Mutex::default(),
            })
        })
    }
}

impl Gate {
    pub(super) async fn send(&self, mut request: Request) -> Result<Response, HostError> {
        request.headers.remove(header::CONTENT_LENGTH);
        let span = self.continue_trace(&mut request);
        let sent = self.closed.run_until_cancelled(self.pass(&request)).await;
        let sent =
            sent.unwrap_or_else(|| Err(request.error(ErrorKind::TimedOut, "its run has ended")));
        match sent.as_ref().map(Response::status) {
            Ok(status) => {
                span.note(KeyValue::new(
                    "http.response.status_code",
                    i64::from(status.as_u16()),
                ));
                if status.as_u16() >= 400 {
                    span.fail(status.as_str(), "");
                }
            }
            Err(error) => span.fail("no_answer", &redact(&self.plugin, &error.message)),
        }
        if let Some(observer) = &self.observer {
            let answer = sent
                .as_ref()
                .map(|response| response.status().as_u16())
                .map_err(|error| error.message.clone());
            let request = Request {
                body: Bytes::copy_from_slice(&request.body),
                ..request
            };
            observer.transcript.lock().requests.push((request, answer));
        }
        sent
    }

    /// A plugin's own `traceparent` stands. The span has no path or query, which can hold secrets.
    fn continue_trace(&self, request: &mut Request) -> Span {
        let (span, context) = Span::begin(self.trace.clone(), SpanKind::Client, || {
            let method = text::shorten(request.method.as_str(), 20);
            let server = text::shorten(
                &redact(&self.plugin, request.url.host_str().unwrap_or_default()),
                300,
            );
            (
                method.clone(),
                vec![
                    KeyValue::new("http.request.method", method),
                    KeyValue::new("server.address", server),
                ],
            )
        });
        if !request.headers.contains_key("traceparent") {
            let header = |(name, value): (String, String)| {
                HeaderName::try_from(name).ok().zip(value.try_into().ok())
            };
            for (name, value) in context.into_iter().filter_map(header) {
                // A map that is full has no room for a request either.
                let _ = request.headers.try_insert(name, value);
            }
        }
        span
    }

    async fn pass(&self, request: &Request) -> Result<Response, HostError> {
        let (name, grants) = (&self.plugin.name, &self.plugin.allow.http);
        let reach = granted(
            name,
            self.is_handler,
            reach(grants, &request.url),
            || self.what(request),
            "http",
        )?;
        request.check()?;
        if let Some(answer) = self
            .observer
            .as_ref()
            .and_then(|observer| observer.answer(request))
        {
            let (head, body) = answer?.into_parts();
            return self
                .hold(&mut Held::default(), &body)
                .map(|()| Response::from_parts(head, body));
        }
        let _turn = self.under_way.acquire().await;
        let mut response = client::send(request, reach, name).await?;
        let mut body = Held::default();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| client::explain(request, error, name))?
        {
            self.hold(&mut body, &chunk)?;
        }
        Ok(http::Response::from(response).map(|_| Bytes::from_owner(body)))
    }

    /// Paths and queries can hold secrets, so a refusal leaves them out.
    fn what(&self, request: &Request) -> String {
        let at_any_path: Vec<_> = self
            .plugin
            .allow
            .http
            .iter()
            .map(|grant| config::HttpGrant {
                path: String::new(),
                ..grant.clone()
            })
            .collect();
        let which = if reach(&at_any_path, &request.url).is_some() {
            "that path of "
        } else {
            ""
        };
        format!("send a request to {which}{}", request.origin())
    }

    pub(super) fn hold(&self, body: &mut Held, more: &[u8]) -> Result<(), HostError> {
        let room = u32::try_from(more.len())
            .ok()
            .and_then(|bytes| self.room.clone().try_acquire_many_owned(bytes).ok());
        let room = room.ok_or_else(|| {
            over_limit(format!(
                "HTTP bodies would take more than {} (limits.http)",
                text::size(self.limit)
            ))
        })?;
        match &mut body.room {
            Some(held) => held.merge(room),
            None => body.room = Some(room),
        }
        body.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Ends requests that the guest has left running.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub(super) fn note_untold(&self, error: HostError) {
        *self.untold.lock() = Some(error);
    }

    /// `wasi:http` has only codes, and `fetch` turns them all into "NetworkError". This puts the cause back.
    pub fn explain(&self, failure: Failure) -> Failure {
        let Some(HostError { kind, message, .. }) = self.untold.lock().take() else {
            return failure;
        };
        let category = if matches!(kind, ErrorKind::Unavailable | ErrorKind::TimedOut) {
            category::TRANSIENT
        } else {
            category::PROCESSING
        };
        Failure {
            reason: format!("{} ({message})", text::shorten(&failure.reason, 2048)),
            category: failure.category.or_else(|| Some(category.to_owned())),
            ..failure
        }
    }
}

impl Request {
    fn check(&self) -> Result<(), HostError> {
        if let Some(name) = wasmtime_wasi_http::DEFAULT_FORBIDDEN_HEADERS
            .iter()
            .find(|name| self.headers.contains_key(*name))
        {
            return Err(invalid(format!("the header {name} belongs to the host")));
        }
        let fields = self
            .headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len());
        match fields.sum::<usize>() + self.url.as_str().len() {
            _ if self.method == Method::CONNECT => {
                Err(invalid("a plugin cannot open a tunnel with CONNECT"))
            }
            size if size > LARGEST_HEAD => Err(over_limit(format!(
                "the URL and headers take more than {}",
                text::size(LARGEST_HEAD)
            ))),
            _ => Ok(()),
        }
    }

    fn origin(&self) -> String {
        let port = self
            .url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        text::shorten(
            &format!(
                "{}://{}{port}",
                self.url.scheme(),
                self.url.host_str().unwrap_or_default()
            ),
            300,
        )
    }

    pub fn error(&self, kind: ErrorKind, why: &str) -> HostError {
        HostError::new(
            kind,
            format!(
                "{} {}: {why}",
                text::shorten(self.method.as_str(), 20),
                self.origin()
            ),
        )
    }
}
