//! The store in PostgreSQL.
//!
//! No statement is prepared under a name. Behind a pooler such as PgBouncer, each transaction may run
//! on another server connection, where that name is unknown or means another statement.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::BytesMut;
use deadpool_postgres::{Object, Pool, RecyclingMethod};
use futures_util::future::{try_join, try_join_all};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::{Cell, DbError, Schema, Statement, VERSION, VERSION_TABLE, pool::pool, upgrade};
use crate::{
    config::{PostgresUrl, TlsFiles},
    model::text,
};

const CONNECTIONS: usize = 8;
/// The SQLSTATEs of a full disk and of a failed read or write.
const DISK_FAILURES: [&str; 2] = ["53100", "58030"];
/// Or a replica that loses its power in a transaction would keep the others from the catalogue for hours.
const NEVER_IDLE: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'";
/// Replicas that start together migrate one at a time. The number spells "wharfage".
pub const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(8604234240469264229)";

type Failure = Box<dyn Error + Send + Sync>;

pub struct Postgres {
    pool: Pool,
    schema: Arc<Schema>,
    is_migrated: AtomicBool,
}

/// A connection that goes back to the pool only if its work ends well. One that failed or was given
/// up on may be dead.
struct Lent(Option<Object>);

impl Drop for Lent {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Postgres {
    pub fn new(url: &PostgresUrl, tls: &TlsFiles, schema: Arc<Schema>) -> Result<Self, String> {
        let (pool, _) = pool(url, tls, CONNECTIONS, RecyclingMethod::Fast)?;
        Ok(Self {
            pool,
            schema,
            is_migrated: AtomicBool::new(false),
        })
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Vec<Cell>>, DbError> {
        self.with(async |client| {
            let rows = client
                .query_typed(&statement.sql, &params(&statement))
                .await?;
            rows.iter()
                .map(|row| (0..row.len()).map(|column| cell(row, column)).collect())
                .collect()
        })
        .await
    }

    pub async fn execute(&self, statements: Vec<Statement>) -> Result<u64, DbError> {
        self.with(async |client| {
            if let [alone] = &statements[..] {
                return client.execute_typed(&alone.sql, &params(alone)).await;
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
                transaction.batch_execute(NEVER_IDLE),
                try_join_all(pipelined),
            )
            .await?;
            transaction.commit().await.map(|()| changed.iter().sum())
        })
        .await
    }

    async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, DbError> {
        let attempt = async {
            let mut lent = Lent(None);
            let client = lent.0.insert(self.pool.get().await?);
            if !self.is_migrated.load(Relaxed) {
                self.migrate(client).await?;
            }
            let done = work(client).await?;
            drop(lent.0.take());
            Ok::<_, Failure>(done)
        };
        let done = attempt.await;
        self.is_migrated.store(done.is_ok(), Relaxed);
        done.map_err(|error| {
            let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
            DbError {
                message: text::causes(&*error),
                is_of_disk: code.is_some_and(|code| DISK_FAILURES.contains(&code.code())),
            }
        })
    }

    async fn migrate(&self, client: &mut Object) -> Result<(), Failure> {
        let was_seen = self.schema.was_seen.load(Relaxed);
        let transaction = client.transaction().await?;
        transaction
            .batch_execute(&format!(
                "SET LOCAL client_min_messages = warning; {MIGRATION_LOCK}; {VERSION_TABLE}"
            ))
            .await?;
        let version = transaction
            .query_typed_one(VERSION, &[])
            .await?
            .try_get(0)?;
        transaction
            .batch_execute(&upgrade(
                self.schema.migrations,
                |both| both.postgres,
                version,
            )?)
            .await?;
        transaction.commit().await?;
        self.schema.note_migrated_from(version, was_seen);
        Ok(())
    }
}

fn params(statement: &Statement) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let type_of = |cell: &Cell| match cell {
        Cell::Null => Type::UNKNOWN,
        Cell::Int(_) => Type::INT8,
        Cell::Text(_) => Type::TEXT,
        Cell::Blob(_) => Type::BYTEA,
    };
    statement
        .params
        .iter()
        .map(|cell| (cell as _, type_of(cell)))
        .collect()
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Result<Cell, tokio_postgres::Error> {
    Ok(match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(i64::from).into(),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.into(),
        _ => row.try_get::<_, Option<String>>(column)?.into(),
    })
}

impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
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
