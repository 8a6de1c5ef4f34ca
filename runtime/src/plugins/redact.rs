//! Removing a plugin's secrets from text, such as log lines and the reasons for failures.

use std::{borrow::Cow, ops::Range};

use crate::config::{Plugin, Secret};

/// A fragment of a secret that is shorter than this could be any text, so it is not redacted.
const MIN_FRAGMENT_BYTES: usize = 12;

/// Replaces each of the plugin's secrets in `text`. A secret is also found if it is escaped for
/// JSON or for a URL, or if the text was cut in the middle of it.
pub fn redact<'a>(plugin: &Plugin, text: &'a str) -> Cow<'a, str> {
    redact_secrets(plugin.secrets.values().map(Secret::expose), text)
}

/// Does the same as [`redact`] for any secrets.
pub(super) fn redact_secrets<'a, 's>(
    secrets: impl Iterator<Item = &'s str>,
    text: &'a str,
) -> Cow<'a, str> {
    let mut patterns = Vec::new();
    for secret in secrets.filter(|secret| !secret.is_empty()) {
        patterns.extend(fragments(secret));
        patterns.push(secret);
    }
    // The longest go first, so that a whole secret is replaced before any of its fragments.
    patterns.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    patterns.dedup();

    let mut text = Cow::Borrowed(text);
    for pattern in patterns {
        if let Some(redacted) = replace_secret(&text, pattern) {
            text = Cow::Owned(redacted);
        }
    }
    text
}

/// Returns the parts of a secret that may appear without the rest. These are a URL's path and its
/// query, because a server's error repeats a webhook's path. They are also the secret's lines,
/// because standard output is logged line by line.
pub(super) fn fragments(secret: &str) -> impl Iterator<Item = &str> {
    let path_and_query = url_path_and_query(secret).unwrap_or_default();
    path_and_query
        .split('?')
        .chain(secret.lines())
        .filter(|fragment| fragment.len() >= MIN_FRAGMENT_BYTES)
}

fn url_path_and_query(url: &str) -> Option<&str> {
    let (_, after_scheme) = url.split_once("://")?;
    after_scheme.get(after_scheme.find('/')?..)
}

/// Replaces every occurrence of `secret`. Returns `None` if `text` has none.
fn replace_secret(text: &str, secret: &str) -> Option<String> {
    let places = find_secret(text, secret);
    if places.is_empty() {
        return None;
    }
    let mut redacted = String::new();
    let mut copied_to = 0;
    for place in places {
        redacted.push_str(&text[copied_to..place.start]);
        redacted.push_str(Secret::REDACTED);
        copied_to = place.end;
    }
    redacted.push_str(&text[copied_to..]);
    Some(redacted)
}

/// Returns where `secret` occurs in `text`, in order. No two of the places overlap.
pub(super) fn find_secret(text: &str, secret: &str) -> Vec<Range<usize>> {
    let mut places: Vec<Range<usize>> = Vec::new();
    let Some(first_char) = secret.chars().next() else {
        return places;
    };
    // An occurrence starts with the secret's first character, or with an escape.
    for (start, _) in text.match_indices([first_char, '%', '\\', '+']) {
        if places.last().is_some_and(|last| start < last.end) {
            continue;
        }
        let rest = &text[start..];
        let length = match_length(rest, secret, '%').or_else(|| match_length(rest, secret, '\\'));
        places.extend(length.map(|length| start..start + length));
    }
    places
}

/// If `text` starts with `secret`, returns how many bytes of `text` the secret takes. Any character
/// may be written as an escape that starts with `escape_char`, and a space may be written as `+`.
fn match_length(text: &str, secret: &str, escape_char: char) -> Option<usize> {
    if text.starts_with(secret) {
        return Some(secret.len());
    }
    let mut rest = text;
    for (matched_bytes, expected) in secret.char_indices() {
        // Text that was cut in the middle of a secret still matches, unless the secret is a URL.
        // An error may end in a harmless origin, which is also how a secret URL starts.
        let is_at_end = matches!(rest, "" | "…");
        if is_at_end && matched_bytes >= MIN_FRAGMENT_BYTES && !secret.contains("://") {
            break;
        }
        if rest.starts_with([escape_char, '+'])
            && let Some(after_escape) = strip_escaped(rest, expected)
        {
            rest = after_escape;
        } else {
            rest = rest.strip_prefix(expected)?;
        }
    }
    Some(text.len() - rest.len())
}

/// If `text` starts with an escape for `expected`, returns the text after the escape.
fn strip_escaped(text: &str, expected: char) -> Option<&str> {
    let escape: String = match text.as_bytes() {
        [b'%', ..] => expected
            .encode_utf8(&mut [0; 4])
            .bytes()
            .map(|byte| format!("%{byte:02x}"))
            .collect(),
        [b'\\', b'u', ..] => expected
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect(),
        [b'\\', ..] if expected == '/' => "\\/".to_owned(),
        // These are the escapes of two characters, such as `\n`.
        [b'\\', ..] if expected.escape_default().len() == 2 => {
            expected.escape_default().to_string()
        }
        [b'+', ..] if expected == ' ' => "+".to_owned(),
        _ => return None,
    };
    let (start, rest) = text.split_at_checked(escape.len())?;
    start.eq_ignore_ascii_case(&escape).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_it_is_escaped_or_cut() {
        let secrets = [
            "wJal/K7 M+é\"%25xRfiCY=",
            "https://hooks.example/T0/B0/TOKEN-1234?sig=abcdefghijkl",
            "",
        ];
        let redacted =
            |text| redact_secrets(secrets.into_iter(), text).replace(Secret::REDACTED, "#");
        assert_eq!(
            redacted("a wJal/K7 M+é\"%25xRfiCY= b wJal/K7 M+é\"%25xRfiCY="),
            "a # b #"
        );
        assert_eq!(
            redacted(
                "?k=wJal/K7%20M%2B%C3%A9%22%2525xRfiCY%3D&l=wJal%2fK7+M%2b%c3%a9%22%2525xRfiCY%3d"
            ),
            "?k=#&l=#"
        );
        assert_eq!(redacted(r#""wJal\/K7 M+\u00e9\"%25xRfiCY=""#), "\"#\"");
        assert_eq!(redacted("Bearer wJal/K7 M+é\"%25x"), "Bearer #");
        assert_eq!(redacted("Cannot POST /T0/B0/TOKEN-1234"), "Cannot POST #");
        assert_eq!(
            redacted("wJal is 100% fine at https://hooks.example"),
            "wJal is 100% fine at https://hooks.example"
        );
    }
}
