//! Compiling and running WebAssembly with wasmtime.

mod cache;
mod code;
mod cpu;
mod deadline;
mod engine;
pub(super) mod fault;
mod instance;
mod memory;
mod state;
pub(super) mod wit;

use std::{path::Path, sync::Arc};

pub use code::{Code, Export};
pub(super) use deadline::Deadline;
pub(super) use instance::Instance;
pub(super) use state::State;

/// What all plugins share: the cores, and the cache of compiled code.
pub struct Sandbox {
    cache: Option<cache::Cache>,
    cpu: cpu::CpuScheduler,
}

impl Sandbox {
    /// If the cache's folder cannot be used, the sandbox logs why and works without a cache.
    pub fn new(cache: Option<&Path>) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.and_then(cache::Cache::open),
            cpu: cpu::CpuScheduler::new(),
        })
    }
}
