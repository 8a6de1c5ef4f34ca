//! Adding the worker's dead letters to the catalogue, in batches, so that the worker never waits
//! for the store. If a letter is dropped here, a later scan of its queue finds it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{Entry, Store};
use crate::model::now_ms;

const MAX_PENDING_BYTES: usize = 32 << 20;
/// A batch of this many letters shows that the worker is busy. Indexing for search then waits, so
/// that the worker keeps the cores.
const BUSY_BATCH_LETTERS: usize = 50;
/// How long a batch collects letters before it is written.
const BATCH_DELAY: Duration = Duration::from_millis(50);

/// Collects new dead letters, and writes them to the catalogue in the background.
pub struct Recorder {
    store: Arc<Store>,
    pending: Mutex<Pending>,
    has_pending: Notify,
    /// This is held while a batch is written, so that [`Recorder::flush`] waits for that batch too.
    writing: tokio::sync::Mutex<()>,
    /// This fires once the catalogue has a letter that an alert must report at once.
    urgent: watch::Sender<()>,
}

/// The letters that have not been written yet.
#[derive(Default)]
struct Pending {
    by_queue: HashMap<String, Vec<Entry>>,
    bytes: usize,
    is_urgent: bool,
}

impl Pending {
    fn letter_count(&self) -> usize {
        self.by_queue.values().map(Vec::len).sum()
    }
}

impl Recorder {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            pending: Mutex::default(),
            has_pending: Notify::new(),
            writing: Default::default(),
            urgent: watch::Sender::new(()),
        }
    }

    /// Adds a letter to the next batch, or drops it if too many bytes are pending.
    pub fn add(&self, queue: &str, entry: Entry, is_urgent: bool) {
        let mut pending = self.pending.lock();
        if pending.bytes < MAX_PENDING_BYTES {
            pending.bytes += entry.size();
            pending.is_urgent |= is_urgent;
            pending
                .by_queue
                .entry(queue.to_owned())
                .or_default()
                .push(entry);
            self.has_pending.notify_one();
        }
    }

    /// Writes every letter that has been added so far.
    pub async fn flush(&self) {
        let _writing = self.writing.lock().await;
        let batch = std::mem::take(&mut *self.pending.lock());
        for (queue, entries) in batch.by_queue {
            // The store reports its own failure.
            let _ = self.store.add_letters(&queue, entries, now_ms()).await;
        }
        if batch.is_urgent {
            self.wake_alerts();
        }
    }

    /// Makes every queue's alerts look for news now, instead of at their next round.
    pub fn wake_alerts(&self) {
        self.urgent.send_replace(());
    }

    /// Returns a receiver that changes at each call of [`Recorder::wake_alerts`].
    pub fn subscribe_to_urgent(&self) -> watch::Receiver<()> {
        self.urgent.subscribe()
    }

    /// Tells the recorder that a scan may have added letters, which it must index for search.
    pub fn wake(&self) {
        self.has_pending.notify_one();
    }

    /// Writes batches, and indexes letters for search between them. It never returns.
    pub async fn run(&self) {
        loop {
            self.has_pending.notified().await;
            tokio::time::sleep(BATCH_DELAY).await;
            let is_busy = self.pending.lock().letter_count() >= BUSY_BATCH_LETTERS;
            self.flush().await;
            if is_busy {
                // Another round must follow, to do the indexing that this round leaves out.
                self.wake();
            } else {
                self.index_while_idle().await;
            }
        }
    }

    async fn index_while_idle(&self) {
        while self.store.index_letters().await.unwrap_or(false) {
            if self.pending.lock().bytes > 0 {
                return;
            }
        }
    }
}
