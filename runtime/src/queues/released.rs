//! The versions that a release has put in place of a plugin's file.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    plugins::sandbox::{Code, Plugin},
    releases::{canary, canary::Runs},
    storage::store::Basis,
};

#[derive(Clone)]
pub struct Released {
    pub revision: i64,
    pub basis: Basis,
    pub active: Plugin,
    pub canary: Option<Canary>,
}

#[derive(Clone)]
pub struct Canary {
    pub plugin: Plugin,
    percent: u32,
    /// How many runs have been dealt out, and the results that are not yet in the store.
    score: Arc<Mutex<(u64, [Runs; 2])>>,
}

impl Released {
    /// The same versions, with the grants that `file` has.
    pub(super) fn under(&self, file: &Plugin) -> Self {
        let granted = |plugin: &Plugin| file.with_code(plugin.code.clone());
        let canary = self.canary.as_ref().map(|canary| Canary {
            plugin: granted(&canary.plugin),
            ..canary.clone()
        });
        Self {
            active: granted(&self.active),
            canary,
            ..self.clone()
        }
    }

    pub fn codes(&self) -> impl Iterator<Item = &Arc<Code>> {
        [&self.active]
            .into_iter()
            .chain(self.canary.iter().map(|canary| &canary.plugin))
            .map(|plugin| &plugin.code)
    }
}

impl Canary {
    pub fn new(plugin: Plugin, percent: u32) -> Self {
        Self {
            plugin,
            percent,
            score: Arc::default(),
        }
    }

    pub(super) fn takes_next(&self) -> bool {
        let dealt = &mut self.score.lock().0;
        *dealt += 1;
        canary::takes(self.percent, *dealt)
    }

    pub(super) fn note(&self, was_canary: bool, has_failed: bool) {
        let runs = &mut self.score.lock().1[usize::from(!was_canary)];
        runs.runs += 1;
        runs.failures += u64::from(has_failed);
    }

    /// Since this was last called: its own, and then the active version's.
    pub fn take_runs(&self) -> [Runs; 2] {
        std::mem::take(&mut self.score.lock().1)
    }
}
