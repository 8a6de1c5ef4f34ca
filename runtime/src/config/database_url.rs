//! The URL of the store, or of a database that plugins can be granted.

use std::path::PathBuf;

use tokio_postgres::config::Host;

use super::{Secret, SqlServerUrl, TlsFiles, item::Item, section::Section};
use crate::model::text;

const DEFAULT_PORT: u16 = 5432;
/// Each of libpq's parameters that names a file, with the key that users must write instead.
const FILE_PARAMETERS: [(&str, &str); 3] = [
    ("sslrootcert", "ca_file"),
    ("sslcert", "cert_file"),
    ("sslkey", "key_file"),
];

/// Where a database is, and how to connect to it.
#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres {
        url: PostgresUrl,
        tls: TlsFiles,
    },
    /// Only a plugin's database can be this, and not the store.
    SqlServer {
        url: Box<SqlServerUrl>,
        tls: TlsFiles,
    },
}

/// A URL as libpq takes it. Unlike other URLs, it may have several hosts or none.
#[derive(Clone, Debug, PartialEq)]
pub struct PostgresUrl(pub Secret);

impl DatabaseUrl {
    /// Reads a table's `url` and its TLS files.
    pub(super) fn read(section: &Section) -> Option<Self> {
        let tls = TlsFiles::read(section);
        section.read("url", |item| Self::from_item(item, tls))
    }

    pub(super) fn from_item(item: &Item, tls: TlsFiles) -> Option<Self> {
        let written = item.text()?;
        if SqlServerUrl::is_meant(&written) {
            if tls.identity.is_some() {
                let hint = "take out cert_file and key_file";
                return item.refuse("is for SQL Server, which takes no client certificate", hint);
            }
            let url = Box::new(SqlServerUrl::read(item)?);
            return Some(Self::SqlServer { url, tls });
        }
        let Some(path) = written.strip_prefix("sqlite:") else {
            let url = PostgresUrl::read(item)?;
            return Some(Self::Postgres { url, tls });
        };
        match path.strip_prefix("//").unwrap_or(path) {
            "" | ":memory:" => item.refuse("names no file", "write \"sqlite:state/wharfage.db\""),
            path => Some(Self::Sqlite(item.resolve_path(path))),
        }
    }

    /// Returns whether both URLs plainly name the same file, or the same database and user. Two
    /// different names for one database are found only when the host connects.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Postgres { url, .. }, Self::Postgres { url: other, .. }) => url.is_same(other),
            _ => self == other,
        }
    }
}

impl PostgresUrl {
    fn read(item: &Item) -> Option<Self> {
        let written = item.text()?.trim().to_owned();
        let schemes = ["postgres", "postgresql", "sqlite"];
        item.check_url(&with_one_host(&written), &schemes)?;
        let url = Self(Secret::new(written));
        if let Err(why) = url.parse() {
            return item.refuse(
                format!("cannot be used: {why}"),
                "write it as for psql: postgres://user:password@host:port/database?parameter=value",
            );
        }
        Some(url)
    }

    /// Returns the driver's settings. An error never repeats the URL.
    pub fn parse(&self) -> Result<tokio_postgres::Config, String> {
        let url = self.0.expose();
        for (parameter, key) in FILE_PARAMETERS {
            if url.contains(&format!("{parameter}=")) {
                return Err(format!(
                    "take {parameter} out of the URL, and name that file as {key}"
                ));
            }
        }
        // The driver knows neither of these modes. It leaves all verification to the TLS settings.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        url.parse().map_err(|error| text::causes(&error))
    }

    /// Returns whether the URL asks to verify the certificate's authority, but not its name.
    pub fn verifies_only_ca(&self) -> bool {
        self.0.expose().contains("sslmode=verify-ca")
    }

    fn is_same(&self, other: &Self) -> bool {
        let Ok(this) = self.parse() else {
            return false;
        };
        let Ok(other) = other.parse() else {
            return false;
        };
        let other_servers = servers(&other);
        this.get_dbname() == other.get_dbname()
            && this.get_user() == other.get_user()
            && servers(&this)
                .iter()
                .any(|server| other_servers.contains(server))
    }
}

/// Returns each host with its port. A single port applies to every host.
fn servers(config: &tokio_postgres::Config) -> Vec<(Host, u16)> {
    let mut ports = config.get_ports().iter().copied().cycle();
    let mut servers = Vec::new();
    for host in config.get_hosts() {
        servers.push((host.clone(), ports.next().unwrap_or(DEFAULT_PORT)));
    }
    servers
}

/// Returns the URL with only its first host, or with `localhost` if it has no host. The result can
/// be checked like any other URL.
fn with_one_host(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let first = hosts.split(',').next().unwrap_or_default();
    if first.is_empty() || first.starts_with(':') {
        format!("{scheme}://{user}localhost{first}{tail}")
    } else {
        format!("{scheme}://{user}{first}{tail}")
    }
}
