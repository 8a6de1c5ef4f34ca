//! Counting this process's runs of each plugin version, until they are added to the store.
//!
//! Every run passes here, so counting one allocates nothing.

use std::hash::BuildHasher;

use parking_lot::Mutex;

use super::History;
use crate::{
    model::now_ms,
    storage::store::{Runs, VersionRuns},
};

/// The runs that have not been written yet, by a hash of the plugin and the digest.
#[derive(Default)]
pub struct UnwrittenRuns {
    hasher: foldhash::quality::RandomState,
    versions: Mutex<foldhash::HashMap<u64, VersionRuns>>,
    /// This is held during a write, so that a caller who then reads the store sees every run.
    writing: tokio::sync::Mutex<()>,
}

impl History {
    pub fn count_run(&self, plugin: &str, digest: &str, is_failure: bool) {
        let key = self.version_runs.hasher.hash_one((plugin, digest));
        let mut versions = self.version_runs.versions.lock();
        let version = versions.entry(key).or_insert_with(|| VersionRuns {
            plugin: plugin.to_owned(),
            digest: digest.to_owned(),
            runs: Runs::default(),
        });
        version.runs.runs += 1;
        version.runs.failures += u64::from(is_failure);
    }

    /// Adds the counted runs to the store. If the store is down they are dropped, because they
    /// would no longer be recent when it is back.
    pub async fn write_version_runs(&self) {
        let _writing = self.version_runs.writing.lock().await;
        let versions = std::mem::take(&mut *self.version_runs.versions.lock());
        if !versions.is_empty() {
            let versions = versions.into_values().collect();
            let _ = self.store.add_version_runs(versions, now_ms()).await;
        }
    }
}
