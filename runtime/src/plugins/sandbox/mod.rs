//! Running plugins. This is the only module that names wasmtime.
//!
//! A run returns its outcome and its [`Effects`], none of which has happened yet. The caller
//! commits them or drops them.

mod cache;
mod code;
mod engine;
pub(super) mod fault;
mod instance;
mod memory;
pub(super) mod observer;
mod plugin;
pub(super) mod redact;
pub(super) mod state;
mod turns;
pub(super) mod wit;

use std::{path::Path, sync::Arc};

pub use code::{Code, Export};
pub use observer::{Observer, Reply};
pub use plugin::{Backends, Plugin, Slot};
pub use redact::redact;

pub use super::capabilities::http::{Request, Response};
use crate::{
    mail::Mail,
    model::{Message, Outcome},
    storage::{databases::Session, store::KeyWrites},
};

/// What all plugins share: the cores, and the cache of compiled code.
pub struct Sandbox {
    cache: Option<cache::Cache>,
    turns: turns::Turns,
}

impl Sandbox {
    /// Works without the cache, and logs why, if its folder cannot be used.
    pub fn new(cache: Option<&Path>) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.and_then(cache::Cache::open),
            turns: turns::Turns::new(),
        })
    }
}

/// What a handler asked for, to take effect only if its task succeeds.
#[derive(Default)]
pub struct Effects {
    pub messages: Vec<Message>,
    pub mails: Vec<Mail>,
    /// Each has a transaction open, and keeps other runs from its connection.
    pub sessions: Vec<Session>,
    pub keys: KeyWrites,
}

impl Effects {
    pub fn are_only_keys(&self) -> bool {
        self.messages.is_empty() && self.mails.is_empty() && self.sessions.is_empty()
    }
}

pub struct Run {
    pub outcome: Outcome,
    pub effects: Effects,
}
