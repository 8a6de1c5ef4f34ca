//! Keeps passwords and tokens out of logs and error messages.

use std::fmt;

/// A string whose `Debug` output hides its value.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    /// The text that is shown in place of a secret.
    pub const REDACTED: &str = "[redacted]";

    pub fn new(value: String) -> Self {
        Self(value)
    }

    /// Returns the value. The caller must keep it out of logs.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::REDACTED)
    }
}
