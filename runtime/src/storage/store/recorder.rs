//! Adding the worker's dead letters to the catalogue, in batches and off its path. What gets
//! dropped here, a scan finds later.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{Entry, Store};
use crate::model::now_ms;

const MOST_PENDING: usize = 32 << 20;
/// A batch of this many letters means that the worker needs the cores more than a search does.
const FLOOD: usize = 50;
const LINGER: Duration = Duration::from_millis(50);

pub struct Recorder {
    store: Arc<Store>,
    pending: Mutex<Pending>,
    has_pending: Notify,
    /// Held while a batch is on its way, so that [`Recorder::flush`] waits for that one too.
    writing: tokio::sync::Mutex<()>,
    /// Fires when a letter that someone wants to hear of at once is in the catalogue.
    urgent: watch::Sender<()>,
}

#[derive(Default)]
struct Pending {
    by_queue: HashMap<String, Vec<Entry>>,
    bytes: usize,
    is_urgent: bool,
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

    pub fn add(&self, queue: &str, entry: Entry, is_urgent: bool) {
        let mut pending = self.pending.lock();
        if pending.bytes < MOST_PENDING {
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

    pub fn subscribe_to_urgent(&self) -> watch::Receiver<()> {
        self.urgent.subscribe()
    }

    /// Says that a scan may have added letters.
    pub fn wake(&self) {
        self.has_pending.notify_one();
    }

    /// Never returns.
    pub async fn run(&self) {
        loop {
            self.has_pending.notified().await;
            tokio::time::sleep(LINGER).await;
            let is_flood = self
                .pending
                .lock()
                .by_queue
                .values()
                .map(Vec::len)
                .sum::<usize>()
                >= FLOOD;
            self.flush().await;
            if is_flood {
                self.wake();
            }
            while !is_flood
                && self.store.index_letters().await.unwrap_or(false)
                && self.pending.lock().bytes == 0
            {}
        }
    }
}
