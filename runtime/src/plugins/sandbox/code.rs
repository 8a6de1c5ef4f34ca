//! One version of one plugin: its compiled code, and what its instances share.

use std::{path::Path, sync::Arc};

use tokio::sync::Semaphore;

use super::{
    Compiled, Export, Sandbox,
    cpu::CpuScheduler,
    idle::{CodeId, IdleInstances},
    memory_pool::MemoryPool,
    wasm_file::{self, Fingerprint},
};

/// One version of a plugin, ready to be instantiated. Two plugins can share their compiled code,
/// but never their instances or their turns on the cores.
pub struct Code {
    pub compiled: Arc<Compiled>,
    /// The SHA-256 of the file, in hexadecimal.
    pub digest: String,
    /// How many runs the plugin may have at once.
    pub concurrency: u32,
    /// One permit for each of those runs.
    pub(in crate::plugins) instance_permits: Arc<Semaphore>,
    pub(super) cpu: CpuScheduler,
    pub(super) id: CodeId,
    pub(super) idle: Arc<IdleInstances>,
    pub(super) memory: Arc<MemoryPool>,
}

impl Code {
    /// Reads a plugin's file, and refuses it if it has more than `limit` bytes.
    pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
        wasm_file::read(path, limit)
    }

    /// Compiles a component or a plain module, and then does what [`Self::new`] does. This blocks.
    pub fn load(
        sandbox: &Sandbox,
        bytes: &[u8],
        concurrency: u32,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, String> {
        let compiled = sandbox.compile(bytes, None)?;
        sandbox.prune_cache();
        Ok(Self::new(sandbox, compiled, concurrency, previous))
    }

    /// Returns a new version of the plugin that `previous` is of, if the bytes need no compile.
    /// This blocks.
    pub fn load_if_compiled(
        sandbox: &Sandbox,
        bytes: &[u8],
        previous: &Arc<Self>,
    ) -> Option<Arc<Self>> {
        let compiled = sandbox.find(&Fingerprint::of(bytes)).ok()??;
        Some(Self::new(
            sandbox,
            compiled,
            previous.concurrency,
            Some(previous),
        ))
    }

    /// `previous` is the plugin's version before this one, and counts only if it has the same
    /// `concurrency`. It is returned if the file is unchanged. Otherwise the two versions share
    /// their permits, so that `concurrency` holds while both run.
    pub fn new(
        sandbox: &Sandbox,
        compiled: Arc<Compiled>,
        concurrency: u32,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let previous = previous.filter(|previous| previous.concurrency == concurrency);
        if let Some(same) = previous.filter(|previous| previous.digest == compiled.digest) {
            return same.clone();
        }
        Arc::new(Self {
            digest: compiled.digest.clone(),
            compiled,
            concurrency,
            instance_permits: match previous {
                Some(previous) => previous.instance_permits.clone(),
                None => Arc::new(Semaphore::new(concurrency as usize)),
            },
            cpu: match previous {
                Some(previous) => previous.cpu.clone(),
                None => sandbox.cpu.for_another_plugin(),
            },
            id: CodeId::new(),
            idle: sandbox.idle.clone(),
            memory: sandbox.memory.clone(),
        })
    }

    /// Returns whether the plugin exports this interface.
    pub fn exports(&self, export: Export) -> bool {
        self.compiled.exports(export)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        self.idle.drop_those_of(self.id);
    }
}
