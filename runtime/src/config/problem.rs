//! What is wrong with a configuration, and where. Source lines are never quoted: they hold secrets.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use crate::model::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    File,
    /// A byte offset into the configuration file.
    Offset(usize),
    /// An environment variable, or a line of `.env`.
    Elsewhere(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    place: Place,
    is_error: bool,
    message: String,
    hint: Option<String>,
}

impl Problem {
    pub fn error(place: Place, message: impl Into<String>) -> Self {
        Self {
            place,
            is_error: true,
            message: message.into(),
            hint: None,
        }
    }

    pub fn warning(place: Place, message: impl Into<String>) -> Self {
        Self {
            is_error: false,
            ..Self::error(place, message)
        }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Hints at the nearest of `known` to `name`, or lists them all.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let likeness = |other: &str| {
            strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
        };
        match known
            .iter()
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        {
            Some(nearest) if likeness(nearest) >= 0.6 => {
                self.hint(format!("did you mean `{nearest}`?"))
            }
            Some(_) => self.hint(format!("expected one of: {}", known.join(", "))),
            None => self,
        }
    }

    /// The first syntax error of each line: the rest follow from it.
    pub(super) fn of_syntax(source: &str, errors: &[toml::de::Error]) -> Vec<Self> {
        let mut lines = std::collections::BTreeMap::new();
        for error in errors {
            let offset = source.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let line = source[..offset].matches('\n').count();
            let problem = Self::error(
                Place::Offset(offset),
                format!("not valid TOML: {}", error.message()),
            );
            let written = source.lines().nth(line).unwrap_or_default();
            lines
                .entry(line)
                .or_insert(if written.contains(['“', '”', '‘', '’']) {
                    problem.hint("this line has typographic quotes; use straight ones")
                } else if written.contains('\u{a0}') {
                    problem.hint("this line has a no-break space; use a plain one")
                } else if written.contains('\\') {
                    problem.hint("write a path with / or put it in 'single quotes'")
                } else {
                    problem
                });
        }
        lines.into_values().collect()
    }
}

/// Every problem of one file, in the order of its lines.
#[derive(Debug)]
pub struct Report {
    file: PathBuf,
    line_starts: Vec<usize>,
    problems: Vec<Problem>,
}

impl Report {
    pub(super) fn new(file: &Path, source: &str, problems: Vec<Problem>) -> Self {
        let line_starts = std::iter::once(0)
            .chain(source.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        let mut report = Self {
            file: file.to_owned(),
            line_starts,
            problems: Vec::new(),
        };
        report.extend(problems);
        report
    }

    pub fn extend(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.problems.extend(problems);
        self.problems.sort_by(|a, b| a.place.cmp(&b.place));
        self.problems.dedup();
    }

    /// A report on the same file.
    pub fn with_only(&self, problems: Vec<Problem>) -> Self {
        Self {
            file: self.file.clone(),
            line_starts: self.line_starts.clone(),
            problems,
        }
    }

    /// With a last word for the user.
    pub fn noting(mut self, note: &str) -> Self {
        if let Some(last) = self.problems.last_mut() {
            last.hint = Some(
                last.hint
                    .take()
                    .map_or(note.to_owned(), |hint| format!("{hint}; or {note}")),
            );
        }
        self
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_error)
    }

    /// Each problem, as `file:line: error: message`, with its hint on a second line.
    pub fn entries(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|problem| {
            let hint = problem
                .hint
                .as_ref()
                .map(|hint| format!("\n  hint: {}", text::printable(hint)));
            format!(
                "{}: {}: {}{}",
                self.place(problem),
                problem.level(),
                text::printable(&problem.message),
                hint.unwrap_or_default()
            )
        })
    }

    /// The errors on one line, if there are any.
    pub fn errors(&self) -> Option<String> {
        let errors = self.problems.iter().filter(|problem| problem.is_error);
        let errors: Vec<_> = errors
            .map(|error| format!("{}: {}", self.place(error), text::printable(&error.message)))
            .collect();
        self.has_errors().then(|| errors.join("; "))
    }

    pub fn log_warnings(&self) {
        self.entries()
            .for_each(|warning| tracing::warn!("{}", warning.replace("\n ", ";")));
    }

    fn place(&self, problem: &Problem) -> String {
        match (&problem.place, self.line(problem)) {
            (Place::Elsewhere(name), _) => name.clone(),
            (_, Some(line)) => format!("{}:{line}", self.file.display()),
            (_, None) => self.file.display().to_string(),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let entry = |problem: &Problem| {
            let source = match &problem.place {
                Place::Elsewhere(name) => name.clone(),
                _ => self.file.display().to_string(),
            };
            serde_json::json!({
                "level": problem.level(), "source": source, "line": self.line(problem),
                "message": problem.message, "hint": problem.hint,
            })
        };
        self.problems.iter().map(entry).collect()
    }

    fn line(&self, problem: &Problem) -> Option<usize> {
        match problem.place {
            Place::Offset(offset) => {
                Some(self.line_starts.partition_point(|start| *start <= offset))
            }
            _ => None,
        }
    }
}

impl Problem {
    fn level(&self) -> &'static str {
        if self.is_error { "error" } else { "warning" }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.entries().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Report {}
