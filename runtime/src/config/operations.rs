//! The store, mail, alerts and the automatic handling of dead letters.

use std::{path::PathBuf, time::Duration};

use lettre::message::Mailbox;

use super::{
    Categories, Problem, Secret,
    host::{pem, url},
    item::Item,
    section::Section,
};
use crate::message::category;

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    /// `ca` is PEM, trusted beside the system's certificates.
    Postgres {
        url: Secret,
        ca: Option<String>,
    },
}

impl DatabaseUrl {
    /// Whether both plainly name one file, or one database and user. Aliases are found on connecting.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let parts = |url: &Secret| {
            let url = url::Url::parse(url.expose()).ok()?;
            Some((url.host()?.to_owned(), url.port().unwrap_or(5432), url.path().to_owned(), url.username().to_owned()))
        };
        match (self, other) {
            (Self::Postgres { url, .. }, Self::Postgres { url: other, .. }) => {
                parts(url).is_some_and(|parts_of_one| Some(parts_of_one) == parts(other))
            }
            _ => self == other,
        }
    }

    pub(super) fn ca(&self) -> Option<&str> {
        if let Self::Postgres { ca, .. } = self { ca.as_deref() } else { None }
    }

    pub(super) fn read(section: &Section, default_file: &str) -> Self {
        let (folder, ca) = (&section.reader().folder, section.read("ca_file", |item| pem(item, "CERTIFICATE")));
        let read = |item: &Item| match item
            .text()?
            .strip_prefix("sqlite:")
            .map(|path| path.strip_prefix("//").unwrap_or(path))
        {
            Some("" | ":memory:") => item.refuse("names no file", "write \"sqlite:state/wharfage.db\""),
            Some(path) => Some(Self::Sqlite(folder.join(path))),
            None => Some(Self::Postgres { url: url(item, &["postgres", "postgresql", "sqlite"])?, ca }),
        };
        section.read("url", read).unwrap_or_else(|| Self::Sqlite(folder.join(default_file)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mail {
    /// Its URL, and the sender.
    pub server: Option<(Secret, Mailbox)>,
    pub log_only: bool,
}

impl Mail {
    pub(super) fn read(section: &Section) -> Self {
        let smtp_url = section.get("smtp_url");
        let from =
            if smtp_url.is_some() { section.require("from", "\"wharfage@example.com\"") } else { section.get("from") };
        Self {
            server: smtp_url.and_then(|item| smtp(&item)).zip(from.and_then(|item| mailbox(&item))),
            log_only: section.overridden("log_only", "NO_EMAIL_MODE").and_then(|item| item.flag()).unwrap_or(false),
        }
    }
}

/// A password is never sent in the clear unless the URL says `?tls=none`.
fn smtp(item: &Item) -> Option<Secret> {
    let mut parsed = url::Url::parse(url(item, &["smtp", "smtps"])?.expose()).ok()?;
    let tls = parsed.query_pairs().find(|(name, _)| name == "tls").map(|(_, value)| value.into_owned());
    match (parsed.scheme(), tls.as_deref()) {
        ("smtp", None) if parsed.password().is_some() => parsed.set_query(Some("tls=required")),
        (_, Some("none")) => parsed.set_query(None),
        (_, None | Some("required" | "opportunistic")) => {}
        (_, Some(_)) => {
            return item.refuse("has an unknown tls", "write ?tls=required, ?tls=opportunistic or ?tls=none");
        }
    }
    Some(Secret::new(parsed.into()))
}

fn mailbox(item: &Item) -> Option<Mailbox> {
    item.parse("is not a mail address", |text| {
        text.parse().map_err(|_| "write \"ops@example.com\" or \"Ops <ops@example.com>\"".to_owned())
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    pub enabled: bool,
    pub to: Vec<Mailbox>,
    pub subject_tag: String,
    pub warning: u32,
    pub critical: u32,
    pub interval: Duration,
    pub throttle: Duration,
    pub on_categories: Vec<String>,
}

impl Alerts {
    pub(super) fn read(section: &Section, categories: &Categories, mail: &Mail) -> Self {
        let threshold =
            |key, variable| section.overridden(key, variable).and_then(|item| Some((item.number(1..=u32::MAX)?, item)));
        let (warning, critical) =
            match (threshold("warning", "DLQ_ALERT_THRESHOLD"), threshold("critical", "DLQ_ALERT_CRITICAL")) {
                (Some((warning, _)), Some((critical, item))) if critical < warning => item
                    .refuse(format!("is under the warning threshold of {warning}"), "raise it, or lower that")
                    .unwrap_or((warning, warning)),
                (Some((warning, _)), critical) => (warning, critical.map_or(warning.max(50), |(critical, _)| critical)),
                (None, critical) => critical.map_or((20, 50), |(critical, _)| (critical.min(20), critical)),
            };
        let interval_ms = section
            .variable("DLQ_ALERT_INTERVAL_MS")
            .and_then(|item| item.number(1..=86_400_000))
            .map(Duration::from_millis);
        let category = |item: &Item| match item.text()? {
            name if categories.get(&name).name == name => Some(name),
            name => item.report(
                item.problem(format!("names \"{name}\", which is not a category"))
                    .suggest(&name, categories.iter().map(|known| &*known.name)),
            ),
        };
        let alerts = Self {
            enabled: section.overridden("enabled", "DLQ_ALERT_ENABLED").and_then(|item| item.flag()).unwrap_or(true),
            to: section.list("to", mailbox).unwrap_or_default(),
            subject_tag: section.read("subject_tag", Item::word).unwrap_or_else(|| "Wharfage".to_owned()),
            warning,
            critical,
            interval: interval_ms.or(section.read("interval", Item::duration)).unwrap_or(Duration::from_secs(300)),
            throttle: section.read("throttle", Item::duration).unwrap_or(Duration::from_secs(3600)),
            on_categories: section
                .list("on_categories", category)
                .unwrap_or_else(|| vec![category::INFRASTRUCTURE.into(), category::UNKNOWN.into()]),
        };
        if alerts.enabled && !mail.log_only && alerts.to.is_empty() == mail.server.is_some() {
            let problem = Problem::warning(section.place.clone(), "alerts are only logged");
            section.reader().report(problem.hint("mail needs both alerts.to and mail.smtp_url"));
        }
        alerts
    }
}

/// `[dlq]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dlq {
    /// Whether to run `process` continuously.
    pub consumer: bool,
    pub interval: Duration,
}

impl Dlq {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            consumer: section
                .overridden("consumer", "DLQ_CONSUMER_ENABLED")
                .and_then(|item| item.flag())
                .unwrap_or(false),
            interval: section.read("interval", Item::duration).unwrap_or(Duration::from_secs(10)),
        }
    }
}
