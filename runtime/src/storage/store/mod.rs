//! The store: the host's own tables, in SQLite or PostgreSQL. Losing them loses no message.
//!
//! Each file adds the methods of one subject to [`Store`]. A method that lists, counts or searches
//! uses `db.read`, so that tasks never wait for it. All times are epoch milliseconds.
//! docs/store.md says what bounds each table.

mod audit;
mod entry;
mod filter;
mod groups;
mod history;
mod holds;
mod incidents;
mod keys;
mod letter_estimates;
mod letter_lists;
mod letters;
mod marks;
mod recorder;
mod redrives;
mod release_log;
mod releases;
mod sequences;
mod subjects;
mod sweep;
#[cfg(test)]
pub mod tests;
mod text_search;
mod tokens;
mod tracker_lists;
mod trackers;

pub use audit::{AuditFilter, Change};
pub use entry::{BodyKind, Entry};
pub use filter::Filter;
pub use groups::Group;
pub use history::{
    CountFilter, CountGrouping, EventDetail, EventKind, Gap, GapCause, HeldTasks, KeptLine,
    LineFilter, MinuteCount, OutcomeCounts, RunLine, StoredRecording, TaskEvent, TaskFilter,
    TaskRow, TaskUpdate, WaitingGroup,
};
pub use holds::{OpenBreaker, Pause};
pub use incidents::StoredIncident;
pub use keys::{KeyScope, KeyValue, KeyWrites};
pub use letter_estimates::Total;
pub use letter_lists::{ListedLetter, Order, Outline};
pub use recorder::Recorder;
pub use redrives::{Counts, JobState, LetterOutcome, Redrive};
pub use release_log::{RecentRuns, ReleaseAction, ReleaseChange, VersionRuns};
pub use releases::{Basis, CanaryRuns, FILE, Release, Runs, Version};
pub use sequences::{BlockedKey, KeyFilter, SequenceChange, SequenceState, SequencedTask};
pub use subjects::{MAX_SUBJECTS, Subject, SubjectFilter};
pub use sweep::SWEEP_BATCH;
pub use tokens::StoredToken;
pub use tracker_lists::TrackerFilter;
pub use trackers::{Claim, Lease, Report, State, Tracker};

pub use super::driver::DbError as StoreError;
use super::driver::{Db, Migration, Migrations, Row, Statement};
use crate::{config::DatabaseUrl, model::now_ms};

const MIGRATIONS: Migrations = &[
    Migration::for_both(include_str!("migrations/001.sql")),
    Migration {
        sqlite: concat!(
            include_str!("migrations/002.sql"),
            include_str!("migrations/002.sqlite.sql")
        ),
        postgres: concat!(
            include_str!("migrations/002.sql"),
            include_str!("migrations/002.postgres.sql")
        ),
    },
    Migration::for_both(include_str!("migrations/003.sql")),
    Migration {
        sqlite: concat!(
            include_str!("migrations/004.sql"),
            include_str!("migrations/004.sqlite.sql")
        ),
        postgres: concat!(
            include_str!("migrations/004.sql"),
            include_str!("migrations/004.postgres.sql")
        ),
    },
    Migration::for_both(include_str!("migrations/005.sql")),
    Migration {
        sqlite: concat!(
            include_str!("migrations/006.sql"),
            include_str!("migrations/006.sqlite.sql")
        ),
        postgres: concat!(
            include_str!("migrations/006.sql"),
            include_str!("migrations/006.postgres.sql")
        ),
    },
    Migration::for_both(include_str!("migrations/007.sql")),
    Migration::for_both(include_str!("migrations/008.sql")),
];

/// The host's durable state. It connects when it is first used.
pub struct Store {
    db: Db,
}

/// The part of a list to return.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub limit: u32,
    pub offset: u32,
}

impl Store {
    pub fn new(url: &DatabaseUrl) -> Result<Self, StoreError> {
        Ok(Self {
            db: Db::new(url, MIGRATIONS)?,
        })
    }

    /// Leaves a SQLite store whole in its one file. Call it after the last write.
    pub async fn checkpoint(&self) {
        self.db.checkpoint().await;
    }

    /// Fails unless the store can be written to, has room, and has kept what it held.
    pub async fn check(&self) -> Result<(), String> {
        self.set_marks(["health".to_owned()], now_ms())
            .await
            .map_err(|error| error.to_string())?;
        match self.db.lingering_problem() {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }

    /// Returns the clause that makes SQLite use an index. It has no statistics to choose one by.
    fn index_hint(&self, index: &str) -> String {
        if self.db.is_sqlite() {
            format!("INDEXED BY {index}")
        } else {
            String::new()
        }
    }
}

impl Page {
    pub const fn first(limit: u32) -> Self {
        Self { limit, offset: 0 }
    }

    /// Appends this page's `LIMIT` and `OFFSET` to a query.
    fn apply(self, statement: Statement) -> Statement {
        statement
            .append_with("LIMIT ?", i64::from(self.limit))
            .append_with("OFFSET ?", i64::from(self.offset))
    }
}

/// Returns a pattern for `LIKE ... ESCAPE '!'` that finds `text` exactly as it is written.
fn like_containing(text: &str) -> String {
    let escaped = text
        .replace('!', "!!")
        .replace('%', "!%")
        .replace('_', "!_");
    format!("%{escaped}%")
}

/// Reads a column in which empty text stands for no name. A column that is part of a unique key
/// cannot use NULL for that.
fn optional_name(row: &mut Row, column: &str) -> Result<Option<String>, StoreError> {
    let name: String = row.get(column)?;
    Ok(if name.is_empty() { None } else { Some(name) })
}
