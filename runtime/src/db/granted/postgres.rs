//! A granted PostgreSQL database, through a pool whose connections are reset between runs.

use std::{pin::pin, time::Duration};

use deadpool_postgres::{Object, Pool, RecyclingMethod};
use futures_util::TryStreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    APPLIED, Answer, Failed, IS_THE_STORE, Kind, MIGRATIONS_TABLE, RECORD, SqlError, Statement, columns, due,
    of_migration,
};
use crate::{
    config::{self, Secret},
    db::postgres::{MIGRATION_LOCK, pool},
    message::text,
};

const CACHED_STATEMENTS: usize = 256;
/// For a rollback, or a request to cancel.
const PATIENCE: Duration = Duration::from_secs(5);
const CAN_REACH_THE_STORE: &str = "SELECT 1 FROM pg_class WHERE relname = 'wharfage_schema' \
                                   AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE')";

/// A commit reads a held cursor to its end, so while this one is open a script's own `COMMIT` fails and undoes it all.
const NO_COMMIT: &str =
    "DECLARE wharfage_no_commit CURSOR WITH HOLD FOR SELECT ('wharfage_no_commit' || random())::int";
/// Or the locks of a host that has lost its power would last for hours.
const KEEPALIVE: &str =
    "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3";
/// Among other things, a prepared statement whose columns have changed.
const STALE_PLAN: &str = "0A000";

pub struct Postgres {
    pool: Pool,
    tls: MakeRustlsConnect,
}

/// Between statements it stands on a fresh savepoint, since any error would otherwise abort all of it.
pub struct Transaction {
    /// `None` once it has been committed.
    client: Option<Object>,
    /// Whether the server may still be working on something.
    is_busy: bool,
    tls: MakeRustlsConnect,
    permit: Option<OwnedSemaphorePermit>,
}

impl Postgres {
    pub fn new(url: &Secret, ca: Option<&str>, connections: usize) -> Result<Self, String> {
        pool(url, ca, connections, RecyclingMethod::Clean).map(|(pool, tls)| Self { pool, tls })
    }

    pub async fn migrate(&self, config: &config::Database) -> Result<(), SqlError> {
        let mut transaction = self.open(None, "BEGIN; SET LOCAL client_min_messages = warning").await?;
        let client = transaction.client()?;
        if !client.query(CAN_REACH_THE_STORE, &[]).await?.is_empty() {
            return Err(SqlError::new(Kind::Denied, IS_THE_STORE));
        }
        if config.migrations().next().is_some() {
            client.batch_execute(&format!("{MIGRATION_LOCK}; {MIGRATIONS_TABLE}; {KEEPALIVE}; {NO_COMMIT}")).await?;
            let applied =
                client.query(APPLIED, &[]).await?.into_iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
            for (migration, digest) in due(config, applied.collect::<Result<_, SqlError>>()?)? {
                let explain = |mut error: SqlError| {
                    if error.message.contains("wharfage_no_commit") {
                        error.message =
                            "take out its BEGIN and COMMIT: the host has one transaction for all".to_owned();
                    }
                    of_migration(migration, error)
                };
                client.batch_execute(&migration.script).await.map_err(|error| explain(error.into()))?;
                // What pg_dump writes empties it.
                client.batch_execute("RESET search_path").await?;
                client.execute(RECORD, &[&migration.name, &digest]).await?;
            }
            client.batch_execute("CLOSE wharfage_no_commit").await?;
        }
        transaction.commit().await
    }

    /// The server's own timeout is for when the request to cancel does not reach it.
    pub async fn begin(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        timeout: Duration,
    ) -> Result<Box<Transaction>, SqlError> {
        let ms = (timeout + PATIENCE).as_millis().min(i32::MAX as u128);
        self.open(permit, &format!("BEGIN; SET LOCAL statement_timeout = {ms}; {KEEPALIVE}; SAVEPOINT statement"))
            .await
            .map(Box::new)
    }

    async fn open(&self, permit: Option<OwnedSemaphorePermit>, begin: &str) -> Result<Transaction, SqlError> {
        let client = self.pool.get().await.map_err(|error| SqlError::new(Kind::Unavailable, text::causes(&error)))?;
        let mut transaction = Transaction { client: Some(client), is_busy: true, tls: self.tls.clone(), permit };
        transaction.client()?.batch_execute(begin).await?;
        transaction.is_busy = false;
        Ok(transaction)
    }
}

impl Transaction {
    pub async fn run(&mut self, statement: Statement) -> Result<Answer, Failed> {
        let fatal = |error| Failed { error, is_fatal: true };
        let client = self.client().map_err(fatal)?;
        let mut answer = run(client, &statement).await;
        if answer.as_ref().is_err_and(|error| error.code.as_deref() == Some(STALE_PLAN))
            && client.batch_execute("ROLLBACK TO statement").await.is_ok()
        {
            client.statement_cache.clear();
            answer = run(client, &statement).await;
        }
        let next = match &answer {
            Ok(_) => "RELEASE statement; SAVEPOINT statement",
            // The server may go on sending rows for ever.
            Err(error) if error.kind == Kind::OverLimit => return answer.map_err(fatal),
            Err(_) => {
                // Its plan may be from before a migration.
                client.statement_cache.remove(&statement.sql, &[]);
                "ROLLBACK TO statement"
            }
        };
        if let Err(error) = client.batch_execute(next).await {
            return Err(fatal(SqlError { kind: Kind::Unavailable, ..answer.err().unwrap_or_else(|| error.into()) }));
        }
        self.is_busy = false;
        answer.map_err(|error| Failed { error, is_fatal: false })
    }

    pub async fn commit(mut self) -> Result<(), SqlError> {
        self.client()?.batch_execute("COMMIT").await?;
        self.client = None;
        Ok(())
    }

    fn client(&mut self) -> Result<&Object, SqlError> {
        self.is_busy = true;
        self.client.as_ref().ok_or_else(|| SqlError::new(Kind::Other, "the transaction is over"))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else { return };
        let (is_busy, tls, permit) = (self.is_busy, self.tls.clone(), self.permit.take());
        tokio::spawn(async move {
            let rollback = async || tokio::time::timeout(PATIENCE, client.batch_execute("ROLLBACK")).await;
            if is_busy || !matches!(rollback().await, Ok(Ok(()))) {
                let cancel = Object::take(client).cancel_token();
                let _ = tokio::time::timeout(PATIENCE, cancel.cancel_query(tls)).await;
            } else {
                drop(client);
            }
            drop(permit);
        });
    }
}

/// The extended protocol takes one statement, so nothing can follow the keyword that was checked.
async fn run(client: &Object, statement: &Statement) -> Result<Answer, SqlError> {
    if client.statement_cache.size() >= CACHED_STATEMENTS {
        client.statement_cache.clear();
    }
    let prepared = client.prepare_cached(&statement.sql).await?;
    let mut answer = Answer::new(prepared.columns().iter().map(|column| column.name().to_owned()).collect());
    let mut rows = pin!(client.query_raw(&prepared, &statement.params).await?);
    while let Some(row) = rows.try_next().await? {
        if let Some(limit) = statement.row_limit {
            answer.add(limit, (0..row.len()).map(|column| columns::read(&row, column)))?;
        }
    }
    answer.changed = rows.rows_affected().filter(|_| !statement.only_reads()).unwrap_or(0);
    Ok(answer)
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(told) = error.as_db_error() else {
            let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
            return Self::new(
                if error.is_closed() || is_io { Kind::Unavailable } else { Kind::Invalid },
                text::causes(&error),
            );
        };
        let code = told.code().code();
        let kind = match (code, code.get(..2).unwrap_or_default()) {
            ("42501", _) => Kind::Denied,
            ("57014", _) => Kind::TimedOut,
            (_, "23") => Kind::Conflict,
            ("53300", _) | (_, "08" | "57") => Kind::Unavailable,
            (_, "0A" | "21" | "22" | "2D" | "42" | "54" | "P0") => Kind::Invalid,
            _ => Kind::Other,
        };
        let message = told.detail().map_or(told.message().to_owned(), |detail| format!("{}: {detail}", told.message()));
        Self { kind, code: Some(code.to_owned()), message }
    }
}
