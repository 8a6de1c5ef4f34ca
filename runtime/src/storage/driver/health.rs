//! Whether the database is down, so that a dead database does not cost every caller a timeout.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{DbError, TIMEOUT};

/// After a failure, calls fail at once for this long. Then one call is let through as a probe.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A full disk still takes some small writes, so a disk failure is remembered for this long.
const DISK_FAILURE_MEMORY: Duration = Duration::from_secs(60);

/// The database's recent failures.
#[derive(Default)]
pub struct Health {
    outage: Mutex<Option<Outage>>,
    disk_failure: Mutex<Option<DiskFailure>>,
}

/// The failure of the latest call on a main connection.
struct Outage {
    error: DbError,
    retry_at: Instant,
}

struct DiskFailure {
    error: DbError,
    at: Instant,
}

impl Health {
    /// Runs `work` with a timeout and records how it ends. During an outage it fails at once.
    pub async fn guard<T>(
        &self,
        work: impl Future<Output = Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.admit()?;
        let result = tokio::time::timeout(TIMEOUT, work)
            .await
            .unwrap_or_else(|_| Err(DbError::timed_out(TIMEOUT)));
        match &result {
            Ok(_) => self.note_success(),
            Err(error) => self.note_failure(error),
        }
        result
    }

    pub fn is_down(&self) -> bool {
        self.outage.lock().is_some()
    }

    pub fn recent_disk_failure(&self) -> Option<DbError> {
        match &*self.disk_failure.lock() {
            Some(failure) if failure.at.elapsed() < DISK_FAILURE_MEMORY => {
                Some(failure.error.clone())
            }
            _ => None,
        }
    }

    pub fn note_if_disk_failure(&self, error: &DbError) {
        if error.is_disk_failure() {
            *self.disk_failure.lock() = Some(DiskFailure {
                error: error.clone(),
                at: Instant::now(),
            });
        }
    }

    /// During an outage, this refuses all but one call in each interval.
    fn admit(&self) -> Result<(), DbError> {
        if let Some(outage) = &mut *self.outage.lock() {
            if Instant::now() < outage.retry_at {
                return Err(outage.error.clone());
            }
            outage.retry_at = Instant::now() + RETRY_INTERVAL;
        }
        Ok(())
    }

    fn note_success(&self) {
        if self.outage.lock().take().is_some() {
            tracing::info!("the store is back");
        }
    }

    fn note_failure(&self, error: &DbError) {
        self.note_if_disk_failure(error);
        let outage = Outage {
            error: error.clone(),
            retry_at: Instant::now() + RETRY_INTERVAL,
        };
        if self.outage.lock().replace(outage).is_none() {
            tracing::warn!(error = error.message(), "the store is unavailable");
        }
    }
}
