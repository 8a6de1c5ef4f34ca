//! The native code of one WebAssembly file. Plugins whose files are identical share it.

use std::{
    fs::File,
    sync::{Arc, LazyLock},
};

use wasmtime::component::{Component, InstancePre, Linker, types::ComponentItem};

use super::{
    Sandbox, engine,
    state::State,
    wasm_file::Fingerprint,
    wit::{classifier, handler},
};
use crate::plugins::capabilities;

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

/// A file's code, with its imports already linked.
pub struct Compiled {
    /// The SHA-256 of the file, in hexadecimal.
    pub digest: String,
    /// The size of the file, in bytes.
    pub size: usize,
    /// Whether the code was in the cache when it was loaded.
    pub was_cached: bool,
    /// Whether the plugin was compiled for version 1.0 of the contract.
    pub has_first_contract: bool,
    pub(super) instance_pre: InstancePre<State>,
    pub(super) handler: Option<handler::GuestIndices>,
    pub(super) classifier: Option<classifier::GuestIndices>,
    _cache_file: Option<File>,
}

impl Sandbox {
    /// Returns the file's code if it is in memory or in the cache. This never compiles.
    pub(super) fn find(&self, fingerprint: &Fingerprint) -> Result<Option<Arc<Compiled>>, String> {
        if let Some(loaded) = self
            .loaded
            .lock()
            .get(&fingerprint.digest)
            .and_then(|code| code.upgrade())
        {
            return Ok(Some(loaded));
        }
        let engine = engine::shared()?;
        let Some(cached) = self
            .cache
            .as_ref()
            .and_then(|cache| cache.load(engine, &fingerprint.digest))
        else {
            return Ok(None);
        };
        let compiled = Compiled {
            was_cached: true,
            ..Compiled::link(fingerprint, &cached.component, Some(cached.file))?
        };
        Ok(Some(self.share(compiled)))
    }

    /// Returns the file's code, and compiles it if that has not been done. This blocks.
    /// If `pinned` is given, the bytes must have that SHA-256 digest.
    pub(super) fn compile(
        &self,
        bytes: &[u8],
        pinned: Option<&str>,
    ) -> Result<Arc<Compiled>, String> {
        let fingerprint = &Fingerprint::of(bytes);
        fingerprint.check_pin(pinned)?;
        if let Some(found) = self.find(fingerprint)? {
            return Ok(found);
        }
        let engine = engine::shared()?;
        let component = engine::compile(engine, bytes)?;
        // The compiler's own copy is all resident, so the cache's copy takes its place.
        let cached = self.cache.as_ref().and_then(|cache| {
            cache.save(engine, &fingerprint.digest, &component);
            cache.load(engine, &fingerprint.digest)
        });
        let compiled = match cached {
            Some(cached) => Compiled::link(fingerprint, &cached.component, Some(cached.file))?,
            None => Compiled::link(fingerprint, &component, None)?,
        };
        Ok(self.share(compiled))
    }

    fn share(&self, compiled: Compiled) -> Arc<Compiled> {
        let compiled = Arc::new(compiled);
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, code| code.strong_count() > 0);
        loaded.insert(compiled.digest.clone(), Arc::downgrade(&compiled));
        compiled
    }
}

impl Compiled {
    fn link(
        fingerprint: &Fingerprint,
        component: &Component,
        cache_file: Option<File>,
    ) -> Result<Self, String> {
        static LINKER: LazyLock<Result<Linker<State>, String>> = LazyLock::new(|| {
            let mut linker = Linker::new(engine::shared()?);
            capabilities::link(&mut linker)
                .map_err(|error| format!("cannot start the sandbox: {error:#}"))?;
            Ok(linker)
        });
        let instance_pre = LINKER
            .as_ref()?
            .instantiate_pre(component)
            .map_err(|error| format!("it needs what this host does not offer: {error:#}"))?;
        let has_first_contract = component
            .component_type()
            .exports(instance_pre.engine())
            .any(|(name, _)| name == "wharfage:plugin/handler@1.0.0");
        Ok(Self {
            has_first_contract,
            digest: fingerprint.digest.clone(),
            size: fingerprint.size,
            was_cached: false,
            handler: handler::GuestIndices::new(&instance_pre).ok(),
            classifier: classifier::GuestIndices::new(&instance_pre).ok(),
            instance_pre,
            _cache_file: cache_file,
        })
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
