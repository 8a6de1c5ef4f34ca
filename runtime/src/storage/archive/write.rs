//! Writes archive files, so that each is complete and durable before its message is acknowledged.

use std::{
    collections::BTreeMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::{Storage, new_file::Batch};
use crate::{
    config::{self, Limits, Queue},
    model::Message,
};

/// A failed write counts against health for this long, unless the next write of its kind succeeds.
const MAX_FAILURE_AGE: Duration = Duration::from_secs(300);

/// Writes dead letters to the archive, and remembers recent failures for the health report.
pub struct Writer {
    current: RwLock<(config::Archive, Storage)>,
    limits: Limits,
    /// The failure of the latest write of each kind, if it failed. The kinds are kept apart because
    /// a small probe can succeed where a letter does not.
    failures: Mutex<BTreeMap<WriteKind, WriteFailure>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum WriteKind {
    LettersOf(String),
    Probe,
}

struct WriteFailure {
    reason: String,
    at: Instant,
}

/// A failure to write to the archive.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to the archive at {path}: {cause}")]
pub struct WriteError {
    path: String,
    cause: io::Error,
}

impl Writer {
    pub fn new(config: &config::Archive, limits: Limits) -> Result<Self, WriteError> {
        Ok(Self {
            current: RwLock::new((config.clone(), open(config)?)),
            limits,
            failures: Mutex::default(),
        })
    }

    /// Takes up changed settings, such as a new access key.
    pub fn reconfigure(&self, config: &config::Archive) -> Result<(), WriteError> {
        if self.current.read().0 != *config {
            *self.current.write() = (config.clone(), open(config)?);
        }
        Ok(())
    }

    pub fn storage(&self) -> Storage {
        self.current.read().1.clone()
    }

    /// Returns the reason for a recent failure to write, or `None` if files are being written.
    pub fn current_error(&self) -> Option<String> {
        self.failures
            .lock()
            .values()
            .find(|failure| failure.at.elapsed() < MAX_FAILURE_AGE)
            .map(|failure| failure.reason.clone())
    }

    /// Archives `messages`, and returns the whole path or URL of each message's file. If this
    /// fails, none of the messages counts as archived.
    pub async fn write(
        &self,
        queue: &Arc<Queue>,
        messages: Vec<Message>,
    ) -> Result<Vec<String>, WriteError> {
        let batch = Batch {
            queue: queue.clone(),
            limits: self.limits,
            gzip: self.current.read().0.gzip,
            time: Timestamp::now(),
        };
        let storage = self.storage();
        let written = storage.write(batch, messages).await;
        let names = self.record(WriteKind::LettersOf(queue.name.clone()), written)?;
        Ok(names.iter().map(|name| storage.path.join(name)).collect())
    }

    /// Finds out whether a file could be written now.
    pub async fn probe(&self) -> Result<(), WriteError> {
        let probed = self.storage().probe().await;
        self.record(WriteKind::Probe, probed)
    }

    fn record<T>(&self, kind: WriteKind, result: io::Result<T>) -> Result<T, WriteError> {
        let result = result.map_err(|cause| WriteError {
            path: self.storage().path.to_string(),
            cause,
        });
        let mut failures = self.failures.lock();
        match &result {
            Ok(_) => failures.remove(&kind),
            Err(error) => failures.insert(
                kind,
                WriteFailure {
                    reason: error.to_string(),
                    at: Instant::now(),
                },
            ),
        };
        result
    }
}

fn open(config: &config::Archive) -> Result<Storage, WriteError> {
    Storage::open(&config.path).map_err(|cause| WriteError {
        path: config.path.to_string(),
        cause,
    })
}
