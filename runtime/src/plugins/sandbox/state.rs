//! What the host keeps beside an instance.

use std::sync::Arc;

use super::{Effects, Observer, Plugin, memory::Memory};
use crate::{
    config,
    config::{Limits, Settings},
    model::{Fields, Progress, Task},
    plugins::capabilities::{files::OpenFile, http::Gate, log::Log, wasi::Wasi},
    storage::store::Store,
};

pub struct State {
    pub plugin: Arc<config::Plugin>,
    pub limits: Limits,
    pub store: Arc<Store>,
    pub memory: Memory,
    pub log: Log,
    /// Built when the guest first calls WASI, which most never do.
    pub wasi: Option<Box<Wasi>>,
    pub call: Call,
}

/// The part that is new for each message, even in a reused instance.
#[derive(Default)]
pub struct Call {
    pub task_id: String,
    pub partner: Option<String>,
    pub id_is_partners_own: bool,
    pub hops: u32,
    pub trace: Fields,
    pub progress: Option<tokio::sync::watch::Sender<Progress>>,
    /// Classifiers get no capability but `context`, even if their plugin has grants as a handler.
    pub is_handler: bool,
    pub route_settings: Arc<Settings>,
    pub observer: Option<Arc<Observer>>,
    pub effects: Effects,
    pub outbox_bytes: usize,
    pub key_bytes: usize,
    pub open_file: Option<OpenFile>,
    /// Built for the first request.
    pub gate: Option<Arc<Gate>>,
}

impl Call {
    pub fn new(
        task: &Task,
        route_settings: &Arc<Settings>,
        is_handler: bool,
        observer: Option<Arc<Observer>>,
    ) -> Self {
        Self {
            task_id: task.id.clone(),
            partner: task.partner.clone(),
            id_is_partners_own: task.id_is_partners_own,
            hops: task.hops,
            trace: task.trace.clone(),
            progress: task.progress.clone(),
            is_handler,
            route_settings: route_settings.clone(),
            observer,
            ..Self::default()
        }
    }
}

impl State {
    pub fn new(plugin: &Plugin) -> Self {
        Self {
            plugin: plugin.config.clone(),
            limits: plugin.limits,
            store: plugin.backends.store.clone(),
            memory: Memory::new(plugin.config.memory),
            log: Log::new(plugin.config.clone(), plugin.limits),
            wasi: None,
            call: Call::default(),
        }
    }

    pub fn begin(&mut self, call: Call) {
        self.log.begin(&call);
        self.call = call;
    }

    pub fn end(&mut self) -> Call {
        self.log.flush();
        self.call.gate.iter().for_each(|gate| gate.close());
        std::mem::take(&mut self.call)
    }
}
