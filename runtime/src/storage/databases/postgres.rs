//! A PostgreSQL database that plugins are granted. Each connection is reset between runs.
//!
//! A prepared statement never outlives its transaction, so that a pooler in transaction mode works.

use std::{pin::pin, sync::Arc, time::Duration};

use deadpool_postgres::{Object, Pool, RecyclingMethod};
use futures_util::TryStreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::{SimpleQueryMessage, error::SqlState, types::Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    CREATE_MIGRATIONS_TABLE, HOLDS_THE_STORE, QueryResult, RECORD_MIGRATION,
    SELECT_APPLIED_MIGRATIONS, SqlError, SqlErrorKind, Statement, StatementFailure, columns,
    due_migrations, migration_error, pooler::PoolerWatch,
};
use crate::{
    config,
    config::{PostgresUrl, TlsFiles},
    model::text,
    storage::driver::{pool::pool, postgres::MIGRATION_LOCK},
};

/// Behind a pooler, another host may have left a statement of the same name in the server process.
const MAX_PREPARE_ATTEMPTS: usize = 16;
/// The time allowed for a rollback, or for a request to cancel.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
const RENEW_SAVEPOINT: &str = "RELEASE statement; SAVEPOINT statement";
const UNDO_STATEMENT: &str = "ROLLBACK TO statement";
const CAN_REACH_THE_STORE: &str = "SELECT 1 FROM pg_class WHERE relname = 'wharfage_schema' \
                                   AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE')";

/// Keeps a migration's script from committing. A commit reads a held cursor to its end, and reading
/// this cursor is an error. So while it is open, a `COMMIT` fails and undoes the whole transaction.
const FORBID_COMMIT: &str = "DECLARE wharfage_no_commit CURSOR WITH HOLD \
                             FOR SELECT ('wharfage_no_commit' || random())::int";
/// Without these settings, the locks of a host that has lost its power would last for hours.
const KEEPALIVE: &str = "SET LOCAL tcp_keepalives_idle = 30; \
                         SET LOCAL tcp_keepalives_interval = 10; \
                         SET LOCAL tcp_keepalives_count = 3";

/// The pool of connections to the database.
pub struct Postgres {
    pool: Pool,
    watch: Arc<PoolerWatch>,
    tls: MakeRustlsConnect,
}

/// One run's transaction. Each statement starts from a fresh savepoint, because an error would
/// otherwise abort the whole transaction. Dropping it cancels its statement and rolls it back.
pub struct Transaction {
    /// This is `None` once the transaction has been committed.
    client: Option<Object>,
    /// Whether the server may still be working on something.
    is_busy: bool,
    /// Whether the last statement succeeded, so that the next one needs a new savepoint. That is
    /// left until then, because a commit needs none.
    is_savepoint_stale: bool,
    /// The latest statement. Dropping it sends a request to close it, which is put off so that it
    /// shares a write with the next request.
    prepared: Option<tokio_postgres::Statement>,
    /// The id of the server process that runs the transaction.
    process: String,
    watch: Arc<PoolerWatch>,
    tls: MakeRustlsConnect,
    permit: Option<OwnedSemaphorePermit>,
}

impl Postgres {
    pub fn new(url: &PostgresUrl, files: &TlsFiles, connections: usize) -> Result<Self, String> {
        let (pool, tls) = pool(url, files, connections, RecyclingMethod::Fast)?;
        Ok(Self {
            pool,
            tls,
            watch: Arc::default(),
        })
    }

    /// Refuses a database that can reach the store, and applies the migrations that are due.
    pub async fn migrate(&self, config: &config::Database) -> Result<(), SqlError> {
        let mut transaction = self
            .open(None, "BEGIN; SET LOCAL client_min_messages = warning")
            .await?;
        let client = transaction.client()?;
        if !client
            .query_typed(CAN_REACH_THE_STORE, &[])
            .await?
            .is_empty()
        {
            return Err(SqlError::new(SqlErrorKind::Denied, HOLDS_THE_STORE));
        }
        if config.migrations().next().is_some() {
            client
                .batch_execute(&format!(
                    "{MIGRATION_LOCK}; {CREATE_MIGRATIONS_TABLE}; {KEEPALIVE}; {FORBID_COMMIT}"
                ))
                .await?;
            let applied = client
                .query_typed(SELECT_APPLIED_MIGRATIONS, &[])
                .await?
                .into_iter()
                .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
            for (migration, digest) in
                due_migrations(config, applied.collect::<Result<_, SqlError>>()?)?
            {
                let explain = |mut error: SqlError| {
                    if error.message.contains("wharfage_no_commit") {
                        error.message =
                            "take out its BEGIN and COMMIT: the host has one transaction for all"
                                .to_owned();
                    }
                    migration_error(migration, error)
                };
                client
                    .batch_execute(&migration.script)
                    .await
                    .map_err(|error| explain(error.into()))?;
                // A script that pg_dump wrote empties the search path.
                client.batch_execute("RESET search_path").await?;
                client
                    .execute_typed(
                        RECORD_MIGRATION,
                        &[(&migration.name, Type::TEXT), (&digest, Type::TEXT)],
                    )
                    .await?;
            }
            client.batch_execute("CLOSE wharfage_no_commit").await?;
        }
        transaction.commit().await
    }

    /// Begins a run's transaction. The server gets a timeout of its own, in case a request to
    /// cancel does not reach it.
    pub async fn begin(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        timeout: Duration,
    ) -> Result<Box<Transaction>, SqlError> {
        let ms = (timeout + CLEANUP_TIMEOUT)
            .as_millis()
            .min(i32::MAX as u128);
        let begin =
            format!("BEGIN; SET LOCAL statement_timeout = {ms}; {KEEPALIVE}; SAVEPOINT statement");
        self.open(permit, &begin).await.map(Box::new)
    }

    /// Takes connections from the pool until one is usable, and runs the script `begin` on it.
    async fn open(
        &self,
        mut permit: Option<OwnedSemaphorePermit>,
        begin: &str,
    ) -> Result<Transaction, SqlError> {
        loop {
            let client =
                self.pool.get().await.map_err(|error| {
                    SqlError::new(SqlErrorKind::Unavailable, text::causes(&error))
                })?;
            let mut transaction = Transaction {
                client: Some(client),
                is_busy: true,
                is_savepoint_stale: false,
                prepared: None,
                process: String::new(),
                watch: self.watch.clone(),
                tls: self.tls.clone(),
                permit,
            };
            let client = transaction.client()?;
            if let Some(process) = self.begin_on(client, begin).await? {
                let is_usable = self.watch.is_usable(client, &process);
                transaction.process = process;
                transaction.is_busy = false;
                if is_usable {
                    return Ok(transaction);
                }
            } else if let Some(client) = transaction.client.take() {
                // It is closed at once, so that it is never open beside its replacement.
                self.watch.remove(client);
            }
            permit = transaction.permit.take();
        }
    }

    /// Runs the script `begin`, and returns the id of the server process.
    ///
    /// A connection that has been used before is reset in the same exchange. If that fails, the
    /// connection has probably died while it was idle, and this returns `None`.
    async fn begin_on(&self, client: &Object, begin: &str) -> Result<Option<String>, SqlError> {
        let begin = format!("{begin}; SELECT pg_backend_pid()");
        let replies = if Object::metrics(client).recycle_count == 0 {
            client.simple_query(&begin).await?
        } else {
            // The reset is committed first, so that no earlier run's default applies to `begin`.
            let reset = RecyclingMethod::Clean.query().unwrap_or_default();
            let script = format!("BEGIN; {reset} COMMIT; {begin}");
            let limit = self.pool.timeouts().recycle.unwrap_or(CLEANUP_TIMEOUT);
            let replies = match tokio::time::timeout(limit, client.simple_query(&script)).await {
                Ok(replies) => replies.map_err(|error| text::causes(&error)),
                Err(_) => Err(format!("no answer within {}", text::duration(limit))),
            };
            match replies {
                Ok(replies) => replies,
                Err(error) => {
                    tracing::warn!(error, "an idle connection to a database is replaced");
                    return Ok(None);
                }
            }
        };
        let process = replies.iter().rev().find_map(|reply| match reply {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        Ok(Some(process.unwrap_or_default().to_owned()))
    }
}

impl Transaction {
    pub async fn run(&mut self, statement: Statement) -> Result<QueryResult, StatementFailure> {
        let fatal = |error| StatementFailure {
            error,
            is_fatal: true,
        };
        let lost = |error| {
            fatal(SqlError {
                kind: SqlErrorKind::Unavailable,
                ..error
            })
        };
        if std::mem::take(&mut self.is_savepoint_stale) {
            let renew = self.client().map_err(fatal)?.batch_execute(RENEW_SAVEPOINT);
            renew.await.map_err(|error| lost(error.into()))?;
        }
        let error = match self.execute(&statement).await {
            Ok(answer) => {
                self.is_savepoint_stale = true;
                self.is_busy = false;
                return Ok(answer);
            }
            // The server may go on sending rows for ever.
            Err(error) if error.kind == SqlErrorKind::OverLimit => return Err(fatal(error)),
            Err(error) => error,
        };
        let undo = self.client().map_err(fatal)?.batch_execute(UNDO_STATEMENT);
        if undo.await.is_err() {
            return Err(lost(error));
        }
        self.is_busy = false;
        Err(StatementFailure {
            error,
            is_fatal: false,
        })
    }

    pub async fn commit(mut self) -> Result<(), SqlError> {
        let watch = self.watch.clone();
        let client = self.client()?;
        let must_close = watch.must_close(client);
        client
            .batch_execute(if must_close {
                "DEALLOCATE ALL; COMMIT"
            } else {
                "COMMIT"
            })
            .await?;
        if let Some(client) = self.client.take().filter(|_| must_close) {
            watch.remove(client);
        }
        Ok(())
    }

    /// This uses the extended protocol, which takes only one statement. So no second statement can
    /// follow the statement whose keyword was checked.
    async fn execute(&mut self, statement: &Statement) -> Result<QueryResult, SqlError> {
        let watch = self.watch.clone();
        let process = self.process.clone();
        let client = self.client()?;
        let prepared = prepare(client, &statement.sql).await?;
        watch.note_prepared(client, &process, &prepared);
        let mut answer = QueryResult::new(
            prepared
                .columns()
                .iter()
                .map(|column| column.name().to_owned())
                .collect(),
        );
        let mut rows = pin!(client.query_raw(&prepared, &statement.params).await?);
        while let Some(row) = rows.try_next().await? {
            if let Some(limit) = statement.row_limit {
                answer.add(
                    limit,
                    (0..row.len()).map(|column| columns::read(&row, column)),
                )?;
            }
        }
        answer.changed = rows
            .rows_affected()
            .filter(|_| !statement.only_reads())
            .unwrap_or(0);
        self.prepared = Some(prepared);
        Ok(answer)
    }

    /// Returns the connection, and notes that the server may now be working.
    fn client(&mut self) -> Result<&Object, SqlError> {
        self.is_busy = true;
        self.prepared = None;
        self.client
            .as_ref()
            .ok_or_else(|| SqlError::new(SqlErrorKind::Other, "the transaction is over"))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.prepared = None;
        let Some(client) = self.client.take() else {
            return;
        };
        let is_busy = self.is_busy;
        let tls = self.tls.clone();
        let permit = self.permit.take();
        let watch = self.watch.clone();
        tokio::spawn(async move {
            let must_close = watch.must_close(&client);
            let script = if must_close {
                "ROLLBACK; DEALLOCATE ALL"
            } else {
                "ROLLBACK"
            };
            let rollback =
                async || tokio::time::timeout(CLEANUP_TIMEOUT, client.batch_execute(script)).await;
            if is_busy || !matches!(rollback().await, Ok(Ok(()))) {
                // A pooler passes a request to cancel on only while the connection is open.
                let client = watch.remove(client);
                let _ =
                    tokio::time::timeout(CLEANUP_TIMEOUT, client.cancel_token().cancel_query(tls))
                        .await;
            } else if must_close {
                watch.remove(client);
            } else {
                drop(client);
            }
            drop(permit);
        });
    }
}

/// Prepares a statement, and tries again if its name is taken. The driver gives each attempt a new
/// name, and closes the statement when it is dropped.
async fn prepare(
    client: &Object,
    sql: &str,
) -> Result<tokio_postgres::Statement, tokio_postgres::Error> {
    for _ in 1..MAX_PREPARE_ATTEMPTS {
        match client.prepare(sql).await {
            Err(error) if error.code() == Some(&SqlState::DUPLICATE_PSTATEMENT) => {
                client.batch_execute(UNDO_STATEMENT).await?;
            }
            prepared => return prepared,
        }
    }
    client.prepare(sql).await
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(server_error) = error.as_db_error() else {
            let is_io =
                std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
            return Self::new(
                if error.is_closed() || is_io {
                    SqlErrorKind::Unavailable
                } else {
                    SqlErrorKind::Invalid
                },
                text::causes(&error),
            );
        };
        let code = server_error.code().code();
        // The first two characters of a SQLSTATE are its class. Class 23 is a broken constraint, 08
        // and 57 are a lost connection or a shutdown, and the last list has mistakes in the
        // statement.
        let kind = match (code, code.get(..2).unwrap_or_default()) {
            ("42501", _) => SqlErrorKind::Denied,
            ("57014", _) => SqlErrorKind::TimedOut,
            (_, "23") => SqlErrorKind::Conflict,
            ("53300" | "26000" | "42P05", _) | (_, "08" | "57") => SqlErrorKind::Unavailable,
            (_, "0A" | "21" | "22" | "2D" | "42" | "54" | "P0") => SqlErrorKind::Invalid,
            _ => SqlErrorKind::Other,
        };
        let message = server_error
            .detail()
            .map_or(server_error.message().to_owned(), |detail| {
                format!("{}: {detail}", server_error.message())
            });
        Self {
            kind,
            code: Some(code.to_owned()),
            message,
        }
    }
}
