//! Runs statements on PostgreSQL, so that the benchmark needs no `psql`.

use anyhow::Result;
use tokio_postgres::{NoTls, SimpleQueryMessage};

/// Prints the first column of each row that the statements return.
pub async fn run(url: &str, statements: &str) -> Result<()> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    // If the connection fails, the query below fails too.
    tokio::spawn(connection);
    for message in client.simple_query(statements).await? {
        if let SimpleQueryMessage::Row(row) = message {
            println!("{}", row.get(0).unwrap_or("NULL"));
        }
    }
    Ok(())
}
