//! Allows one operation at a time on each plugin. This bounds how much a partner can make the host
//! hold in memory.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::ApiError;

/// The locks that are held in this process, by plugin name and kind.
static HELD: Mutex<BTreeSet<(String, LockKind)>> = Mutex::new(BTreeSet::new());

/// Which of a plugin's two locks an operation takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockKind {
    /// An upload, a trial or a promotion.
    Release,
    /// A rollback has a lock of its own, because it must not wait for a trial.
    Rollback,
}

/// A held lock. Dropping it releases the lock.
pub struct PluginLock {
    key: (String, LockKind),
}

impl PluginLock {
    /// Takes the lock, or fails at once if another request holds it.
    pub fn try_acquire(plugin: &str, kind: LockKind) -> Result<Self, ApiError> {
        let key = (plugin.to_owned(), kind);
        let was_free = HELD.lock().insert(key.clone());
        if was_free {
            return Ok(Self { key });
        }
        let operation = match kind {
            LockKind::Release => "an upload, a trial or a promotion",
            LockKind::Rollback => "a rollback",
        };
        let message = format!("{operation} of {plugin} is under way; try again when it has ended");
        Err(ApiError::new(StatusCode::CONFLICT, "busy", message))
    }
}

impl Drop for PluginLock {
    fn drop(&mut self) {
        HELD.lock().remove(&self.key);
    }
}
