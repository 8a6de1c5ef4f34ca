//! Finding a failure's category by the words in its reason.

use super::{Categories, Category, Pattern};

impl Categories {
    /// Returns the first category that has a pattern which `reason` matches.
    pub fn matching(&self, reason: &str) -> Option<&Category> {
        let reason = reason.to_lowercase();
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Text(text) => reason.contains(text),
            Pattern::Numbers(range) => whole_numbers(&reason).any(|number| range.contains(&number)),
        };
        self.iter()
            .find(|category| category.patterns.iter().any(matches))
    }
}

/// Numbers that stand as words. Those inside `log_400`, `500ms`, `1.503` or an id do not.
fn whole_numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | ',')));
    let words = words.flat_map(|word| {
        word.trim_end_matches(['.', ',', '-'])
            .split(|c| c == ',' && !is_figure(word))
    });
    words
        .filter(|word| !word.starts_with('0'))
        .filter_map(|word| word.parse().ok())
}

/// Whether a word is one number with thousands separators, such as `1,500`.
fn is_figure(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_digit() || matches!(c, ',' | '.'))
}
