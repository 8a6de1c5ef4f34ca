//! `allow.publish` and `allow.mail`: where a plugin may send messages and mail.

use crate::config::{
    self, Glob, illegal_queue_name,
    reading::{Item, Section},
};

/// An exchange that a plugin may publish to, and the routing keys that it may use there.
#[derive(Clone, Debug)]
pub struct PublishGrant {
    pub exchange: String,
    pub routing_key: Glob,
}

impl PublishGrant {
    /// Returns the queue that this grant names, if it names exactly one.
    pub fn queue(&self) -> Option<&str> {
        self.routing_key
            .literal()
            .filter(|_| self.exchange.is_empty())
    }

    fn read(item: &Item) -> Option<Self> {
        let section = item.section();
        let grant = Self {
            exchange: section.read("exchange", Item::short).unwrap_or_default(),
            routing_key: Glob::read(&section.require("routing_key", "\"a_queue\"")?)?,
        };
        match grant.queue().and_then(illegal_queue_name) {
            Some(hint) => item.refuse("does not name a queue", hint),
            None => Some(grant),
        }
    }
}

pub fn read_publish_grant(allow: &Section) -> Vec<PublishGrant> {
    allow
        .list("publish", PublishGrant::read)
        .unwrap_or_default()
}

/// Reads the patterns for addresses, in lower case.
pub fn read_mail_grant(allow: &Section, mail: &config::Mail) -> Vec<Glob> {
    allow
        .list("mail", |item| address_pattern(item, mail))
        .unwrap_or_default()
}

fn address_pattern(item: &Item, mail: &config::Mail) -> Option<Glob> {
    if mail.server.is_none() && !mail.log_only {
        return item.refuse(
            "grants mail, but there is no server",
            "set mail.smtp_url and mail.from, or mail.log_only",
        );
    }
    item.parse("is not a pattern for addresses", |text| {
        if text == "*" || (text.contains('@') && !text.starts_with('@')) {
            Glob::new(&text.to_lowercase())
        } else {
            Err("write \"ops@example.com\" or \"*@example.com\"".to_owned())
        }
    })
}
