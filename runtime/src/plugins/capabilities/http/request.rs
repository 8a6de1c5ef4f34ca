//! One HTTP request as a host call: its checks, and sending or simulating it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use serde_json::{Value as Json, json};
use url::Url;

use super::{
    HttpGrant, Response, client, compression, parse_headers,
    reach::{Reach, reach},
    session::{BodyBuffer, Session},
    to_fields,
};
use crate::{
    model::text,
    plugins::{
        Record, Simulation,
        host_call::{HostCall, invalid, over_limit},
        observer::{as_json, as_text},
        recording::{Answer, Question, Recordable, excerpt},
        run_context::RunContext,
        sandbox::wit::{ErrorKind, HostError},
    },
};

/// The limit on a request's URL and headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// A plugin's request, whichever of the two HTTP interfaces it came through.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeout: Option<Duration>,
}

impl HostCall for Request {
    type State = Arc<Session>;
    type Answer = Response;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let grants = &run.plugin.allow.http;
        let is_granted = reach(grants, &self.url).is_some();
        run.require_grant("http", is_granted, || self.describe_refused(grants))?;
        if self.method == Method::TRACE && run.plugin.http.adds_secret_to(&self.url) {
            return Err(invalid(
                "TRACE would show the credentials that the host adds",
            ));
        }
        self.check_head()
    }

    fn question(&self, _: &Arc<Session>) -> Option<Question> {
        Some(Question::Http {
            method: self.method.as_str().to_owned(),
            url: self.url.as_str().to_owned(),
            headers: to_fields(&self.headers),
            body: excerpt(&self.body),
        })
    }

    fn has_fixture(&self, simulation: &Simulation) -> bool {
        matches!(simulation, Simulation::Replay(replies) if replies.has_reply_for(self))
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    async fn perform(
        self,
        run: &RunContext,
        session: &mut Arc<Session>,
    ) -> Result<Response, HostError> {
        let exchange = async {
            match run.plugin.http.credential_for(&self.url) {
                Some(credential) => Box::pin(credential.send(self.clone(), run, session)).await,
                None => self.exchange(run, session).await,
            }
        };
        let answer = session.closed.run_until_cancelled(exchange).await;
        answer.unwrap_or_else(|| Err(self.error(ErrorKind::TimedOut, "its run has ended")))
    }

    async fn simulate(
        self,
        run: &RunContext,
        session: &mut Arc<Session>,
        simulation: &Simulation,
    ) -> Result<Response, HostError> {
        let (unanswered, cause) = match simulation {
            Simulation::Trial if [Method::GET, Method::HEAD].contains(&self.method) => {
                return self.perform(run, session).await;
            }
            Simulation::Trial => (self.method.to_string(), "a trial sends only GET and HEAD"),
            Simulation::Fixtures(replies) | Simulation::Replay(replies) => {
                match replies.answer(&self) {
                    Some(answer) => {
                        let response = answer?;
                        // A prepared reply is held to `limits.http`, as a real one would be.
                        session.append(&mut BodyBuffer::default(), response.body())?;
                        return compression::decompress(&self, response, run, session).await;
                    }
                    None => (
                        format!("{} {}", self.method, self.url),
                        "no request leaves in this rehearsal",
                    ),
                }
            }
        };
        if let Some(observer) = &run.observer {
            observer.transcript.lock().unanswered.push(unanswered);
        }
        Err(self.error(ErrorKind::Unavailable, cause))
    }

    fn record(&self, _: &RunContext, answer: &Result<Response, HostError>) -> Option<Record> {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| (name.as_str(), as_text(value.as_bytes())));
        Some(Record::Item {
            field: "requests",
            value: json!({
                "method": self.method.as_str(),
                "url": self.url.as_str(),
                "headers": headers.collect::<Json>(),
                "body": as_json(&self.body),
                "text": as_text(&self.body),
                "status": answer.as_ref().ok().map(|response| response.status().as_u16()),
                "error": answer.as_ref().err().map(|error| &error.message),
            }),
        })
    }
}

impl Recordable for Response {
    fn size(&self) -> usize {
        let headers = self.headers().iter();
        let header_bytes = headers.map(|(name, value)| name.as_str().len() + value.len());
        self.body().len() + header_bytes.sum::<usize>()
    }

    fn to_answer(&self) -> Answer {
        // The body is copied, because the response counts against `limits.http` while it lives.
        Answer::Response {
            status: self.status().as_u16(),
            headers: to_fields(self.headers()),
            body: self.body().to_vec(),
        }
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        let Answer::Response {
            status,
            headers,
            body,
        } = answer
        else {
            return None;
        };
        let mut response = Self::new(body.into());
        *response.status_mut() = status.try_into().ok()?;
        *response.headers_mut() = parse_headers(&headers).ok()?;
        Some(response)
    }
}

impl Request {
    /// Returns an error that names the request by its method and origin.
    pub fn error(&self, kind: ErrorKind, cause: &str) -> HostError {
        let method = text::shorten(self.method.as_str(), 20);
        HostError::new(kind, format!("{method} {}: {cause}", self.origin()))
    }

    /// Sends the request, reads the whole response, and decompresses it.
    pub async fn exchange(
        &self,
        run: &RunContext,
        session: &Session,
    ) -> Result<Response, HostError> {
        let _permit = session.concurrent_requests.acquire().await;
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let received = tokio::time::timeout(timeout, self.send_and_read(run, session)).await;
        let response = received.map_err(|_| self.error(ErrorKind::TimedOut, "timed out"))??;
        compression::decompress(self, response, run, session).await
    }

    async fn send_and_read(
        &self,
        run: &RunContext,
        session: &Session,
    ) -> Result<Response, HostError> {
        let reach = reach(&run.plugin.allow.http, &self.url).unwrap_or(Reach::PublicAddresses);
        let mut request = self.clone();
        if let Some(encodings) = compression::accepted_encodings(self, run) {
            request.headers.insert(header::ACCEPT_ENCODING, encodings);
        }
        let mut response = client::send(&request, reach, &run.plugin).await?;
        let mut body = BodyBuffer::default();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) => session.append(&mut body, &chunk)?,
                Ok(None) => break,
                Err(error) => return Err(client::explain(self, &error, &run.plugin)),
            }
        }
        Ok(http::Response::from(response).map(|_| Bytes::from_owner(body)))
    }

    fn check_head(&self) -> Result<(), HostError> {
        for name in &wasmtime_wasi_http::DEFAULT_FORBIDDEN_HEADERS {
            if self.headers.contains_key(name) {
                return Err(invalid(format!("the header {name} belongs to the host")));
            }
        }
        if self.method == Method::CONNECT {
            return Err(invalid("a plugin cannot open a tunnel with CONNECT"));
        }
        let mut bytes = self.url.as_str().len();
        for (name, value) in &self.headers {
            bytes += name.as_str().len() + value.len();
        }
        if bytes > MAX_HEAD_BYTES {
            let limit = text::size(MAX_HEAD_BYTES);
            return Err(over_limit(format!(
                "the URL and headers take more than {limit}"
            )));
        }
        Ok(())
    }

    /// Says what the plugin may not do. Paths and queries can hold secrets, so they are left out.
    fn describe_refused(&self, grants: &[HttpGrant]) -> String {
        let mut grants_for_any_path = grants.to_vec();
        for grant in &mut grants_for_any_path {
            grant.path.clear();
        }
        if reach(&grants_for_any_path, &self.url).is_some() {
            format!("send a request to that path of {}", self.origin())
        } else {
            format!("send a request to {}", self.origin())
        }
    }

    fn origin(&self) -> String {
        let host = self.url.host_str().unwrap_or_default();
        let mut origin = format!("{}://{host}", self.url.scheme());
        if let Some(port) = self.url.port() {
            origin += &format!(":{port}");
        }
        text::shorten(&origin, 300)
    }
}
