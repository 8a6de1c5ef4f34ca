//! What all the HTTP requests of one run share.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, header};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{Request, Response};
use crate::{
    model::text,
    plugins::{
        host_call::{dispatch, over_limit},
        redact,
        run_context::RunContext,
        sandbox::wit::HostError,
    },
    telemetry::trace::{KeyValue, Span, SpanKind},
};

/// Further requests wait. Only `wasi:http` can have more than one request under way.
const MAX_CONCURRENT_REQUESTS: usize = 16;

/// The limits of one run's requests. With `wasi:http`, requests go on in tasks of their own, and
/// each of those tasks holds the session.
pub struct Session {
    run: Arc<RunContext>,
    /// Has one permit for each byte of `limits.http` that no body is using.
    body_bytes: Arc<Semaphore>,
    pub(super) concurrent_requests: Semaphore,
    /// Is held while a response is decompressed.
    pub(super) decompressing: tokio::sync::Mutex<()>,
    /// Is cancelled when the run ends.
    pub(super) closed: CancellationToken,
    /// The latest error that `wasi:http` could report to the guest only as a code.
    pub(super) unreported_error: Mutex<Option<HostError>>,
}

/// A request's or response's body, which counts against `limits.http` for as long as it lives.
#[derive(Default)]
pub struct BodyBuffer {
    bytes: Vec<u8>,
    permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for BodyBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Session {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self {
            body_bytes: Arc::new(Semaphore::new(run.limits.http)),
            run,
            concurrent_requests: Semaphore::new(MAX_CONCURRENT_REQUESTS),
            decompressing: Default::default(),
            closed: CancellationToken::new(),
            unreported_error: Mutex::default(),
        }
    }

    /// Dispatches a request within a span of the task's trace.
    pub async fn send(self: &Arc<Self>, mut request: Request) -> Result<Response, HostError> {
        request.headers.remove(header::CONTENT_LENGTH);
        let span = self.begin_span(&mut request);
        let answer = dispatch(&self.run, &mut self.clone(), request).await;
        match &answer {
            Ok(response) => {
                let status = response.status();
                let number = i64::from(status.as_u16());
                span.set_attribute(KeyValue::new("http.response.status_code", number));
                if number >= 400 {
                    span.fail(status.as_str(), "");
                }
            }
            Err(error) => span.fail("no_answer", &redact(&self.run.plugin, &error.message)),
        }
        answer
    }

    /// Adds bytes to a body, unless the run's bodies would then exceed `limits.http`.
    pub fn append(&self, body: &mut BodyBuffer, bytes: &[u8]) -> Result<(), HostError> {
        let permit = u32::try_from(bytes.len())
            .ok()
            .and_then(|count| self.body_bytes.clone().try_acquire_many_owned(count).ok());
        let Some(permit) = permit else {
            let limit = text::size(self.run.limits.http);
            return Err(over_limit(format!(
                "HTTP bodies would take more than {limit} (limits.http)"
            )));
        };
        match &mut body.permit {
            Some(held) => held.merge(permit),
            None => body.permit = Some(permit),
        }
        body.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Begins the request's span, and adds the trace headers unless the plugin has set its own.
    /// The span has no path or query, because those can hold secrets.
    fn begin_span(&self, request: &mut Request) -> Span {
        let (span, context) = Span::begin(self.run.trace.clone(), SpanKind::Client, || {
            let method = text::shorten(request.method.as_str(), 20);
            let host = request.url.host_str().unwrap_or_default();
            let host = text::shorten(&redact(&self.run.plugin, host), 300);
            let attributes = vec![
                KeyValue::new("http.request.method", method.clone()),
                KeyValue::new("server.address", host),
            ];
            (method, attributes)
        });
        if request.headers.contains_key("traceparent") {
            return span;
        }
        for (name, value) in context {
            if let Ok(name) = HeaderName::try_from(name)
                && let Ok(value) = HeaderValue::try_from(value)
            {
                // This fails only if the map is full, and such a request is refused for its size.
                let _ = request.headers.try_insert(name, value);
            }
        }
        span
    }
}
