//! A plugin as it is configured, and calls into it.

use std::{borrow::Cow, sync::Arc, time::Duration};

use tokio::sync::SemaphorePermit;

use super::{
    Code, Effects, Observer, Run, fault, instance::Instance, redact, state::Call, wit, wit::types,
};
use crate::{
    config,
    config::{Limits, Settings},
    model::{Failure, Outcome, Task, Verdict, category, code},
    plugins::capabilities::http,
    storage::{
        databases::{Database, Session},
        store::Store,
    },
    telemetry::metrics,
};

#[derive(Clone)]
pub struct Plugin {
    pub config: Arc<config::Plugin>,
    pub code: Arc<Code>,
    pub(super) limits: Limits,
    pub(super) backends: Backends,
    memory: metrics::Histogram,
}

/// Where a plugin's keys and rows are.
#[derive(Clone)]
pub struct Backends {
    pub store: Arc<Store>,
    /// Those that it is granted, in the order of their names.
    pub databases: Vec<Arc<Database>>,
}

/// The right to run a plugin once.
pub struct Slot<'a> {
    plugin: &'a Plugin,
    _permit: Option<SemaphorePermit<'a>>,
    pub sessions: Vec<Session>,
    pub observer: Option<Arc<Observer>>,
}

impl Plugin {
    pub fn new(
        config: Arc<config::Plugin>,
        code: Arc<Code>,
        limits: Limits,
        backends: Backends,
    ) -> Self {
        if !config.allow.http.is_empty() {
            http::prepare();
        }
        Self {
            memory: metrics::plugin_memory(&config.name),
            config,
            code,
            limits,
            backends,
        }
    }

    /// Another version, with the same grants.
    pub fn with_code(&self, code: Arc<Code>) -> Self {
        Self {
            code,
            ..self.clone()
        }
    }

    /// The same, but it takes no kept instance and leaves none.
    pub fn for_one_use(&self, code: Arc<Code>) -> Self {
        Self {
            config: Arc::new(config::Plugin {
                reuse: 1,
                ..config::Plugin::clone(&self.config)
            }),
            ..self.with_code(code)
        }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        redact(&self.config, text)
    }

    /// Waits, first come first served, until fewer than `concurrency` calls are running, and then for a
    /// connection to each database. Every plugin takes those in the same order, so none can deadlock.
    pub async fn slot(&self) -> Slot<'_> {
        let mut slot = self.bare_slot().await;
        for database in &self.backends.databases {
            slot.sessions
                .push(Box::pin(database.reserve(self.config.timeout)).await);
        }
        slot
    }

    /// The error says why the classifier itself failed.
    pub async fn classify(
        &self,
        task: &Task,
        settings: &Arc<Settings>,
        failure: &Failure,
        observer: Option<Arc<Observer>>,
    ) -> Result<Option<Verdict>, String> {
        let slot = tokio::time::timeout(self.limits.slot_wait, self.bare_slot()).await;
        let slot = Slot {
            observer,
            ..slot.map_err(|_| "it had no free slot (limits.slot_wait)")?
        };
        let call = async |instance: &mut Instance| {
            let started = instance.start(self).await?;
            let export = self
                .code
                .classifier
                .as_ref()
                .ok_or_else(|| wasmtime::format_err!("it exports no classifier"))?;
            let task = wit::task(task, self.config.timeout);
            export
                .load(&mut instance.store, &started)?
                .call_classify(&mut instance.store, &task, &failure.into())
                .await
        };
        let (verdict, _) = slot
            .call(task, settings, false, call)
            .await
            .map_err(|broken| broken.reason)?;
        Ok(verdict
            .map(Verdict::from)
            .map(|verdict| match verdict.code == failure.code {
                true => verdict,
                false => Verdict {
                    code: fault::own_code(self, verdict.code),
                    ..verdict
                },
            }))
    }

    async fn bare_slot(&self) -> Slot<'_> {
        Slot {
            plugin: self,
            _permit: self.code.slots.acquire().await.ok(),
            sessions: Vec::new(),
            observer: None,
        }
    }

    fn instance_for(&self, partner: &Option<String>) -> Instance {
        let mut idle = self.code.idle.lock();
        // One from before a reload has the old grants.
        idle.retain(|instance| Arc::ptr_eq(&instance.store.data().plugin, &self.config));
        if let Some(kept) = idle
            .iter()
            .rposition(|instance| instance.player.partner() == partner)
            .and_then(|index| idle.remove(index))
        {
            return kept;
        }
        if idle.len() > self.code.slots.available_permits() {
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
            let export = plugin
                .code
                .handler
                .as_ref()
                .ok_or_else(|| wasmtime::format_err!("it exports no handler"))?;
            let task = wit::task(task, plugin.config.timeout);
            let handler = match &mut instance.handler {
                Some(kept) => kept,
                none => none.insert(export.load(&mut instance.store, &started)?),
            };
            handler.call_handle(&mut instance.store, &task).await
        };
        let alone = |outcome| Run {
            outcome,
            effects: Effects::default(),
        };
        match self.call(task, settings, true, call).await {
            Ok((Ok(types::Outcome::Done), call)) => success(plugin, Outcome::Done, call),
            Ok((Ok(types::Outcome::Skipped(why)), call)) => success(
                plugin,
                Outcome::Skipped(fault::tidy(plugin, &why, plugin.limits.reason)),
                call,
            ),
            Ok((Ok(types::Outcome::Deferred(ms)), _)) => {
                alone(Outcome::Deferred(Duration::from_millis(ms)))
            }
            Ok((Err(failure), call)) => {
                let failure = call
                    .gate
                    .iter()
                    .fold(failure.into(), |failure, gate| gate.explain(failure));
                alone(Outcome::Failed(fault::reported(plugin, failure)))
            }
            Err(failure) => alone(Outcome::Failed(failure)),
        }
    }

    /// The deadline is this timeout alone. It can fire because a guest either waits in a host call,
    /// or is made to yield at each epoch.
    async fn call<T>(
        mut self,
        task: &Task,
        settings: &Arc<Settings>,
        is_handler: bool,
        call: impl AsyncFnOnce(&mut Instance) -> wasmtime::Result<T>,
    ) -> Result<(T, Call), Failure> {
        let plugin = self.plugin;
        let mut instance = plugin.instance_for(&task.partner);
        let mut begun = Call::new(task, settings, is_handler, self.observer.clone());
        begun.effects.sessions = std::mem::take(&mut self.sessions);
        instance.store.data_mut().begin(begun);
        let player = instance.player.clone();
        let answer =
            tokio::time::timeout(plugin.config.timeout, player.play(call(&mut instance))).await;
        let (ended, memory) = (
            instance.store.data_mut().end(),
            instance.store.data().memory.used,
        );
        plugin.memory.observe(memory as f64);
        if let Some(observer) = &self.observer {
            let mut transcript = observer.transcript.lock();
            transcript.memory = transcript.memory.max(memory);
        }
        match answer {
            Ok(Ok(answer)) => {
                if instance.calls < plugin.config.reuse {
                    plugin.code.idle.lock().push_back(instance);
                }
                Ok((answer, ended))
            }
            Ok(Err(error)) => Err(fault::trapped(
                plugin,
                &error,
                instance.store.data().log.last_words(),
            )),
            Err(_) => Err(fault::timed_out(plugin)),
        }
    }
}

/// A handler that goes on after its transaction was lost has not done what it believes.
fn success(plugin: &Plugin, outcome: Outcome, Call { mut effects, .. }: Call) -> Run {
    if let Some(error) = effects.sessions.iter().find_map(Session::lost) {
        let reason =
            format!("the handler succeeded, but its transaction had been rolled back: {error}");
        let failure = Failure::host(
            category::INFRASTRUCTURE,
            code::SQL,
            fault::tidy(plugin, &reason, plugin.limits.reason),
        );
        return Run {
            outcome: Outcome::Failed(failure),
            effects: Effects::default(),
        };
    }
    effects.sessions.retain(Session::has_begun);
    Run { outcome, effects }
}
