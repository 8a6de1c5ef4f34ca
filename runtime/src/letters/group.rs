//! Sorts letters into failure groups. The letters of a group failed in the same way.

use super::Letter;
use crate::model::{fingerprint, text};

const MAX_PATTERN_LENGTH: usize = 200;

/// A number from 100 to 599 is an HTTP status if it follows one of these. The version in a status
/// line has been masked by then.
const BEFORE_STATUS: [&str; 8] = [
    "http",
    "http/#",
    "http error",
    "status",
    "status code",
    "statuscode",
    "status_code",
    "responded with",
];
/// A quantity is a limit if it follows one of these.
const BEFORE_LIMIT: [&str; 9] = [
    "limit",
    "limit of",
    "limit is",
    "maximum",
    "maximum of",
    "maximum is",
    "max",
    "more than",
    "at most",
];
/// A time that follows these words is a limit if it is round. Otherwise it was measured.
const BEFORE_TIMEOUT: [&str; 2] = ["timed out after", "timeout of"];

/// Returns the id of a letter's group.
///
/// Letters share a group if they have the same task type, partner, plugin, category and code.
/// Letters without a code must also have the same [`pattern`]. Group ids are stored, so a change in
/// how they are computed splits each group that it affects into old and new letters.
pub fn id(letter: &Letter) -> String {
    let pattern = letter.code.is_none().then(|| pattern(&letter.reason));
    let mut id = fingerprint(&[
        bytes_or_empty(&letter.task_type),
        bytes_or_empty(&letter.partner),
        bytes_or_empty(&letter.plugin),
        letter.category.as_bytes(),
        bytes_or_empty(&letter.code),
        bytes_or_empty(&pattern),
    ]);
    id.truncate(20);
    id
}

/// Names a letter's group for people, as in `INVOICE of ACME: line # is damaged`.
pub fn name(letter: &Letter) -> String {
    let task_type = letter.task_type.as_deref().unwrap_or("tasks with no type");
    let failure = match &letter.code {
        Some(code) => format!("code {code}"),
        None => pattern(&letter.reason),
    };
    match &letter.partner {
        Some(partner) => format!("{task_type} of {partner}: {failure}"),
        None => format!("{task_type}: {failure}"),
    }
}

fn bytes_or_empty(part: &Option<String>) -> &[u8] {
    part.as_deref().unwrap_or_default().as_bytes()
}

/// Returns the first line of a reason, with `#` in place of each word that looks like an id or a
/// number. An HTTP status or a limit stays, because it is part of what went wrong.
pub fn pattern(reason: &str) -> String {
    let mut masked = String::new();
    let mut rest = reason.trim_start().lines().next().unwrap_or_default();
    while masked.len() <= MAX_PATTERN_LENGTH
        && let Some(start) = rest.find(is_word_char)
    {
        let word = first_word(&rest[start..]);
        masked.push_str(&rest[..start]);
        let is_masked = looks_like_id(word) && !is_status_or_limit(word, &masked);
        masked.push_str(if is_masked { "#" } else { word });
        rest = &rest[start + word.len()..];
    }
    masked.push_str(rest);
    text::shorten(&masked, MAX_PATTERN_LENGTH)
}

/// Returns the word that `line` starts with. A date, an address, a UUID or a file name is one word,
/// but a full stop after it is not part of that word.
fn first_word(line: &str) -> &str {
    let end = line
        .find(|c: char| !is_word_char(c) && !"-.:".contains(c))
        .unwrap_or(line.len());
    line[..end].trim_end_matches(|c: char| !is_word_char(c))
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `before` is the part of the line that comes before `word`.
fn is_status_or_limit(word: &str, before: &str) -> bool {
    let before = before
        .trim_end_matches([' ', ':', '=', '(', '"'])
        .to_lowercase();
    let follows = |phrases: &[&str]| {
        let mut starts = phrases
            .iter()
            .filter_map(|phrase| before.strip_suffix(phrase));
        starts.any(|start| !start.ends_with(is_word_char))
    };
    let number = word.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let is_status = word
        .parse()
        .is_ok_and(|status: u16| (100..600).contains(&status));
    let is_round = number
        .parse()
        .is_ok_and(|time: u64| time < 1000 || time.is_multiple_of(100));
    (is_status && follows(&BEFORE_STATUS))
        || (number.parse::<f64>().is_ok() && follows(&BEFORE_LIMIT))
        || (is_round && follows(&BEFORE_TIMEOUT))
}

/// Returns whether a word has a digit, or is a long run of hexadecimal letters.
fn looks_like_id(word: &str) -> bool {
    word.contains(char::is_numeric)
        || (word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_numbers_are_masked_and_words_are_kept() {
        for (reason, expected) in [
            ("log_0042.igc: line 7 is damaged.", "#: line # is damaged."),
            (
                "order f47ac10b-58cc-4372-a567-0e02b2c3d479 (deadbeef) has faded",
                "order # (#) has faded",
            ),
            (
                "no answer from 10.0.0.7:8080 at 2026-01-05T10:30:00Z\n  at line 3",
                "no answer from # at #",
            ),
            ("HTTP 503, order 404 of 7", "HTTP 503, order # of #"),
            (
                "got HTTP/1.1 429 (status: 42)",
                "got HTTP/# 429 (status: #)",
            ),
            (
                "Request failed with status code 404",
                "Request failed with status code 404",
            ),
            (
                "17 MiB, over the limit of 1.5 MiB",
                "# MiB, over the limit of 1.5 MiB",
            ),
            (
                "more than 64KiB in row 9, climax 3",
                "more than 64KiB in row #, climax #",
            ),
            ("timed out after 30s", "timed out after 30s"),
            ("timed out after 30012ms", "timed out after #"),
            ("żółw ٣ read-only", "żółw # read-only"),
            ("", ""),
        ] {
            assert_eq!(pattern(reason), expected);
        }
        assert_eq!(
            pattern(&format!("1 {}9", "word ".repeat(99))),
            pattern(&format!("22 {}8", "word ".repeat(99)))
        );
    }

    fn group_id(partner: &str, code: Option<&str>, reason: &str) -> String {
        id(&Letter {
            partner: Some(partner.to_owned()),
            code: code.map(str::to_owned),
            reason: reason.to_owned(),
            ..Letter::default()
        })
    }

    #[test]
    fn the_code_decides_the_group_or_the_pattern_if_there_is_no_code() {
        assert_eq!(
            group_id("A", Some("x"), "one"),
            group_id("A", Some("x"), "other")
        );
        assert_eq!(group_id("A", None, "row 1"), group_id("A", None, "row 22"));
        assert_ne!(
            group_id("A", None, "HTTP 404"),
            group_id("A", None, "HTTP 503")
        );
        assert_ne!(group_id("A", None, "one"), group_id("A", None, "other"));
        assert_ne!(group_id("A", Some("x"), ""), group_id("B", Some("x"), ""));
    }
}
