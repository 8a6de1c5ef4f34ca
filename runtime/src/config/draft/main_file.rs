//! Reads the main file, without the files that it includes.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use crate::{
    config::{Config, Environment, KEYS, MainFile, Problem, Report, Span, reader::Reader},
    model::{fingerprint, text},
};

/// The main file as it is on disk.
pub struct ReadMain {
    pub main: MainFile,
    pub report: Report,
    pub inputs: Vec<PathBuf>,
}

impl ReadMain {
    pub fn load(file: &Path, environment: &Environment) -> Result<Self, Report> {
        let source = read_source(file).map_err(|problem| Report::new(file, "", vec![problem]))?;
        Self::parse(file, &source, environment)
    }

    pub fn parse(file: &Path, source: &str, environment: &Environment) -> Result<Self, Report> {
        let source = text::with_line_feeds(source);
        let (document, errors) = DeTable::parse_recoverable(&source);
        if !errors.is_empty() {
            let problems = Problem::from_syntax_errors(&source, &errors);
            return Err(Report::new(file, &source, problems));
        }
        let reader = Reader::new(environment, folder_of(file).unwrap_or_default());
        let mut config = Config::read(&reader.root(document.get_ref(), KEYS));
        let version = reader.take_version(source.clone());

        let mut inputs = reader.take_named_files();
        inputs.extend(
            config
                .plugins
                .values()
                .filter_map(|plugin| plugin.path.clone()),
        );
        let mut contents = vec![version.fingerprint.as_bytes()];
        for database in config.databases.values() {
            inputs.extend(database.migrations_folder.clone());
            for migration in database.migrations() {
                contents.extend([migration.name.as_bytes(), migration.script.as_bytes()]);
            }
        }
        config.fingerprint = fingerprint(&contents);
        let name = file.file_name().unwrap_or_default().display().to_string();
        Ok(Self {
            main: MainFile {
                name,
                config,
                version,
            },
            report: Report::new(file, &source, reader.take_problems()),
            inputs,
        })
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
