//! `[plugins.NAME]`: a plugin's file, its limits and what it is granted.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use super::{
    Config, Database, Mail, Place, Problem, Secret,
    item::Item,
    limits::{GIB, MIB},
    section::{Reader, Section},
};
use crate::plugins::capabilities::Grants;

/// Values as a plugin reads them: strings as they are, anything else as JSON.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug)]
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

impl Plugin {
    /// Whether this plugin may see a message of `partner`.
    pub fn serves(&self, partner: Option<&str>) -> bool {
        self.owner.is_none() || self.owner.as_deref() == partner
    }

    fn read(
        name: &str,
        section: &Section,
        databases: &BTreeMap<String, Arc<Database>>,
        mail: &Mail,
    ) -> Self {
        let path = section.require("path", "\"plugins/my_plugin.wasm\"");
        let secrets = section.section("secrets");
        Self {
            name: name.to_owned(),
            place: path
                .as_ref()
                .map_or(&section.place, |item| &item.place)
                .clone(),
            path: path.and_then(|item| item.path()),
            sha256: section.read("sha256", digest),
            timeout: section
                .read("timeout", Item::duration)
                .unwrap_or(Duration::from_secs(30)),
            memory: section
                .read("memory", |item| item.size(MIB..=4 * GIB))
                .unwrap_or(128 * MIB),
            concurrency: section
                .read("concurrency", |item| item.number(1..=4096))
                .unwrap_or(64),
            reuse: section
                .read("reuse", |item| item.number(1..=u32::MAX))
                .unwrap_or(1),
            owner: section.read("owner", Item::word),
            settings: settings(&section.section("settings")),
            secrets: secrets
                .entries()
                .iter()
                .filter_map(|(name, item)| Some((name.to_string(), item.secret()?)))
                .collect(),
            allow: Grants::read(&section.section("allow"), databases, mail),
        }
    }
}

pub(super) fn read(
    section: &Section,
    databases: &BTreeMap<String, Arc<Database>>,
    mail: &Mail,
) -> BTreeMap<String, Arc<Plugin>> {
    section
        .entries()
        .iter()
        .map(|(name, item)| {
            (
                name.to_string(),
                Arc::new(Plugin::read(name, &item.section(), databases, mail)),
            )
        })
        .collect()
}

pub(super) fn check_owners(config: &Config, reader: &Reader) {
    for (plugin, owner) in config
        .plugins
        .values()
        .filter_map(|plugin| Some((plugin, plugin.owner.as_deref()?)))
    {
        if let Some(other) = config
            .partners()
            .find(|other| *other != owner && other.to_lowercase() == owner.to_lowercase())
        {
            let message = format!(
                "the owner of plugins.{} is {owner}, which is another partner than {other}",
                plugin.name
            );
            reader.report(
                Problem::warning(plugin.place.clone(), message)
                    .hint("letter case matters in a partner's name"),
            );
        }
    }
}

pub(super) fn settings(section: &Section) -> Settings {
    let setting = |(name, item): (&str, Item)| {
        Some((name.to_owned(), crate::model::text::of_json(&item.json()?)))
    };
    section.entries().into_iter().filter_map(setting).collect()
}

fn digest(item: &Item) -> Option<String> {
    item.parse("is not a SHA-256 digest", |text| {
        match text.trim_start_matches("sha256:").to_lowercase() {
            digits
                if digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                Ok(digits)
            }
            _ => Err("write the 64 digits that sha256sum prints".to_owned()),
        }
    })
}
