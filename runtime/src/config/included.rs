//! An included file, which stands or falls alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use toml::de::DeTable;

use super::{
    Config, Environment, IncludedPath, Plugin, Problem, Report, Route, Span, Token, admin,
    environment::read_text,
    key::{Key, Kind},
    plugins,
    reader::Reader,
    routes,
    version::Version,
};
use crate::model::text;

/// The top-level keys of an included file. Each means what it does in the main file.
const KEYS: &[Key] = &[
    Key::new("plugins", Kind::Map(&Kind::Table(plugins::KEYS))),
    Key::new("routes", Kind::List(&Kind::Table(routes::KEYS))),
    Key::new("admin", Kind::Table(&[admin::TOKENS])),
];

/// An included file, and which version of it is in effect.
#[derive(Clone)]
pub struct Included {
    pub file: IncludedPath,
    pub standing: Standing,
    /// The last good version if that is in effect, and otherwise the version on disk.
    pub contents: Arc<Contents>,
    /// The problems of the version on disk. If that version is not in effect and has no error, one
    /// of its plugins is still being compiled.
    pub report: Report,
    /// The plugin files and secret files that the version on disk names.
    pub(super) inputs: Vec<PathBuf>,
    /// Whether another file has one of its names, as happens when that file is copied.
    pub(super) has_conflict: bool,
}

/// Which version of a file is in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Current,
    /// The version on disk cannot be used, so the version from before it serves.
    LastGood,
    /// No version can be used, so the file's tasks are held.
    Unusable,
}

/// What one version of an included file holds. The parts that have errors are left out.
pub struct Contents {
    pub plugins: BTreeMap<String, Arc<Plugin>>,
    pub routes: Vec<Arc<Route>>,
    pub tokens: Vec<Token>,
    pub(super) version: Version,
    /// Whether a mistake leaves it unclear which tasks the routes are meant to take.
    pub(super) has_doubts: bool,
    /// The partners that its routes name in `when`, even if those routes have errors.
    routed_partners: Vec<String>,
}

impl Contents {
    /// Returns whether the two were read from the same text, with the same variables and secrets.
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.version.fingerprint == other.version.fingerprint
    }

    /// Returns whether it has a plugin or a route of a name that `old` does not have.
    pub(super) fn has_names_missing_from(&self, old: &Self) -> bool {
        let is_new = |route: &Arc<Route>| old.routes.iter().all(|old| old.name != route.name);
        self.plugins
            .keys()
            .any(|name| !old.plugins.contains_key(name))
            || self.routes.iter().any(is_new)
    }
}

impl Included {
    /// Returns whether the file is named after one of its plugins, or after the owner of one.
    pub(super) fn is_named_after_its_plugin(&self) -> bool {
        let plugins = self.contents.plugins.values();
        let mut names =
            plugins.flat_map(|plugin| std::iter::once(&plugin.name).chain(&plugin.owner));
        names.any(|name| {
            self.file
                .label
                .split('/')
                .any(|part| part.to_lowercase() == name.to_lowercase())
        })
    }

    /// Reads the file from disk. `main` is the configuration of the main file alone.
    pub(super) fn read(file: IncludedPath, main: &Config, environment: &Environment) -> Self {
        let cause = match read_text(&file.path) {
            // A command that fails to write the file leaves it empty, and its partner is not meant
            // to go.
            Ok(source) if source.trim().is_empty() => {
                "it is empty; delete it if it is not wanted".to_owned()
            }
            Ok(source) => return Self::parse(file, &source, main, environment),
            Err(cause) => cause,
        };
        let mut included = Self::parse(file, "", main, environment);
        let message = format!("cannot read the included file: {cause}");
        included
            .report
            .extend([Problem::error(Span::File, message)]);
        if let Some(contents) = Arc::get_mut(&mut included.contents) {
            contents.has_doubts = true;
        }
        included
    }

    pub(super) fn parse(
        file: IncludedPath,
        source: &str,
        main: &Config,
        environment: &Environment,
    ) -> Self {
        let source = text::with_line_feeds(source);
        // Even after a syntax error, the rest of the file can show whose tasks must be held.
        let (document, syntax_errors) = DeTable::parse_recoverable(&source);
        let reader = Reader::new(environment, file.path.with_file_name(""));
        let root = reader.root(document.get_ref(), KEYS);
        let plugins = plugins::read(
            &root.section("plugins"),
            &main.databases,
            &main.mail,
            main.proxy.as_ref(),
        );
        let mut usable_plugins = main.plugins.clone();
        usable_plugins.extend(plugins.clone());
        let routes = routes::read(
            &root,
            &format!("{}:", file.label),
            &main.queues,
            &usable_plugins,
        );
        let tokens = admin::read_tokens(&root.section("admin"), main.admin.is_exposed());
        drop(root);

        let mut problems = reader.take_problems();
        if !syntax_errors.is_empty() {
            reader.note_doubt();
            problems = Problem::from_syntax_errors(&source, &syntax_errors);
        }
        for (key, _) in document.get_ref() {
            let is_misplaced = KEYS.iter().all(|known| known.name != key.get_ref());
            let span = Span::Offset(key.span().start);
            for problem in problems
                .iter_mut()
                .filter(|problem| is_misplaced && problem.span == span)
            {
                problem.hint = Some(
                    "an included file holds only [plugins.NAME], [[routes]] and [[admin.tokens]]"
                        .to_owned(),
                );
            }
        }
        let mut inputs = reader.take_named_files();
        inputs.extend(plugins.values().filter_map(|plugin| plugin.path.clone()));
        Self {
            report: Report::new(file.name.as_ref(), &source, problems),
            contents: Arc::new(Contents {
                plugins,
                routes,
                tokens,
                has_doubts: reader.has_doubts(),
                routed_partners: reader.take_partners(),
                version: reader.take_version(source.clone()),
            }),
            standing: Standing::Current,
            has_conflict: false,
            inputs,
            file,
        }
    }

    /// Returns the version that is in effect, if one is.
    pub fn serving(&self) -> Option<&Arc<Contents>> {
        (self.standing != Standing::Unusable).then_some(&self.contents)
    }

    /// Returns the partners that the file seems to be for, in lower case. They are those that it
    /// names as owners, in routes or in tokens, and the one that has the file's own name.
    pub(super) fn likely_partners(&self) -> BTreeSet<String> {
        let plugins = self.contents.plugins.values();
        let owners = plugins.filter_map(|plugin| plugin.owner.as_deref());
        let tokens = self.contents.tokens.iter();
        let token_holders = tokens.filter_map(|token| token.partner.as_deref());
        let named_after = self.file.label.split('/').next();
        owners
            .chain(token_holders)
            .chain(self.contents.routed_partners.iter().map(String::as_str))
            .chain(named_after)
            .map(str::to_lowercase)
            .collect()
    }
}
