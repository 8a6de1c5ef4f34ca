//! Writes an ordered queue's changes to the store, in order and many to a transaction.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::Backoff,
    model::now_ms,
    storage::store::{SequenceChange, Store},
};

const MAX_BATCH: usize = 256;

/// A change, and a way to say that it and all earlier changes are in the store.
type Entry = (Option<SequenceChange>, Option<oneshot::Sender<()>>);

/// The sending side of the journal.
pub struct Journal(mpsc::UnboundedSender<Entry>);

/// The side of the journal that writes to the store.
pub struct JournalWriter {
    entries: mpsc::UnboundedReceiver<Entry>,
    store: Arc<Store>,
    queue: String,
}

/// The subscription ended before the store took the change.
#[derive(Debug)]
pub struct NotWritten;

impl Journal {
    pub fn new(store: Arc<Store>, queue: String) -> (Self, JournalWriter) {
        let (sender, entries) = mpsc::unbounded_channel();
        let writer = JournalWriter {
            entries,
            store,
            queue,
        };
        (Self(sender), writer)
    }

    /// Adds a change, and does not wait for it. Losing such a change can only delay a key.
    pub fn note(&self, change: SequenceChange) {
        let _ = self.0.send((Some(change), None));
    }

    /// Waits until the change is in the store, for as long as the store is down.
    pub async fn write(&self, change: SequenceChange) -> Result<(), NotWritten> {
        self.send_and_wait(Some(change)).await
    }

    /// Waits until every earlier change is in the store.
    pub async fn flush(&self) -> Result<(), NotWritten> {
        self.send_and_wait(None).await
    }

    async fn send_and_wait(&self, change: Option<SequenceChange>) -> Result<(), NotWritten> {
        let (written, is_written) = oneshot::channel();
        let _ = self.0.send((change, Some(written)));
        is_written.await.map_err(|_| NotWritten)
    }
}

impl JournalWriter {
    /// Writes until `ended` is cancelled, and then tries once to write what is left.
    pub async fn run(mut self, ended: &CancellationToken) {
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                1.. = self.entries.recv_many(&mut batch, MAX_BATCH) => {}
                () = ended.cancelled() => return,
            }
            let (changes, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
            let changes: Vec<_> = changes.into_iter().flatten().collect();
            if self.write(&changes, ended).await.is_none() {
                return;
            }
            for written in waiters.into_iter().flatten() {
                let _ = written.send(());
            }
        }
    }

    /// Tries until the store takes the changes. The store logs its own failures.
    async fn write(&self, changes: &[SequenceChange], ended: &CancellationToken) -> Option<()> {
        let mut backoff = Backoff::new();
        let write = || self.store.change_sequences(&self.queue, changes, now_ms());
        while write().await.is_err() {
            ended.run_until_cancelled(backoff.wait()).await?;
        }
        Some(())
    }
}
