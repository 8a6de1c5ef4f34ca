//! Requests to what `allow.http` grants. They leave at once, and a failure does not undo them.
//!
//! ```no_run
//! # use wharfage_sdk::{Result, http};
//! # fn price(sku: &str) -> Result<f64> {
//! let url = http::url("https://api.example.com/prices/{sku}", &[("sku", sku)])?;
//! http::get(url).send()?.error_for_status()?.json()
//! # }
//! ```

use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

pub use crate::bindings::wharfage::plugin::http::{Request, Response};
use crate::{
    Failure, HostError, Outcome, Result, bindings::wharfage::plugin::http, context, task::millis,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const QUOTED_BODY: usize = 300;

/// A GET request.
pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

/// A POST request.
pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

/// Fills each `{name}` in a URL with its value, escaped so that it cannot reach another path.
pub fn url(template: &str, values: &[(&str, &str)]) -> Result<String> {
    let mut url = template.to_owned();
    for (name, value) in values {
        let place = format!("{{{name}}}");
        if template.contains(&place) && matches!(*value, "" | "." | "..") {
            let reason = format!("invalid message: {name} cannot be \"{value}\" in a URL");
            return Err(Failure::validation(reason).with_code("invalid_message"));
        }
        url = url.replace(&place, &utf8_percent_encode(value, ESCAPED).to_string());
    }
    let Some((_, unknown)) = url.split_once('{') else {
        return Ok(url);
    };
    let known: Vec<_> = values.iter().map(|(name, _)| *name).collect();
    let name = unknown.split('}').next().unwrap_or_default();
    Err(Failure::processing(format!(
        "the URL has {{{name}}}, and can have only: {}",
        known.join(", ")
    ))
    .with_code("bad_setting"))
}

impl Request {
    /// A request with no headers and no body.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self {
            method: method.to_owned(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            timeout_ms: None,
        }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    /// Sends the setting or secret of this name as a bearer token, unless it is unset or empty.
    pub fn bearer_from(self, setting: &str) -> Self {
        match context::setting(setting).filter(|token| !token.is_empty()) {
            Some(token) => self.header("authorization", format!("Bearer {token}")),
            None => self,
        }
    }

    /// Sends `key`, such as the task's id, as `Idempotency-Key`, so that the server can tell a retry from a new request.
    pub fn idempotency_key(self, key: &str) -> Self {
        self.header(
            "idempotency-key",
            utf8_percent_encode(key, ESCAPED).to_string(),
        )
    }

    /// Sets the body to `value` as JSON, and the content type to match.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self {
            body: crate::to_json(value)?,
            ..self
        }
        .header("content-type", "application/json"))
    }

    /// Gives up after this long. Without it, the run's own deadline is the limit.
    pub fn timeout(self, time: Duration) -> Self {
        Self {
            timeout_ms: Some(millis(time)),
            ..self
        }
    }

    /// Sends it. Any status is a response; see [`Response::error_for_status`].
    pub fn send(&self) -> Result<Response, HostError> {
        http::send(self)
    }
}

impl Response {
    /// A header's value, by its name in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as `T`. One that does not fit is a `partner_api` failure.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let body = self
            .body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.body);
        serde_json::from_slice(body).map_err(|error| {
            Failure::partner_api(format!("the response is wrong: {error}"))
                .with_code("bad_response")
        })
    }

    /// What `Retry-After` asks for, in seconds or as a date.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_from(context::now)
    }

    /// A date counts from the server's own `Date`, since its clock may differ from ours.
    fn retry_after_from(&self, now: fn() -> SystemTime) -> Option<Duration> {
        let date = |name| httpdate::parse_http_date(self.header(name)?).ok();
        match self.header("retry-after")?.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => Some(
                date("retry-after")?
                    .duration_since(date("date").unwrap_or_else(now))
                    .unwrap_or_default(),
            ),
        }
    }

    /// For a 429, the outcome that waits as the server asks, or else 30 s, and spends no attempt.
    pub fn deferral(&self) -> Option<Outcome> {
        (self.status == 429)
            .then(|| Outcome::Deferred(self.retry_after().unwrap_or(Duration::from_secs(30))))
    }

    /// Passes a 2xx response on. Any other is a failure with the code `http_STATUS`, the detail `status`, and
    /// the response's `Retry-After`:
    ///
    /// | Status | Category |
    /// | --- | --- |
    /// | 408, 425, 429 | `transient` |
    /// | 401, 403, 5xx; 3xx, which the host does not follow | `partner_api` |
    /// | another 4xx | `validation` |
    pub fn error_for_status(self) -> Result<Self> {
        let (status, text) = (self.status, self.text());
        let (failure, meaning): (fn(String) -> Failure, _) = match status {
            200..=299 => return Ok(self),
            408 | 425 | 429 => (Failure::transient, "the server is busy"),
            401 => (Failure::partner_api, "authentication failed"),
            403 => (Failure::partner_api, "access is forbidden"),
            400..=499 => (Failure::validation, "the request was refused"),
            300..=399 => (Failure::partner_api, "redirects are not followed"),
            _ => (Failure::partner_api, "the server failed"),
        };
        let said = text[..text.floor_char_boundary(QUOTED_BODY)]
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let reason = format!(
            "HTTP {status}, {meaning}{}{said}",
            if said.is_empty() { "" } else { ": " }
        );
        let failure = failure(reason)
            .with_code(format!("http_{status}"))
            .with_detail("status", status);
        Err(Failure {
            retry_after: self.retry_after(),
            ..failure
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_leave_its_place_in_a_url() {
        let fill = |value| {
            url("https://a.example/{x}/{y}", &[("x", value), ("y", "1")])
                .map_err(|failure| failure.reason)
        };
        assert_eq!(
            fill("../ż?{y}#").unwrap(),
            "https://a.example/..%2F%C5%BC%3F%7By%7D%23/1"
        );
        assert_eq!(
            fill("..").unwrap_err(),
            "invalid message: x cannot be \"..\" in a URL"
        );
        assert_eq!(
            url("/{z}", &[("x", "")]).unwrap_err().reason,
            "the URL has {z}, and can have only: x"
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |headers: &[(&str, &str)]| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect();
            let response = Response {
                status: 429,
                headers,
                body: Vec::new(),
            };
            response
                .retry_after_from(|| SystemTime::UNIX_EPOCH)
                .map(|wait| wait.as_secs())
        };
        let date = ("retry-after", "Thu, 01 Jan 1970 00:02:00 GMT");
        assert_eq!(
            [wait(&[("Retry-After", " 7")]), wait(&[date])],
            [Some(7), Some(120)]
        );
        assert_eq!(
            wait(&[date, ("date", "Thu, 01 Jan 1970 00:01:30 GMT")]),
            Some(30)
        );
        assert_eq!(
            [
                wait(&[("retry-after", "-1")]),
                wait(&[("retry-after", "soon")]),
                wait(&[])
            ],
            [None; 3]
        );
    }
}
