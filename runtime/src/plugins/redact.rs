//! Taking a plugin's secrets out of text.

use std::borrow::Cow;

use crate::config::{Plugin, Secret};

/// A part of a secret that is shorter than this could be anything.
const TELLING: usize = 12;

/// Replaces each of the plugin's secrets, also as JSON or a URL would spell it, and as far as it goes if the text was cut.
pub fn redact<'a>(plugin: &Plugin, text: &'a str) -> Cow<'a, str> {
    without(plugin.secrets.values().map(Secret::expose), text)
}

fn without<'a, 's>(secrets: impl Iterator<Item = &'s str>, text: &'a str) -> Cow<'a, str> {
    let mut parts = Vec::new();
    for secret in secrets.filter(|secret| !secret.is_empty()) {
        // A server's error repeats a webhook's path, and standard output is logged line by line.
        let path = secret
            .split_once("://")
            .and_then(|(_, rest)| rest.get(rest.find('/')?..));
        let pieces = path
            .into_iter()
            .flat_map(|path| path.split('?'))
            .chain(secret.lines());
        parts.extend(
            pieces
                .filter(|piece| piece.len() >= TELLING)
                .chain([secret]),
        );
    }
    parts.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    parts.dedup();
    parts.into_iter().fold(text.into(), |text, part| {
        replaced(&text, part).map_or(text, Cow::Owned)
    })
}

fn replaced(text: &str, secret: &str) -> Option<String> {
    let (mut clean, mut copied) = (String::new(), 0);
    let starts = [secret.chars().next()?, '%', '\\', '+'];
    for (at, _) in text.match_indices(starts) {
        if at >= copied
            && let Some(length) = ['%', '\\']
                .into_iter()
                .find_map(|mark| spelled(&text[at..], secret, mark))
        {
            clean.extend([&text[copied..at], Secret::REDACTED]);
            copied = at + length;
        }
    }
    (copied > 0).then(|| clean + &text[copied..])
}

/// How much of the start of `text` spells `secret`, where escapes start with `mark`.
fn spelled(text: &str, secret: &str, mark: char) -> Option<usize> {
    if text.starts_with(secret) {
        return Some(secret.len());
    }
    let mut rest = text;
    for (matched, letter) in secret.char_indices() {
        // An error may end in an origin, which is how a secret URL starts.
        if matches!(rest, "" | "…") && matched >= TELLING && !secret.contains("://") {
            break;
        }
        rest = after_escape(rest, letter)
            .filter(|_| rest.starts_with([mark, '+']))
            .or_else(|| rest.strip_prefix(letter))?;
    }
    Some(text.len() - rest.len())
}

fn after_escape(text: &str, letter: char) -> Option<&str> {
    let escape: String = match text.as_bytes() {
        [b'%', ..] => letter
            .encode_utf8(&mut [0; 4])
            .bytes()
            .map(|byte| format!("%{byte:02x}"))
            .collect(),
        [b'\\', b'u', ..] => letter
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect(),
        [b'\\', ..] if letter == '/' => "\\/".to_owned(),
        [b'\\', ..] => {
            Some(letter.escape_default().to_string()).filter(|escape| escape.len() == 2)?
        }
        [b'+', ..] if letter == ' ' => "+".to_owned(),
        _ => return None,
    };
    text.split_at_checked(escape.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(&escape))
        .map(|(_, rest)| rest)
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
        let clean = |text| without(secrets.into_iter(), text).replace(Secret::REDACTED, "#");
        assert_eq!(
            clean("a wJal/K7 M+é\"%25xRfiCY= b wJal/K7 M+é\"%25xRfiCY="),
            "a # b #"
        );
        assert_eq!(
            clean(
                "?k=wJal/K7%20M%2B%C3%A9%22%2525xRfiCY%3D&l=wJal%2fK7+M%2b%c3%a9%22%2525xRfiCY%3d"
            ),
            "?k=#&l=#"
        );
        assert_eq!(clean(r#""wJal\/K7 M+\u00e9\"%25xRfiCY=""#), "\"#\"");
        assert_eq!(clean("Bearer wJal/K7 M+é\"%25x"), "Bearer #");
        assert_eq!(clean("Cannot POST /T0/B0/TOKEN-1234"), "Cannot POST #");
        assert_eq!(
            clean("wJal is 100% fine at https://hooks.example"),
            "wJal is 100% fine at https://hooks.example"
        );
    }
}
