//! SQLite and PostgreSQL behind one small interface. A statement is written once for both, with
//! parameters `$1`, `$2`, and so on.
//!
//! There are two sets of connections. [`Db::query`] and [`Db::execute`] use the main set, on which
//! tasks depend. [`Db::read`] uses the read connections, which are for statements that may be slow.

mod error;
mod health;
pub(super) mod pool;
pub(super) mod postgres;
mod postgres_readers;
mod rows;
mod schema;
pub(super) mod sqlite;
mod sqlite_checkpoints;
mod sqlite_readers;
mod statement;

use std::{sync::Arc, time::Duration};

use error::AnyError;
pub use error::DbError;
use health::Health;
use rows::Cell;
pub use rows::{Row, Rows};
use schema::Schema;
pub use schema::{Migration, Migrations};
pub(crate) use statement::sql;
pub use statement::{Param, Statement};
use tokio::sync::Semaphore;

use crate::{config::DatabaseUrl, model::text};

/// The limit on one call, including its wait for a connection.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many calls of [`Db::read`] can run at once. Further calls wait.
pub const READ_CONNECTIONS: usize = 4;
/// How many of those calls can be [searches](Statement::search).
pub const MAX_SEARCHES: usize = READ_CONNECTIONS - 1;

/// The store's database. It connects and migrates when it is first used, and again after a failure.
pub struct Db {
    engine: Engine,
    health: Health,
    schema: Arc<Schema>,
    searches: Semaphore,
    /// The statements given to [`Db::read`], so that a test can check their plans.
    #[cfg(test)]
    pub reads: parking_lot::Mutex<Vec<Statement>>,
}

enum Engine {
    Sqlite(sqlite::Sqlite),
    Postgres(Box<postgres::Postgres>),
}

impl Db {
    pub fn new(url: &DatabaseUrl, migrations: Migrations) -> Result<Self, DbError> {
        let schema = Arc::new(Schema::new(migrations));
        let engine = match url {
            DatabaseUrl::Sqlite(path) => {
                Engine::Sqlite(sqlite::Sqlite::new(path.clone(), schema.clone()))
            }
            DatabaseUrl::Postgres { url, tls } => {
                let db = postgres::Postgres::new(url, tls, schema.clone())
                    .map_err(DbError::unavailable)?;
                Engine::Postgres(Box::new(db))
            }
            DatabaseUrl::SqlServer { .. } => {
                return Err(DbError::unavailable("the store cannot be on SQL Server"));
            }
        };
        Ok(Self {
            engine,
            health: Health::default(),
            schema,
            searches: Semaphore::new(MAX_SEARCHES),
            #[cfg(test)]
            reads: parking_lot::Mutex::default(),
        })
    }

    /// Says what is wrong with the database even though its latest statement succeeded.
    pub fn lingering_problem(&self) -> Option<String> {
        if let Some(error) = self.health.recent_disk_failure() {
            return Some(format!(
                "some writes have failed in the last minute: {}",
                error.message()
            ));
        }
        let lost_at = self.schema.lost_at()?;
        Some(format!(
            "the store was deleted or emptied, and began again at {}. Its trackers, keys, pauses, \
             releases and audit log are gone, so tasks that were done can run again. Restore a \
             backup or accept the loss, and restart the host",
            text::time(lost_at)
        ))
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.engine, Engine::Sqlite(_))
    }

    /// Runs a quick query on a main connection. A failure marks the database as down.
    pub async fn query(&self, statement: Statement) -> Result<Rows, DbError> {
        match &self.engine {
            Engine::Sqlite(db) => self.health.guard(db.query(statement)).await,
            Engine::Postgres(db) => self.health.guard(db.query(statement)).await,
        }
    }

    /// Runs the statements in one transaction, and returns how many rows they changed. A failure
    /// marks the database as down.
    pub async fn execute(
        &self,
        statements: impl IntoIterator<Item = Statement>,
    ) -> Result<u64, DbError> {
        let statements: Vec<_> = statements.into_iter().collect();
        if statements.is_empty() {
            return Ok(0);
        }
        match &self.engine {
            Engine::Sqlite(db) => self.health.guard(db.execute(statements)).await,
            Engine::Postgres(db) => self.health.guard(db.execute(statements)).await,
        }
    }

    /// Runs a query that may be slow on a read connection. It sees every write that has returned.
    ///
    /// Dropping the future interrupts the statement, and so does the timeout. The statement's
    /// failure does not mark the database as down.
    pub async fn read(&self, statement: Statement) -> Result<Rows, DbError> {
        #[cfg(test)]
        self.reads.lock().push(statement.clone());
        // The box keeps this large future out of the futures of the many callers.
        Box::pin(self.read_within(statement, TIMEOUT)).await
    }

    /// Does what [`Db::read`] does, with another timeout.
    pub async fn read_within(
        &self,
        statement: Statement,
        timeout: Duration,
    ) -> Result<Rows, DbError> {
        // Only a main connection opens and migrates the database, or finds that it is back.
        if !self.is_ready_for_reads().await {
            self.query(sql!("SELECT 1")).await?;
        }
        let read = async {
            let _permit = if statement.is_search {
                self.searches.acquire().await.ok()
            } else {
                None
            };
            match &self.engine {
                Engine::Sqlite(db) => db.read(statement).await,
                Engine::Postgres(db) => db.read(statement, timeout).await,
            }
        };
        let result = tokio::time::timeout(timeout, read)
            .await
            .unwrap_or_else(|_| Err(DbError::slow_listing(timeout)));
        if let Err(error) = &result {
            self.health.note_if_disk_failure(error);
            tracing::warn!(error = error.message(), "a listing of the store failed");
        }
        result
    }

    /// Copies SQLite's write-ahead log into the database's own file. A failure loses nothing,
    /// because the log is read when the file is next opened.
    pub async fn checkpoint(&self) {
        if let Engine::Sqlite(db) = &self.engine
            && !self.health.is_down()
        {
            let _ = self.health.guard(db.checkpoint()).await;
        }
    }

    async fn is_ready_for_reads(&self) -> bool {
        if self.health.is_down() {
            return false;
        }
        match &self.engine {
            Engine::Sqlite(db) => db.readers.are_usable().await,
            Engine::Postgres(db) => db.is_migrated(),
        }
    }

    /// Counts the statements that are running on SQLite's read connections.
    #[cfg(test)]
    pub fn running_sqlite_reads(&self) -> usize {
        match &self.engine {
            Engine::Sqlite(db) => db.readers.running(),
            Engine::Postgres(_) => 0,
        }
    }
}
