//! The list of capabilities. Each has a folder with its grant, its state, its calls and its effect.
//!
//! To add a capability, write its folder and add a line to each item in this file that applies
//! to it. Nothing else in the host needs to know of it.

pub mod context;
pub mod files;
pub mod http;
mod kv;
pub mod outbox;
pub mod sql;
pub mod wasi;

use std::collections::BTreeMap;

use wasmtime::component::{HasSelf, Linker};

use super::{
    Record,
    sandbox::{State, wit},
};
use crate::{
    config::{
        self, Glob,
        reading::{Key, Section},
    },
    mail::Mail,
    model::{Failure, Message},
    storage::store::KeyWrites,
};

/// `[plugins.NAME.allow]`: what a plugin may reach. Everything is denied until it is granted.
#[derive(Clone, Debug)]
pub struct Grants {
    pub http: Vec<http::HttpGrant>,
    pub files: BTreeMap<String, files::Mount>,
    pub kv: bool,
    /// The names of databases, sorted.
    pub sql: Vec<String>,
    pub publish: Vec<outbox::PublishGrant>,
    pub reply: bool,
    /// Patterns for addresses, in lower case.
    pub mail: Vec<Glob>,
}

impl Grants {
    /// The keys of `allow`.
    pub const KEYS: &[Key] = &[
        http::GRANT_KEY,
        files::GRANT_KEY,
        kv::GRANT_KEY,
        sql::GRANT_KEY,
        outbox::PUBLISH_GRANT_KEY,
        outbox::REPLY_GRANT_KEY,
        outbox::MAIL_GRANT_KEY,
    ];

    pub fn read(allow: &Section, databases: &config::Databases, mail: &config::Mail) -> Self {
        Self {
            http: http::read_grant(allow),
            files: files::read_grant(allow),
            kv: kv::read_grant(allow),
            sql: sql::read_grant(allow, databases),
            publish: outbox::read_publish_grant(allow),
            reply: outbox::read_reply_grant(allow),
            mail: outbox::read_mail_grant(allow, mail),
        }
    }

    /// Lists each key of `allow` that grants anything, with what it grants. This names no folder
    /// on the host and no URL's path, because a webhook's path is a secret.
    pub fn describe(&self) -> Vec<(&'static str, Vec<String>)> {
        let own_keys = self.kv.then(|| "its own keys".to_owned());
        let callers = self.reply.then(|| "the caller of each task".to_owned());
        let mail = self.mail.iter().map(|pattern| pattern.as_str().to_owned());
        let mut grants: Vec<(_, Vec<_>)> = vec![
            (
                "http",
                self.http.iter().map(http::HttpGrant::describe).collect(),
            ),
            ("files", self.files.keys().cloned().collect()),
            ("kv", own_keys.into_iter().collect()),
            ("sql", self.sql.clone()),
            (
                "publish",
                self.publish
                    .iter()
                    .map(outbox::PublishGrant::describe)
                    .collect(),
            ),
            ("reply", callers.into_iter().collect()),
            ("mail", mail.collect()),
        ];
        grants.retain(|(_, allowed)| !allowed.is_empty());
        grants
    }

    /// Returns whether anything is granted under this key of `allow`.
    pub fn has(&self, key: &str) -> bool {
        match key {
            "http" => !self.http.is_empty(),
            "files" => !self.files.is_empty(),
            "kv" => self.kv,
            "sql" => !self.sql.is_empty(),
            "publish" => !self.publish.is_empty(),
            "reply" => self.reply,
            "mail" => !self.mail.is_empty(),
            _ => false,
        }
    }
}

/// Each key of `allow`, with an interface that needs it. With a function's name, only that function
/// of the interface needs the key.
pub(super) const IMPORTS: [(&str, &str, Option<&str>); 9] = [
    ("http", "wharfage:plugin/http", None),
    ("http", "wasi:http/outgoing-handler", None),
    ("files", "wharfage:plugin/files", None),
    ("kv", "wharfage:plugin/kv", None),
    ("sql", "wharfage:plugin/sql", None),
    ("publish", "wharfage:plugin/outbox", Some("publish")),
    ("publish", "wharfage:plugin/outbox", Some("publish-delayed")),
    ("reply", "wharfage:plugin/outbox", Some("reply")),
    ("mail", "wharfage:plugin/outbox", Some("mail")),
];

/// Returns the fields that capabilities fill in a test's report, as they are when nothing is
/// recorded.
pub fn empty_report() -> serde_json::Value {
    serde_json::json!({
        "stage": null, "annotations": {}, "logs": [],
        "requests": [],
        "keys": {}, "swapped": {},
        "publish": [], "replies": [], "mail": [],
        "sql": [],
    })
}

/// Offers every interface to a component.
pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    type Host = HasSelf<State>;
    wit::types::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::context::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::files::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::outbox::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::http::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::kv::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::sql::add_to_linker::<_, Host>(linker, |state| state)?;
    wasi::link(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)
}

impl wit::types::Host for State {}

/// Does slow set-up when a plugin is loaded, so that it does not count against the first run.
pub(super) fn prepare(plugin: &config::Plugin) {
    if !plugin.allow.http.is_empty() {
        plugin.http.clients();
    }
}

/// What each capability remembers during one run.
#[derive(Default)]
pub(super) struct RunStates {
    files: files::RunState,
    http: http::RunState,
    kv: kv::RunState,
    outbox: outbox::RunState,
    sql: sql::RunState,
}

impl RunStates {
    /// Ends whatever the run has left going on in the background.
    pub fn close(&self) {
        self.http.close();
    }

    /// Adds causes to a handler's failure that the handler could not know.
    pub fn explain(&self, failure: Failure) -> Failure {
        self.http.explain(failure)
    }

    /// Returns the effects of a run that succeeded, in the order in which they are committed.
    /// Messages and mail go before rows, or a retry could find the work done and skip the sending.
    /// Replies go after rows, so that a caller is never told of work that is then rolled back.
    pub fn into_effects(mut self) -> Result<Vec<Effect>, Failure> {
        let mut effects = Vec::new();
        self.outbox.add_effects(&mut effects);
        self.sql.add_effects(&mut effects)?;
        self.outbox.add_replies(&mut effects);
        self.kv.add_effects(&mut effects);
        Ok(effects)
    }
}

/// Something that a handler asked for, which takes effect only if its task succeeds.
pub enum Effect {
    Publish(Vec<outbox::Outgoing>),
    Mail(Vec<Mail>),
    Transactions(Vec<sql::Transaction>),
    Replies(Vec<Message>),
    Keys(KeyWrites),
}

impl Effect {
    /// Returns whether committing it talks to a server that may hang for one partner alone.
    pub fn can_hang(&self) -> bool {
        matches!(self, Self::Mail(_))
    }

    /// Describes the effect for the report of an observed run.
    pub(super) fn records(&self) -> Vec<Record> {
        match self {
            Self::Publish(messages) => messages.iter().map(outbox::message_record).collect(),
            Self::Mail(mails) => mails.iter().map(outbox::mail_record).collect(),
            // Each statement was recorded when it ran.
            Self::Transactions(_) => Vec::new(),
            Self::Replies(replies) => replies.iter().map(outbox::reply_record).collect(),
            Self::Keys(keys) => kv::records(keys),
        }
    }
}

/// Commits effects in order, and stops at the first that fails. The keys are returned instead,
/// because the caller writes them in one transaction with the task's tracker.
pub async fn commit(
    effects: Vec<Effect>,
    plugin: &config::Plugin,
    sender: &dyn outbox::Sender,
) -> Result<KeyWrites, Failure> {
    let mut keys = KeyWrites::default();
    for effect in effects {
        match effect {
            Effect::Publish(messages) => outbox::publish_all(&messages, sender).await?,
            Effect::Mail(mails) => outbox::mail_all(mails, plugin, sender).await?,
            Effect::Transactions(transactions) => sql::commit_all(transactions).await?,
            Effect::Replies(replies) => outbox::reply_all(&replies, sender).await?,
            Effect::Keys(writes) => keys = writes,
        }
    }
    Ok(keys)
}
