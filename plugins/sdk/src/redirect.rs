//! Following HTTP redirects, by the rules of the Fetch standard.

use fluent_uri::{Uri, UriRef};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    Failure, Result,
    http::{Request, Response},
};

const MAX_REDIRECTS: usize = 20;
/// Servers leave these unescaped in a `Location`, although RFC 3986 does not allow them.
const NOT_ALLOWED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// A header is taken to hold a credential if its name has one of these in it.
const CREDENTIAL_WORDS: [&str; 10] = [
    "auth",
    "cookie",
    "credential",
    "csrf",
    "key",
    "password",
    "secret",
    "session",
    "signature",
    "token",
];

impl Request {
    /// Sends the request, follows up to 20 redirects, and returns the last response.
    ///
    /// Each URL must be granted. A header that looks like a credential, such as `Authorization`,
    /// `Cookie` or `X-Api-Key`, is not sent on to another scheme, host or port.
    pub fn follow_redirects(mut self) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send()?;
            let is_redirect = matches!(response.status, 301 | 302 | 303 | 307 | 308);
            let Some(location) = response.header("location").filter(|_| is_redirect) else {
                return Ok(response);
            };
            self.redirect(response.status, location)?;
        }
        Err(bad_redirect(format!(
            "there were more than {MAX_REDIRECTS} redirects"
        )))
    }

    fn redirect(&mut self, status: u16, location: &str) -> Result {
        let Some((from, to)) = resolve(&self.url, location) else {
            return Err(bad_redirect(
                "a redirect's Location is not a URL".to_owned(),
            ));
        };
        let method = self.method.to_ascii_uppercase();
        if (status == 303 && method != "HEAD") || (status < 303 && method == "POST") {
            self.method = "GET".to_owned();
            self.body.clear();
            self.remove_headers(|name| name.starts_with("content-"));
        }
        if origin(&from) != origin(&to) {
            self.remove_headers(is_credential);
        }
        self.url = to.into_string();
        Ok(())
    }

    fn remove_headers(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.headers
            .retain(|(name, _)| !is_unwanted(&name.to_ascii_lowercase()));
    }
}

/// Returns the URL of a request, and the URL that its response's `location` leads to.
fn resolve(url: &str, location: &str) -> Option<(Uri<String>, Uri<String>)> {
    let from = Uri::parse(escape(url)).ok()?;
    let to = UriRef::parse(escape(location))
        .ok()?
        .resolve_against(&from)
        .ok()?;
    Some((from, to))
}

/// Drops a URL's fragment, and escapes the characters that would keep the rest from parsing.
fn escape(url: &str) -> String {
    let url = url.trim().split('#').next().unwrap_or_default();
    let escaped = utf8_percent_encode(url, NOT_ALLOWED).to_string();
    // Square brackets are allowed only around an IPv6 address.
    let host_end = escaped
        .find("//[")
        .and(escaped.find(']'))
        .map_or(0, |end| end + 1);
    let (start, rest) = escaped.split_at(host_end);
    start.to_owned() + &rest.replace('[', "%5B").replace(']', "%5D")
}

/// Returns the scheme, host and port. Normalising makes their case and a default port not count.
fn origin(url: &Uri<String>) -> (String, Option<String>) {
    let url = url.normalize();
    let authority = url.authority().map(|authority| authority.to_string());
    (url.scheme().to_string(), authority)
}

fn is_credential(name: &str) -> bool {
    !name.contains("idempotency") && CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

fn bad_redirect(reason: String) -> Failure {
    Failure::partner_api(reason).with_code("bad_redirect")
}
