//! A plugin as it is configured, and the two calls into it: `handle` and `classify`.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    ConnectionBudget, Effect, Observer,
    capabilities::{self, RunStates},
    recording::Taped,
    run_context::RunContext,
    sandbox::{
        Code, Export, Instance, fault,
        wit::{self, types},
    },
};
use crate::{
    config::{self, Config, Limits, Settings},
    model::{Failure, HoldReason, Outcome, Task, Verdict},
    storage::{databases::Database, store::Store},
    telemetry::metrics,
};

/// What the engine needs from a plugin. [`Plugin`] is the implementation that runs WebAssembly.
pub trait Runnable: Send + Sync {
    /// Returns the SHA-256 of this version's file.
    fn digest(&self) -> &str;

    fn handle<'a>(&'a self, invocation: &'a Invocation) -> BoxFuture<'a, Run>;

    /// Asks for a verdict on a handler's failure.
    fn classify<'a>(
        &'a self,
        invocation: &'a Invocation,
        failure: &'a Failure,
    ) -> BoxFuture<'a, Result<Option<Verdict>, ClassifierError>>;
}

/// Why a classifier gave no answer.
pub enum ClassifierError {
    /// It crashed or timed out, for this reason.
    Failed(String),
    /// The host could not let it run now.
    Held(HoldReason),
}

/// The input of one call into a plugin.
pub struct Invocation<'a> {
    pub task: &'a Task,
    /// The configuration that the task was routed with.
    pub config: Arc<Config>,
    /// The route's settings, which take precedence over the plugin's.
    pub settings: Arc<Settings>,
    pub observer: Option<Arc<Observer>>,
    pub connections: Arc<dyn ConnectionBudget>,
}

/// The result of one call to a handler.
pub struct Run {
    pub outcome: Outcome,
    /// What the handler asked for, in the order of committing. It is empty unless it succeeded.
    pub effects: Vec<Effect>,
    /// How long the handler ran, not counting waits for a database connection.
    pub took: Duration,
    /// The run's calls and log lines, if it had any.
    pub taped: Option<Box<Taped>>,
}

/// One version of a plugin's code, with the plugin's configuration and grants.
#[derive(Clone)]
pub struct Plugin {
    pub config: Arc<config::Plugin>,
    pub code: Arc<Code>,
    pub(super) limits: Limits,
    pub(super) backends: Arc<Backends>,
    memory_metric: metrics::Histogram,
}

/// Where a plugin's keys and rows are kept.
pub struct Backends {
    pub store: Arc<Store>,
    /// The databases that the plugin is granted.
    pub databases: Vec<Arc<Database>>,
}

impl Plugin {
    pub fn new(
        config: Arc<config::Plugin>,
        code: Arc<Code>,
        limits: Limits,
        backends: Backends,
    ) -> Self {
        capabilities::prepare(&config);
        Self {
            memory_metric: metrics::plugin_memory(&config.name),
            config,
            code,
            limits,
            backends: Arc::new(backends),
        }
    }

    /// Returns this plugin with another version's code, and the same grants.
    pub fn with_code(&self, code: Arc<Code>) -> Self {
        Self {
            code,
            ..self.clone()
        }
    }

    /// Returns this plugin with `reuse = 1`, so that each run has a fresh instance.
    pub fn without_reuse(self) -> Self {
        let config = config::Plugin {
            reuse: 1,
            ..config::Plugin::clone(&self.config)
        };
        Self {
            config: Arc::new(config),
            ..self
        }
    }

    async fn run_handler(&self, invocation: &Invocation<'_>) -> Run {
        let _instance_permit = self.code.instance_permits.acquire().await;
        let run = Arc::new(RunContext::new(self, Export::Handler, invocation));
        let task = wit::task(invocation.task, self.config.timeout);
        let call = async |instance: &mut Instance| instance.handle(&self.code, &task).await;
        let returned = self.call(&run, call).await;

        let (outcome, effects) = match (run.hold.get(), returned) {
            (Some(reason), _) => (Outcome::Held(*reason), Vec::new()),
            (None, Err(failure)) => (Outcome::Failed(failure), Vec::new()),
            (None, Ok((result, states))) => self.interpret(result, states),
        };
        if let Some(observer) = &run.observer {
            for record in effects.iter().flat_map(Effect::records) {
                observer.record(record);
            }
        }
        Run {
            outcome,
            effects,
            took: run.deadline.elapsed(),
            taped: run.tape.take(),
        }
    }

    /// Turns what a handler returned into an outcome, with the effects of a success.
    fn interpret(
        &self,
        result: Result<types::Outcome, types::Failure>,
        states: RunStates,
    ) -> (Outcome, Vec<Effect>) {
        let success = match result {
            Ok(types::Outcome::Done) => Outcome::Done,
            Ok(types::Outcome::Skipped(reason)) => {
                Outcome::Skipped(fault::sanitize(self, &reason, self.limits.reason))
            }
            Ok(types::Outcome::Deferred(ms)) => {
                return (Outcome::Deferred(Duration::from_millis(ms)), Vec::new());
            }
            Err(failure) => {
                let failure = fault::sanitize_failure(self, states.explain(failure.into()));
                return (Outcome::Failed(failure), Vec::new());
            }
        };
        match states.into_effects() {
            Ok(effects) => (success, effects),
            Err(mut failure) => {
                failure.reason = fault::sanitize(self, &failure.reason, self.limits.reason);
                (Outcome::Failed(failure), Vec::new())
            }
        }
    }

    async fn run_classifier(
        &self,
        invocation: &Invocation<'_>,
        failure: &Failure,
    ) -> Result<Option<Verdict>, ClassifierError> {
        let acquire = self.code.instance_permits.acquire();
        let _instance_permit = tokio::time::timeout(self.limits.slot_wait, acquire)
            .await
            .map_err(|_| {
                ClassifierError::Failed("it had no free slot (limits.slot_wait)".to_owned())
            })?;
        let run = Arc::new(RunContext::new(self, Export::Classifier, invocation));
        let task = wit::task(invocation.task, self.config.timeout);
        let call = async |instance: &mut Instance| {
            instance.classify(&self.code, &task, &failure.into()).await
        };
        let returned = self.call(&run, call).await;
        // An idle instance keeps its last run's context, and would keep the log with it.
        run.tape.take();
        if let Some(reason) = run.hold.get() {
            return Err(ClassifierError::Held(*reason));
        }
        let (verdict, _) = returned.map_err(|crash| ClassifierError::Failed(crash.reason))?;
        let Some(mut verdict) = verdict.map(Verdict::from) else {
            return Ok(None);
        };
        // A classifier may pass on one of the host's own codes, but may not make one up.
        if verdict.code != failure.code {
            verdict.code = fault::sanitize_code(self, verdict.code);
        }
        Ok(Some(verdict))
    }

    /// Makes one call on a fresh or a reused instance. Returns the guest's answer and what the
    /// capabilities collected, or the failure if the guest crashed or ran out of time.
    async fn call<T>(
        &self,
        run: &Arc<RunContext>,
        call: impl AsyncFnOnce(&mut Instance) -> wasmtime::Result<T>,
    ) -> Result<(T, RunStates), Failure> {
        let mut instance = Instance::for_run(&self.code, run.clone());
        let cpu = instance.cpu.clone();
        let answer = {
            // Pinning the large future here keeps each wrapper from copying it.
            let call = pin!(call(&mut instance));
            run.deadline.limit(cpu.drive(call)).await
        };
        let states = instance.state_mut().end_run();

        let memory = instance.state().memory.used;
        self.memory_metric.observe(memory as f64);
        if let Some(observer) = &run.observer {
            let mut transcript = observer.transcript.lock();
            transcript.peak_memory = transcript.peak_memory.max(memory);
        }
        match answer {
            Some(Ok(answer)) => {
                instance.keep_for_reuse(&self.code);
                Ok((answer, states))
            }
            Some(Err(error)) => {
                let last_error_output = instance.state().log.last_error_output();
                Err(fault::trapped(self, &error, last_error_output))
            }
            None => Err(fault::timed_out(self)),
        }
    }
}

impl Runnable for Plugin {
    fn digest(&self) -> &str {
        &self.code.digest
    }

    fn handle<'a>(&'a self, invocation: &'a Invocation) -> BoxFuture<'a, Run> {
        Box::pin(self.run_handler(invocation))
    }

    fn classify<'a>(
        &'a self,
        invocation: &'a Invocation,
        failure: &'a Failure,
    ) -> BoxFuture<'a, Result<Option<Verdict>, ClassifierError>> {
        Box::pin(self.run_classifier(invocation, failure))
    }
}
