//! One live instance of a plugin.

use std::sync::Arc;

use wasmtime::{Store, UpdateDeadline, component, format_err};

use super::{
    Code, State,
    cpu::CpuShare,
    memory::MemoryLimiter,
    wit::{classifier, handler, types},
};
use crate::plugins::run_context::RunContext;

/// The length of a call's first time slice, in epochs. Two guarantee one whole epoch.
const FIRST_SLICE_EPOCHS: u64 = 2;

/// A plugin's memory and state. With `reuse` above 1, it serves several tasks of one partner.
pub struct Instance {
    store: Store<State>,
    pub cpu: CpuShare,
    /// Is `None` until the first call, so that the call's deadline also covers instantiation.
    component: Option<component::Instance>,
    /// Is looked up at the first call to the handler.
    handler: Option<handler::Guest>,
    calls: u32,
}

impl Instance {
    /// Returns an idle instance that last served the same partner, or else a fresh instance.
    /// The caller must hold one of the code's `instance_permits`.
    pub fn for_run(code: &Code, run: Arc<RunContext>) -> Self {
        if run.plugin.reuse > 1
            && let Some(mut instance) = code.idle.take(code, &run)
        {
            instance.state_mut().begin_run(run);
            return instance;
        }
        Self::new(code, run)
    }

    fn new(code: &Code, run: Arc<RunContext>) -> Self {
        let memory_limit = run.plugin.memory;
        let cpu = code.cpu.share_for(run.partner.clone());
        let state = State::new(MemoryLimiter::new(code, run.clone()), run);
        let mut store = Store::new(code.compiled.instance_pre.engine(), state);
        store.limiter_async(|state| &mut state.memory);
        // Lists can overlap in the guest's memory. Without this limit, a small guest could make the
        // host copy any amount of data.
        store.set_hostcall_fuel(memory_limit);
        let share = cpu.clone();
        store.epoch_deadline_callback(move |_| {
            Ok(UpdateDeadline::YieldCustom(1, share.next_slice()))
        });
        Self {
            store,
            cpu,
            component: None,
            handler: None,
            calls: 0,
        }
    }

    /// Keeps the instance for a later task, unless it has served as many as `reuse` allows.
    pub fn keep_for_reuse(self, code: &Code) {
        let state = self.state();
        if self.calls >= state.run.plugin.reuse || state.memory.lease.has_reserve() {
            return;
        }
        code.idle.put(code.id, self);
        // This comes second, so that a run which has just begun to wait cannot miss the instance.
        if code.memory.has_waiters() {
            code.idle.drop_all();
        }
    }

    pub fn state(&self) -> &State {
        self.store.data()
    }

    pub fn state_mut(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub async fn handle(
        &mut self,
        code: &Code,
        task: &types::Task,
    ) -> wasmtime::Result<Result<types::Outcome, types::Failure>> {
        let component = self.begin_call(code).await?;
        let Some(export) = &code.compiled.handler else {
            return Err(format_err!("it exports no handler"));
        };
        let handler = match &mut self.handler {
            Some(handler) => handler,
            empty => empty.insert(export.load(&mut self.store, &component)?),
        };
        handler.call_handle(&mut self.store, task).await
    }

    pub async fn classify(
        &mut self,
        code: &Code,
        task: &types::Task,
        failure: &types::Failure,
    ) -> wasmtime::Result<Option<classifier::Verdict>> {
        let component = self.begin_call(code).await?;
        let Some(export) = &code.compiled.classifier else {
            return Err(format_err!("it exports no classifier"));
        };
        let classifier = export.load(&mut self.store, &component)?;
        classifier
            .call_classify(&mut self.store, task, failure)
            .await
    }

    /// Starts the call's first time slice, and instantiates the component if this is the first
    /// call.
    async fn begin_call(&mut self, code: &Code) -> wasmtime::Result<component::Instance> {
        self.store.set_epoch_deadline(FIRST_SLICE_EPOCHS);
        self.calls += 1;
        if let Some(component) = self.component {
            return Ok(component);
        }
        self.state_mut().memory.reserve(0).await?;
        let component = Box::pin(
            code.compiled
                .instance_pre
                .instantiate_async(&mut self.store),
        )
        .await?;
        self.component = Some(component);
        Ok(component)
    }
}
