//! Loads a configuration file, together with the report of its problems.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml::de::DeTable;

use super::{Config, Environment, KEYS, Problem, Report, Span, section::Reader};
use crate::model::text;

/// A configuration that may have errors.
///
/// The parts that have errors are left out or given their defaults, so that further checks can add
/// to the same report. Only [`Draft::accept`] gives a configuration that is fit to run.
pub struct Draft {
    pub config: Arc<Config>,
    pub report: Report,
}

impl Draft {
    /// Reads `file`. Variables come from the process, or else from the `.env` beside the file.
    pub fn load(file: &Path) -> Result<Self, Report> {
        Self::load_with(file, BTreeMap::new())
    }

    /// Like [`Self::load`], but `variables` override the process's and those in `.env`.
    pub fn load_with(file: &Path, variables: BTreeMap<String, String>) -> Result<Self, Report> {
        let source = read_source(file).map_err(|problem| Report::new(file, "", vec![problem]))?;
        let (mut environment, problems) = Environment::load(&Environment::file_beside(file));
        environment.extend(variables);
        let mut draft = Self::parse(file, &source, &environment)?;
        draft.report.extend(problems);
        Ok(draft)
    }

    /// Reads `source` as the text of `file`. This fails only on a syntax error, because any other
    /// complaint about such a file would be a guess.
    pub fn parse(file: &Path, source: &str, environment: &Environment) -> Result<Self, Report> {
        let source = text::with_line_feeds(source);
        let (document, errors) = DeTable::parse_recoverable(&source);
        if !errors.is_empty() {
            let problems = Problem::from_syntax_errors(&source, &errors);
            return Err(Report::new(file, &source, problems));
        }
        let reader = Reader::new(environment, folder_of(file).unwrap_or_default());
        let config = Config::read(&reader.root(document.get_ref(), KEYS), &source);
        let problems = reader.take_problems();
        Ok(Self {
            config: Arc::new(config),
            report: Report::new(file, &source, problems),
        })
    }

    /// Returns the configuration and its warnings, unless it has an error.
    pub fn accept(self) -> Result<(Arc<Config>, Report), Report> {
        if self.report.has_errors() {
            Err(self.report)
        } else {
            Ok((self.config, self.report))
        }
    }
}

fn read_source(file: &Path) -> Result<String, Problem> {
    let bytes = std::fs::read(file).map_err(|error| {
        let message = format!("cannot read the configuration: {error}");
        Problem::error(Span::File, message)
            .hint("name the file with --config, or write one with `wharfage init`")
    })?;
    let source = text::decode_file(&bytes).map_err(|why| Problem::error(Span::File, why))?;
    Ok(source.into_owned())
}

fn folder_of(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    file.parent().map(Path::to_owned)
}
