//! `[mail]`: the mail server, for alerts and for plugins.

use lettre::message::Mailbox;

use super::{
    Secret, TlsFiles,
    item::Item,
    key::{Key, Kind, Variable},
    section::Section,
    tls,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("smtp_url", Kind::Text).description(
        "The mail server, as `smtps://user:password@host:port` or the same with `smtp://`.",
    ),
    Key::new("from", Kind::Text)
        .default_note("required with `smtp_url`")
        .description("The sender's address."),
    tls::CA_FILE,
    // The default is what Exchange Online allows.
    Key::new("connections", Kind::Number(1, 256))
        .default("3")
        .description("How many connections each replica may have open to the server."),
    Key::new("log_only", Kind::Flag)
        .default("false")
        .variable(Variable::Value("NO_EMAIL_MODE"))
        .description("Whether to log each mail, and send none."),
];

/// The settings for sending mail. [`KEYS`] describes the fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Mail {
    /// The server's URL, and the sender's address.
    pub server: Option<(Secret, Mailbox)>,
    pub log_only: bool,
    pub tls: TlsFiles,
    pub connections: usize,
}

impl Mail {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            server: read_server(section),
            log_only: section.read_or_default("log_only", Item::flag),
            tls: TlsFiles::read_without_identity(section),
            connections: section.read_or_default("connections", Item::number),
        }
    }
}

fn read_server(section: &Section) -> Option<(Secret, Mailbox)> {
    let url = section.get("smtp_url");
    let sender = if url.is_some() {
        section.require("from", "\"wharfage@example.com\"")
    } else {
        section.get("from")
    };
    let url = url.and_then(|item| read_smtp_url(&item));
    let sender = sender.and_then(|item| read_mailbox(&item));
    url.zip(sender)
}

/// Rewrites the URL so that a password is never sent unencrypted, unless the URL's `tls` allows it.
fn read_smtp_url(item: &Item) -> Option<Secret> {
    let mut url = url::Url::parse(item.url(&["smtp", "smtps"])?.expose()).ok()?;
    let tls = url
        .query_pairs()
        .find(|(name, _)| name == "tls")
        .map(|(_, value)| value.into_owned());
    match tls.as_deref() {
        None if url.scheme() == "smtp" && url.password().is_some() => {
            url.set_query(Some("tls=required"));
        }
        Some("none") => url.set_query(None),
        None | Some("required" | "opportunistic") => {}
        Some(_) => {
            return item.refuse(
                "has an unknown tls",
                "write ?tls=required, ?tls=opportunistic or ?tls=none",
            );
        }
    }
    Some(Secret::new(url.into()))
}

pub(super) fn read_mailbox(item: &Item) -> Option<Mailbox> {
    item.parse("is not a mail address", |text| {
        text.parse()
            .map_err(|_| "write \"ops@example.com\" or \"Ops <ops@example.com>\"".to_owned())
    })
}
