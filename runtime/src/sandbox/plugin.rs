//! A compiled plugin, and calls into it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::component::InstancePre;

use super::{
    Effects, Run, Sandbox, fault,
    instance::Instance,
    state::State,
    turns::Turns,
    wit::{self, classifier, handler, types},
};
use crate::{
    config::{self, Limits, Settings},
    message::{Failure, Outcome, Task, Verdict},
    telemetry::metrics,
};

pub struct Plugin {
    pub config: Arc<config::Plugin>,
    /// The SHA-256 of its file, in hexadecimal.
    pub digest: String,
    pub(super) limits: Limits,
    pub(super) pre: InstancePre<State>,
    pub(super) turns: Turns,
    handler: Option<handler::GuestIndices>,
    classifier: Option<classifier::GuestIndices>,
    /// The pool fails when it is full, so callers queue here.
    slots: Semaphore,
    /// Instances kept for reuse, oldest first. Never more than there are free slots.
    idle: Mutex<VecDeque<Instance>>,
    memory: metrics::Histogram,
}

/// The right to run a plugin once.
pub struct Slot<'a> {
    plugin: &'a Plugin,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Plugin {
    /// Compiles a component or a plain module. This blocks.
    pub fn load(sandbox: &Sandbox, config: Arc<config::Plugin>, limits: Limits, bytes: &[u8]) -> Result<Self, String> {
        let digest = hex::encode(Sha256::digest(bytes));
        if let Some(pinned) = config.sha256.as_ref().filter(|pinned| **pinned != digest) {
            return Err(format!("its sha256 is {digest}, not the pinned {pinned}"));
        }
        let component = sandbox.compile(bytes)?;
        let pre = sandbox
            .linker
            .instantiate_pre(&component)
            .map_err(|error| format!("it needs what this host does not offer: {error:#}"))?;
        Ok(Self {
            handler: handler::GuestIndices::new(&pre).ok(),
            classifier: classifier::GuestIndices::new(&pre).ok(),
            slots: Semaphore::new(config.concurrency as usize),
            idle: Mutex::default(),
            memory: metrics::plugin_memory(&config.name),
            turns: sandbox.turns.share(),
            config,
            digest,
            limits,
            pre,
        })
    }

    pub fn is_handler(&self) -> bool {
        self.handler.is_some()
    }

    pub fn is_classifier(&self) -> bool {
        self.classifier.is_some()
    }

    /// Waits, first come first served, until fewer than `concurrency` calls are running.
    pub async fn slot(&self) -> Slot<'_> {
        Slot { plugin: self, _permit: self.slots.acquire().await.ok() }
    }

    fn instance_for(&self, partner: &Option<String>) -> Instance {
        let mut idle = self.idle.lock();
        if let Some(kept) =
            idle.iter().rposition(|instance| instance.partner == *partner).and_then(|index| idle.remove(index))
        {
            return kept;
        }
        if idle.len() > self.slots.available_permits() {
            idle.pop_front();
        }
        drop(idle);
        Instance::new(self, partner.clone())
    }
}

impl Slot<'_> {
    pub async fn handle(self, task: &Task, settings: &Arc<Settings>) -> Run {
        let plugin = self.plugin;
        let call = async |instance: &mut Instance| {
            let started = instance.start(plugin).await?;
            let export = plugin.handler.as_ref().ok_or_else(|| wasmtime::format_err!("it exports no handler"))?;
            export
                .load(&mut instance.store, &started)?
                .call_handle(&mut instance.store, &wit::task(task, plugin.config.timeout))
                .await
        };
        let failed = |failure| (Outcome::Failed(failure), Effects::default());
        let (outcome, effects) = match self.call(task, settings, true, call).await {
            Ok((Ok(types::Outcome::Done), effects)) => (Outcome::Done, effects),
            Ok((Ok(types::Outcome::Skipped(why)), effects)) => {
                (Outcome::Skipped(fault::tidy(plugin, &why, plugin.limits.reason)), effects)
            }
            Ok((Ok(types::Outcome::Deferred(ms)), _)) => {
                (Outcome::Deferred(Duration::from_millis(ms)), Effects::default())
            }
            Ok((Err(failure), _)) => failed(fault::reported(plugin, failure.into())),
            Err(failure) => failed(failure),
        };
        Run { outcome, effects }
    }

    /// The error is the classifier's own failure.
    pub async fn classify(
        self,
        task: &Task,
        settings: &Arc<Settings>,
        failure: &Failure,
    ) -> Result<Option<Verdict>, Failure> {
        let plugin = self.plugin;
        let call = async |instance: &mut Instance| {
            let started = instance.start(plugin).await?;
            let export = plugin.classifier.as_ref().ok_or_else(|| wasmtime::format_err!("it exports no classifier"))?;
            let task = wit::task(task, plugin.config.timeout);
            export.load(&mut instance.store, &started)?.call_classify(&mut instance.store, &task, &failure.into()).await
        };
        let (verdict, _) = self.call(task, settings, false, call).await?;
        Ok(verdict.map(Verdict::from).map(|verdict| match verdict.code == failure.code {
            true => verdict,
            false => Verdict { code: fault::own_code(plugin, verdict.code), ..verdict },
        }))
    }

    /// The deadline is this timeout alone. It can fire because a guest either waits in a host call,
    /// or is made to yield at each epoch.
    async fn call<T>(
        &self,
        task: &Task,
        settings: &Arc<Settings>,
        is_handler: bool,
        call: impl AsyncFnOnce(&mut Instance) -> wasmtime::Result<T>,
    ) -> Result<(T, Effects), Failure> {
        let plugin = self.plugin;
        let mut instance = plugin.instance_for(&task.partner);
        instance.store.data_mut().begin(task, settings, is_handler);
        let player = instance.player.clone();
        let answer = tokio::time::timeout(plugin.config.timeout, player.play(call(&mut instance))).await;
        let effects = instance.store.data_mut().end();
        plugin.memory.observe(instance.store.data().memory.used as f64);
        match answer {
            Ok(Ok(answer)) => {
                if instance.calls < plugin.config.reuse {
                    plugin.idle.lock().push_back(instance);
                }
                Ok((answer, effects))
            }
            Ok(Err(error)) => Err(fault::trapped(plugin, &error, instance.store.data().log.last_words())),
            Err(_) => Err(fault::timed_out(plugin)),
        }
    }
}
