//! Task history: what happened to each task, counts by minute, and the recordings of dead letters.
//!
//! Nothing here makes a message wait for the store. Events are collected in memory, and a service
//! writes them in batches. If the store is down or too slow, events are dropped and the period is
//! stored as a *gap*, so that a reader can tell "nothing happened" from "this is not known".
//!
//! | Subject | File |
//! | --- | --- |
//! | The row that describes a task | `task.rs` |
//! | The events of a delivery | `deliveries.rs` |
//! | The events that operators cause | `operators.rs` |
//! | What has not been written yet, and what is dropped | `pending.rs` |
//! | Counts by minute | `counts.rs` |
//! | How the runs of each plugin version went | `version_runs.rs` |
//! | Packing and reading recordings | `recordings.rs` |
//!
//! # Order
//!
//! The events of one task can come from several replicas, and reach the store in any order. Each
//! copy of a message therefore carries the time of its task's latest event, and the next event
//! takes a later time whatever its replica's clock says. The store keeps the state with the latest
//! time.

mod counts;
mod deliveries;
mod operators;
mod pending;
mod recordings;
mod task;
#[cfg(test)]
mod tests;
mod version_runs;

use std::{collections::HashSet, sync::Arc, time::Duration};

use counts::Counts;
pub use deliveries::{Delivery, DeliveryEnd, FailedRuns};
pub use operators::RetriedTask;
use parking_lot::Mutex;
use pending::Pending;
pub use recordings::unpack;
pub use task::storable_name;
use tokio::sync::Notify;
use version_runs::UnwrittenRuns;

use crate::{
    config::Config,
    model::{now_ms, random_id},
    storage::store::{Store, StoreError, StoredRecording, TaskUpdate},
    supervisor::off_thread,
    telemetry::recent,
};

/// How long a batch collects events before it is written.
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// Tasks get the store between two transactions. A larger one writes each page of an index less
/// often.
const TASKS_PER_TRANSACTION: usize = 8192;
const BYTES_PER_TRANSACTION: usize = 6 << 20;

/// Collects the history of this process's tasks, and writes it to the store.
pub struct History {
    store: Arc<Store>,
    /// Tells this process's counts from those of other replicas, and from its own before a restart.
    writer_id: String,
    pending: Mutex<Pending>,
    has_pending: Notify,
    counts: Counts,
    version_runs: UnwrittenRuns,
    /// This is held during a write, so that [`Self::flush`] waits for that write too.
    writing: tokio::sync::Mutex<()>,
}

impl History {
    /// How often [`Self::write_counts`] should be called.
    pub const COUNTS_INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            writer_id: random_id(),
            pending: Mutex::default(),
            has_pending: Notify::new(),
            counts: Counts::default(),
            version_runs: UnwrittenRuns::default(),
            writing: tokio::sync::Mutex::default(),
        }
    }

    /// Writes batches, and never returns.
    pub async fn run(self: &Arc<Self>) {
        loop {
            self.has_pending.notified().await;
            if !self.pending.lock().is_filling_up() {
                tokio::time::sleep(BATCH_DELAY).await;
            }
            if !self.flush().await {
                self.has_pending.notify_one();
                tokio::time::sleep(BATCH_DELAY).await;
            }
        }
    }

    /// Writes all that has been collected so far, and returns whether it could. The write goes on
    /// even if the caller stops waiting.
    pub async fn flush(self: &Arc<Self>) -> bool {
        let history = self.clone();
        let write = tokio::spawn(async move { history.write_pending().await.is_ok() });
        write.await.unwrap_or(false)
    }

    /// Writes the counts that have changed. If that fails, the next call writes them.
    pub async fn write_counts(&self) -> bool {
        self.counts
            .write(&self.store, &self.writer_id)
            .await
            .is_ok()
    }

    /// Tells the store that this worker is running, and has no history that it has failed to write.
    /// If the worker then falls silent, the time from here on becomes a gap.
    pub async fn note_running(self: &Arc<Self>, config: &Config) {
        let now = now_ms();
        if self.write_counts().await && self.flush().await {
            let consumed = config.queues.iter().filter(|queue| queue.consume);
            let queues: Vec<_> = consumed.map(|queue| queue.name.as_str()).collect();
            let _ = self.store.note_writer(&self.writer_id, &queues, now).await;
            self.write_version_runs().await;
        }
    }

    /// Writes what is left at shutdown. If that fails, another worker later stores the gap.
    pub async fn close(self: &Arc<Self>) {
        if self.flush().await && self.write_counts().await {
            let _ = self.store.note_writer(&self.writer_id, &[], now_ms()).await;
            self.write_version_runs().await;
        }
    }

    /// Says that events are being lost, if some were in the last minute because the store was slow.
    pub fn problem(&self) -> Option<String> {
        self.pending.lock().overflow_problem(now_ms())
    }

    fn add(&self, update: TaskUpdate) {
        let was_empty = self.pending.lock().add_update(update);
        if was_empty {
            self.has_pending.notify_one();
        }
    }

    fn add_recording(&self, recording: StoredRecording) {
        self.pending.lock().add_recording(recording);
        self.has_pending.notify_one();
    }

    async fn write_pending(&self) -> Result<(), StoreError> {
        let _writing = self.writing.lock().await;
        let updates = self.write_updates().await;
        let recordings = self.write_recordings().await;
        updates.and(recordings)?;
        let gaps = self.pending.lock().unwritten_gaps();
        self.store.set_gaps(&gaps).await?;
        self.pending.lock().note_gaps_written(&gaps);
        Ok(())
    }

    async fn write_updates(&self) -> Result<(), StoreError> {
        let mut updates = self.pending.lock().take_updates();
        if updates.is_empty() {
            return Ok(());
        }
        let mut updates = off_thread(move || {
            TaskUpdate::merge_all(&mut updates);
            updates
        })
        .await;
        let mut written = 0;
        while written < updates.len() {
            let batch = first_transaction(&updates[written..], TaskUpdate::size);
            if let Err(error) = self.store.update_tasks(batch).await {
                let unwritten = updates.split_off(written);
                self.pending.lock().keep_states_of(unwritten);
                return Err(error);
            }
            note_lines_kept(batch);
            written += batch.len();
        }
        Ok(())
    }

    async fn write_recordings(&self) -> Result<(), StoreError> {
        let mut recordings = self.pending.lock().take_recordings();
        while !recordings.is_empty() {
            let batch = first_transaction(&recordings, |recording| recording.compressed.len());
            if let Err(error) = self.store.add_recordings(batch).await {
                let mut pending = self.pending.lock();
                for mut recording in recordings {
                    // The sweep spares a new recording until the catalogue has found its letter.
                    recording.stored_at = now_ms();
                    pending.add_recording(recording);
                }
                return Err(error);
            }
            let written = batch.len();
            recordings.drain(..written);
        }
        Ok(())
    }
}

/// Returns as many of the first items as one transaction should write.
fn first_transaction<T>(items: &[T], size: impl Fn(&T) -> usize) -> &[T] {
    let mut bytes = 0;
    let fitting = items.iter().take(TASKS_PER_TRANSACTION).take_while(|item| {
        let has_room = bytes < BYTES_PER_TRANSACTION;
        bytes += size(item);
        has_room
    });
    &items[..fitting.count()]
}

/// The replica's memory has most of these lines too, and `/api/logs` must not list them twice.
fn note_lines_kept(updates: &[TaskUpdate]) {
    let lines = updates.iter().flat_map(|update| &update.lines);
    let ids: HashSet<_> = lines.filter_map(|line| line.recent_id).collect();
    if !ids.is_empty() {
        recent::mark_kept(&ids);
    }
}
