//! Send HTTP requests to the URLs that the plugin's `allow.http` setting grants.
//!
//! ```no_run
//! # use wharfage_sdk::{Result, http};
//! # fn price(sku: &str) -> Result<f64> {
//! let url = http::url("https://api.example.com/prices/{sku}", &[("sku", sku)])?;
//! http::get(url).send()?.error_for_status()?.json()
//! # }
//! ```
//!
//! A request is sent at once, and is not undone if the task then fails. A task can run more than
//! once, so give an [idempotency key](Request::idempotency_key) to a request that changes anything.
//! To follow redirects, send it with [`Request::follow_redirects`].

use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

pub use crate::bindings::wharfage::plugin::http::{Request, Response};
use crate::{Failure, HostError, Outcome, Result, category, context, host::http, task::to_millis};

/// The characters to percent-encode, which are all but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// A failure's reason quotes at most this much of the response's body.
const MAX_QUOTED_BODY_BYTES: usize = 300;
/// How long to defer a task after a 429 response that has no usable `Retry-After` header.
const DEFAULT_DEFERRAL: Duration = Duration::from_secs(30);

/// Starts a GET request. Call [`Request::send`] to send it.
pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

/// Starts a POST request. Call [`Request::send`] to send it.
pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

/// Builds a URL by replacing each `{name}` in `template` with the value of that name.
///
/// Values are percent-encoded, so a value from a message cannot redirect the request to another
/// path. For the same reason, a value of `""`, `"."` or `".."` is a `validation` failure.
///
/// If the template has a `{name}` that is not in `values`, the result is a `processing` failure.
pub fn url(template: &str, values: &[(&str, &str)]) -> Result<String> {
    let mut url = template.to_owned();
    for (name, value) in values {
        let placeholder = format!("{{{name}}}");
        if template.contains(&placeholder) && matches!(*value, "" | "." | "..") {
            let reason = format!("invalid message: {name} cannot be \"{value}\" in a URL");
            return Err(Failure::validation(reason).with_code("invalid_message"));
        }
        let escaped = utf8_percent_encode(value, ESCAPED).to_string();
        url = url.replace(&placeholder, &escaped);
    }
    // Braces in the values were escaped, so a brace that remains starts an unknown placeholder.
    let Some((_, after_brace)) = url.split_once('{') else {
        return Ok(url);
    };
    let unknown_name = after_brace.split('}').next().unwrap_or_default();
    let known_names: Vec<_> = values.iter().map(|(name, _)| *name).collect();
    let reason = format!(
        "the URL has {{{unknown_name}}}, and can have only: {}",
        known_names.join(", ")
    );
    Err(Failure::processing(reason).with_code("bad_setting"))
}

impl Request {
    /// Starts a request with any method. It has no headers and no body yet.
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

    /// Adds an `Authorization: Bearer` header, with the token from the setting or secret that is
    /// named `setting`. If that setting is unset or empty, no header is added.
    pub fn bearer_from(self, setting: &str) -> Self {
        match context::setting(setting).filter(|token| !token.is_empty()) {
            Some(token) => self.header("authorization", format!("Bearer {token}")),
            None => self,
        }
    }

    /// Adds an `Idempotency-Key` header, so that the server can tell a retry from a new request.
    ///
    /// The task's id is usually a good key. The key is percent-encoded.
    pub fn idempotency_key(self, key: &str) -> Self {
        self.header(
            "idempotency-key",
            utf8_percent_encode(key, ESCAPED).to_string(),
        )
    }

    /// Sets the body to `value` as JSON, and the content type to match.
    pub fn json(mut self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        self.body = crate::to_json(value)?;
        Ok(self.header("content-type", "application/json"))
    }

    /// Limits how long the request may take. By default, the only limit is the task's own timeout.
    pub fn timeout(self, time: Duration) -> Self {
        Self {
            timeout_ms: Some(to_millis(time)),
            ..self
        }
    }

    /// Sends the request, and waits for the whole response.
    ///
    /// The result is `Ok` whatever the response's status. To fail on a status such as 500, call
    /// [`Response::error_for_status`]. A redirect is returned, and not followed.
    pub fn send(&self) -> Result<Response, HostError> {
        http::send(self)
    }
}

impl Response {
    /// Returns the value of the first header that has this name, ignoring letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    /// Returns the body as text. Bytes that are not valid UTF-8 become U+FFFD.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Parses the body as JSON, ignoring any byte order mark.
    ///
    /// A body that does not match `T` is a `partner_api` failure with the code `bad_response`.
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

    /// Returns how long the `Retry-After` header asks the client to wait. The header can hold a
    /// number of seconds or a date. Returns `None` if the header is missing or invalid.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_from(context::now)
    }

    /// Implements [`Self::retry_after`], with a clock that a test can replace.
    fn retry_after_from(&self, now: fn() -> SystemTime) -> Option<Duration> {
        if let Ok(seconds) = self.header("retry-after")?.trim().parse::<f64>() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        let retry_at = self.date_header("retry-after")?;
        // The wait counts from the server's own `Date`, since its clock may differ from ours.
        let sent_at = self.date_header("date").unwrap_or_else(now);
        Some(retry_at.duration_since(sent_at).unwrap_or_default())
    }

    fn date_header(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(name)?).ok()
    }

    /// If the status is 429 (Too Many Requests), returns an outcome that defers the task.
    ///
    /// Return that outcome from the handler to wait without using up an attempt. The wait is the
    /// one that `Retry-After` asks for, or else 30 seconds.
    pub fn deferral(&self) -> Option<Outcome> {
        if self.status != 429 {
            return None;
        }
        let wait = self.retry_after().unwrap_or(DEFAULT_DEFERRAL);
        Some(Outcome::Deferred(wait))
    }

    /// Returns the response if its status is 2xx, and otherwise a failure.
    ///
    /// | Status | The failure's category |
    /// | --- | --- |
    /// | 408, 425, 429 | `transient` |
    /// | 401, 403, 5xx | `partner_api` |
    /// | 3xx, which is a redirect that was not followed | `partner_api` |
    /// | any other 4xx | `validation` |
    ///
    /// The failure has a code such as `http_503`, and a detail named `status`. Its reason quotes
    /// the start of the body, and its `retry_after` comes from the `Retry-After` header.
    pub fn error_for_status(self) -> Result<Self> {
        let status = self.status;
        let (category_name, meaning) = match status {
            200..=299 => return Ok(self),
            408 | 425 | 429 => (category::TRANSIENT, "the server is busy"),
            401 => (category::PARTNER_API, "authentication failed"),
            403 => (category::PARTNER_API, "access is forbidden"),
            400..=499 => (category::VALIDATION, "the request was refused"),
            300..=399 => (category::PARTNER_API, "the redirect was not followed"),
            _ => (category::PARTNER_API, "the server failed"),
        };
        let excerpt = self.body_excerpt();
        let separator = if excerpt.is_empty() { "" } else { ": " };
        let mut failure = Failure::new(format!("HTTP {status}, {meaning}{separator}{excerpt}"))
            .with_category(category_name)
            .with_code(format!("http_{status}"))
            .with_detail("status", status);
        failure.retry_after = self.retry_after();
        Err(failure)
    }

    /// Returns the start of the body on one line, to quote in a failure's reason.
    fn body_excerpt(&self) -> String {
        let text = self.text();
        let end = text.floor_char_boundary(MAX_QUOTED_BODY_BYTES);
        let words: Vec<_> = text[..end].split_whitespace().collect();
        words.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_change_the_path_of_a_url() {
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

    /// Returns the seconds that a response with these headers asks to wait, at the Unix epoch.
    fn wait_seconds(headers: &[(&str, &str)]) -> Option<u64> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let response = Response {
            status: 429,
            headers,
            body: Vec::new(),
        };
        let wait = response.retry_after_from(|| SystemTime::UNIX_EPOCH)?;
        Some(wait.as_secs())
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let retry_at = ("retry-after", "Thu, 01 Jan 1970 00:02:00 GMT");
        let sent_at = ("date", "Thu, 01 Jan 1970 00:01:30 GMT");
        assert_eq!(wait_seconds(&[("Retry-After", " 7")]), Some(7));
        assert_eq!(wait_seconds(&[retry_at]), Some(120));
        assert_eq!(wait_seconds(&[retry_at, sent_at]), Some(30));
        assert_eq!(wait_seconds(&[("retry-after", "-1")]), None);
        assert_eq!(wait_seconds(&[("retry-after", "soon")]), None);
        assert_eq!(wait_seconds(&[]), None);
    }
}
