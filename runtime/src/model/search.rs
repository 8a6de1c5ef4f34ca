//! What the text in a search box means, and how a filter compares a field.
//!
//! A body is shown indented and a header is shown without its quotes, so the text that a user copies
//! differs from the stored text. A search therefore ignores the characters that showing adds or
//! removes.

/// These characters are ignored between the pieces of a term.
pub const IGNORED: [char; 7] = [' ', '\n', '\r', '\t', '"', '\\', ':'];
/// Text with more words than this is only looked for as a whole.
const MAX_WORDS: usize = 100;

/// How a search with several words is read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SearchMode {
    /// The words must follow each other.
    #[default]
    Phrase,
    /// Each word must be somewhere.
    Words,
}

/// Text that must be found, in lower case.
#[derive(Debug, PartialEq)]
pub struct Term {
    /// These must follow each other, with only [`IGNORED`] characters between them.
    pub pieces: Vec<String>,
}

impl Term {
    fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        let pieces = text.split(IGNORED).filter(|piece| !piece.is_empty());
        let pieces: Vec<_> = pieces.map(str::to_owned).collect();
        if pieces.is_empty() {
            return Self { pieces: vec![text] };
        }
        Self { pieces }
    }

    /// Returns whether `text`, which must be in lower case, has the term.
    pub fn is_in(&self, text: &str) -> bool {
        self.pieces.iter().all(|piece| text.contains(piece))
            && (self.pieces.len() == 1 || text.replace(IGNORED, "").contains(&self.pieces.concat()))
    }
}

/// Returns whether a value passes one field of a filter. A field that is not set lets any value
/// pass.
pub fn passes_filter(wanted: &Option<String>, actual: Option<&str>) -> bool {
    wanted.is_none() || wanted.as_deref() == actual
}

/// Returns the terms that must all be found.
pub fn terms(text: &str, mode: SearchMode) -> Vec<Term> {
    if mode == SearchMode::Words && has_several_words(text) {
        words(text).map(Term::new).collect()
    } else {
        vec![Term::new(text)]
    }
}

/// Returns whether the two modes can give different results for `text`.
pub fn has_several_words(text: &str) -> bool {
    text.trim().contains(char::is_whitespace) && (1..=MAX_WORDS).contains(&words(text).count())
}

/// Returns the words of `text`, or all of it if it has no word or too many.
pub fn words_as_typed(text: &str) -> Vec<&str> {
    if has_several_words(text) {
        words(text).collect()
    } else {
        vec![text.trim()]
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_punctuation = |c| IGNORED.contains(&c) || ",{}[]".contains(c);
    text.split_whitespace()
        .map(move |word| word.trim_matches(is_punctuation))
        .filter(|word| !word.is_empty())
}

/// Returns JSON as it is shown, if its strings escape characters that need no escape. Python writes
/// `ü` as `\u00fc`, for example, and PHP writes `/` as `\/`.
pub fn without_needless_escapes(json: &str) -> Option<String> {
    if !json.contains("\\u") && !json.contains("\\/") {
        return None;
    }
    let mut shown = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find('"') {
        shown.push_str(&rest[..start]);
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
        shown.push_str(&serde_json::to_string(&strings.next()?.ok()?).ok()?);
        rest = &rest[start + strings.byte_offset()..];
    }
    Some(shown + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(search: &str, mode: SearchMode, stored: &str) -> bool {
        terms(search, mode).iter().all(|term| term.is_in(stored))
    }

    #[test]
    fn text_that_was_copied_from_an_indented_body_or_a_header_is_found_as_a_phrase() {
        let stored = r#"{"id":"a-1","lines":[{"amount":5}],"x-note":"say \"hi\" in c:\\temp"}"#;
        for copied in [
            "\"id\": \"A-1\",\n  \"lines\": [\n    {\n      \"amount\": 5",
            r#"x-note say "hi" in C:\temp"#,
            "\"",
        ] {
            assert!(finds(copied, SearchMode::Phrase, stored), "{copied}");
        }
        assert!(!finds(r#""amount": 1"#, SearchMode::Phrase, stored));
    }

    #[test]
    fn each_word_narrows_a_search() {
        let stored = "timeout in payment";
        assert!(!finds("payment timeout", SearchMode::Phrase, stored));
        assert!(finds("payment, timeout", SearchMode::Words, stored));
        assert!(!finds("payment timeout acme", SearchMode::Words, stored));
    }

    #[test]
    fn needless_escapes_are_removed_and_numbers_stay_as_they_are() {
        let json = r#"{"a": "M\u00fcller \ud83d\ude00 a\/b \"q\"", "n": 1.10}"#;
        assert_eq!(
            without_needless_escapes(json).unwrap(),
            r#"{"a": "Müller 😀 a/b \"q\"", "n": 1.10}"#
        );
        assert_eq!(without_needless_escapes(r#"{"a": "b\n"}"#), None);
    }
}
