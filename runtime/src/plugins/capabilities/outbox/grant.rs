//! `allow.publish`, `allow.reply` and `allow.mail`: where a plugin may send messages and mail.

use crate::config::{
    self, Glob, illegal_queue_name,
    reading::{Item, Key, Kind, Section},
};

pub const PUBLISH_GRANT_KEY: Key = Key::new("publish", Kind::List(&Kind::Table(PUBLISH_KEYS)))
    .description("Where the plugin may publish messages.");

const PUBLISH_KEYS: &[Key] = &[
    Key::new("exchange", Kind::Text).description("The exchange that the plugin may publish to."),
    Key::new("routing_key", Kind::Text)
        .required("\"a_queue\"")
        .description(
            "A pattern for the routing keys that the plugin may use. With no `exchange`, it is a \
             queue's name, and the host declares that queue if it is missing.",
        ),
];

pub const REPLY_GRANT_KEY: Key = Key::new("reply", Kind::Flag).default("false").description(
    "Whether the plugin may answer the caller that a task's `reply-to` property names.",
);

pub const MAIL_GRANT_KEY: Key = Key::new("mail", Kind::List(&Kind::Text)).description(
    "Patterns for the addresses that the plugin may send mail to, such as `\"*@example.com\"`.",
);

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

    pub fn allows(&self, exchange: &str, routing_key: &str) -> bool {
        self.exchange == exchange && self.routing_key.matches(routing_key)
    }

    pub fn describe(&self) -> String {
        let key = self.routing_key.as_str();
        match self.exchange.as_str() {
            "" => format!("the queue {key}"),
            exchange => format!("the exchange {exchange}, with the routing key {key}"),
        }
    }

    fn read(item: &Item) -> Option<Self> {
        let section = item.section();
        let exchange = section.read("exchange", Item::short_string);
        let grant = Self {
            exchange: exchange.unwrap_or_default(),
            routing_key: section.read("routing_key", Glob::read)?,
        };
        match grant.queue().and_then(illegal_queue_name) {
            Some(hint) => item.refuse("does not name a queue", hint),
            None => Some(grant),
        }
    }
}

pub fn read_publish_grant(allow: &Section) -> Vec<PublishGrant> {
    allow.read_list("publish", PublishGrant::read)
}

pub fn read_reply_grant(allow: &Section) -> bool {
    allow.read_or_default("reply", Item::flag)
}

/// Reads the patterns for addresses, in lower case.
pub fn read_mail_grant(allow: &Section, mail: &config::Mail) -> Vec<Glob> {
    allow.read_list("mail", |item| read_address_pattern(item, mail))
}

fn read_address_pattern(item: &Item, mail: &config::Mail) -> Option<Glob> {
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
