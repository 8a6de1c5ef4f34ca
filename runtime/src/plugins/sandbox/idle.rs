//! The instances that are kept for reuse, of all plugins.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Code, Instance};
use crate::plugins::run_context::RunContext;

/// An instance that has had no task for this long is dropped, so that an idle plugin has none.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

/// Tells one [`Code`] from every other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeId(u64);

/// The idle instances of each version, oldest first, with the time at which each became idle.
#[derive(Default)]
pub struct IdleInstances(Mutex<HashMap<CodeId, VecDeque<(Instance, Instant)>>>);

impl CodeId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl IdleInstances {
    /// Takes an instance that last served the run's partner, if there is one.
    pub fn take(&self, code: &Code, run: &RunContext) -> Option<Instance> {
        let mut all = self.0.lock();
        let idle = all.get_mut(&code.id)?;
        // An instance from before a reload was set up with the old configuration.
        idle.retain(|(instance, _)| Arc::ptr_eq(&instance.state().run.plugin, &run.plugin));
        let reusable = idle
            .iter()
            .rposition(|(instance, _)| instance.state().run.partner == run.partner);
        if let Some((instance, _)) = reusable.and_then(|index| idle.remove(index)) {
            return Some(instance);
        }
        // The idle and the running instances together never number more than `concurrency`.
        if idle.len() > code.instance_permits.available_permits() {
            idle.pop_front();
        }
        None
    }

    pub fn put(&self, code: CodeId, instance: Instance) {
        self.0
            .lock()
            .entry(code)
            .or_default()
            .push_back((instance, Instant::now()));
    }

    pub fn drop_those_of(&self, code: CodeId) {
        let removed = self.0.lock().remove(&code);
        drop(removed);
    }

    pub fn drop_all(&self) {
        let removed = std::mem::take(&mut *self.0.lock());
        drop(removed);
    }

    pub fn drop_old(&self) {
        self.0.lock().retain(|_, idle| {
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
            !idle.is_empty()
        });
    }
}
