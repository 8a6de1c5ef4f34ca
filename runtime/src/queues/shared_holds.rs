//! Sharing pauses and open breakers between replicas, through the store.
//!
//! Every replica obeys every pause. A breaker holds tasks only on its own replica, and is stored
//! so that the API and the alerts of any replica can report it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{
    config::Config,
    engine::Scheduler,
    model::{now_ms, random_id},
    storage::store::{OpenBreaker, Recorder, Store},
    telemetry::metrics,
};

/// Keeps this replica's scheduler in step with the store.
pub struct SharedHolds {
    scheduler: Arc<Scheduler>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    replica_id: String,
    /// The open breakers as they were last written to the store.
    stored_breakers: Mutex<Vec<OpenBreaker>>,
    /// Is held while pauses are read, so that an earlier reading cannot replace a later one.
    loading_pauses: tokio::sync::Mutex<()>,
}

impl SharedHolds {
    pub const SYNC_INTERVAL: Duration = Duration::from_secs(1);

    pub(super) fn new(
        scheduler: Arc<Scheduler>,
        store: Arc<Store>,
        recorder: Arc<Recorder>,
    ) -> Self {
        Self {
            scheduler,
            store,
            recorder,
            replica_id: random_id(),
            stored_breakers: Mutex::default(),
            loading_pauses: tokio::sync::Mutex::default(),
        }
    }

    /// Reads the pauses. While the store is down, the pauses that were last read stay in effect.
    pub async fn load_pauses(&self) {
        let _one_at_a_time = self.loading_pauses.lock().await;
        if let Ok(pauses) = self.store.pauses().await {
            self.scheduler.set_pauses(pauses);
        }
    }

    /// Writes this replica's open breakers to the metrics and the store.
    pub async fn report_breakers(&self, config: &Config) {
        let open = self.scheduler.open_breakers();
        let mut counts = Vec::new();
        for queue in &config.queues {
            for route in config
                .routes_of(queue)
                .filter(|route| route.breaker.is_some())
            {
                let count = open.iter().filter(|one| one.route == route.name).count();
                counts.push((&*queue.name, &*route.name, count));
            }
        }
        metrics::set_open_breakers(&counts);

        let stored = self.stored_breakers.lock().clone();
        if open.is_empty() && stored.is_empty() {
            return;
        }
        // The rows are written again even if nothing has changed, because they expire.
        let write = self
            .store
            .set_breakers(&self.replica_id, open.clone(), now_ms());
        if write.await.is_ok() {
            if open.iter().any(|breaker| !stored.contains(breaker)) {
                self.recorder.wake_alerts();
            }
            *self.stored_breakers.lock() = open;
        }
    }
}
