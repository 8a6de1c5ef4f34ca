//! Failure groups: letters that failed in the same way.

use super::Letter;
use crate::model::{fingerprint, text};

const LONGEST_PATTERN: usize = 200;

/// The same for letters of one task type, partner, plugin, category and code. Without a code, their patterns decide.
pub fn id(letter: &Letter) -> String {
    let pattern = letter.code.is_none().then(|| pattern(&letter.reason));
    let parts = [
        &letter.task_type,
        &letter.partner,
        &letter.plugin,
        &letter.code,
        &pattern,
    ];
    let [task_type, partner, plugin, code, pattern] =
        parts.map(|part| part.as_deref().unwrap_or_default().as_bytes());
    let mut id = fingerprint(&[
        task_type,
        partner,
        plugin,
        letter.category.as_bytes(),
        code,
        pattern,
    ]);
    id.truncate(20);
    id
}

/// The first line of a reason, with `#` for each word that has a digit or is a long run of hexadecimal letters.
pub fn pattern(reason: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut masked, mut rest) = (
        String::new(),
        reason.trim_start().lines().next().unwrap_or_default(),
    );
    while let Some(start) = rest
        .find(is_in_word)
        .filter(|_| masked.len() <= LONGEST_PATTERN)
    {
        // Dates, addresses, UUIDs and file names are one word, but a full stop after one is not part of it.
        let joined = rest[start..]
            .split(|c| !is_in_word(c) && !"-.:".contains(c))
            .next()
            .unwrap_or_default();
        let word = joined.trim_end_matches(|c| !is_in_word(c));
        let is_id = word.contains(char::is_numeric)
            || word.len() >= 8 && word.bytes().all(|b| b.is_ascii_hexdigit());
        masked.extend([&rest[..start], if is_id { "#" } else { word }]);
        rest = &rest[start + word.len()..];
    }
    text::shorten(&(masked + rest), LONGEST_PATTERN)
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

    #[test]
    fn a_code_decides_the_group_and_else_the_pattern_does() {
        let of = |partner: &str, code: Option<&str>, reason: &str| {
            let (partner, code) = (Some(partner.to_owned()), code.map(Into::into));
            id(&Letter {
                partner,
                code,
                reason: reason.to_owned(),
                ..Letter::default()
            })
        };
        assert_eq!(of("A", Some("x"), "one"), of("A", Some("x"), "other"));
        assert_eq!(of("A", None, "row 1"), of("A", None, "row 22"));
        assert_ne!(of("A", None, "one"), of("A", None, "other"));
        assert_ne!(of("A", Some("x"), ""), of("B", Some("x"), ""));
    }
}
