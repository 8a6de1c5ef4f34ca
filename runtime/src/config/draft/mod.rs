//! Loads the configuration's files, and decides which version of each is in effect.
//!
//! A file with an error falls back on the version that the running host has. If there is none, an
//! included file has its tasks held, and the main file makes the whole draft unusable.

mod includes;
mod main_file;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use main_file::ReadMain;

use super::{
    Config, Environment, Location, MainFile, Problem, Report, ServerCertificate, Span, Standing,
    diff::keep_until_restart,
};

/// A configuration that may have errors.
///
/// The parts that have errors are left out or given their defaults, so that further checks can add
/// to the same report. Only [`Draft::accept`] gives a configuration that is fit to run.
pub struct Draft {
    pub config: Arc<Config>,
    /// The problems of the main file on disk. Each included file has a report of its own.
    pub report: Report,
    /// Which version of the main file `config` has.
    pub standing: Standing,
    /// The settings whose changes are left out of `config`, because they need a restart.
    pub needs_restart: Vec<&'static str>,
    file: PathBuf,
    main: Arc<MainFile>,
    /// The files and folders that the main file on disk names.
    inputs: Vec<PathBuf>,
    environment: Environment,
    running: Option<Arc<Config>>,
}

impl Draft {
    /// Reads the files. Variables come from the process, or else from the files of variables.
    pub fn load(location: &Location) -> Result<Self, Report> {
        Self::load_with(location, BTreeMap::new())
    }

    /// Like [`Self::load`], but `variables` override all others.
    pub fn load_with(
        location: &Location,
        variables: BTreeMap<String, String>,
    ) -> Result<Self, Report> {
        let (mut environment, problems) = Environment::load(location);
        environment.variables.extend(variables);
        let mut read = ReadMain::load(&location.file, &environment)?;
        read.report.extend(problems);
        Ok(Self::new(&location.file, read, environment))
    }

    /// Reads `source` as the text of `file`. This fails only on a syntax error, because any other
    /// complaint about such a file would be a guess.
    pub fn parse(file: &Path, source: &str, environment: Environment) -> Result<Self, Report> {
        let read = ReadMain::parse(file, source, &environment)?;
        Ok(Self::new(file, read, environment))
    }

    fn new(file: &Path, read: ReadMain, environment: Environment) -> Self {
        let main = Arc::new(read.main);
        let mut draft = Self {
            config: Arc::new(main.config.clone()),
            standing: if read.report.has_errors() {
                Standing::Unusable
            } else {
                Standing::Current
            },
            report: read.report,
            needs_restart: Vec::new(),
            file: file.to_owned(),
            main,
            inputs: read.inputs,
            environment,
            running: None,
        };
        draft.read_included();
        draft
    }

    /// Reads the files again for a host that is `running`. This fails only if a file of variables
    /// has an error, because every other file may depend on that one.
    pub fn reload(location: &Location, running: Arc<Config>) -> Result<Self, Report> {
        let (environment, problems) = Environment::load(location);
        let report = Report::new(&location.file, "", problems);
        let Some(main) = running.files.main.clone().filter(|_| !report.has_errors()) else {
            return Err(report);
        };
        let mut draft = Self {
            config: running.clone(),
            report,
            standing: Standing::LastGood,
            needs_restart: Vec::new(),
            file: location.file.clone(),
            main,
            inputs: Vec::new(),
            environment,
            running: Some(running),
        };
        match ReadMain::load(&location.file, &draft.environment) {
            Ok(read) => draft.update_main(read),
            Err(report) => draft.report = report,
        }
        draft.read_included();
        Ok(draft)
    }

    fn update_main(&mut self, mut read: ReadMain) {
        self.report = read.report;
        self.inputs = read.inputs;
        let has_expired = |config: &Config| {
            config
                .admin
                .tls
                .as_ref()
                .map(ServerCertificate::has_expired)
        };
        if has_expired(&read.main.config) == Some(true)
            && has_expired(&self.main.config) == Some(false)
        {
            let message =
                "the new certificate of admin.tls has expired, and the one that is serving has not";
            self.report.extend([Problem::error(Span::File, message)]);
        }
        if self.report.has_errors() {
            return;
        }
        self.standing = Standing::Current;
        self.needs_restart = keep_until_restart(&mut read.main.config, &self.main.config);
        // Keeping the running version lets its plugins keep their reusable instances.
        if read.main.config.fingerprint != self.main.config.fingerprint {
            self.main = Arc::new(read.main);
        }
    }

    /// Returns the version of the main file that `config` has.
    pub fn main(&self) -> &MainFile {
        &self.main
    }

    pub fn is_main_unchanged(&self) -> bool {
        self.running_main()
            .is_some_and(|running| Arc::ptr_eq(&running, &self.main))
    }

    fn running_main(&self) -> Option<Arc<MainFile>> {
        self.running.as_ref()?.files.main.clone()
    }

    /// Adds errors that were found in the main file's version, which can then not be used.
    pub fn reject_main(&mut self, problems: Vec<Problem>) {
        self.report.extend(problems);
        match self.running_main() {
            Some(main) if self.standing == Standing::Current => {
                self.main = main;
                self.standing = Standing::LastGood;
                self.needs_restart.clear();
                self.read_included();
            }
            _ => self.standing = Standing::Unusable,
        }
    }

    /// Returns every file and folder that the configuration's files name, even if they have errors.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let included = self.config.files.included.iter();
        self.inputs
            .iter()
            .chain(included.flat_map(|file| &file.inputs))
    }

    /// Returns the problems of every file.
    pub fn full_report(&self) -> Report {
        let mut report = self.report.clone();
        for file in &self.config.files.included {
            report.append(&file.report);
        }
        report
    }

    /// Returns the configuration, unless the main file cannot be used.
    pub fn accept(&self) -> Result<Arc<Config>, Report> {
        match self.standing {
            Standing::Unusable => Err(self.full_report()),
            Standing::Current | Standing::LastGood => Ok(self.config.clone()),
        }
    }
}
