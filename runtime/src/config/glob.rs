//! Patterns for task types, routing keys and addresses.

use globset::{GlobBuilder, GlobMatcher};

use super::item::Item;

/// A pattern in which `*`, `?`, `[a-z]` and `{a,b}` are wildcards.
///
/// It always matches its own text too, because the names of generic types in .NET have square
/// brackets.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    /// This is `None` if the text can only be meant literally.
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self, String> {
        Ok(Self {
            text: text.to_owned(),
            matcher: compile(text)?,
        })
    }

    pub fn read(item: &Item) -> Option<Self> {
        item.parse("is not a pattern", Self::new)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the only text that matches, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        self.matcher.is_none().then_some(&self.text)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.text == "*"
            || self.text == text
            || self
                .matcher
                .as_ref()
                .is_some_and(|matcher| matcher.is_match(text))
    }
}

/// Returns `None` if `text` can only be meant literally.
fn compile(text: &str) -> Result<Option<GlobMatcher>, String> {
    if !text.contains(['*', '?', '[', '{']) {
        return Ok(None);
    }
    // Backslashes are part of type names in PHP, so they do not escape. `[*]` is a literal `*`.
    match GlobBuilder::new(text).backslash_escape(false).build() {
        Ok(glob) => Ok(Some(glob.compile_matcher())),
        Err(_) if is_type_name(text) => Ok(None),
        Err(error) => Err(error.kind().to_string()),
    }
}

/// Recognises names such as `Order[]` and `Fault[[Shop:Order-Placed]]`.
fn is_type_name(text: &str) -> bool {
    (text.contains("[[") || text.contains("[]")) && !text.contains(['*', '?'])
}
