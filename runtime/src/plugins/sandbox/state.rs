//! What the host keeps beside each instance.

use std::sync::Arc;

use super::memory::MemoryLimiter;
use crate::plugins::{
    capabilities::{RunStates, context::Log, wasi::Wasi},
    run_context::RunContext,
};

/// The data of an instance's wasmtime store. The capabilities implement their interfaces on it.
pub struct State {
    pub memory: MemoryLimiter,
    pub log: Log,
    /// Is built when the guest first calls WASI, which most guests never do.
    pub wasi: Option<Box<Wasi>>,
    /// The current run, or the latest one while the instance is idle.
    pub run: Arc<RunContext>,
    /// What each capability remembers about the current run.
    pub capabilities: RunStates,
}

impl State {
    pub fn new(memory: MemoryLimiter, run: Arc<RunContext>) -> Self {
        Self {
            memory,
            log: Log::new(run.clone()),
            wasi: None,
            run,
            capabilities: RunStates::default(),
        }
    }

    /// Prepares a reused instance for its next run.
    pub fn begin_run(&mut self, run: Arc<RunContext>) {
        self.log.begin_run(run.clone());
        self.memory.run = run.clone();
        if let Some(wasi) = &self.wasi {
            wasi.begin_run(run.clone());
        }
        self.run = run;
    }

    /// Ends the run, and returns what its capabilities collected.
    pub fn end_run(&mut self) -> RunStates {
        self.log.flush();
        self.run.tape.stop();
        self.capabilities.close();
        std::mem::take(&mut self.capabilities)
    }
}
