//! The uploaded versions that serve in place of a plugin's file.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    model::Outcome,
    plugins::{Plugin, sandbox::Code},
    storage::store::{Basis, CanaryRuns, Runs},
};

/// A release as this replica serves it.
#[derive(Clone)]
pub struct Released {
    pub revision: i64,
    /// The file and owner that the plugin had when the release was made.
    pub basis: Basis,
    pub active: Plugin,
    pub canary: Option<Canary>,
}

/// A version that is tried on a percentage of the tasks, beside the active version.
#[derive(Clone)]
pub struct Canary {
    pub plugin: Plugin,
    percent: u32,
    score: Arc<Mutex<Score>>,
}

#[derive(Default)]
struct Score {
    tasks_seen: u64,
    /// The results that have not been added to the store yet.
    unsaved: CanaryRuns,
}

impl Released {
    /// Returns the same versions, with the configuration and grants of `file`.
    pub(super) fn with_config_of(&self, file: &Plugin) -> Self {
        let mut released = self.clone();
        released.active = file.with_code(self.active.code.clone());
        if let Some(canary) = &mut released.canary {
            canary.plugin = file.with_code(canary.plugin.code.clone());
        }
        released
    }

    /// Returns the code of the active version, and of the canary if there is one.
    pub fn codes(&self) -> impl Iterator<Item = &Arc<Code>> {
        let canary = self.canary.iter().map(|canary| &canary.plugin.code);
        std::iter::once(&self.active.code).chain(canary)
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

    /// Decides whether the canary gets the next task.
    pub fn takes_next_task(&self) -> bool {
        let mut score = self.score.lock();
        score.tasks_seen += 1;
        takes_task(self.percent, score.tasks_seen)
    }

    pub fn count_canary_run(&self, outcome: &Outcome) {
        count(&mut self.score.lock().unsaved.canary, outcome);
    }

    pub fn count_active_run(&self, outcome: &Outcome) {
        count(&mut self.score.lock().unsaved.active, outcome);
    }

    /// Returns the runs that were counted since the last call.
    pub fn take_runs(&self) -> CanaryRuns {
        std::mem::take(&mut self.score.lock().unsaved)
    }
}

/// A run that was held or deferred says nothing about the version, so it is not counted.
fn count(runs: &mut Runs, outcome: &Outcome) {
    if !matches!(outcome, Outcome::Held(_) | Outcome::Deferred(_)) {
        runs.runs += 1;
        runs.failures += u64::from(matches!(outcome, Outcome::Failed(_)));
    }
}

/// Returns whether the canary takes the task with this number. Its tasks are evenly spread.
fn takes_task(percent: u32, number: u64) -> bool {
    number % 100 * u64::from(percent) % 100 < u64::from(percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deferred_run_is_neither_good_nor_bad() {
        let mut runs = Runs::default();
        count(&mut runs, &Outcome::Deferred(Default::default()));
        count(&mut runs, &Outcome::Done);
        assert_eq!((runs.runs, runs.failures), (1, 0));
    }

    #[test]
    fn a_canary_takes_its_share_exactly() {
        for percent in 1..100 {
            let taken = (0..100).filter(|number| takes_task(percent, *number));
            assert_eq!(taken.count(), percent as usize);
        }
    }
}
