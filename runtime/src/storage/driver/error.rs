//! Why a call to the store failed.

use std::{error::Error, fmt, time::Duration};

use crate::model::text;

/// An error from an engine, a pool or the file system, before it becomes a [`DbError`].
pub type AnyError = Box<dyn Error + Send + Sync>;

/// A failed call to the store.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct DbError {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unavailable,
    /// The database answered, but its disk is full or failing.
    DiskFailure,
    /// The database answered, but a column is missing or holds the wrong kind of value.
    BadColumn,
    /// A listing ran out of time. The database may be working, and only busy.
    SlowListing,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unavailable | Self::DiskFailure => "the store is unavailable",
            Self::BadColumn => "a row of the store cannot be read",
            Self::SlowListing => "a listing of the store was interrupted",
        })
    }
}

impl DbError {
    pub fn unavailable(message: impl ToString) -> Self {
        Self {
            kind: Kind::Unavailable,
            message: message.to_string(),
        }
    }

    pub(super) fn timed_out(timeout: Duration) -> Self {
        Self::unavailable(format!("no answer within {} s", timeout.as_secs()))
    }

    pub(super) fn slow_listing(timeout: Duration) -> Self {
        Self {
            kind: Kind::SlowListing,
            message: format!(
                "it did not end within {}. Narrow its filters, or try again later",
                text::duration(timeout)
            ),
        }
    }

    pub(super) fn disk_failure(message: String) -> Self {
        Self {
            kind: Kind::DiskFailure,
            message,
        }
    }

    pub(super) fn bad_column(message: String) -> Self {
        Self {
            kind: Kind::BadColumn,
            message,
        }
    }

    pub(super) fn is_disk_failure(&self) -> bool {
        self.kind == Kind::DiskFailure
    }

    pub(super) fn message(&self) -> &str {
        &self.message
    }
}
