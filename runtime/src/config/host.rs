//! The broker that the host connects to, and the folder that it archives in.

use std::{path::PathBuf, time::Duration};

use super::{Problem, Secret, item::Item, section::Section};
use crate::message::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub urls: Vec<Secret>,
    /// PEM, trusted beside the system's certificates.
    pub ca: Option<String>,
    /// The client's certificate chain and key, as PEM.
    pub identity: Option<(String, Secret)>,
}

impl Broker {
    pub(super) fn read(section: &Section) -> Self {
        let urls = match section.overridden("urls", "AMQP_URL").map(|item| (item.list(), item)) {
            Some((urls, item)) if urls.is_empty() => {
                item.refuse("is empty", "give at least one URL").unwrap_or_default()
            }
            Some((urls, _)) => urls.iter().filter_map(|item| url(item, &["amqp", "amqps"])).collect(),
            None => vec![Secret::new("amqp://guest:guest@127.0.0.1:5672/%2f".to_owned())],
        };
        let identity = match (section.get("cert_file"), section.get("key_file")) {
            (Some(certificate), Some(key)) => {
                pem(&certificate, "CERTIFICATE").zip(pem(&key, "PRIVATE KEY").map(Secret::new))
            }
            (Some(alone), None) | (None, Some(alone)) => {
                alone.refuse("stands alone", "give both cert_file and key_file")
            }
            (None, None) => None,
        };
        let ca = section.read("ca_file", |item| pem(item, "CERTIFICATE"));
        let is_plain = |url: &Secret| url.expose().to_lowercase().starts_with("amqp:");
        if (ca.is_some() || identity.is_some()) && urls.iter().any(is_plain) {
            let problem = Problem::warning(
                section.place.clone(),
                "the broker has TLS files, but an amqp:// URL does not use TLS",
            );
            section.reader().report(problem.hint("start the URL with amqps://"));
        }
        Self { urls, ca, identity }
    }
}

/// A URL that may hold a password, so that no message repeats it.
pub(super) fn url(item: &Item, schemes: &[&str]) -> Option<Secret> {
    let written = item.text()?.trim().to_owned();
    let hint =
        format!("write {}://user:password@host:port, and percent-encode any @ : / ? # in the password", schemes[0]);
    match url::Url::parse(&written) {
        Ok(url) if !schemes.contains(&url.scheme()) => {
            item.refuse(format!("must start with {}://", schemes.join(":// or ")), hint)
        }
        // An unescaped / ? or # ends the authority early, and the rest would be logged as a path.
        Ok(url) if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') => {
            item.refuse("is not a URL", hint)
        }
        Ok(_) => Some(Secret::new(written)),
        Err(error) => item.refuse(format!("is not a URL: {error}"), hint),
    }
}

pub(super) fn pem(item: &Item, label: &str) -> Option<String> {
    let path = item.path()?;
    match std::fs::read(&path) {
        Ok(bytes) => match text::decode_file(&bytes) {
            Ok(pem) if pem.contains(&format!("{label}-----")) && !pem.contains("ENCRYPTED") => Some(pem.into_owned()),
            _ => item.refuse(format!("has no {label} in it"), "the file must be PEM, and not encrypted"),
        },
        Err(error) => {
            item.refuse(format!("cannot be read: {}: {error}", path.display()), "paths start from this file's folder")
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub path: PathBuf,
    pub gzip: bool,
    /// How long files stay. `None` is forever.
    pub keep: Option<Duration>,
}

impl Archive {
    pub(super) fn read(section: &Section) -> Self {
        let path = section.overridden("path", "DLQ_ARCHIVE_PATH").and_then(|item| item.path());
        Self {
            path: path.unwrap_or_else(|| section.reader().folder.join("dlq_archives")),
            keep: section.read("keep", Item::duration_or_forever).flatten(),
            gzip: section.read("gzip", Item::flag).unwrap_or(false),
        }
    }
}
