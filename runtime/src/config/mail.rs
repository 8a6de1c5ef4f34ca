//! `[mail]`.

use lettre::message::Mailbox;

use super::{Secret, TlsFiles, item::Item, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Mail {
    /// Its URL, and the sender.
    pub server: Option<(Secret, Mailbox)>,
    pub log_only: bool,
    pub tls: TlsFiles,
    /// How many connections to the server may be open at once.
    pub connections: usize,
}

impl Mail {
    pub(super) fn read(section: &Section) -> Self {
        let smtp_url = section.get("smtp_url");
        let from = if smtp_url.is_some() {
            section.require("from", "\"wharfage@example.com\"")
        } else {
            section.get("from")
        };
        Self {
            server: smtp_url
                .and_then(|item| smtp(&item))
                .zip(from.and_then(|item| mailbox(&item))),
            log_only: section
                .overridden("log_only", "NO_EMAIL_MODE")
                .and_then(|item| item.flag())
                .unwrap_or(false),
            tls: TlsFiles::read_ca(section),
            // Exchange Online allows three.
            connections: section
                .read("connections", |item| item.number(1..=256))
                .unwrap_or(3),
        }
    }
}

/// A password is never sent in the clear unless the URL says `?tls=none`.
fn smtp(item: &Item) -> Option<Secret> {
    let mut parsed = url::Url::parse(item.url(&["smtp", "smtps"])?.expose()).ok()?;
    let tls = parsed
        .query_pairs()
        .find(|(name, _)| name == "tls")
        .map(|(_, value)| value.into_owned());
    match (parsed.scheme(), tls.as_deref()) {
        ("smtp", None) if parsed.password().is_some() => parsed.set_query(Some("tls=required")),
        (_, Some("none")) => parsed.set_query(None),
        (_, None | Some("required" | "opportunistic")) => {}
        (_, Some(_)) => {
            return item.refuse(
                "has an unknown tls",
                "write ?tls=required, ?tls=opportunistic or ?tls=none",
            );
        }
    }
    Some(Secret::new(parsed.into()))
}

pub(super) fn mailbox(item: &Item) -> Option<Mailbox> {
    item.parse("is not a mail address", |text| {
        text.parse()
            .map_err(|_| "write \"ops@example.com\" or \"Ops <ops@example.com>\"".to_owned())
    })
}
