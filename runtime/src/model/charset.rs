//! The charset that a message declares for its body.
//!
//! Most producers put it in the content type, as `application/json; charset=ISO-8859-1`. Spring
//! puts it in the content encoding, as `ISO-8859-1` or `gzip, ISO-8859-1`.

use encoding_rs::{Encoding, UTF_8};

use super::Properties;

/// Returns the declared charset's name, unless the charset is UTF-8.
pub fn declared(properties: &Properties) -> Option<&str> {
    let from_content_type = properties
        .content_type
        .as_deref()
        .and_then(charset_in_content_type);
    from_content_type
        .or_else(|| charset_in_content_encoding(properties.content_encoding.as_deref()?))
        .filter(|name| !is_utf8(name))
}

/// Returns whether the content type stands for one JSON value, as `application/json` and
/// `application/cloudevents+json` do.
pub fn declares_json(properties: &Properties) -> bool {
    let content_type = properties.content_type.as_deref().unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let suffix = media_type.rsplit(['/', '+']).next().unwrap_or_default();
    suffix.eq_ignore_ascii_case("json")
}

/// Changes the properties to describe a body that is now UTF-8.
pub fn declare_utf8(properties: &mut Properties) {
    properties.content_type = properties.content_type.take().map(content_type_for_utf8);
    properties.content_encoding = properties
        .content_encoding
        .take()
        .map(content_encoding_for_utf8);
}

/// Replaces the charset in a content type with UTF-8, if it names another.
pub fn content_type_for_utf8(content_type: String) -> String {
    match charset_in_content_type(&content_type) {
        Some(name) if !is_utf8(name) => content_type.replace(name, "utf-8"),
        _ => content_type,
    }
}

/// Replaces the charset in a content encoding with UTF-8, if it names another.
pub fn content_encoding_for_utf8(content_encoding: String) -> String {
    match charset_in_content_encoding(&content_encoding) {
        Some(name) if !is_utf8(name) => content_encoding.replace(name, "UTF-8"),
        _ => content_encoding,
    }
}

fn charset_in_content_type(content_type: &str) -> Option<&str> {
    let mut parameters = content_type
        .split(';')
        .skip(1)
        .filter_map(|parameter| parameter.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
    Some(name.trim().trim_matches('"')).filter(|name| !name.is_empty())
}

fn charset_in_content_encoding(content_encoding: &str) -> Option<&str> {
    content_encoding
        .split([',', ':'])
        .map(str::trim)
        .find(|name| Encoding::for_label(name.as_bytes()).is_some())
}

/// Returns whether a charset is UTF-8 or ASCII, which is a subset of UTF-8. encoding_rs would read
/// ASCII as windows-1252, as browsers do.
fn is_utf8(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with("ascii")
        || Encoding::for_label(name.as_bytes()) == Some(UTF_8)
}
