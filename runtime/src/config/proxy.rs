//! `[proxy]`: the HTTP proxy through which plugins' requests leave.

use super::{
    Glob, Secret,
    key::{Key, Kind},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("url", Kind::Text).description(
        "The proxy, as `\"http://proxy.internal:3128\"`. The URL may have a user and a password. \
         If it is empty or left out, no proxy is used.",
    ),
    Key::new("bypass", Kind::List(&Kind::Text)).description(
        "Patterns for the host names that are reached without the proxy, such as \
         `\"*.internal\"`.",
    ),
];

/// An outbound proxy. [`KEYS`] describes the fields.
#[derive(Clone, Debug)]
pub struct Proxy {
    pub url: Secret,
    bypass: Vec<Glob>,
}

impl Proxy {
    pub(super) fn read(section: &Section) -> Option<Self> {
        let bypass = section.read_list("bypass", |item| {
            item.parse("is not a pattern for host names", |text| {
                if text.starts_with('.') || text.contains(['/', ',']) {
                    return Err("write each as \"db.internal\" or \"*.internal\"".to_owned());
                }
                Glob::new(&text.to_lowercase())
            })
        });
        let url = section.get("url")?;
        if url.text()?.trim().is_empty() {
            return None;
        }
        Some(Self {
            url: url.url(&["http"])?,
            bypass,
        })
    }

    /// Returns whether requests to this host, which is in lower case, go through the proxy.
    pub fn serves(&self, host: &str) -> bool {
        !self.bypass.iter().any(|pattern| pattern.matches(host))
    }
}
