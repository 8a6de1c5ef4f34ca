//! Checkpoints of SQLite's write-ahead log that do not stop the writes.
//!
//! The main connection makes a checkpoint whenever the log is long, and no task's write can go on
//! until that has synced the disk. So a read connection does most of the work beforehand. The main
//! connection's own checkpoint is still needed, because SQLite starts the log over only after a
//! checkpoint during which nothing was written.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{Mutex, MutexGuard};

use super::{sql, sqlite_readers::Readers};

pub const CHECKPOINT: &str = "PRAGMA wal_checkpoint(PASSIVE)";
/// A busy store makes a few of these checkpoints for each one of the main connection's.
const STATEMENTS_PER_CHECKPOINT: usize = 4000;

/// Starts a checkpoint in the background whenever enough has been written.
#[derive(Default)]
pub struct Checkpoints {
    statements_since_last: AtomicUsize,
    /// The checkpoint that is running holds this lock.
    running: Arc<Mutex<()>>,
}

impl Checkpoints {
    /// Counts the statements of a commit.
    pub fn count(&self, statements: usize, readers: &Arc<Readers>) {
        let total = self.statements_since_last.fetch_add(statements, Relaxed) + statements;
        // Reads come first, so that a checkpoint does not take the last free connection from them.
        if total < STATEMENTS_PER_CHECKPOINT || readers.running() > 0 {
            return;
        }
        self.statements_since_last.store(0, Relaxed);
        let Ok(running) = self.running.clone().try_lock_owned() else {
            return;
        };
        let readers = readers.clone();
        tokio::spawn(async move {
            // After a failure the work is left to the main connection's checkpoint.
            if let Err(error) = readers.query(sql!(CHECKPOINT)).await {
                tracing::warn!(error = error.message(), "a checkpoint of the store failed");
            }
            drop(running);
        });
    }

    /// Waits for the running checkpoint to end, because SQLite skips a second one that overlaps it.
    /// None starts until the guard is dropped.
    pub async fn pause(&self) -> MutexGuard<'_, ()> {
        self.running.lock().await
    }
}
