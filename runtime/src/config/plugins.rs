//! `[plugins.NAME]`: a plugin's file, its limits and what it is granted.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use super::{
    Databases, Mail, Proxy, Secret, Span,
    item::Item,
    key::{GIB, Key, Kind, MIB},
    section::Section,
};
use crate::{
    model::text,
    plugins::capabilities::{Grants, http::HttpSettings},
};

pub(super) const KEYS: &[Key] = &[
    Key::new("path", Kind::Path)
        .required("\"plugins/my_plugin.wasm\"")
        .description("The plugin's file: a WebAssembly component, or a plain wasm32 module."),
    Key::new("sha256", Kind::Text).description(
        "Pins the plugin to the file with this digest. Any other file is refused, and so is every \
         upload.",
    ),
    Key::new("timeout", Kind::Duration)
        .default("30s")
        .description("How long one run may take, by the wall clock."),
    Key::new("memory", Kind::Size(MIB, 4 * GIB))
        .default("128MiB")
        .description("How much memory one instance of the plugin may use."),
    Key::new("concurrency", Kind::Number(1, 4096))
        .default("64")
        .description("How many runs the plugin may have at once, over all its routes."),
    Key::new("reuse", Kind::Number(1, u32::MAX))
        .default("1")
        .description("How many messages one instance handles before it is replaced."),
    Key::new("owner", Kind::Text).description(
        "The partner that owns the plugin. The plugin gets only this partner's messages, and the \
         partner may release new versions of it.",
    ),
    Key::new("record", Kind::Flag).default("true").description(
        "Whether a dead letter keeps a recording of the calls that its last run made.",
    ),
    Key::new("settings", Kind::Map(&Kind::Any)).description("Values that the plugin can read."),
    Key::new("secrets", Kind::Map(&Kind::Text)).description(
        "Values that the plugin reads like settings. The host removes them from logs and from \
         the reasons for failures.",
    ),
    Key::new("allow", Kind::Table(Grants::KEYS))
        .description("What the plugin may reach. Everything else is denied."),
    Key::new("http", Kind::Table(HttpSettings::KEYS)).description(
        "The certificates and credentials that the host adds to the plugin's requests.",
    ),
];

/// Settings as a plugin reads them. A string is unchanged, and any other value is JSON.
pub type Settings = BTreeMap<String, String>;

/// The configuration of one plugin. [`KEYS`] describes the fields.
#[derive(Clone, Debug)]
pub struct Plugin {
    pub name: String,
    /// This is `None` only in a draft that has errors.
    pub path: Option<PathBuf>,
    /// Where `path` is written in the configuration file.
    pub span: Span,
    pub sha256: Option<String>,
    pub timeout: Duration,
    pub memory: usize,
    pub concurrency: u32,
    pub reuse: u32,
    pub owner: Option<String>,
    pub record: bool,
    pub settings: Settings,
    pub secrets: BTreeMap<String, Secret>,
    pub allow: Grants,
    pub http: Arc<HttpSettings>,
}

impl Plugin {
    /// Returns whether this plugin may see a message of `partner`.
    pub fn serves(&self, partner: Option<&str>) -> bool {
        self.owner.is_none() || self.owner.as_deref() == partner
    }

    fn read(
        name: &str,
        section: &Section,
        databases: &Databases,
        mail: &Mail,
        proxy: Option<&Proxy>,
    ) -> Self {
        let path = section.get("path");
        let span = match &path {
            Some(item) => item.span.clone(),
            None => section.span.clone(),
        };
        let mut plugin = Self {
            name: name.to_owned(),
            span,
            path: path.and_then(|item| item.path()),
            secrets: read_secrets(&section.section("secrets")),
            sha256: section.read("sha256", read_digest),
            timeout: section.read_or_default("timeout", Item::duration),
            memory: section.read_or_default("memory", Item::size),
            concurrency: section.read_or_default("concurrency", Item::number),
            reuse: section.read_or_default("reuse", Item::number),
            owner: read_owner(section),
            record: section.read_or_default("record", Item::flag),
            settings: read_settings(&section.section("settings")),
            allow: Grants::read(&section.section("allow"), databases, mail),
            http: Arc::default(),
        };
        let http = HttpSettings::read(&section.section("http"), &plugin.allow.http, proxy);
        plugin.http = Arc::new(http);
        plugin
    }
}

pub(super) fn read(
    section: &Section,
    databases: &Databases,
    mail: &Mail,
    proxy: Option<&Proxy>,
) -> BTreeMap<String, Arc<Plugin>> {
    let mut plugins = BTreeMap::new();
    for (name, item) in section.entries() {
        let plugin = Plugin::read(name, &item.section(), databases, mail, proxy);
        plugins.insert(name.to_owned(), Arc::new(plugin));
    }
    plugins
}

fn read_owner(section: &Section) -> Option<String> {
    let owner = section.get("owner")?.non_empty_text();
    if owner.is_none() {
        section.reader().note_doubt();
    }
    owner
}

pub(super) fn read_settings(section: &Section) -> Settings {
    let mut settings = Settings::new();
    for (name, item) in section.entries() {
        if let Some(value) = item.json() {
            settings.insert(name.to_owned(), text::of_json(&value));
        }
    }
    settings
}

fn read_secrets(section: &Section) -> BTreeMap<String, Secret> {
    let mut secrets = BTreeMap::new();
    for (name, item) in section.entries() {
        if let Some(value) = item.text() {
            secrets.insert(name.to_owned(), Secret::new(value));
        }
    }
    secrets
}

fn read_digest(item: &Item) -> Option<String> {
    item.parse("is not a SHA-256 digest", |written| {
        let digits = written.trim_start_matches("sha256:").to_lowercase();
        if digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            Ok(digits)
        } else {
            Err("write the 64 digits that sha256sum prints".to_owned())
        }
    })
}
