//! Where the store, or a granted database, is.

use std::path::PathBuf;

use super::{Secret, TlsFiles, item::Item, section::Section};
use crate::model::text;

const DEFAULT_PORT: u16 = 5432;
/// libpq's parameters for files, with the key that takes the place of each.
const FILE_PARAMETERS: [(&str, &str); 3] = [
    ("sslrootcert", "ca_file"),
    ("sslcert", "cert_file"),
    ("sslkey", "key_file"),
];

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres { url: PostgresUrl, tls: TlsFiles },
}

/// A URL as libpq takes it. Unlike other URLs, it may have several hosts or none.
#[derive(Clone, Debug, PartialEq)]
pub struct PostgresUrl(pub Secret);

impl DatabaseUrl {
    /// Whether both plainly name one file, or one database and user. Aliases are found on connecting.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Postgres { url, .. }, Self::Postgres { url: other, .. }) => url.is_same(other),
            _ => self == other,
        }
    }

    pub(super) fn tls(&self) -> Option<&TlsFiles> {
        if let Self::Postgres { tls, .. } = self {
            Some(tls)
        } else {
            None
        }
    }

    pub(super) fn read(section: &Section, default_file: &str) -> Self {
        let folder = &section.reader().folder;
        let tls = TlsFiles::read(section);
        let read = |item: &Item| match item
            .text()?
            .strip_prefix("sqlite:")
            .map(|path| path.strip_prefix("//").unwrap_or(path))
        {
            Some("" | ":memory:") => {
                item.refuse("names no file", "write \"sqlite:state/wharfage.db\"")
            }
            Some(path) => Some(Self::Sqlite(folder.join(path))),
            None => Some(Self::Postgres {
                url: PostgresUrl::read(item)?,
                tls,
            }),
        };
        section
            .read("url", read)
            .unwrap_or_else(|| Self::Sqlite(folder.join(default_file)))
    }
}

impl PostgresUrl {
    fn read(item: &Item) -> Option<Self> {
        let written = item.text()?.trim().to_owned();
        item.check_url(
            &with_one_host(&written),
            &["postgres", "postgresql", "sqlite"],
        )?;
        let url = Self(Secret::new(written));
        let hint =
            "write it as for psql: postgres://user:password@host:port/database?parameter=value";
        url.parse().map_or_else(
            |why| item.refuse(format!("cannot be used: {why}"), hint),
            |_| Some(url.clone()),
        )
    }

    /// The driver's settings. An error never repeats the URL.
    pub fn parse(&self) -> Result<tokio_postgres::Config, String> {
        let url = self.0.expose();
        if let Some((parameter, key)) = FILE_PARAMETERS
            .iter()
            .find(|(name, _)| url.contains(&format!("{name}=")))
        {
            return Err(format!(
                "take {parameter} out of the URL, and name that file as {key}"
            ));
        }
        // The driver knows neither mode. It leaves all verification to the TLS settings.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        url.parse().map_err(|error| text::causes(&error))
    }

    pub fn verifies_only_ca(&self) -> bool {
        self.0.expose().contains("sslmode=verify-ca")
    }

    fn is_same(&self, other: &Self) -> bool {
        let (Ok(one), Ok(other)) = (self.parse(), other.parse()) else {
            return false;
        };
        let servers = |config: &tokio_postgres::Config| {
            let ports = config
                .get_ports()
                .iter()
                .copied()
                .cycle()
                .chain(std::iter::repeat(DEFAULT_PORT));
            config
                .get_hosts()
                .iter()
                .cloned()
                .zip(ports)
                .collect::<Vec<_>>()
        };
        one.get_dbname() == other.get_dbname()
            && one.get_user() == other.get_user()
            && servers(&one)
                .iter()
                .any(|server| servers(&other).contains(server))
    }
}

/// The URL with the first of its hosts, or a stand-in if it has none, so that it can be checked as other URLs are.
fn with_one_host(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let first = hosts.split(',').next().unwrap_or_default();
    let stand_in = if first.is_empty() || first.starts_with(':') {
        "localhost"
    } else {
        ""
    };
    format!("{scheme}://{user}{stand_in}{first}{tail}")
}
