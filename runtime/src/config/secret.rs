//! A string that does not print.

use std::fmt;

#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub const REDACTED: &str = "[redacted]";

    pub fn new(value: String) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::REDACTED)
    }
}
