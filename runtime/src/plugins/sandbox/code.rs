//! One compiled version of a plugin, with the pool that its instances come from.

use std::{collections::VecDeque, io::Read, path::Path, sync::Arc};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use wasmtime::component::{InstancePre, Linker, types::ComponentItem};

use super::{
    Sandbox,
    cpu::CpuScheduler,
    engine,
    instance::Instance,
    state::State,
    wit::{classifier, handler},
};
use crate::{model::text, plugins::capabilities};

/// An interface that a plugin can export.
#[derive(
    Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize, serde::Serialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Export {
    Handler,
    Classifier,
}

/// One version of a plugin, compiled and ready to be instantiated.
pub struct Code {
    /// The SHA-256 of the file, in hexadecimal.
    pub digest: String,
    /// The size of the file, in bytes.
    pub size: usize,
    /// Whether the compiled code came from the cache.
    pub was_cached: bool,
    /// How many instances may exist at once.
    pub concurrency: u32,
    /// The component, with its imports already linked.
    pub(super) instance_pre: InstancePre<State>,
    pub(super) cpu: CpuScheduler,
    pub(super) handler: Option<handler::GuestIndices>,
    pub(super) classifier: Option<classifier::GuestIndices>,
    /// One permit for each instance in the pool. A full pool fails, so callers wait here first.
    pub(in crate::plugins) instance_permits: Arc<Semaphore>,
    /// The instances that are kept for reuse, oldest first. The idle and the running instances
    /// together never number more than the pool holds.
    pub(super) idle_instances: Mutex<VecDeque<Instance>>,
}

impl Code {
    /// Reads a plugin's file, and refuses it if it has more than `limit` bytes.
    pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let size = std::fs::File::open(path)
            .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| error.to_string())?;
        if size > limit {
            return Err(format!(
                "the file is over {} (limits.plugin_file)",
                text::size(limit)
            ));
        }
        Ok(bytes)
    }

    /// Compiles a component or a plain module. This blocks.
    ///
    /// If `pinned` is given, the file must have that SHA-256 digest. `previous` counts only if it
    /// has the same `concurrency`. It is returned if the file is unchanged. Otherwise the two
    /// versions share their permits, so that `concurrency` holds while both run.
    pub fn load(
        sandbox: &Sandbox,
        bytes: &[u8],
        pinned: Option<&str>,
        concurrency: u32,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, String> {
        let digest = hex::encode(Sha256::digest(bytes));
        if let Some(pinned) = pinned.filter(|pinned| *pinned != digest) {
            return Err(format!("its sha256 is {digest}, not the pinned {pinned}"));
        }
        let previous = previous.filter(|previous| previous.concurrency == concurrency);
        if let Some(same) = previous.filter(|previous| previous.digest == digest) {
            return Ok(same.clone());
        }
        let cannot_start = |error: wasmtime::Error| format!("cannot start the sandbox: {error:#}");
        let engine = engine::new(concurrency).map_err(cannot_start)?;
        let cached = sandbox
            .cache
            .as_ref()
            .and_then(|cache| cache.load(&engine, &digest));
        let was_cached = cached.is_some();
        let component = match cached {
            Some(component) => component,
            None => engine::compile(&engine, bytes)?,
        };
        if !was_cached && let Some(cache) = &sandbox.cache {
            cache.save(&engine, &digest, &component);
        }
        let mut linker = Linker::new(&engine);
        capabilities::link(&mut linker).map_err(cannot_start)?;
        let instance_pre = linker
            .instantiate_pre(&component)
            .map_err(|error| format!("it needs what this host does not offer: {error:#}"))?;
        Ok(Arc::new(Self {
            size: bytes.len(),
            was_cached,
            handler: handler::GuestIndices::new(&instance_pre).ok(),
            classifier: classifier::GuestIndices::new(&instance_pre).ok(),
            instance_permits: match previous {
                Some(previous) => previous.instance_permits.clone(),
                None => Arc::new(Semaphore::new(concurrency as usize)),
            },
            cpu: match previous {
                Some(previous) => previous.cpu.clone(),
                None => sandbox.cpu.for_another_plugin(),
            },
            idle_instances: Mutex::default(),
            digest,
            concurrency,
            instance_pre,
        }))
    }

    /// Returns whether the plugin exports this interface.
    pub fn exports(&self, export: Export) -> bool {
        match export {
            Export::Handler => self.handler.is_some(),
            Export::Classifier => self.classifier.is_some(),
        }
    }

    /// Returns the keys under `allow` for everything that the plugin imports, whether or not it
    /// ever makes the call.
    pub fn capabilities(&self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        for (key, interface, function) in capabilities::IMPORTS {
            if self.imports(interface, function) {
                keys.push(key);
            }
        }
        keys.dedup();
        keys
    }

    /// Returns whether the plugin imports `function` from any version of `interface`. If `function`
    /// is `None`, any function of the interface counts.
    fn imports(&self, interface: &str, function: Option<&str>) -> bool {
        let engine = self.instance_pre.engine();
        let component = self.instance_pre.component().component_type();
        for (versioned_name, import) in component.imports(engine) {
            let ComponentItem::ComponentInstance(instance) = import.ty else {
                continue;
            };
            if versioned_name.split('@').next() != Some(interface) {
                continue;
            }
            for (name, export) in instance.exports(engine) {
                let is_function = matches!(export.ty, ComponentItem::ComponentFunc(_));
                if is_function && function.is_none_or(|function| name == function) {
                    return true;
                }
            }
        }
        false
    }
}
