//! The patterns by which a category is found in a failure's reason.

use std::{fmt, ops::RangeInclusive};

/// Something to look for in a failure's reason.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// The reason contains this text, which is in lower case.
    Text(String),
    /// The reason has a whole number in this range.
    Numbers(RangeInclusive<u64>),
}

impl Pattern {
    /// Reads `429` and `500-599` as numbers, and anything else as text.
    pub(super) fn new(written: &str) -> Self {
        let (low, high) = written.split_once('-').unwrap_or((written, written));
        match (low.parse(), high.parse()) {
            (Ok(low), Ok(high)) if low <= high => Self::Numbers(low..=high),
            _ => Self::Text(written.to_lowercase()),
        }
    }

    /// `reason` must be in lower case.
    pub(super) fn is_in(&self, reason: &str) -> bool {
        match self {
            Self::Text(text) => reason.contains(text),
            Self::Numbers(range) => whole_numbers(reason).any(|number| range.contains(&number)),
        }
    }
}

/// Writes the pattern as a configuration would.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Numbers(range) if range.start() == range.end() => write!(f, "{}", range.start()),
            Self::Numbers(range) => write!(f, "{}-{}", range.start(), range.end()),
        }
    }
}

/// Returns the numbers that are words by themselves. The digits in `log_400`, `500ms`, `1.503` or
/// an id are not.
fn whole_numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | ',')))
        .flat_map(split_at_commas)
        .filter(|word| !word.starts_with('0'))
        .filter_map(|word| word.parse().ok())
}

/// Drops a word's final punctuation, and splits it at its commas. A number with thousands
/// separators, such as `1,500`, is not split.
fn split_at_commas(word: &str) -> impl Iterator<Item = &str> {
    word.trim_end_matches(['.', ',', '-'])
        .split(move |c| c == ',' && !is_one_number(word))
}

fn is_one_number(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_digit() || matches!(c, ',' | '.'))
}
