//! The configuration file, compiled to checked types. Nothing past this module validates again.

mod admin;
mod alerts;
mod archive;
mod broker;
mod categories;
mod database_url;
mod databases;
mod diff;
mod dlq;
mod environment;
mod glob;
mod isolation;
mod item;
mod limits;
mod live;
mod mail;
mod patterns;
mod plugins;
mod problem;
mod queues;
mod retry;
mod routes;
#[cfg(test)]
mod schema;
mod secret;
mod section;
#[cfg(test)]
pub mod tests;
mod tls;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use admin::{Admin, Role, Token};
pub use alerts::Alerts;
pub use archive::Archive;
pub use broker::Broker;
pub use categories::{Categories, Category, OnProcess, Pattern};
pub use database_url::{DatabaseUrl, PostgresUrl};
pub use databases::{Database, Databases, Migration, find as find_database};
pub use diff::QueueChanges;
pub use dlq::Dlq;
pub use environment::Environment;
pub use glob::Glob;
pub use isolation::{Breaker, Rate};
pub use limits::Limits;
pub use live::LiveConfig;
pub use mail::Mail;
pub use plugins::{Plugin, Settings};
pub use problem::{Place, Problem, Report};
pub use queues::{Queue, QueueKind, Unmatched, illegal_name as illegal_queue_name};
pub use retry::Retry;
pub use routes::{PluginUse, Route};
pub use secret::Secret;
use section::{Reader, Section};
pub use tls::TlsFiles;
use toml::de::DeTable;

use crate::model::{fingerprint, text};

/// The tools that read a table of the file. Capabilities use them to read their own grants.
pub mod reading {
    pub use super::{item::Item, section::Section};
}

/// For editors. `schema` makes it.
pub const JSON_SCHEMA: &str = include_str!("../../assets/templates/init/wharfage.schema.json");

#[derive(Debug)]
pub struct Config {
    pub broker: Broker,
    pub admin: Admin,
    pub store: DatabaseUrl,
    /// The folder for compiled code.
    pub cache: PathBuf,
    pub archive: Archive,
    pub mail: Mail,
    pub alerts: Alerts,
    pub dlq: Dlq,
    pub limits: Limits,
    pub categories: Categories,
    pub databases: BTreeMap<String, Arc<Database>>,
    pub queues: Vec<Arc<Queue>>,
    pub plugins: BTreeMap<String, Arc<Plugin>>,
    pub routes: Vec<Arc<Route>>,
    /// Of the file, the variables, the migrations and the databases' certificates that this was made from.
    pub fingerprint: String,
}

/// A configuration with what is wrong with it. Parts with errors are left out or defaulted, so
/// that further checks can add to the same report. Only [`Draft::accept`] makes it fit to run.
pub struct Draft {
    pub config: Arc<Config>,
    pub report: Report,
}

impl Draft {
    /// Reads `file`, with the process's environment over the `.env` beside it.
    pub fn load(file: &Path) -> Result<Self, Report> {
        Self::load_with(file, BTreeMap::new())
    }

    /// The same, with `variables` over both.
    pub fn load_with(file: &Path, variables: BTreeMap<String, String>) -> Result<Self, Report> {
        let fail = |problem| Report::new(file, "", vec![problem]);
        let bytes = std::fs::read(file).map_err(|error| {
            fail(
                Problem::error(
                    Place::File,
                    format!("cannot read the configuration: {error}"),
                )
                .hint("name the file with --config, or write one with `wharfage init`"),
            )
        })?;
        let source =
            text::decode_file(&bytes).map_err(|why| fail(Problem::error(Place::File, why)))?;
        let (mut environment, problems) = Environment::load(&Environment::file_beside(file));
        environment.extend(variables);
        let mut draft = Self::parse(file, &source, &environment)?;
        draft.report.extend(problems);
        Ok(draft)
    }

    /// Fails only on bad syntax, after which any other complaint would be a guess.
    pub fn parse(file: &Path, source: &str, environment: &Environment) -> Result<Self, Report> {
        let source = text::with_line_feeds(source);
        let (document, errors) = DeTable::parse_recoverable(&source);
        if !errors.is_empty() {
            let problems = Problem::of_syntax(&source, &errors);
            return Err(Report::new(file, &source, problems));
        }
        let folder = std::path::absolute(file)
            .ok()
            .and_then(|file| file.parent().map(Path::to_owned));
        let reader = Reader::new(environment, folder.unwrap_or_default());
        let config = Arc::new(Config::read(&reader.root(document.get_ref()), &source));
        let problems = reader.finish();
        Ok(Self {
            config,
            report: Report::new(file, &source, problems),
        })
    }

    /// The configuration and its warnings, unless there is an error.
    pub fn accept(self) -> Result<(Arc<Config>, Report), Report> {
        if self.report.has_errors() {
            Err(self.report)
        } else {
            Ok((self.config, self.report))
        }
    }
}

impl Config {
    fn read(root: &Section, source: &str) -> Self {
        let limits = Limits::read(&root.section("limits"));
        let categories = Categories::read(&root.section("categories"));
        let mail = Mail::read(&root.section("mail"));
        let store = DatabaseUrl::read(&root.section("store"), "state/wharfage.db");
        let databases = databases::read(&root.section("databases"), &store);
        let mut queues = queues::read(&root.section("queues"));
        let plugins = plugins::read(&root.section("plugins"), &databases, &mail);
        let routes = routes::read(root, &queues, &plugins);
        for queue in &mut queues {
            Arc::make_mut(queue).wait_delays = wait_delays(queue, &routes, &categories);
        }
        let cache = root.section("cache").read("path", item::Item::path);
        let migrations = databases
            .values()
            .flat_map(|database| database.migrations());
        let inputs = (migrations.flat_map(|migration| [&*migration.name, &migration.script]))
            .chain(root.reader().environment.names_and_values())
            .chain(
                databases
                    .values()
                    .filter_map(|database| database.url.tls())
                    .flat_map(TlsFiles::contents),
            )
            .chain([source]);
        let config = Self {
            broker: Broker::read(&root.section("broker")),
            admin: Admin::read(&root.section("admin")),
            archive: Archive::read(&root.section("archive")),
            cache: cache.unwrap_or_else(|| root.reader().folder.join("state/cache")),
            fingerprint: fingerprint(&inputs.map(str::as_bytes).collect::<Vec<_>>()),
            store,
            databases,
            alerts: Alerts::read(&root.section("alerts"), &categories, &mail),
            mail,
            dlq: Dlq::read(&root.section("dlq")),
            limits,
            categories,
            queues,
            plugins,
            routes,
        };
        queues::check_names(&config, root.reader());
        routes::check_use(&config, root.reader());
        plugins::check_owners(&config, root.reader());
        config
    }

    /// A queue by its name on the broker, or by its key in the file.
    pub fn queue(&self, name: &str) -> Option<&Arc<Queue>> {
        queues::find(&self.queues, name)
    }

    /// Those that have a token or own a plugin.
    pub fn partners(&self) -> impl Iterator<Item = &str> {
        let owners = self
            .plugins
            .values()
            .filter_map(|plugin| plugin.owner.as_deref());
        self.admin
            .tokens
            .iter()
            .filter_map(|token| token.partner.as_deref())
            .chain(owners)
    }

    pub fn routes_of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Arc<Route>> {
        self.routes.iter().filter(|route| route.queue == queue.key)
    }

    /// Returns the queue that has this name on the broker.
    pub fn queue_named(&self, name: &str) -> Option<&Arc<Queue>> {
        self.queues.iter().find(|queue| queue.name == name)
    }
}

/// Returns every delay that a message of `queue` can be given, shortest first.
fn wait_delays(queue: &Queue, routes: &[Arc<Route>], categories: &Categories) -> Vec<Duration> {
    let mut delays = queue.retry.delays.clone();
    for route in routes.iter().filter(|route| route.queue == queue.key) {
        delays.extend(&route.retry.delays);
    }
    for category in categories.iter() {
        delays.extend(category.retry.delays.iter().flatten());
    }
    delays.sort();
    delays.dedup();
    delays
}
