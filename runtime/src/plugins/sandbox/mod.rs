//! Compiling and running WebAssembly with wasmtime.

mod cache;
mod code;
mod compiled;
mod cpu;
mod deadline;
mod engine;
pub(super) mod fault;
mod files;
mod idle;
mod instance;
mod memory;
mod memory_pool;
mod merge;
mod state;
mod wasm_file;
pub(super) mod wit;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

pub use code::Code;
pub use compiled::{Compiled, Export};
pub(super) use deadline::Deadline;
pub use fault::NO_CLOCK_PANICS;
pub use files::{FileError, PluginFile};
pub(super) use instance::Instance;
use parking_lot::Mutex;
pub(super) use state::State;

use crate::telemetry::metrics;

/// What all plugins share: the cores, the memory and the compiled code.
pub struct Sandbox {
    pub memory: Arc<memory_pool::MemoryPool>,
    cache: Option<cache::Cache>,
    cpu: cpu::CpuScheduler,
    files: files::Files,
    idle: Arc<idle::IdleInstances>,
    /// The code that is in memory, by the digest of its file.
    loaded: Mutex<HashMap<String, Weak<Compiled>>>,
}

impl Sandbox {
    /// How often [`Self::tidy`] should be called.
    pub const TIDY_INTERVAL: Duration = Duration::from_secs(1);

    /// If the cache's folder cannot be used, the sandbox logs why and works without a cache.
    pub fn new(cache: Option<&Path>) -> Arc<Self> {
        Arc::new(Self {
            memory: Arc::new(memory_pool::MemoryPool::new()),
            cache: cache.and_then(cache::Cache::open),
            cpu: cpu::CpuScheduler::new(),
            files: files::Files::default(),
            idle: Arc::default(),
            loaded: Mutex::default(),
        })
    }

    /// Drops the instances that have been idle for long, and updates the metrics of memory.
    pub fn tidy(&self) {
        self.idle.drop_old();
        let memory = self.memory.current_use();
        metrics::set_plugin_memory(memory.used, memory.capacity, memory.waiting_runs);
    }

    /// Deletes old code from the cache. Call it when no more plugins are about to be loaded.
    pub fn prune_cache(&self) {
        if let Some(cache) = &self.cache {
            cache.prune();
        }
    }
}
