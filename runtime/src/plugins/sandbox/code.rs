//! One version of a plugin's file, compiled, with room for its instances.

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

#[derive(
    Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize, serde::Serialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Export {
    Handler,
    Classifier,
}

pub struct Code {
    /// The SHA-256 of the file, in hexadecimal.
    pub digest: String,
    pub size: usize,
    pub was_cached: bool,
    pub concurrency: u32,
    pub(super) pre: InstancePre<State>,
    pub(super) cpu: CpuScheduler,
    pub(super) handler: Option<handler::GuestIndices>,
    pub(super) classifier: Option<classifier::GuestIndices>,
    /// The pool fails when it is full, so callers queue here.
    pub(in crate::plugins) instance_permits: Arc<Semaphore>,
    /// Instances kept for reuse, oldest first. With those that are running, never more than the pool holds.
    pub(super) idle_instances: Mutex<VecDeque<Instance>>,
}

impl Code {
    pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| error.to_string())? {
            size if size > limit => Err(format!(
                "the file is over {} (limits.plugin_file)",
                text::size(limit)
            )),
            _ => Ok(bytes),
        }
    }

    /// Compiles a component or a plain module, unless it is the `previous` version. Otherwise the two
    /// share their slots, so that `concurrency` holds while both run. This blocks.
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
        let component = cached.map_or_else(|| engine::compile(&engine, bytes), Ok)?;
        if let Some(cache) = sandbox.cache.as_ref().filter(|_| !was_cached) {
            cache.save(&engine, &digest, &component);
        }
        let mut linker = Linker::new(&engine);
        capabilities::link(&mut linker).map_err(cannot_start)?;
        let pre = linker
            .instantiate_pre(&component)
            .map_err(|error| format!("it needs what this host does not offer: {error:#}"))?;
        Ok(Arc::new(Self {
            size: bytes.len(),
            was_cached,
            handler: handler::GuestIndices::new(&pre).ok(),
            classifier: classifier::GuestIndices::new(&pre).ok(),
            instance_permits: previous.map_or_else(
                || Arc::new(Semaphore::new(concurrency as usize)),
                |previous| previous.instance_permits.clone(),
            ),
            cpu: previous.map_or_else(
                || sandbox.cpu.for_another_plugin(),
                |previous| previous.cpu.clone(),
            ),
            idle_instances: Mutex::default(),
            digest,
            concurrency,
            pre,
        }))
    }

    pub fn exports(&self, export: Export) -> bool {
        match export {
            Export::Handler => self.handler.is_some(),
            Export::Classifier => self.classifier.is_some(),
        }
    }

    /// The keys under `allow` for all that it imports, whether or not it ever calls it.
    pub fn capabilities(&self) -> Vec<&'static str> {
        let (engine, component) = (self.pre.engine(), self.pre.component().component_type());
        let is_imported = |(_, interface, function): &(&str, &str, Option<&str>)| {
            component.imports(engine).any(|(name, import)| {
                let ComponentItem::ComponentInstance(instance) = import.ty else {
                    return false;
                };
                let is_wanted = |name: &str| function.is_none_or(|function| name == function);
                name.split('@').next() == Some(interface)
                    && instance.exports(engine).any(|(name, export)| {
                        matches!(export.ty, ComponentItem::ComponentFunc(_)) && is_wanted(name)
                    })
            })
        };
        let mut grants: Vec<_> = capabilities::IMPORTS
            .into_iter()
            .filter(is_imported)
            .map(|(grant, ..)| grant)
            .collect();
        grants.dedup();
        grants
    }
}
