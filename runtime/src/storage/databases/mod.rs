//! The databases that plugins are granted. A run gets one transaction in each database, which the
//! caller commits or drops.

mod arrays;
mod columns;
mod pooler;
mod postgres;
mod sqlite;
mod sqlserver;
mod statement;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use statement::Statement;
pub use statement::{QueryResult, Value};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use crate::{
    config,
    config::{DatabaseUrl, Limits, Migration},
    model::{fingerprint, text},
};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const CREATE_MIGRATIONS_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS wharfage_migrations (name TEXT PRIMARY KEY, digest TEXT NOT NULL)";
const SELECT_APPLIED_MIGRATIONS: &str = "SELECT name, digest FROM wharfage_migrations";
const RECORD_MIGRATION: &str = "INSERT INTO wharfage_migrations VALUES ($1, $2)";
const HOLDS_THE_STORE: &str = "it holds the host's own store, which no plugin may reach";

/// Why a statement, a commit or a migration failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub kind: SqlErrorKind,
    /// The engine's own error code, if the error came from the engine.
    pub code: Option<String>,
    pub message: String,
}

/// The class of a [`SqlError`], which is the same for every engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SqlErrorKind {
    Denied,
    Invalid,
    Conflict,
    Unavailable,
    TimedOut,
    OverLimit,
    Other,
}

/// A database that plugins can be granted. It connects and migrates when it is first used.
pub struct Database {
    pub config: Arc<config::Database>,
    row_limit: usize,
    engine: Engine,
    /// There is one permit for each connection.
    permits: Arc<Semaphore>,
    prepared: OnceCell<()>,
    latest_error: Mutex<Option<String>>,
    commit_mode: CommitMode,
}

enum CommitMode {
    Real,
    /// A commit only sets the transaction aside, and the next session carries it on. It is rolled
    /// back when the database is dropped. Tests use this on a database whose data must not change.
    Never(Mutex<Option<State>>),
}

enum Engine {
    Sqlite(Arc<sqlite::Sqlite>),
    Postgres(postgres::Postgres),
    SqlServer(sqlserver::SqlServer),
}

/// One run's use of a database. Dropping it interrupts its statement and rolls back.
pub struct Session {
    database: Arc<Database>,
    timeout: Duration,
    state: State,
}

enum State {
    /// The session has a connection's permit, and has run no statement.
    Reserved(Option<OwnedSemaphorePermit>),
    Sqlite(sqlite::Transaction),
    Postgres(Box<postgres::Transaction>),
    SqlServer(Box<sqlserver::Transaction>),
    /// The transaction could not begin.
    Refused(SqlError),
    /// The transaction began, and has been rolled back.
    Lost(SqlError),
}

/// The failure of one statement.
struct StatementFailure {
    error: SqlError,
    /// Whether the failure has ended the transaction too.
    is_fatal: bool,
}

impl SqlError {
    fn new(kind: SqlErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            code: None,
            message: message.to_string(),
        }
    }

    /// Puts `what` before the message, to say where the error happened.
    fn within(self, what: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{what}: {}", text::shorten(&self.message, 2048)),
            ..self
        }
    }
}

impl Database {
    /// `previous` has the databases from before a reload. If one of them has the same SQLite file,
    /// the two share their permit, so that only one of them uses the file at a time.
    pub fn new(
        config: Arc<config::Database>,
        limits: &Limits,
        previous: &[Arc<Self>],
    ) -> Result<Arc<Self>, String> {
        Self::build(config, limits, previous, CommitMode::Real)
    }

    /// Returns a database on which each session sees the changes of the earlier ones, but no
    /// change is ever committed.
    pub fn never_committing(
        config: Arc<config::Database>,
        limits: &Limits,
    ) -> Result<Arc<Self>, String> {
        Self::build(config, limits, &[], CommitMode::Never(Mutex::default()))
    }

    fn build(
        config: Arc<config::Database>,
        limits: &Limits,
        previous: &[Arc<Self>],
        commit_mode: CommitMode,
    ) -> Result<Arc<Self>, String> {
        let engine = match &config.url {
            DatabaseUrl::Sqlite(path) => {
                Engine::Sqlite(sqlite::Sqlite::new(path, config.clone(), limits.rows))
            }
            DatabaseUrl::Postgres { url, tls } => {
                Engine::Postgres(postgres::Postgres::new(url, tls, config.connections)?)
            }
            DatabaseUrl::SqlServer { url, tls } => {
                let server = sqlserver::SqlServer::new(url, tls, config.connections, limits.rows);
                Engine::SqlServer(server?)
            }
        };
        let same_file = previous
            .iter()
            .find(|old| matches!(engine, Engine::Sqlite(_)) && old.config.url == config.url);
        let permits = match same_file {
            Some(old) => old.permits.clone(),
            None => Arc::new(Semaphore::new(config.pool_size())),
        };
        Ok(Arc::new(Self {
            config,
            row_limit: limits.rows,
            engine,
            permits,
            prepared: OnceCell::new(),
            latest_error: Mutex::default(),
            commit_mode,
        }))
    }

    /// Connects, and applies the migrations that are due, unless that has been done.
    pub async fn prepare(&self) -> Result<(), SqlError> {
        let _permit = if self.prepared.initialized() {
            None
        } else {
            self.permits.acquire().await.ok()
        };
        self.prepare_with_permit().await
    }

    async fn prepare_with_permit(&self) -> Result<(), SqlError> {
        if self.prepared.initialized() {
            return Ok(());
        }
        let migrated = self.prepared.get_or_try_init(|| self.migrate()).await;
        self.note_attempt(migrated.map(drop))
    }

    async fn migrate(&self) -> Result<(), SqlError> {
        match &self.engine {
            Engine::Sqlite(sqlite) => sqlite.migrate().await,
            Engine::Postgres(postgres) => postgres.migrate(&self.config).await,
            Engine::SqlServer(server) => Box::pin(server.migrate(&self.config)).await,
        }
    }

    /// Starts a session. It waits for a connection's permit and for the migrations now, so that
    /// neither wait counts against the run's `timeout`.
    pub async fn reserve(self: &Arc<Self>, timeout: Duration) -> Session {
        if let CommitMode::Never(set_aside) = &self.commit_mode
            && let Some(state) = set_aside.lock().take()
        {
            return Session {
                database: self.clone(),
                timeout,
                state,
            };
        }
        let permit = self.permits.clone().acquire_owned().await.ok();
        // A migration goes on even if this message stops waiting for it.
        let prepared = if self.prepared.initialized() {
            Ok(())
        } else {
            let database = self.clone();
            let preparing = tokio::spawn(async move { database.prepare_with_permit().await });
            preparing
                .await
                .unwrap_or_else(|error| Err(SqlError::new(SqlErrorKind::Other, error)))
        };
        let state = match prepared {
            Ok(()) => State::Reserved(permit),
            Err(error) => State::Refused(error),
        };
        Session {
            database: self.clone(),
            timeout,
            state,
        }
    }

    /// Why the latest attempt to connect or migrate failed, if it did.
    pub fn current_error(&self) -> Option<String> {
        self.latest_error.lock().clone()
    }

    /// Remembers how an attempt to connect, migrate or begin ended. Any error becomes
    /// [`SqlErrorKind::Unavailable`], because it is not the message's fault.
    fn note_attempt<T>(&self, begun: Result<T, SqlError>) -> Result<T, SqlError> {
        let begun = begun.map_err(|error| SqlError {
            kind: SqlErrorKind::Unavailable,
            ..error.within(format_args!("database {} is unavailable", self.config.name))
        });
        *self.latest_error.lock() = begun.as_ref().err().map(ToString::to_string);
        begun
    }
}

impl Session {
    /// The database's name in the configuration.
    pub fn name(&self) -> &str {
        &self.database.config.name
    }

    /// Whether there is anything to commit.
    pub fn has_begun(&self) -> bool {
        matches!(
            self.state,
            State::Sqlite(_) | State::Postgres(_) | State::SqlServer(_)
        )
    }

    /// What ended the transaction early, if anything did.
    pub fn lost(&self) -> Option<&SqlError> {
        if let State::Lost(error) = &self.state {
            Some(error)
        } else {
            None
        }
    }

    /// Runs a statement, and begins the transaction if this is the first. A statement that fails
    /// is undone and the transaction goes on, unless the engine has rolled all of it back.
    pub async fn run(
        &mut self,
        sql: String,
        params: Vec<Value>,
        wants_rows: bool,
    ) -> Result<QueryResult, SqlError> {
        let database = self.database.clone();
        let with_name =
            |error: SqlError| error.within(format_args!("database {}", database.config.name));
        let row_limit = wants_rows.then_some(database.row_limit);
        let statement = match database.engine {
            Engine::Sqlite(_) | Engine::Postgres(_) => {
                Statement::new(sql, params, row_limit, statement::FIRST_WORDS)
            }
            Engine::SqlServer(_) => sqlserver::statement(sql, params, row_limit),
        };
        let statement = statement.map_err(with_name)?;
        if let State::Reserved(permit) = &mut self.state {
            let begun = match &database.engine {
                Engine::Sqlite(sqlite) => sqlite.begin(permit.take()).await.map(State::Sqlite),
                Engine::Postgres(postgres) => postgres
                    .begin(permit.take(), self.timeout)
                    .await
                    .map(State::Postgres),
                Engine::SqlServer(server) => Box::pin(server.begin(permit.take(), self.timeout))
                    .await
                    .map(State::SqlServer),
            };
            self.state = database.note_attempt(begun).unwrap_or_else(State::Refused);
        }
        let answer = match &mut self.state {
            State::Sqlite(transaction) => transaction.run(statement).await,
            State::Postgres(transaction) => transaction.run(statement).await,
            State::SqlServer(transaction) => Box::pin(transaction.run(statement)).await,
            State::Refused(error) | State::Lost(error) => return Err(error.clone()),
            State::Reserved(_) => {
                return Err(with_name(SqlError::new(
                    SqlErrorKind::Other,
                    "the transaction did not begin",
                )));
            }
        };
        answer.map_err(|StatementFailure { error, is_fatal }| {
            let error = with_name(error);
            // A statement that was stopped for returning too much may already have changed rows.
            if is_fatal || error.kind == SqlErrorKind::OverLimit {
                self.state = State::Lost(error.clone());
            }
            error
        })
    }

    /// Commits the transaction, if one has begun. A transaction that was lost gives its error.
    pub async fn commit(self) -> Result<(), SqlError> {
        let Self {
            database, state, ..
        } = self;
        if let CommitMode::Never(set_aside) = &database.commit_mode {
            *set_aside.lock() = Some(state);
            return Ok(());
        }
        let commit = async {
            match state {
                State::Sqlite(transaction) => transaction.commit().await,
                State::Postgres(transaction) => transaction.commit().await,
                State::SqlServer(transaction) => Box::pin(transaction.commit()).await,
                State::Lost(error) => Err(error),
                State::Reserved(_) | State::Refused(_) => Ok(()),
            }
        };
        let committed = match tokio::time::timeout(COMMIT_TIMEOUT, commit).await {
            Ok(committed) => committed,
            Err(_) => {
                let why = format!("no answer within {}", text::duration(COMMIT_TIMEOUT));
                Err(SqlError::new(SqlErrorKind::TimedOut, why))
            }
        };
        committed.map_err(|error| error.within(format_args!("database {}", database.config.name)))
    }
}

/// Returns the migrations that `applied` lacks, each with its digest. `applied` has the digest of
/// each migration that has run, by name.
fn due_migrations(
    config: &config::Database,
    applied: HashMap<String, String>,
) -> Result<Vec<(&Migration, String)>, SqlError> {
    let mut due = Vec::new();
    for migration in config.migrations() {
        let digest = fingerprint(&[migration.script.as_bytes()]);
        match applied.get(&migration.name) {
            None => due.push((migration, digest)),
            Some(known) if *known == digest => {}
            Some(_) => {
                let why = "it has changed since it was applied; put it back, and make the change \
                           in a new file";
                return Err(migration_error(
                    migration,
                    SqlError::new(SqlErrorKind::Invalid, why),
                ));
            }
        }
    }
    Ok(due)
}

fn migration_error(migration: &Migration, error: impl Into<SqlError>) -> SqlError {
    error
        .into()
        .within(format_args!("migration {}", migration.name))
}
