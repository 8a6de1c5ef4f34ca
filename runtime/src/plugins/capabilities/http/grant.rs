//! `allow.http`: the URLs that a plugin may send requests to.

use url::Url;

use crate::config::reading::{Item, Key, Kind, Section};

pub const GRANT_KEY: Key = Key::new("http", Kind::List(&Kind::Text)).description(
    "The URLs that the plugin may send requests to, such as `\"https://api.example.com\"` or \
     `\"https://*.example.com:8443/v1\"`.",
);

const FORM_HINT: &str =
    "write it like \"https://api.example.com\" or \"https://*.example.com:8443/v1\"";
/// Stands in for `*` while the rest of a grant is parsed as a URL.
const WILDCARD_PLACEHOLDER: &str = "any-host";

/// A set of allowed URLs. Each part is written as [`Url`] normalises it.
#[derive(Clone, Debug)]
pub struct HttpGrant {
    pub scheme: String,
    pub host: HostPattern,
    /// `None` allows any port.
    pub port: Option<u16>,
    /// The path that a request must be under. It has no final slash, so an empty one allows any.
    pub path: String,
}

/// The host names that a grant allows.
#[derive(Clone, Debug)]
pub enum HostPattern {
    Literal(String),
    /// The ending starts with a dot, or is empty to allow any host.
    EndsWith(String),
}

impl HttpGrant {
    /// Describes the grant without its path.
    pub fn describe(&self) -> String {
        if self.path.is_empty() {
            self.origin()
        } else {
            format!("{} (some paths only)", self.origin())
        }
    }

    /// Returns the scheme, the host and the port, as a configuration would write them.
    pub fn origin(&self) -> String {
        let host = match &self.host {
            HostPattern::Literal(name) => name.clone(),
            HostPattern::EndsWith(ending) => format!("*{ending}"),
        };
        let port = match (self.scheme.as_str(), self.port) {
            ("http", Some(80)) | ("https", Some(443)) => String::new(),
            (_, Some(port)) => format!(":{port}"),
            (_, None) => ":*".to_owned(),
        };
        format!("{}://{host}{port}", self.scheme)
    }
}

pub fn read_grant(allow: &Section) -> Vec<HttpGrant> {
    allow.read_list("http", read_entry)
}

/// An empty entry grants nothing, so that `"${NAME:-}"` can be optional. No error repeats the
/// entry's text, because a webhook's URL is a secret.
pub(super) fn read_entry(item: &Item) -> Option<HttpGrant> {
    let text = item.text().filter(|text| !text.trim().is_empty())?;
    match text.trim().parse() {
        Ok(grant) => Some(grant),
        Err(hint) => item.refuse("is not an allowed URL", hint),
    }
}

impl std::str::FromStr for HttpGrant {
    /// A hint on how to correct the text.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.split_once("://").ok_or(FORM_HINT)?;
        let rest = fixed_part(rest)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = path.strip_suffix("/*").unwrap_or(path);

        let allows_any_port = authority.ends_with(":*");
        let authority = authority.strip_suffix(":*").unwrap_or(authority);
        let after_wildcard = authority
            .strip_prefix('*')
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', ':']));
        let authority = match after_wildcard {
            Some(rest) => format!("{WILDCARD_PLACEHOLDER}{rest}"),
            None => authority.to_owned(),
        };
        if authority.contains('*') || path.contains('*') {
            return Err(
                "* can stand for the host, the start of the host before a dot, or the port",
            );
        }

        let url = Url::parse(&format!("{scheme}://{authority}{path}")).map_err(|_| FORM_HINT)?;
        if authority.contains('@') {
            return Err("leave out the user and the password");
        }
        if !matches!(url.scheme(), "http" | "https") {
            return Err(FORM_HINT);
        }
        let host = url.host_str().ok_or(FORM_HINT)?;
        Ok(Self {
            scheme: url.scheme().to_owned(),
            host: match after_wildcard.and(host.strip_prefix(WILDCARD_PLACEHOLDER)) {
                Some(ending) => HostPattern::EndsWith(ending.to_owned()),
                None => HostPattern::Literal(host.to_owned()),
            },
            port: url.port_or_known_default().filter(|_| !allows_any_port),
            path: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

/// Cuts off the query, the fragment, and the path from the first segment with a `{placeholder}`.
/// One variable can therefore be both a plugin's URL template and its grant.
fn fixed_part(url: &str) -> Result<&str, &'static str> {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((before_placeholder, _)) = url.split_once('{') else {
        return Ok(url);
    };
    match before_placeholder.rsplit_once('/') {
        Some((fixed, _)) => Ok(fixed),
        None => Err("a {placeholder} can be only in the path"),
    }
}
