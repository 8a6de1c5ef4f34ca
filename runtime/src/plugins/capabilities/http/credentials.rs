//! `[[plugins.NAME.http.credentials]]`: secrets that the host adds to a plugin's requests.
//!
//! They are added after a request has been recorded, and are taken out of its response before the
//! plugin or the recording sees that. So they reach neither a log nor a recording.

use std::{borrow::Cow, slice};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use url::Url;

use super::{
    HttpGrant, Request, Response,
    grant::{HostPattern, read_entry},
    oauth2::{self, OAuth2},
    reach::{overlap, reach},
    session::{BodyBuffer, Session},
};
use crate::{
    config::reading::{Item, Key, Kind, Section},
    plugins::{redact::redact_secrets, run_context::RunContext, sandbox::wit::HostError},
};

/// A shorter value could be in a response by chance, so it is not taken out.
const MIN_REDACTED_BYTES: usize = 8;

pub(super) const KEYS: &[Key] = &[
    Key::new("url", Kind::Text)
        .required("\"https://api.example.com\"")
        .description("The URLs that get the credential, written like an entry of `allow.http`."),
    Key::new("headers", Kind::Map(&Kind::Text)).description(
        "Secret headers to add, as in `{ X-Api-Key = \"${API_KEY}\" }`. They replace any of the \
         plugin's own that have the same names.",
    ),
    Key::new("oauth2", Kind::Table(oauth2::KEYS)).description(
        "An OAuth2 client. The host gets a token with its credentials, renews the token, and \
         sends it as `Authorization: Bearer`.",
    ),
];

/// The secrets for one set of URLs.
#[derive(Debug)]
pub struct Credential {
    urls: HttpGrant,
    /// Each value is marked as sensitive, which keeps it out of `Debug` output.
    headers: HeaderMap,
    oauth2: Option<OAuth2>,
}

impl Credential {
    pub fn read(item: &Item, grants: &[HttpGrant]) -> Option<Self> {
        let section = item.section();
        let urls = section.read("url", |item| read_urls(item, grants));
        let headers = read_headers(&section.section("headers"));
        let oauth2 = section.get("oauth2").map(|item| OAuth2::read(&item));
        let headers = headers?;
        if headers.is_empty() && oauth2.is_none() {
            return item.refuse("has no credential", "add `headers` or `oauth2`");
        }
        if headers.contains_key(header::AUTHORIZATION) && oauth2.is_some() {
            let hint = "the token goes in that header, so take one of the two out";
            return item.refuse("has both `oauth2` and an Authorization header", hint);
        }
        Some(Self {
            urls: urls?,
            headers,
            oauth2: oauth2.flatten(),
        })
    }

    pub fn is_for(&self, url: &Url) -> bool {
        reach(slice::from_ref(&self.urls), url).is_some()
    }

    /// Sends a request with this credential. If the server refuses a token that was in the cache,
    /// the request is sent once more with a new token.
    pub async fn send(
        &self,
        mut request: Request,
        run: &RunContext,
        session: &Session,
    ) -> Result<Response, HostError> {
        request.headers.extend(self.headers.clone());
        let Some(oauth2) = &self.oauth2 else {
            let response = request.exchange(run, session).await?;
            return without_secrets(response, self.headers.values(), session);
        };
        let mut token = oauth2.token(&request, run, None).await?;
        loop {
            request
                .headers
                .insert(header::AUTHORIZATION, token.header.clone());
            let response = request.exchange(run, session).await?;
            if response.status() != StatusCode::UNAUTHORIZED || !token.may_be_stale {
                let secrets = self.headers.values().chain([&token.header]);
                return without_secrets(response, secrets, session);
            }
            token = oauth2.token(&request, run, Some(&token.header)).await?;
        }
    }
}

/// Replaces the secrets wherever a response repeats them, as in "the key 4f1c… is not valid".
fn without_secrets<'a>(
    mut response: Response,
    sent: impl Iterator<Item = &'a HeaderValue>,
    session: &Session,
) -> Result<Response, HostError> {
    let secrets: Vec<_> = sent
        .filter_map(|value| str::from_utf8(value.as_bytes()).ok())
        .flat_map(secret_parts)
        .filter(|secret| secret.len() >= MIN_REDACTED_BYTES)
        .collect();
    let redact = |bytes: &[u8]| redact_bytes(&secrets, bytes);
    for value in response.headers_mut().values_mut() {
        if let Some(redacted) = redact(value.as_bytes()) {
            *value = HeaderValue::try_from(redacted).unwrap_or(HeaderValue::from_static(""));
        }
    }
    if let Some(redacted) = redact(response.body()) {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        // The old body is let go first, so that the two do not both count against `limits.http`.
        drop(std::mem::take(response.body_mut()));
        let mut body = BodyBuffer::default();
        session.append(&mut body, &redacted)?;
        *response.body_mut() = bytes::Bytes::from_owner(body);
    }
    Ok(response)
}

/// Returns the parts of a header's value that are secret by themselves: what follows a scheme such
/// as `Bearer`, and the value of each cookie.
fn secret_parts(value: &str) -> impl Iterator<Item = &str> {
    let secret = match value.split_once(' ') {
        Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) => rest,
        _ => value,
    };
    let cookies = secret
        .split(';')
        .filter_map(|cookie| Some(cookie.split_once('=')?.1));
    cookies.chain([value, secret])
}

/// Replaces the secrets in each part of `bytes` that is text. Returns `None` if there are none.
fn redact_bytes(secrets: &[&str], bytes: &[u8]) -> Option<Vec<u8>> {
    let mut redacted = Vec::new();
    let mut copied_to = 0;
    let mut offset = 0;
    for chunk in bytes.utf8_chunks() {
        let text = chunk.valid();
        if text.len() >= MIN_REDACTED_BYTES
            && let Cow::Owned(changed) = redact_secrets(secrets.iter().copied(), text)
        {
            redacted.extend(&bytes[copied_to..offset]);
            redacted.extend(changed.as_bytes());
            copied_to = offset + text.len();
        }
        offset += text.len() + chunk.invalid().len();
    }
    (copied_to > 0).then(|| [&redacted, &bytes[copied_to..]].concat())
}

fn read_urls(item: &Item, grants: &[HttpGrant]) -> Option<HttpGrant> {
    item.non_empty_text()?;
    let urls = read_entry(item)?;
    if matches!(&urls.host, HostPattern::EndsWith(ending) if ending.is_empty()) {
        return item.refuse("would send the credential to any host", "name the host");
    }
    if !grants.iter().any(|grant| overlap(grant, &urls)) {
        return item.refuse("is not granted", "add the URL to the plugin's allow.http");
    }
    Some(urls)
}

/// Returns `None` if a header has an error. No error repeats a header's value.
fn read_headers(section: &Section) -> Option<HeaderMap> {
    let mut headers = Some(HeaderMap::new());
    for (name, item) in section.entries() {
        match (read_header(name, &item), &mut headers) {
            (Some((name, value)), Some(headers)) => drop(headers.insert(name, value)),
            _ => headers = None,
        }
    }
    headers
}

fn read_header(name: &str, item: &Item) -> Option<(HeaderName, HeaderValue)> {
    let Ok(name) = HeaderName::try_from(name) else {
        return item.refuse("is not a header's name", "use letters, digits and -");
    };
    let Ok(mut value) = HeaderValue::try_from(item.non_empty_text()?.trim()) else {
        return item.refuse("cannot be a header's value", "it must be one line of text");
    };
    value.set_sensitive(true);
    Some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_by_its_value_and_in_text_that_is_not_utf8() {
        let parts = secret_parts("session=0123456789; lang=en");
        let secrets: Vec<_> = parts
            .filter(|part| part.len() >= MIN_REDACTED_BYTES)
            .collect();
        let redacted = redact_bytes(&secrets, b"caf\xe9 says 0123456789 is wrong \xff en");
        assert_eq!(
            redacted.unwrap(),
            b"caf\xe9 says [redacted] is wrong \xff en"
        );
        assert_eq!(redact_bytes(&secrets, b"lang=en, and no more"), None);
    }
}
