//! PostgreSQL, through a pool.

use std::{
    error::Error,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::BytesMut;
use deadpool_postgres::{Manager, ManagerConfig, Object, Pool, RecyclingMethod, Runtime};
use futures_util::future::{try_join, try_join_all};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cell, Migrations, Statement, VERSION, VERSION_TABLE, upgrade};
use crate::{config::Secret, message::text};

const CONNECTIONS: usize = 8;
/// For each of the URL's hosts, unless it has a `connect_timeout`; and then for the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// Or a replica that loses its power in a transaction would keep the others from the catalogue for hours.
const NEVER_IDLE: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'";
/// Replicas that start together migrate one at a time. The number spells "wharfage".
pub(super) const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(8604234240469264229)";

type Failure = Box<dyn Error + Send + Sync>;

pub struct Postgres {
    pool: Pool,
    migrations: Migrations,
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

/// `ca` is PEM, trusted beside the system's certificates. The second value can cancel a statement.
pub(super) fn pool(
    url: &Secret,
    ca: Option<&str>,
    size: usize,
    recycling_method: RecyclingMethod,
) -> Result<(Pool, MakeRustlsConnect), String> {
    if url.expose().contains("sslrootcert=") {
        return Err("take sslrootcert out of the URL, and name that file as ca_file".to_owned());
    }
    // The driver knows neither mode, and here `require` verifies in full.
    let url = ["sslmode=verify-full", "sslmode=verify-ca"]
        .iter()
        .fold(url.expose().to_owned(), |url, mode| url.replace(mode, "sslmode=require"));
    let mut config: tokio_postgres::Config = url.parse().map_err(|error| text::causes(&error))?;
    let for_each = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    let timeout = for_each * config.connect_timeout(for_each).get_hosts().len().max(1) as u32 + HANDSHAKE_TIMEOUT;
    let tls = MakeRustlsConnect::new(crate::tls::client_config(ca)?);
    let pool = Pool::builder(Manager::from_config(config, tls.clone(), ManagerConfig { recycling_method }))
        .max_size(size)
        .create_timeout(Some(timeout))
        .recycle_timeout(Some(for_each + HANDSHAKE_TIMEOUT))
        .runtime(Runtime::Tokio1);
    Ok((pool.build().map_err(|error| error.to_string())?, tls))
}

impl Postgres {
    pub fn new(url: &Secret, ca: Option<&str>, migrations: Migrations) -> Result<Self, String> {
        let (pool, _) = pool(url, ca, CONNECTIONS, RecyclingMethod::Fast)?;
        Ok(Self { pool, migrations, is_migrated: AtomicBool::new(false) })
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Vec<Cell>>, String> {
        self.with(async |client| {
            let rows = client.query(&client.prepare_cached(&statement.sql).await?, &params(&statement)).await?;
            rows.iter().map(|row| (0..row.len()).map(|column| cell(row, column)).collect()).collect()
        })
        .await
    }

    pub async fn execute(&self, statements: Vec<Statement>) -> Result<u64, String> {
        self.with(async |client| {
            if let [alone] = &statements[..] {
                return client.execute(&client.prepare_cached(&alone.sql).await?, &params(alone)).await;
            }
            let transaction = client.transaction().await?;
            let mut prepared = Vec::new();
            for statement in &statements {
                prepared.push((transaction.prepare_cached(&statement.sql).await?, params(statement)));
            }
            let pipelined: Vec<_> =
                prepared.iter().map(|(statement, params)| transaction.execute(statement, params)).collect();
            let ((), changed) = try_join(transaction.batch_execute(NEVER_IDLE), try_join_all(pipelined)).await?;
            transaction.commit().await.map(|()| changed.iter().sum())
        })
        .await
    }

    async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, String> {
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
        done.map_err(|error| text::causes(&*error))
    }

    async fn migrate(&self, client: &mut Object) -> Result<(), Failure> {
        let transaction = client.transaction().await?;
        transaction
            .batch_execute(&format!("SET LOCAL client_min_messages = warning; {MIGRATION_LOCK}; {VERSION_TABLE}"))
            .await?;
        let version = transaction.query_one(VERSION, &[]).await?.try_get(0)?;
        transaction.batch_execute(&upgrade(self.migrations, |both| both.postgres, version)?).await?;
        Ok(transaction.commit().await?)
    }
}

fn params(statement: &Statement) -> Vec<&(dyn ToSql + Sync)> {
    statement.params.iter().map(|cell| cell as _).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_url_is_taken_and_each_host_gets_the_whole_timeout() {
        let pool = |url: &str| pool(&Secret::new(url.to_owned()), None, 1, RecyclingMethod::Fast).map(|(pool, _)| pool);
        let create = |url| pool(url).unwrap().timeouts().create.unwrap().as_secs();
        assert_eq!(["postgres://a/d?sslmode=verify-full", "postgres://a,b/d?connect_timeout=15"].map(create), [3, 31]);
        assert!(pool("postgres://a/d?sslrootcert=ca.pem").is_err_and(|why| why.contains("ca_file")));
    }
}
