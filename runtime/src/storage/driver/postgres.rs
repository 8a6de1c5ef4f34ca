//! The store in PostgreSQL.
//!
//! No statement is prepared under a name. Behind a pooler such as PgBouncer, each transaction may
//! run on another server connection, where that name is unknown or means another statement.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use deadpool_postgres::{Object, Pool, RecyclingMethod};
use futures_util::future::{try_join, try_join_all};
use tokio_postgres::{
    error::SqlState,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};

use super::{
    AnyError, Cell, DbError, Param, Rows, Schema, Statement,
    pool::pool,
    postgres_readers::Readers,
    schema::{CREATE_VERSION_TABLE, SELECT_VERSION},
};
use crate::{
    config::{PostgresUrl, TlsFiles},
    model::text,
};

const MAIN_CONNECTIONS: usize = 8;
/// Without this, a replica that loses its power in a transaction would keep its locks for hours.
const LIMIT_IDLE_TIME: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'";
/// Replicas that start together migrate one at a time. The number spells "wharfage".
pub const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(8604234240469264229)";
/// A migration of a large store takes longer than the server or the role may allow a statement.
const MIGRATION_SETTINGS: &str = "SET LOCAL client_min_messages = warning; \
                                  SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0";
/// This limit is only for a connection that has died unnoticed in the middle of a migration.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
const FIND_VERSION_TABLE: &str =
    "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'wharfage_schema'";

/// The pools of connections to the store's database.
pub struct Postgres {
    main: Pool,
    readers: Readers,
    schema: Arc<Schema>,
    /// A failure clears this, because the database may have been replaced.
    is_migrated: AtomicBool,
    /// The task that is migrating holds this lock.
    migrating: Arc<tokio::sync::Mutex<()>>,
}

/// A connection that is closed when it is dropped, unless it was given back to its pool. A
/// connection whose work failed or was abandoned may be dead.
struct Checkout(Option<Object>);

impl Checkout {
    fn give_back(&mut self) {
        self.0 = None;
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            drop(Object::take(connection));
        }
    }
}

impl Postgres {
    pub(super) fn new(
        url: &PostgresUrl,
        tls: &TlsFiles,
        schema: Arc<Schema>,
    ) -> Result<Self, String> {
        let (main, _) = pool(url, tls, MAIN_CONNECTIONS, RecyclingMethod::Fast)?;
        Ok(Self {
            main,
            readers: Readers::new(url, tls)?,
            schema,
            is_migrated: AtomicBool::new(false),
            migrating: Arc::default(),
        })
    }

    pub fn is_migrated(&self) -> bool {
        self.is_migrated.load(Relaxed)
    }

    pub async fn query(&self, statement: Statement) -> Result<Rows, DbError> {
        self.with_main(async |client| {
            let rows = client
                .query_typed(&statement.sql, &params(&statement))
                .await?;
            convert_rows(&rows)
        })
        .await
    }

    /// Runs a query on a read connection.
    pub async fn read(&self, statement: Statement, timeout: Duration) -> Result<Rows, DbError> {
        let error = match self.readers.query(&statement, timeout).await {
            Ok(rows) => return Ok(rows),
            Err(error) => error,
        };
        // The tables have been dropped, and the next call creates them again.
        if sql_state(&error) == Some(&SqlState::UNDEFINED_TABLE) {
            self.is_migrated.store(false, Relaxed);
        }
        Err(db_error(&error))
    }

    pub async fn execute(&self, statements: Vec<Statement>) -> Result<u64, DbError> {
        self.with_main(async |client| {
            if let [only] = &statements[..] {
                return client.execute_typed(&only.sql, &params(only)).await;
            }
            let transaction = client.transaction().await?;
            let bound: Vec<_> = statements
                .iter()
                .map(|statement| (&statement.sql, params(statement)))
                .collect();
            let pipelined: Vec<_> = bound
                .iter()
                .map(|(sql, params)| transaction.execute_typed(sql, params))
                .collect();
            let ((), changed) = try_join(
                transaction.batch_execute(LIMIT_IDLE_TIME),
                try_join_all(pipelined),
            )
            .await?;
            transaction.commit().await.map(|()| changed.iter().sum())
        })
        .await
    }

    /// Runs `work` on a main connection, after migrating the schema if that is needed.
    async fn with_main<T>(
        &self,
        work: impl AsyncFnOnce(&mut Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, DbError> {
        let attempt = async {
            let mut checkout = Checkout(None);
            let mut client = checkout.0.insert(self.main.get().await?);
            if !self.is_migrated() && !self.has_latest_schema(client).await? {
                // The migration needs a connection, and waiting callers could hold them all.
                checkout.give_back();
                self.migrate_in_background().await?;
                client = checkout.0.insert(self.main.get().await?);
            }
            let result = work(client).await?;
            checkout.give_back();
            Ok::<_, AnyError>(result)
        };
        let result = attempt.await;
        self.is_migrated.store(result.is_ok(), Relaxed);
        result.map_err(|error| db_error(&error))
    }

    /// This takes no lock, so it answers even while a migration is running.
    async fn has_latest_schema(&self, client: &Object) -> Result<bool, tokio_postgres::Error> {
        let tables = client.query_typed(FIND_VERSION_TABLE, &[]).await?;
        if tables.is_empty() {
            return Ok(false);
        }
        let row = client.query_typed_one(SELECT_VERSION, &[]).await?;
        let version: i64 = row.try_get(0)?;
        if version != self.schema.latest_version() {
            return Ok(false);
        }
        self.schema.note_seen();
        Ok(true)
    }

    /// Migrates in a task of its own, which goes on when the caller's timeout ends this future.
    async fn migrate_in_background(&self) -> Result<(), AnyError> {
        let lock = self.migrating.clone().lock_owned().await;
        if self.is_migrated() {
            return Ok(());
        }
        let migration = migrate(self.main.clone(), self.schema.clone());
        let task = tokio::spawn(async move {
            let _lock = lock;
            tokio::time::timeout(MIGRATION_TIMEOUT, migration).await
        });
        let Ok(migrated) = task.await? else {
            let limit = text::duration(MIGRATION_TIMEOUT);
            return Err(format!("its upgrade did not end within {limit}").into());
        };
        migrated
    }
}

/// Applies the migrations that are due, in one transaction.
async fn migrate(pool: Pool, schema: Arc<Schema>) -> Result<(), AnyError> {
    let was_seen = schema.was_seen();
    let mut checkout = Checkout(None);
    let client = checkout.0.insert(pool.get().await?);
    let transaction = client.transaction().await?;
    for step in [
        MIGRATION_SETTINGS,
        LIMIT_IDLE_TIME,
        MIGRATION_LOCK,
        CREATE_VERSION_TABLE,
    ] {
        transaction.batch_execute(step).await?;
    }
    let row = transaction.query_typed_one(SELECT_VERSION, &[]).await?;
    let version: i64 = row.try_get(0)?;
    let script = schema.upgrade_script(version, |migration| migration.postgres)?;
    transaction.batch_execute(&script).await?;
    transaction.commit().await?;
    schema.note_migrated_from(version, was_seen);
    checkout.give_back();
    Ok(())
}

fn sql_state(error: &AnyError) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}

fn db_error(error: &AnyError) -> DbError {
    let message = text::causes(&**error);
    let state = sql_state(error);
    if state == Some(&SqlState::DISK_FULL) || state == Some(&SqlState::IO_ERROR) {
        DbError::disk_failure(message)
    } else {
        DbError::unavailable(message)
    }
}

/// Returns each of the statement's parameters with its type.
pub(super) fn params(statement: &Statement) -> Vec<(&(dyn ToSql + Sync), Type)> {
    statement
        .params
        .iter()
        .map(|param| (param as _, type_of(param)))
        .collect()
}

fn type_of(param: &Param) -> Type {
    match param {
        Param::Null => Type::UNKNOWN,
        Param::Int(_) => Type::INT8,
        Param::Text(_) => Type::TEXT,
        Param::Blob(_) => Type::BYTEA,
    }
}

pub(super) fn convert_rows(found: &[tokio_postgres::Row]) -> Result<Rows, tokio_postgres::Error> {
    let Some(first) = found.first() else {
        return Ok(Rows::default());
    };
    let columns = first
        .columns()
        .iter()
        .map(|column| column.name().to_owned())
        .collect();
    let mut rows = Vec::with_capacity(found.len());
    for row in found {
        let cells: Result<Vec<Cell>, _> = (0..row.len()).map(|index| row.try_get(index)).collect();
        rows.push(cells?);
    }
    Ok(Rows { columns, rows })
}

impl<'a> FromSql<'a> for Cell {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, AnyError> {
        Ok(match *kind {
            Type::INT8 => Self::Int(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            Type::BYTEA => Self::Blob(raw.to_vec()),
            _ if <String as FromSql>::accepts(kind) => Self::Text(String::from_sql(kind, raw)?),
            _ => Self::Other,
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, AnyError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Param {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
