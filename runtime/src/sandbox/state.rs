//! What the host keeps beside an instance.

use std::sync::Arc;

use super::{
    Effects,
    capabilities::{files::OpenFile, log::Log, wasi::Wasi},
    memory::Memory,
};
use crate::{
    config::{self, Limits, Settings},
    message::{Progress, Task},
};

pub struct State {
    pub plugin: Arc<config::Plugin>,
    pub limits: Limits,
    pub memory: Memory,
    pub log: Log,
    /// Built when the guest first calls WASI, which most never do.
    pub wasi: Option<Wasi>,
    pub call: Call,
}

/// The part that is new for each message, even in a reused instance.
#[derive(Default)]
pub struct Call {
    pub task_id: String,
    pub partner: Option<String>,
    pub hops: u32,
    pub progress: Option<tokio::sync::watch::Sender<Progress>>,
    /// Classifiers get no capability but `context`, even if their plugin has grants as a handler.
    pub is_handler: bool,
    pub route_settings: Arc<Settings>,
    pub effects: Effects,
    pub outbox_bytes: usize,
    pub open_file: Option<OpenFile>,
}

impl State {
    pub fn new(plugin: Arc<config::Plugin>, limits: Limits) -> Self {
        Self {
            memory: Memory::new(plugin.memory),
            log: Log::new(plugin.clone(), limits),
            wasi: None,
            call: Call::default(),
            plugin,
            limits,
        }
    }

    pub fn begin(&mut self, task: &Task, route_settings: &Arc<Settings>, is_handler: bool) {
        self.log.begin(task);
        self.call = Call {
            task_id: task.id.clone(),
            partner: task.partner.clone(),
            hops: task.hops,
            progress: task.progress.clone(),
            is_handler,
            route_settings: route_settings.clone(),
            ..Call::default()
        };
    }

    pub fn end(&mut self) -> Effects {
        self.log.flush();
        std::mem::take(&mut self.call).effects
    }
}
