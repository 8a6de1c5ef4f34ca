//! `http`: requests to granted URLs.
//!
//! A plugin can use the contract's own interface, or `wasi:http` as JavaScript's `fetch` does.
//! Both build a [`Request`], so the same grants and limits apply to both.

mod client;
mod compression;
mod credentials;
mod fixtures;
mod grant;
mod oauth2;
mod reach;
mod request;
mod session;
mod settings;
mod tunnel;
mod wasi;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use fixtures::{Replies, Reply, ReplyAnswer};
pub use grant::{GRANT_KEY, HttpGrant, read_grant};
use http::{HeaderMap, HeaderName, HeaderValue};
use request::Request;
use session::{BodyBuffer, Session};
pub use settings::HttpSettings;
pub(super) use wasi::WasiHttp;

use crate::{
    model::{Failure, Fields, category, text},
    plugins::{
        host_call::{invalid, quoted},
        observer::as_text,
        run_context::RunContext,
        sandbox::{
            State,
            wit::{self, ErrorKind, HostError},
        },
    },
};

type Response = http::Response<Bytes>;

/// The run's HTTP session, which is created for its first request.
#[derive(Default)]
pub struct RunState(Option<Arc<Session>>);

impl wit::http::Host for State {
    async fn send(
        &mut self,
        request: wit::http::Request,
    ) -> Result<wit::http::Response, HostError> {
        let session = self.capabilities.http.session(&self.run);
        let headers = parse_headers(&request.headers)?;
        let mut body = BodyBuffer::default();
        session.append(&mut body, &request.body)?;
        let Ok(method) = request.method.to_ascii_uppercase().parse() else {
            let method = quoted(&request.method);
            return Err(invalid(format!("{method} is not an HTTP method")));
        };
        let request = Request {
            method,
            url: parse_url(&request.url)?,
            headers,
            body: Bytes::from_owner(body),
            timeout: request.timeout_ms.map(Duration::from_millis),
        };

        let response = session.send(request).await?;
        Ok(wit::http::Response {
            status: response.status().as_u16(),
            headers: to_fields(response.headers()),
            body: response.body().to_vec(),
        })
    }
}

impl RunState {
    fn session(&mut self, run: &Arc<RunContext>) -> Arc<Session> {
        let new_session = || Arc::new(Session::new(run.clone()));
        self.0.get_or_insert_with(new_session).clone()
    }

    /// Ends the requests that the guest has left running.
    pub(super) fn close(&self) {
        if let Some(session) = &self.0 {
            session.closed.cancel();
        }
    }

    /// Adds the cause of a failed request to the handler's failure. The handler cannot know it:
    /// `wasi:http` has only error codes, and `fetch` turns all of them into "NetworkError".
    pub(super) fn explain(&self, mut failure: Failure) -> Failure {
        let session = self.0.as_ref();
        let Some(error) = session.and_then(|session| session.unreported_error.lock().take()) else {
            return failure;
        };
        let category = match error.kind {
            ErrorKind::Unavailable | ErrorKind::TimedOut => category::TRANSIENT,
            _ => category::PROCESSING,
        };
        failure.category.get_or_insert_with(|| category.to_owned());
        let reason = text::shorten(&failure.reason, 2048);
        failure.reason = format!("{reason} ({})", error.message);
        failure
    }
}

fn to_fields(headers: &HeaderMap) -> Fields {
    let to_field = |(name, value): (&HeaderName, &HeaderValue)| {
        (name.as_str().to_owned(), as_text(value.as_bytes()))
    };
    headers.iter().map(to_field).collect()
}

fn parse_headers(fields: &Fields) -> Result<HeaderMap, HostError> {
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        if let Ok(name) = HeaderName::try_from(name)
            && let Ok(value) = HeaderValue::try_from(value)
            && headers.try_append(name, value).is_ok()
        {
            continue;
        }
        return Err(invalid(format!(
            "the header {} has a name or value that HTTP does not allow",
            quoted(name)
        )));
    }
    Ok(headers)
}

fn parse_url(text: &str) -> Result<url::Url, HostError> {
    text.parse()
        .map_err(|error| invalid(format!("the request's URL is wrong: {error}")))
}
