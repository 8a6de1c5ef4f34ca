//! Patterns for task types, routing keys and addresses.

use globset::{GlobBuilder, GlobMatcher};

use super::item::Item;

/// Text in which `*`, `?`, `[a-z]` and `{a,b}` stand for others. It always matches its own text too,
/// because the names of generic types in .NET have square brackets.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    /// `None` if the text can only be meant literally.
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self, String> {
        // Backslashes are part of type names in PHP; `[*]` escapes instead.
        let matcher = match GlobBuilder::new(text).backslash_escape(false).build() {
            _ if !text.contains(['*', '?', '[', '{']) => None,
            Ok(glob) => Some(glob.compile_matcher()),
            // These are type names, such as `Order[]` and `Fault[[Shop:Order-Placed]]`.
            Err(_)
                if (text.contains("[[") || text.contains("[]")) && !text.contains(['*', '?']) =>
            {
                None
            }
            Err(error) => return Err(error.kind().to_string()),
        };
        Ok(Self {
            text: text.to_owned(),
            matcher,
        })
    }

    pub fn read(item: &Item) -> Option<Self> {
        item.parse("is not a pattern", Self::new)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The one text that matches, if there is no wildcard.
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
