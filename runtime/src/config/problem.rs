//! One thing that is wrong with a configuration, and where it is.
//!
//! A problem never quotes a line of the file, because lines hold secrets.

use std::collections::BTreeMap;

/// A known name is suggested for a wrong name if the two are at least this alike, from 0 to 1.
const MIN_SIMILARITY: f64 = 0.6;

/// Where a value or a problem is. A report sorts its problems by this.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    /// The configuration file as a whole.
    File,
    /// A byte offset into the configuration file.
    Offset(usize),
    /// An environment variable, or a line of `.env`.
    Elsewhere(String),
    /// A position in an included file, in a report on the whole configuration.
    OtherFile { name: String, line: Option<usize> },
}

/// An error or a warning. Only an error stops a configuration from being used.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub(super) span: Span,
    pub(super) is_error: bool,
    pub(super) message: String,
    pub(super) hint: Option<String>,
}

impl Problem {
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Self {
            span,
            is_error: true,
            message: message.into(),
            hint: None,
        }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self {
            is_error: false,
            ..Self::error(span, message)
        }
    }

    /// Sets the advice on how to correct the problem.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Sets a hint that suggests the `known` name nearest to `name`, or lists them all if none is
    /// near. With no known names, an earlier hint stays.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let nearest = known
            .iter()
            .max_by(|a, b| similarity(name, a).total_cmp(&similarity(name, b)));
        match nearest {
            Some(nearest) if similarity(name, nearest) >= MIN_SIMILARITY => {
                self.hint(format!("did you mean `{nearest}`?"))
            }
            Some(_) => self.hint(format!("expected one of: {}", known.join(", "))),
            None => self,
        }
    }

    /// Returns a problem for the first syntax error of each line. The line's other errors follow
    /// from the first.
    pub(super) fn from_syntax_errors(source: &str, errors: &[toml::de::Error]) -> Vec<Self> {
        let mut problems_by_line = BTreeMap::new();
        for error in errors {
            let offset = source.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let line_index = source[..offset].matches('\n').count();
            let line = source.lines().nth(line_index).unwrap_or_default();
            let message = format!("not valid TOML: {}", error.message());
            let mut problem = Self::error(Span::Offset(offset), message);
            problem.hint = syntax_hint(line).map(str::to_owned);
            problems_by_line.entry(line_index).or_insert(problem);
        }
        problems_by_line.into_values().collect()
    }

    pub(super) fn level(&self) -> &'static str {
        if self.is_error { "error" } else { "warning" }
    }
}

fn similarity(a: &str, b: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(&a.to_lowercase(), &b.to_lowercase())
}

/// Names the likely cause of a syntax error in `line`.
fn syntax_hint(line: &str) -> Option<&'static str> {
    if line.contains(['“', '”', '‘', '’']) {
        Some("this line has typographic quotes; use straight ones")
    } else if line.contains('\u{a0}') {
        Some("this line has a no-break space; use a plain one")
    } else if line.contains('\\') {
        Some("write a path with / or put it in 'single quotes'")
    } else {
        None
    }
}
