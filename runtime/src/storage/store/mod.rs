//! The host's own tables. Losing them loses no message.

mod audit;
mod entry;
mod filter;
mod groups;
mod holds;
mod keys;
mod letters;
mod marks;
mod recorder;
mod redrives;
mod releases;
#[cfg(test)]
mod tests;
mod trackers;

pub use audit::Change;
pub use entry::Entry;
pub use filter::Filter;
pub use groups::Group;
pub use holds::{OpenBreaker, Pause};
pub use keys::{KeyWrites, Scope, Stored};
pub use letters::{Listed, Order, Outline};
pub use recorder::Recorder;
pub use redrives::{Counts, Fate, JobState, Redrive};
pub use releases::{Basis, CanaryRuns, FILE, Release, Runs, Version};
pub use trackers::{Claim, Lease, Report, State, Tracker, TrackerFilter};

pub use super::driver::DbError as StoreError;
use super::driver::{Db, Migration, Migrations, Statement};
use crate::config::DatabaseUrl;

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
];

pub struct Store {
    db: Db,
}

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

    /// Fails unless the store can be written to, has room, and has kept what it held.
    pub async fn check(&self) -> Result<(), String> {
        self.set_marks(["health".to_owned()], crate::model::now_ms())
            .await
            .map_err(|error| error.to_string())?;
        self.db.lasting_trouble().map_or(Ok(()), Err)
    }
}

impl Page {
    pub const fn first(limit: u32) -> Self {
        Self { limit, offset: 0 }
    }

    fn of(self, statement: Statement) -> Statement {
        statement
            .and("LIMIT ?", Some(i64::from(self.limit)))
            .and("OFFSET ?", Some(i64::from(self.offset)))
    }
}

/// A `LIKE` pattern that finds `text` as it is written, with `ESCAPE '!'`.
fn containing(text: &str) -> String {
    format!(
        "%{}%",
        text.replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_")
    )
}
