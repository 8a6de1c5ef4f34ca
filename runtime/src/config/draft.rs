//! Loads the configuration's files, and decides which version of each is in effect.
//!
//! A file with an error falls back on the version that the running host has. If there is none, an
//! included file has its tasks held, and the main file makes the whole draft unusable.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml::de::DeTable;

use super::{
    Config, Environment, Included, IncludedPath, KEYS, Location, MainFile, Problem, Report, Span,
    Standing, admin,
    diff::keep_until_restart,
    find_included,
    merge::{Taken, merge},
    reader::Reader,
    route_warnings::Warnings,
};
use crate::model::{fingerprint, text};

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

/// The main file as it is on disk.
struct ReadMain {
    main: MainFile,
    report: Report,
    inputs: Vec<PathBuf>,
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

    /// Stops using the present version of some included files, which are given by their positions.
    /// A file that comes with no problem is only waiting for a plugin to be compiled.
    pub fn reject_included(&mut self, rejected: Vec<(usize, Vec<Problem>)>) {
        let mut included = self.config.files.included.clone();
        for (position, problems) in rejected {
            self.reject(&mut included[position], problems);
        }
        self.assemble(included);
    }

    fn reject(&self, file: &mut Included, problems: Vec<Problem>) {
        if file.standing != Standing::Current {
            // These problems are in the last good version, whose lines the report does not have.
            let in_last_good = |problem: Problem| Problem {
                span: Span::File,
                message: format!("its last good version cannot serve: {}", problem.message),
                ..problem
            };
            file.report.extend(problems.into_iter().map(in_last_good));
            file.standing = Standing::Unusable;
            return;
        }
        file.report.extend(problems);
        file.standing = Standing::Unusable;
        let running = self
            .running
            .iter()
            .flat_map(|running| &running.files.included);
        let mut earlier = running.filter(|earlier| earlier.file == file.file);
        let Some(mut contents) = earlier.find_map(Included::serving).cloned() else {
            return;
        };
        if !self.is_main_unchanged() {
            // Its routes must get the main file's new queues and plugins.
            let version = &contents.version;
            let reread = Included::parse(
                file.file.clone(),
                &version.source,
                &self.main.config,
                &version.environment,
            );
            if reread.report.has_errors() {
                return;
            }
            contents = reread.contents;
        }
        file.contents = contents;
        file.standing = Standing::LastGood;
    }

    fn read_included(&mut self) {
        let main = &self.main.config;
        let running = self
            .running
            .as_ref()
            .map(|running| running.files.included_by_path());
        let running = running.unwrap_or_default();
        let mut included = Vec::new();
        for path in find_included(&main.include, &self.file)
            .into_iter()
            .flat_map(|path| self.files_at(path))
        {
            let earlier = running
                .get(path.path.as_path())
                .filter(|earlier| earlier.file == path);
            let mut file = Included::read(path, main, &self.environment);
            if file.report.has_errors() {
                self.reject(&mut file, Vec::new());
            } else if let Some(earlier) = earlier.and_then(|earlier| earlier.serving())
                && earlier.is_same_version(&file.contents)
                && self.is_main_unchanged()
            {
                file.contents = earlier.clone();
            }
            included.push(file);
        }
        self.assemble(included);
    }

    /// If `found` is a folder that could not be listed, the files that the host knows in it must not
    /// count as removed. They are read by their names, and fall back like any others.
    fn files_at(&self, found: IncludedPath) -> Vec<IncludedPath> {
        let mut paths = Vec::new();
        if found.path.is_dir() {
            let running = self
                .running
                .iter()
                .flat_map(|running| &running.files.included);
            paths.extend(running.map(|known| known.file.clone()));
            paths.retain(|known| known.path != found.path && known.path.starts_with(&found.path));
        }
        paths.push(found);
        paths
    }

    /// Settles conflicts between the files, merges them, and adds the warnings that need them all.
    fn assemble(&mut self, mut included: Vec<Included>) {
        self.settle_conflicts(&mut included);
        let mut config = merge(&self.main, included.clone());
        let warnings = Warnings::new(&config);
        if self.standing != Standing::LastGood {
            let own = &self.main.config;
            let is_sound =
                !self.report.has_errors() && included.iter().all(|file| file.serving().is_some());
            self.report.extend(warnings.of_queues(is_sound));
            self.report
                .extend(warnings.of_file(own.plugins.values(), &own.routes));
            self.report
                .extend(admin::warn_of_closed_status(&config.admin));
        }
        for file in included
            .iter_mut()
            .filter(|file| file.standing == Standing::Current)
        {
            let own = &file.contents;
            file.report
                .extend(warnings.of_file(own.plugins.values(), &own.routes));
        }
        config.files.included = included;
        self.config = Arc::new(config);
    }

    /// If two files want one name or secret, the file that is serving with it keeps it. So a reload never
    /// lets one partner's file put out another's.
    fn settle_conflicts(&self, included: &mut [Included]) {
        let main = &self.main.config;
        let mut taken = Taken::default();
        taken.take(
            &self.main.name,
            main.plugins.values(),
            &main.routes,
            &main.admin.tokens,
        );

        let running = self
            .running
            .as_ref()
            .map(|running| running.files.included_by_path());
        let running = running.unwrap_or_default();
        let mut by_seniority: Vec<_> = included.iter_mut().collect();
        by_seniority.sort_by_cached_key(|file| {
            let earlier = running
                .get(file.file.path.as_path())
                .and_then(|earlier| earlier.serving());
            let has_new_names =
                earlier.is_none_or(|earlier| file.contents.has_names_missing_from(earlier));
            let is_changed = earlier.is_none_or(|earlier| !earlier.is_same_version(&file.contents));
            // At a start no file is serving, and a copy must still not put out its original.
            (
                earlier.is_none(),
                has_new_names,
                is_changed,
                !file.is_named_after_its_plugin(),
            )
        });
        for file in by_seniority {
            while let Some(own) = file.serving() {
                let conflicts = taken.take(
                    &file.file.name,
                    own.plugins.values(),
                    &own.routes,
                    &own.tokens,
                );
                if conflicts.is_empty() {
                    break;
                }
                file.has_conflict = true;
                self.reject(file, conflicts);
            }
        }
    }

    /// Returns the errors that an included file would have, if it were written with this text.
    pub fn errors_if_added(mut self, file: &IncludedPath, source: &str) -> Option<String> {
        let mut included = self.config.files.included.clone();
        included.push(Included::parse(
            file.clone(),
            source,
            &self.main.config,
            &self.environment,
        ));
        self.assemble(included);
        self.config.files.included.last()?.report.errors()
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

impl ReadMain {
    fn load(file: &Path, environment: &Environment) -> Result<Self, Report> {
        let source = read_source(file).map_err(|problem| Report::new(file, "", vec![problem]))?;
        Self::parse(file, &source, environment)
    }

    fn parse(file: &Path, source: &str, environment: &Environment) -> Result<Self, Report> {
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
