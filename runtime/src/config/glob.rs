//! Patterns for task types, routing keys and addresses.

use globset::{GlobBuilder, GlobMatcher};

use super::item::Item;

/// Text in which `*`, `?`, `[a-z]` and `{a,b}` stand for others.
#[derive(Clone, Debug)]
pub struct Glob(GlobMatcher);

impl Glob {
    pub(super) fn new(text: &str) -> Result<Self, String> {
        // Backslashes are part of type names in PHP; `[*]` escapes instead.
        let glob = GlobBuilder::new(text).backslash_escape(false).build();
        glob.map(|glob| Self(glob.compile_matcher())).map_err(|error| error.kind().to_string())
    }

    pub(super) fn read(item: &Item) -> Option<Self> {
        item.parse("is not a pattern", Self::new)
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }

    /// The one text that matches, if there is no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.contains(['*', '?', '[', '{']))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.as_str() == "*" || self.literal().map_or_else(|| self.0.is_match(text), |literal| literal == text)
    }
}
