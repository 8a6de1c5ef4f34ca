//! A SQL Server database that plugins are granted.
//!
//! Three things keep a plugin from ending the host's transaction unnoticed:
//!
//! 1. `tsql.rs` refuses a statement that has a word such as `COMMIT` anywhere in it.
//! 2. A stored procedure can still have that word. The host therefore begins its transaction
//!    twice, so that one `COMMIT` only lowers the nesting and commits nothing.
//! 3. After each statement, the host checks the nesting, and that it still holds a lock which
//!    belongs to its transaction. The lock shows up a transaction that was ended and begun again.
//!
//! A batch goes on after a procedure has ended the transaction. Implicit transactions are on, so
//! that its further writes are not committed one by one, and go with the closed connection.

mod pool;
mod tsql;
mod values;

use std::{collections::HashMap, time::Duration};

use deadpool::managed::PoolError;
use futures_util::TryStreamExt;
use pool::{Client, Connection, Pool};
use tiberius::{QueryItem, Row, ToSql};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    QueryResult, SELECT_APPLIED_MIGRATIONS, SqlError, SqlErrorKind, Statement, StatementFailure,
    Value, due_migrations, migration_error,
};
use crate::{
    config::{self, SqlServerUrl, TlsFiles},
    model::random_id,
};

/// The time allowed for a rollback.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The value of `@@TRANCOUNT` in the host's transaction.
const NESTING: i32 = 2;
/// The name of the only column of the result that the host adds to each statement.
const CHANGED_COLUMN: &str = "wharfage_changed";

const PREPARE_MIGRATIONS: &str = "
    DECLARE @result INT;
    EXEC @result = sp_getapplock 'wharfage_migrations', 'Exclusive', 'Transaction', -1;
    IF @result < 0 THROW 50000, 'the lock on the migrations was refused', 1;
    IF OBJECT_ID('wharfage_migrations') IS NULL CREATE TABLE wharfage_migrations
        (name NVARCHAR(255) NOT NULL PRIMARY KEY, digest NVARCHAR(64) NOT NULL)";
const RECORD_MIGRATION: &str = "INSERT INTO wharfage_migrations VALUES (@P1, @P2)";
const UNDO_STATEMENT: &str = "IF XACT_STATE() = 1 ROLLBACK TRANSACTION statement;";

/// The pool of connections to the database.
pub struct SqlServer {
    pool: Pool,
    row_limit: usize,
}

/// One run's transaction. Dropping it rolls it back. If the server may still be working, the
/// connection is closed instead, which is the one sure way to stop a statement.
pub struct Transaction {
    /// This is `None` once the transaction has been committed.
    connection: Option<Connection>,
    /// Whether the connection must not be used again if the transaction is dropped now.
    is_spoilt: bool,
    /// The name of the lock that shows that the transaction is still the host's.
    lock: String,
    permit: Option<OwnedSemaphorePermit>,
}

/// Checks a plugin's statement, and rewrites it for the driver.
pub fn statement(
    sql: String,
    params: Vec<Value>,
    row_limit: Option<usize>,
) -> Result<Statement, SqlError> {
    let mut statement = Statement::new(sql, params, row_limit, tsql::FIRST_WORDS)?;
    statement.sql = tsql::checked_statement(&statement.sql, &statement.params)?;
    Ok(statement)
}

impl SqlServer {
    pub fn new(
        url: &SqlServerUrl,
        files: &TlsFiles,
        connections: usize,
        row_limit: usize,
    ) -> Result<Self, String> {
        Ok(Self {
            pool: pool::pool(url, files, connections)?,
            row_limit,
        })
    }

    /// Connects, and applies the migrations that are due.
    pub async fn migrate(&self, config: &config::Database) -> Result<(), SqlError> {
        let mut transaction = self.open(None, "SET LOCK_TIMEOUT -1;").await?;
        if config.migrations().next().is_none() {
            return transaction.commit().await;
        }
        run_batch(transaction.client()?, PREPARE_MIGRATIONS).await?;
        let mut applied = HashMap::new();
        for row in run_batch(transaction.client()?, SELECT_APPLIED_MIGRATIONS).await? {
            let text =
                |column| Ok::<_, SqlError>(row.try_get::<&str, _>(column)?.unwrap_or_default());
            applied.insert(text(0)?.to_owned(), text(1)?.to_owned());
        }
        for (migration, digest) in due_migrations(config, applied)? {
            let applying = transaction.run_script(&migration.script);
            applying
                .await
                .map_err(|error| migration_error(migration, error))?;
            let client = transaction.client()?;
            client
                .execute(RECORD_MIGRATION, &[&migration.name, &digest])
                .await?;
        }
        // The connection stays spoilt, because a script may have changed its settings.
        run_batch(transaction.client()?, "COMMIT; COMMIT")
            .await
            .map(drop)
    }

    /// Begins a run's transaction.
    pub async fn begin(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        timeout: Duration,
    ) -> Result<Box<Transaction>, SqlError> {
        // The server gets a timeout of its own, in case it does not notice a closed connection.
        let lock_ms = (timeout + CLEANUP_TIMEOUT)
            .as_millis()
            .min(i32::MAX as u128);
        // The driver reads a whole value into memory, so the server cuts off one that is sure to be
        // over the limit on rows. Its text has two bytes for each character.
        let text_bytes = self.row_limit.saturating_mul(2).min(i32::MAX as usize);
        let settings = format!("SET LOCK_TIMEOUT {lock_ms}; SET TEXTSIZE {text_bytes};");
        self.open(permit, &settings).await.map(Box::new)
    }

    /// Takes connections from the pool until one is alive, and begins a transaction on it.
    async fn open(
        &self,
        mut permit: Option<OwnedSemaphorePermit>,
        settings: &str,
    ) -> Result<Transaction, SqlError> {
        loop {
            let connection = self.pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error,
                other => SqlError::new(SqlErrorKind::Unavailable, other),
            })?;
            let is_new = Connection::metrics(&connection).recycle_count == 0;
            let lock = format!("wharfage {}", random_id());
            let begin = format!(
                "{settings} SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF;
                 BEGIN TRANSACTION; BEGIN TRANSACTION; SET IMPLICIT_TRANSACTIONS ON;
                 EXEC sp_getapplock '{lock}', 'Exclusive', 'Transaction', 0;
                 SAVE TRANSACTION statement"
            );
            let mut transaction = Transaction {
                connection: Some(connection),
                is_spoilt: true,
                lock,
                permit,
            };
            match run_batch(transaction.client()?, &begin).await {
                Ok(_) => {
                    transaction.is_spoilt = false;
                    return Ok(transaction);
                }
                Err(error) if is_new => return Err(error),
                Err(_) => permit = transaction.permit.take(),
            }
        }
    }
}

impl Transaction {
    pub async fn run(&mut self, statement: Statement) -> Result<QueryResult, StatementFailure> {
        let fatal = |error| StatementFailure {
            error,
            is_fatal: true,
        };
        let answer = self.execute(statement).await;
        let undo = match &answer {
            Ok(_) => "",
            // The server may go on sending rows for ever, or the reply may be half read.
            Err(error) if error.code.is_none() && self.is_spoilt => return answer.map_err(fatal),
            Err(_) => UNDO_STATEMENT,
        };
        match (self.nesting_after(undo).await, answer) {
            (Ok(NESTING), answer) => {
                self.is_spoilt = false;
                answer.map_err(|error| StatementFailure {
                    error,
                    is_fatal: false,
                })
            }
            // Some errors, such as a deadlock or a failed conversion, roll everything back.
            (Ok(_), Err(error)) if !is_about_nesting(&error) => Err(fatal(error)),
            (Ok(_), _) => Err(fatal(SqlError::new(
                SqlErrorKind::Denied,
                "the statement ended the host's transaction, or left another one open; a \
                 procedure may commit only what it began, and roll back only to a savepoint",
            ))),
            (Err(check_error), answer) => Err(fatal(SqlError {
                kind: check_error.kind,
                ..answer.err().unwrap_or(check_error)
            })),
        }
    }

    pub async fn commit(mut self) -> Result<(), SqlError> {
        run_batch(self.client()?, "COMMIT; COMMIT").await?;
        self.connection = None;
        Ok(())
    }

    async fn execute(&mut self, statement: Statement) -> Result<QueryResult, SqlError> {
        let only_reads = statement.only_reads();
        let sql = statement.sql;
        let parameters = values::parameters(statement.params)?;
        let parameters: Vec<_> = parameters.iter().map(|one| one as &dyn ToSql).collect();
        // The driver gives either the rows or the count, so the count is asked for as a row.
        let sql = format!("{sql}\n;SELECT CAST(@@ROWCOUNT AS BIGINT) AS {CHANGED_COLUMN}");
        let mut items = self.client()?.query(sql, &parameters).await?;

        let mut answer = QueryResult::default();
        let mut is_count = false;
        while let Some(item) = items.try_next().await? {
            match item {
                QueryItem::Metadata(result) => {
                    let columns = result.columns().iter();
                    let names: Vec<_> = columns.map(|column| column.name().to_owned()).collect();
                    is_count = names == [CHANGED_COLUMN];
                    if !is_count && result.result_index() == 0 {
                        answer = QueryResult::new(names);
                    }
                }
                QueryItem::Row(row) if is_count && !only_reads => {
                    let changed = row.try_get::<i64, _>(0)?.unwrap_or(0);
                    answer.changed = changed.unsigned_abs();
                }
                QueryItem::Row(row) if !is_count && row.result_index() == 0 => {
                    if let Some(limit) = statement.row_limit {
                        answer.add(limit, row.into_iter().map(values::from_column_data))?;
                    }
                }
                QueryItem::Row(_) => {}
            }
        }
        Ok(answer)
    }

    /// Runs a migration's batches. A script may begin and commit transactions of its own, which
    /// only nest inside the host's.
    async fn run_script(&mut self, script: &str) -> Result<(), SqlError> {
        let mut nesting = NESTING;
        for (line, batch) in tsql::batches(script)? {
            let ran = run_batch(self.client()?, &batch).await;
            ran.map_err(|error| error.within(format_args!("the batch from line {line}")))?;
            nesting = self.nesting_after("").await?;
            if nesting < NESTING {
                break;
            }
        }
        if nesting != NESTING {
            let why = "it has a USE, a ROLLBACK, or a BEGIN TRANSACTION and COMMIT that do not \
                       pair up: the host has one transaction for all migrations";
            return Err(SqlError::new(SqlErrorKind::Invalid, why));
        }
        Ok(())
    }

    /// Runs `first`, and sets the savepoint for the next statement. Returns how deeply the host's
    /// transaction is nested, or 0 if it is over or can no longer be committed.
    async fn nesting_after(&mut self, first: &str) -> Result<i32, SqlError> {
        let lock = &self.lock;
        let check = format!(
            "{first} DECLARE @nesting INT = 0;
             IF XACT_STATE() = 1 BEGIN
                 IF APPLOCK_MODE('public', '{lock}', 'Transaction') = 'Exclusive'
                     SET @nesting = @@TRANCOUNT;
                 SAVE TRANSACTION statement;
             END;
             SELECT @nesting"
        );
        match run_batch(self.client()?, &check).await {
            Ok(rows) => Ok(rows
                .first()
                .and_then(|row| row.try_get(0).ok()?)
                .unwrap_or(0)),
            Err(error) if error.kind == SqlErrorKind::Unavailable => Err(error),
            // The savepoint is gone, so this is another transaction.
            Err(_) => Ok(0),
        }
    }

    /// Returns the connection, and notes that the server may now be working.
    fn client(&mut self) -> Result<&mut Client, SqlError> {
        self.is_spoilt = true;
        let connection = self.connection.as_deref_mut();
        connection.ok_or_else(|| SqlError::new(SqlErrorKind::Other, "the transaction is over"))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else {
            return;
        };
        if self.is_spoilt {
            return drop(Connection::take(connection));
        }
        let permit = self.permit.take();
        tokio::spawn(async move {
            let rollback = run_batch(&mut connection, "ROLLBACK");
            match tokio::time::timeout(CLEANUP_TIMEOUT, rollback).await {
                Ok(Ok(_)) => drop(connection),
                _ => drop(Connection::take(connection)),
            }
            drop(permit);
        });
    }
}

/// Runs a batch to its end, and returns the rows of its first result.
async fn run_batch(client: &mut Client, batch: &str) -> Result<Vec<Row>, SqlError> {
    Ok(client
        .simple_query(batch)
        .await?
        .into_first_result()
        .await?)
}

/// Error 266 says that a procedure left the nesting of transactions changed.
fn is_about_nesting(error: &SqlError) -> bool {
    error.code.as_deref() == Some("266")
}
