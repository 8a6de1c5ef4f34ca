//! Where the store, or a granted database, is.

use std::path::PathBuf;

use super::{Secret, item::Item, section::Section};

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
        let (folder, ca) = (&section.reader().folder, section.read("ca_file", |item| item.pem("CERTIFICATE")));
        let read = |item: &Item| match item
            .text()?
            .strip_prefix("sqlite:")
            .map(|path| path.strip_prefix("//").unwrap_or(path))
        {
            Some("" | ":memory:") => item.refuse("names no file", "write \"sqlite:state/wharfage.db\""),
            Some(path) => Some(Self::Sqlite(folder.join(path))),
            None => Some(Self::Postgres { url: item.url(&["postgres", "postgresql", "sqlite"])?, ca }),
        };
        section.read("url", read).unwrap_or_else(|| Self::Sqlite(folder.join(default_file)))
    }
}
