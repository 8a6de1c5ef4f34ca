//! `[plugins.NAME]`: a plugin's file, its limits and what it is granted.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use globset::{GlobBuilder, GlobMatcher};

use super::{
    Place, Secret,
    item::Item,
    limits::{GIB, MIB},
    queues::illegal_name,
    section::Section,
};

/// Values as a plugin reads them: strings as they are, anything else as JSON.
pub type Settings = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Plugin {
    pub name: String,
    /// `None` only in a draft with errors.
    pub path: Option<PathBuf>,
    /// Where `path` is written.
    pub place: Place,
    pub sha256: Option<String>,
    pub timeout: Duration,
    pub memory: usize,
    pub concurrency: u32,
    pub reuse: u32,
    pub owner: Option<String>,
    pub settings: Settings,
    pub secrets: BTreeMap<String, Secret>,
    pub allow: Grants,
}

#[derive(Debug)]
pub struct Grants {
    pub files: BTreeMap<String, Mount>,
    pub publish: Vec<PublishGrant>,
}

/// A folder, whose path may hold [`Mount::PARTNER`].
#[derive(Clone, Debug)]
pub struct Mount {
    pub base: PathBuf,
    pub template: String,
}

impl Mount {
    pub const PARTNER: &str = "{partner}";
}

#[derive(Debug)]
pub struct PublishGrant {
    pub exchange: String,
    pub routing_key: Glob,
}

impl PublishGrant {
    /// The queue that this names, if it names exactly one.
    pub fn queue(&self) -> Option<&str> {
        self.routing_key.literal().filter(|_| self.exchange.is_empty())
    }
}

/// Text in which `*`, `?`, `[a-z]` and `{a,b}` stand for others.
#[derive(Debug)]
pub struct Glob(GlobMatcher);

impl Glob {
    pub(super) fn read(item: &Item) -> Option<Self> {
        item.parse("is not a pattern", |text| {
            // Backslashes are part of type names in PHP; `[*]` escapes instead.
            let glob = GlobBuilder::new(text).backslash_escape(false).build();
            glob.map(|glob| Self(glob.compile_matcher())).map_err(|error| error.kind().to_string())
        })
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }

    /// The one text that matches, if there is no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.contains(['*', '?', '[', '{']))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.as_str() == "*" || self.literal().map_or_else(|| self.0.is_match(text), |literal| literal == text)
    }
}

impl Plugin {
    /// Whether this plugin may see a message of `partner`.
    pub fn serves(&self, partner: Option<&str>) -> bool {
        self.owner.is_none() || self.owner.as_deref() == partner
    }

    fn read(name: &str, section: &Section) -> Self {
        let path = section.require("path", "\"plugins/my_plugin.wasm\"");
        let secrets = section.section("secrets");
        Self {
            name: name.to_owned(),
            place: path.as_ref().map_or(&section.place, |item| &item.place).clone(),
            path: path.and_then(|item| item.path()),
            sha256: section.read("sha256", digest),
            timeout: section.read("timeout", Item::duration).unwrap_or(Duration::from_secs(30)),
            memory: section.read("memory", |item| item.size(MIB..=4 * GIB)).unwrap_or(128 * MIB),
            concurrency: section.read("concurrency", |item| item.number(1..=4096)).unwrap_or(64),
            reuse: section.read("reuse", |item| item.number(1..=u32::MAX)).unwrap_or(1),
            owner: section.read("owner", Item::word),
            settings: settings(&section.section("settings")),
            secrets: secrets
                .entries()
                .iter()
                .filter_map(|(name, item)| Some((name.to_string(), item.secret()?)))
                .collect(),
            allow: Grants::read(&section.section("allow")),
        }
    }
}

impl Grants {
    fn read(section: &Section) -> Self {
        let mount = |(name, item): (&str, Item)| {
            Some((name.to_owned(), Mount { base: section.reader().folder.clone(), template: item.word()? }))
        };
        Self {
            files: section.section("files").entries().into_iter().filter_map(mount).collect(),
            publish: section.list("publish", publish_grant).unwrap_or_default(),
        }
    }
}

pub(super) fn read(section: &Section) -> BTreeMap<String, Arc<Plugin>> {
    section
        .entries()
        .iter()
        .map(|(name, item)| (name.to_string(), Arc::new(Plugin::read(name, &item.section()))))
        .collect()
}

pub(super) fn settings(section: &Section) -> Settings {
    let setting = |(name, item): (&str, Item)| Some((name.to_owned(), crate::message::text::of_json(&item.json()?)));
    section.entries().into_iter().filter_map(setting).collect()
}

fn digest(item: &Item) -> Option<String> {
    item.parse("is not a SHA-256 digest", |text| match text.trim_start_matches("sha256:").to_lowercase() {
        digits if digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => Ok(digits),
        _ => Err("write the 64 digits that sha256sum prints".to_owned()),
    })
}

fn publish_grant(item: &Item) -> Option<PublishGrant> {
    let section = item.section();
    let exchange = section.read("exchange", Item::short).unwrap_or_default();
    let grant = PublishGrant { exchange, routing_key: Glob::read(&section.require("routing_key", "\"a_queue\"")?)? };
    match grant.queue().and_then(illegal_name) {
        Some(hint) => item.refuse("does not name a queue", hint),
        None => Some(grant),
    }
}
