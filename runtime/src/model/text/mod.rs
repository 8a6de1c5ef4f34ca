//! Preparing text for people to read.
//!
//! This file makes text from outside short and safe to print. `file.rs` decodes text files, and
//! `quantity.rs` handles times, durations, sizes and counts.

mod file;
mod quantity;

pub use file::{decode_file, with_line_feeds};
pub use quantity::{count, duration, parse_time, size, time};

const ELLIPSIS: &str = "…";

/// Returns at most `limit` bytes of `text`. If some were cut, the result ends in an ellipsis.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let Some(room) = limit.checked_sub(ELLIPSIS.len()) else {
        return text[..text.floor_char_boundary(limit)].to_owned();
    };
    format!("{}{ELLIPSIS}", &text[..text.floor_char_boundary(room)])
}

/// Returns `text` on one line, with every character that a terminal would act on escaped.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Returns the same JSON, made safe for a terminal. JSON already escapes the control characters
/// below the space, and this escapes the other unprintable characters.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && is_unprintable(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Returns whether `c` is a control character, separates lines, or changes the direction of text.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the content of a string, or the JSON of any other value.
pub fn of_json(value: &serde_json::Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}

/// Returns an error's text, followed by each of its causes that the text does not already include.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_on_a_character_boundary_within_the_limit() {
        assert_eq!(shorten("żółw", 7), "żółw");
        assert_eq!(shorten("żółw", 6), "ż…");
        assert_eq!(shorten("żółw", 1), "");
    }

    #[test]
    fn escapes_and_line_breaks_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nż\u{202e}"), "a\\u{1b}[2J\\nż\\u{202e}");
    }
}
