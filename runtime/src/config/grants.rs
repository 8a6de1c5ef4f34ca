//! `[plugins.NAME.allow]`: what a plugin may reach.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use url::Url;

use super::{Database, Glob, Mail, databases, item::Item, queues::illegal_name, section::Section};

#[derive(Clone, Debug)]
pub struct Grants {
    pub http: Vec<HttpGrant>,
    pub files: BTreeMap<String, Mount>,
    pub kv: bool,
    /// The names of databases, sorted.
    pub sql: Vec<String>,
    pub publish: Vec<PublishGrant>,
    /// Patterns for addresses, in lower case.
    pub mail: Vec<Glob>,
}

impl Grants {
    /// Whether anything is granted under this key of `allow`.
    pub fn has(&self, key: &str) -> bool {
        let Self {
            http,
            files,
            kv,
            sql,
            publish,
            mail,
        } = self;
        let counts = [
            ("http", http.len()),
            ("files", files.len()),
            ("kv", usize::from(*kv)),
            ("sql", sql.len()),
            ("publish", publish.len()),
            ("mail", mail.len()),
        ];
        counts
            .iter()
            .any(|(name, count)| *name == key && *count > 0)
    }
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

#[derive(Clone, Debug)]
pub struct PublishGrant {
    pub exchange: String,
    pub routing_key: Glob,
}

impl PublishGrant {
    /// The queue that this names, if it names exactly one.
    pub fn queue(&self) -> Option<&str> {
        self.routing_key
            .literal()
            .filter(|_| self.exchange.is_empty())
    }
}

/// Each part is as [`Url`] normalises it.
#[derive(Clone, Debug)]
pub struct HttpGrant {
    pub scheme: String,
    pub host: HostPattern,
    /// `None` is any.
    pub port: Option<u16>,
    /// With no slash at the end, so empty for any.
    pub path: String,
}

#[derive(Clone, Debug)]
pub enum HostPattern {
    Literal(String),
    /// Empty for any host; otherwise it starts with a dot.
    EndsWith(String),
}

impl Grants {
    pub(super) fn read(
        section: &Section,
        databases: &BTreeMap<String, Arc<Database>>,
        mail: &Mail,
    ) -> Self {
        let mount = |(name, item): (&str, Item)| {
            Some((
                name.to_owned(),
                Mount {
                    base: section.reader().folder.clone(),
                    template: item.word()?,
                },
            ))
        };
        let mut sql = section
            .list("sql", |item| databases::find(item, databases))
            .unwrap_or_default();
        sql.sort();
        sql.dedup();
        Self {
            http: section.list("http", http_grant).unwrap_or_default(),
            files: section
                .section("files")
                .entries()
                .into_iter()
                .filter_map(mount)
                .collect(),
            kv: section.read("kv", Item::flag).unwrap_or(false),
            sql,
            publish: section.list("publish", publish_grant).unwrap_or_default(),
            mail: section
                .list("mail", |item| mail_grant(item, mail))
                .unwrap_or_default(),
        }
    }
}

fn publish_grant(item: &Item) -> Option<PublishGrant> {
    let section = item.section();
    let exchange = section.read("exchange", Item::short).unwrap_or_default();
    let grant = PublishGrant {
        exchange,
        routing_key: Glob::read(&section.require("routing_key", "\"a_queue\"")?)?,
    };
    match grant.queue().and_then(illegal_name) {
        Some(hint) => item.refuse("does not name a queue", hint),
        None => Some(grant),
    }
}

fn mail_grant(item: &Item, mail: &Mail) -> Option<Glob> {
    if mail.server.is_none() && !mail.log_only {
        return item.refuse(
            "grants mail, but there is no server",
            "set mail.smtp_url and mail.from, or mail.log_only",
        );
    }
    item.parse("is not a pattern for addresses", |text| match text {
        _ if text == "*" || text.contains('@') && !text.starts_with('@') => {
            Glob::new(&text.to_lowercase())
        }
        _ => Err("write \"ops@example.com\" or \"*@example.com\"".to_owned()),
    })
}

/// An empty entry grants nothing, so that `"${NAME:-}"` can be optional. No error repeats the
/// text, since a webhook's URL is a secret.
fn http_grant(item: &Item) -> Option<HttpGrant> {
    let text = item.text().filter(|text| !text.trim().is_empty())?;
    text.trim().parse().map_or_else(
        |hint: &str| item.refuse("is not an allowed URL", hint),
        Some,
    )
}

impl std::str::FromStr for HttpGrant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "write it like \"https://api.example.com\" or \"https://*.example.com:8443/v1\"";
        /// Stands for `*` while the rest is parsed as a URL.
        const ANY: &str = "any-host";
        let (scheme, rest) = text.split_once("://").ok_or(FORM)?;
        // So that one variable can be both a plugin's URL and its grant.
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let rest = match rest.split_once('{') {
            Some((before, _)) => {
                before
                    .rsplit_once('/')
                    .ok_or("a {placeholder} can be only in the path")?
                    .0
            }
            None => rest,
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (authority, is_any_port) = authority
            .strip_suffix(":*")
            .map_or((authority, false), |host| (host, true));
        let wildcard = authority
            .strip_prefix('*')
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', ':']));
        let authority = wildcard.map_or(authority.to_owned(), |rest| format!("{ANY}{rest}"));
        let path = path.strip_suffix("/*").unwrap_or(path);
        if authority.contains('*') || path.contains('*') {
            return Err(
                "* can stand for the host, the start of the host before a dot, or the port",
            );
        }
        let url = Url::parse(&format!("{scheme}://{authority}{path}")).map_err(|_| FORM)?;
        if authority.contains('@') {
            return Err("leave out the user and the password");
        }
        let host = url
            .host_str()
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or(FORM)?;
        Ok(Self {
            scheme: url.scheme().to_owned(),
            host: match wildcard.and(host.strip_prefix(ANY)) {
                Some(ending) => HostPattern::EndsWith(ending.to_owned()),
                None => HostPattern::Literal(host.to_owned()),
            },
            port: url.port_or_known_default().filter(|_| !is_any_port),
            path: url.path().trim_end_matches('/').to_owned(),
        })
    }
}
