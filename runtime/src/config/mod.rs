//! Reads the configuration file into checked types. No code outside this module validates it again.
//!
//! Each table of the file has a module, which declares the table's keys and reads them. [`key`]
//! says how to add a key. [`Draft`] reads the main file and the files that it includes, and decides
//! which version of each is in effect.

mod admin;
mod alerts;
mod archive;
mod arguments;
mod bindings;
mod breaker;
mod broker;
mod cache;
mod categories;
mod certificate;
mod channels;
mod database_url;
mod databases;
mod diff;
mod dlq;
mod dotenv;
mod draft;
mod environment;
mod event_hubs;
mod expand;
mod files;
mod glob;
mod history;
mod include;
mod included;
mod item;
mod kafka_options;
mod key;
mod limits;
mod live;
mod mail;
#[cfg(test)]
mod manual;
mod merge;
mod migrations;
mod oidc;
mod patterns;
mod plugins;
mod problem;
mod proxy;
mod queue_checks;
mod queues;
mod rate;
mod reachability;
mod reader;
mod report;
mod retry;
mod route_table;
mod route_warnings;
mod routes;
mod schedules;
mod schema;
mod secret;
mod section;
mod sources;
mod sqlserver_url;
mod store;
#[cfg(test)]
pub mod tests;
mod tls;
mod version;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

pub use admin::{Admin, Role, Token};
pub use alerts::{Alerts, Thresholds};
pub use archive::{Archive, ArchivePath, Bucket};
pub use breaker::Breaker;
pub use broker::Broker;
pub use categories::{Categories, Category, OnProcess};
pub use certificate::ServerCertificate;
pub use channels::{AlertSeverity, Channel, Service};
pub use database_url::{DatabaseUrl, PostgresUrl};
pub use databases::{Database, Databases, find as find_database};
pub use diff::QueueChanges;
pub use dlq::Dlq;
pub use draft::Draft;
pub use environment::{Environment, Location};
pub use expand::escape_references;
pub use files::{Files, MainFile};
pub use glob::Glob;
pub use history::{History, RecordedTasks};
pub use include::{Include, IncludedPath, find_included};
pub use included::{Included, Standing};
use key::{Key, Kind};
pub use limits::Limits;
pub use live::LiveConfig;
pub use mail::Mail;
pub use migrations::Migration;
pub use oidc::Oidc;
pub use patterns::Pattern;
pub use plugins::{Plugin, Settings};
pub use problem::{Problem, Span};
pub use proxy::Proxy;
pub use queue_checks::illegal_queue_name;
pub use queues::{Queue, QueueKind, Unmatched};
pub use rate::Rate;
pub use report::Report;
pub use retry::Retry;
pub use route_table::{RouteTable, Rule};
pub use routes::{PluginUse, Route};
pub use schedules::{Missed, Schedule};
pub use schema::json_schema;
pub use secret::Secret;
use section::Section;
pub use sources::{Source, Start};
pub use sqlserver_url::{Encryption, SqlServerUrl};
pub use store::Retention;
pub use tls::TlsFiles;

/// The types with which a capability declares and reads its own grant.
pub mod reading {
    pub use super::{
        item::Item,
        key::{Key, Kind},
        section::Section,
        tls::{CA_FILE, CERT_FILE, KEY_FILE},
    };
}

/// The top-level keys of the file.
const KEYS: &[Key] = &[
    Key::new("include", Kind::List(&Kind::Text)).description(
        "Patterns that name further files of plugins, routes and \
         tokens, such as `\"partners/*.toml\"`.",
    ),
    Key::new("broker", Kind::Table(broker::KEYS)).description("How the host connects to RabbitMQ."),
    Key::new("admin", Kind::Table(admin::KEYS))
        .description("Where the API and the dashboard listen, and who may use them."),
    Key::new("store", Kind::Table(store::KEYS)).description("The host's own database."),
    Key::new("databases", Kind::Map(&Kind::Table(databases::KEYS)))
        .description("The databases that plugins can be granted, by name."),
    Key::new("cache", Kind::Table(cache::KEYS))
        .description("Where the host keeps compiled plugins."),
    Key::new("mail", Kind::Table(mail::KEYS))
        .description("The mail server, for alerts and for plugins."),
    Key::new("proxy", Kind::Table(proxy::KEYS))
        .description("The HTTP proxy through which plugins' requests leave."),
    Key::new("alerts", Kind::Table(alerts::KEYS))
        .description("Who is told about problems, and when."),
    Key::new("dlq", Kind::Table(dlq::KEYS)).description("The automatic handling of dead letters."),
    Key::new("archive", Kind::Table(archive::KEYS))
        .description("The files that old dead letters are written to."),
    Key::new("queues", Kind::Map(&Kind::Table(queues::KEYS)))
        .description("The work queues, by the keys that routes use for them."),
    Key::new("plugins", Kind::Map(&Kind::Table(plugins::KEYS)))
        .description("The plugins, by name."),
    Key::new("routes", Kind::List(&Kind::Table(routes::KEYS)))
        .description("Which plugin gets which task. The first route that matches takes the task."),
    Key::new("sources", Kind::Map(&Kind::Table(sources::KEYS)))
        .description("The Kafka topics and event hubs that are copied into work queues, by name."),
    Key::new("schedules", Kind::List(&Kind::Table(schedules::KEYS)))
        .description("The messages that the host publishes at set times."),
    Key::new("categories", Kind::Map(&Kind::Table(categories::KEYS)))
        .description("New categories of failure, and changes to the built-in categories."),
    Key::new("limits", Kind::Table(limits::KEYS))
        .description("The ceilings on what a message or a plugin can cost the host."),
];

/// A whole configuration. A reload makes a new one.
#[derive(Clone, Debug)]
pub struct Config {
    pub include: Vec<Include>,
    pub broker: Broker,
    pub admin: Admin,
    pub store: DatabaseUrl,
    /// These keys are in `[store]` too. Unlike the store's URL, they take effect on reload.
    pub retention: Retention,
    /// The folder for compiled plugins.
    pub cache: PathBuf,
    pub archive: Archive,
    pub mail: Mail,
    pub proxy: Option<Proxy>,
    pub alerts: Alerts,
    pub dlq: Dlq,
    pub limits: Limits,
    pub categories: Categories,
    pub databases: Databases,
    pub queues: Vec<Arc<Queue>>,
    pub plugins: BTreeMap<String, Arc<Plugin>>,
    pub routes: Vec<Arc<Route>>,
    pub sources: Vec<Arc<Source>>,
    pub schedules: Vec<Arc<Schedule>>,
    pub route_table: RouteTable,
    pub files: Files,
    /// A hash of all that is in effect: the files, and the variables, secrets and migrations that
    /// they name.
    pub fingerprint: String,
}

impl Config {
    /// Reads the main file. The last three fields are filled in when the files are merged.
    fn read(root: &Section) -> Self {
        let reader = root.reader();
        let limits = Limits::read(&root.section("limits"));
        let categories = Categories::read(&root.section("categories"));
        let mail = Mail::read(&root.section("mail"));
        let (store, retention) = store::read(&root.section("store"));
        let databases = databases::read(&root.section("databases"), &store);
        let mut queues = queues::read(&root.section("queues"));
        let proxy = Proxy::read(&root.section("proxy"));
        let plugins = plugins::read(&root.section("plugins"), &databases, &mail, proxy.as_ref());
        let routes = routes::read(root, "", &queues, &plugins);
        for queue in &mut queues {
            Arc::make_mut(queue).wait_delays = merge::wait_delays(queue, &routes, &categories);
        }
        let sources = sources::read(&root.section("sources"), &queues);
        let config = Self {
            schedules: schedules::read(root, &queues),
            cache: cache::read(&root.section("cache")),
            broker: Broker::read(&root.section("broker")),
            admin: Admin::read(&root.section("admin")),
            archive: Archive::read(&root.section("archive")),
            alerts: Alerts::read(&root.section("alerts"), &categories, &mail, &queues),
            dlq: Dlq::read(&root.section("dlq")),
            include: root.read_list("include", Include::read),
            route_table: RouteTable::default(),
            files: Files::default(),
            fingerprint: String::new(),
            store,
            retention,
            databases,
            mail,
            proxy,
            limits,
            categories,
            queues,
            plugins,
            routes,
            sources,
        };
        queue_checks::check(&config, reader);

        config
    }

    /// Finds a queue by its name on the broker, or else by its key in the file.
    pub fn queue(&self, name: &str) -> Option<&Arc<Queue>> {
        queues::find(&self.queues, name)
    }

    /// Returns the queue that has this name on the broker.
    pub fn queue_named(&self, name: &str) -> Option<&Arc<Queue>> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// Returns the partners that have a token or own a plugin. A partner can appear more than once.
    pub fn partners(&self) -> impl Iterator<Item = &str> {
        let tokens = self.admin.tokens.iter();
        let token_holders = tokens.filter_map(|token| token.partner.as_deref());
        let plugins = self.plugins.values();
        let owners = plugins.filter_map(|plugin| plugin.owner.as_deref());
        token_holders.chain(owners)
    }

    /// Returns a queue's routes, in the order in which they are tried.
    pub fn routes_of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Arc<Route>> {
        self.route_table
            .rules(queue)
            .iter()
            .filter_map(Rule::served)
    }
}
