//! The list of a configuration's problems, and the forms in which it is shown.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::{Problem, Span};
use crate::model::text;

/// Every problem of one file, in the order of its lines.
#[derive(Clone, Debug)]
pub struct Report {
    file: PathBuf,
    /// The byte offset at which each line of the file starts.
    line_starts: Vec<usize>,
    problems: Vec<Problem>,
}

impl Report {
    pub(super) fn new(file: &Path, source: &str, problems: Vec<Problem>) -> Self {
        let mut line_starts = vec![0];
        line_starts.extend(source.match_indices('\n').map(|(offset, _)| offset + 1));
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
        self.problems.sort_by(|a, b| a.span.cmp(&b.span));
        self.problems.dedup();
    }

    /// Returns a report on the same file that has only these problems.
    pub fn with_only(&self, problems: Vec<Problem>) -> Self {
        Self {
            file: self.file.clone(),
            line_starts: self.line_starts.clone(),
            problems,
        }
    }

    /// Adds the problems of another file after this file's own.
    pub fn append(&mut self, other: &Self) {
        for problem in &other.problems {
            let span = Span::OtherFile {
                name: other.source_name(problem),
                line: other.line_number(problem),
            };
            self.problems.push(Problem {
                span,
                ..problem.clone()
            });
        }
    }

    /// Adds `note` to the last problem's hint, as another thing that the user can do.
    pub fn with_alternative(mut self, note: &str) -> Self {
        if let Some(last) = self.problems.last_mut() {
            last.hint = Some(match &last.hint {
                Some(hint) => format!("{hint}; or {note}"),
                None => note.to_owned(),
            });
        }
        self
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_error)
    }

    /// Returns each problem as `file:line: error: message`, with its hint on a second line.
    pub fn entries(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|problem| self.entry(problem))
    }

    /// Returns all the errors on one line, if there are any.
    pub fn errors(&self) -> Option<String> {
        let mut errors = Vec::new();
        for error in self.problems.iter().filter(|problem| problem.is_error) {
            let message = text::printable(&error.message);
            errors.push(format!("{}: {message}", self.location(error)));
        }
        self.has_errors().then(|| errors.join("; "))
    }

    pub fn log_warnings(&self) {
        for warning in self.entries() {
            tracing::warn!("{}", warning.replace("\n ", ";"));
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut entries = Vec::new();
        for problem in &self.problems {
            entries.push(serde_json::json!({
                "level": problem.level(),
                "source": self.source_name(problem),
                "line": self.line_number(problem),
                "message": problem.message,
                "hint": problem.hint,
            }));
        }
        serde_json::Value::Array(entries)
    }

    fn entry(&self, problem: &Problem) -> String {
        let location = self.location(problem);
        let message = text::printable(&problem.message);
        let first_line = format!("{location}: {}: {message}", problem.level());
        match &problem.hint {
            Some(hint) => format!("{first_line}\n  hint: {}", text::printable(hint)),
            None => first_line,
        }
    }

    fn location(&self, problem: &Problem) -> String {
        let source = self.source_name(problem);
        match self.line_number(problem) {
            Some(line) => format!("{source}:{line}"),
            None => source,
        }
    }

    /// Returns the name of the file or the variable that has the problem.
    fn source_name(&self, problem: &Problem) -> String {
        match &problem.span {
            Span::Elsewhere(name) | Span::OtherFile { name, .. } => name.clone(),
            Span::File | Span::Offset(_) => self.file.display().to_string(),
        }
    }

    fn line_number(&self, problem: &Problem) -> Option<usize> {
        match problem.span {
            Span::Offset(offset) => {
                Some(self.line_starts.partition_point(|start| *start <= offset))
            }
            Span::OtherFile { line, .. } => line,
            Span::File | Span::Elsewhere(_) => None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.entries().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Report {}
