//! `[store]`: the host's own database, and how long it keeps old rows.

use std::time::Duration;

use super::{
    DatabaseUrl, SqlServerUrl, TlsFiles,
    item::Item,
    key::{Key, Kind},
    section::Section,
    tls,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("url", Kind::Text)
        .default("sqlite:state/wharfage.db")
        .description(
            "A SQLite file as `sqlite:PATH`, or a PostgreSQL database as \
             `postgres://user:password@host/database`.",
        ),
    tls::CA_FILE,
    tls::CERT_FILE,
    tls::KEY_FILE,
    Key::new("keep_trackers", Kind::DurationOrForever)
        .default("forever")
        .description(
            "A tracker that has not changed for this long is deleted. After that, a copy of its \
             task runs again.",
        ),
    Key::new("keep_audit", Kind::DurationOrForever)
        .default("forever")
        .description("Rows of the audit log that are older than this are deleted."),
];

/// How long the store keeps old rows. `None` keeps them forever.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    /// A tracker's age counts from its last change.
    pub trackers: Option<Duration>,
    pub audit: Option<Duration>,
}

pub(super) fn read(section: &Section) -> (DatabaseUrl, Retention) {
    let tls = TlsFiles::read(section);
    let read_url = |item: &Item| {
        if SqlServerUrl::is_meant(&item.text()?) {
            let hint = "only plugins' databases can be; use SQLite or PostgreSQL";
            return item.refuse("cannot be on SQL Server", hint);
        }
        DatabaseUrl::from_item(item, tls)
    };
    let url = section.read("url", read_url).unwrap_or_else(|| {
        section.read_default("url", |item| {
            DatabaseUrl::from_item(item, TlsFiles::default())
        })
    });
    let retention = Retention {
        trackers: section.read_or_default("keep_trackers", Item::duration_or_forever),
        audit: section.read_or_default("keep_audit", Item::duration_or_forever),
    };
    (url, retention)
}
