//! PostgreSQL's read connections: a pool of their own, whose statements can be cancelled.

use std::time::Duration;

use deadpool_postgres::{Object, Pool, RecyclingMethod};
use futures_util::future::try_join3;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    AnyError, READ_CONNECTIONS, Rows, Statement,
    pool::pool,
    postgres::{convert_rows, params},
};
use crate::config::{PostgresUrl, TlsFiles};

/// The server ignores a request to cancel that arrives before the statement, so it is repeated.
const CANCEL_ATTEMPTS: u32 = 3;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// A small pool of connections that run read-only transactions.
pub struct Readers {
    pool: Pool,
    tls: MakeRustlsConnect,
}

/// Holds a connection while its statement runs. Dropping it cancels that statement.
struct CancelOnDrop {
    connection: Option<Object>,
    tls: MakeRustlsConnect,
}

impl Readers {
    pub fn new(url: &PostgresUrl, files: &TlsFiles) -> Result<Self, String> {
        let (pool, tls) = pool(url, files, READ_CONNECTIONS, RecyclingMethod::Fast)?;
        Ok(Self { pool, tls })
    }

    /// Waits for a connection, and runs the query. Dropping the future cancels the query.
    ///
    /// The caller enforces `timeout`. The server ends the query a little later by itself, in case
    /// no request to cancel reaches it.
    pub async fn query(&self, statement: &Statement, timeout: Duration) -> Result<Rows, AnyError> {
        // The settings belong to the transaction, because a pooler may share the session.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {}",
            (timeout + CANCEL_TIMEOUT).as_millis()
        );
        let params = params(statement);
        let mut running = CancelOnDrop {
            connection: None,
            tls: self.tls.clone(),
        };
        let client: &Object = running.connection.insert(self.pool.get().await?);
        // The three requests are sent in this order, and share one round trip.
        let result = try_join3(
            client.batch_execute(&begin),
            client.query_typed(&statement.sql, &params),
            client.batch_execute("COMMIT"),
        )
        .await;
        // The statement has ended. After a failure the connection may be dead, so it is closed.
        if let Some(connection) = running.connection.take()
            && result.is_err()
        {
            drop(Object::take(connection));
        }
        let ((), rows, ()) = result?;
        Ok(convert_rows(&rows)?)
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(cancel_and_close(connection, self.tls.clone()));
        }
    }
}

/// Cancels the connection's statement, and then closes the connection.
///
/// The connection stays open until the statement has ended, because a pooler passes the request on
/// only for an open connection. It is not reused, because a late request could cancel its next
/// statement.
async fn cancel_and_close(connection: Object, tls: MakeRustlsConnect) {
    let token = connection.cancel_token();
    for _ in 0..CANCEL_ATTEMPTS {
        let attempt = async {
            let _ = token.cancel_query(tls.clone()).await;
            // The server answers this only once the statement before it has ended.
            let _ = connection.batch_execute("SELECT 1").await;
        };
        if tokio::time::timeout(CANCEL_TIMEOUT, attempt).await.is_ok() {
            break;
        }
    }
    drop(Object::take(connection));
}
