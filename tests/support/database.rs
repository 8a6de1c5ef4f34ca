//! A database that a test reads and writes directly, to check what the host or a plugin has done.

use std::path::{Path, PathBuf};

use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Rig, SqlServerDatabase, required_env};

/// A database engine that the host supports.
#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
    SqlServer,
}

/// The location of a database.
pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
    SqlServer(SqlServerDatabase),
}

impl Database {
    /// Makes an empty database, in the rig's folder or on a shared server.
    pub async fn new(engine: Engine, rig: &Rig) -> Self {
        let name = format!("d{}", uuid::Uuid::new_v4().simple());
        match engine {
            Engine::Sqlite => return Self::Sqlite(rig.path(&format!("{name}.db"))),
            Engine::SqlServer => return Self::SqlServer(SqlServerDatabase::create().await),
            Engine::Postgres => {}
        }
        let shared_url = required_env("WHARFAGE_TEST_POSTGRES_URL");
        postgres_rows(&shared_url, &format!("CREATE DATABASE {name}")).await;
        let (server_url, _) = shared_url.rsplit_once('/').unwrap();
        Self::Postgres(format!("{server_url}/{name}"))
    }

    /// Returns the URL that names this database in a configuration.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(path) => format!("sqlite:{}", path.display()),
            Self::Postgres(url) => url.clone(),
            Self::SqlServer(database) => database.url(),
        }
    }

    /// Runs `sql` on a new connection, and returns each row as text. A `|` separates the values,
    /// and a null is empty.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(path) => sqlite_rows(path, sql),
            Self::Postgres(url) => postgres_rows(url, sql).await,
            Self::SqlServer(database) => database.rows(sql).await,
        }
    }
}

fn sqlite_rows(path: &Path, sql: &str) -> Vec<String> {
    let connection = rusqlite::Connection::open(path).unwrap();
    let mut statement = connection.prepare(sql).unwrap();
    let column_count = statement.column_count();
    let mut cursor = statement.query([]).unwrap();
    let mut rows = Vec::new();
    while let Some(row) = cursor.next().unwrap() {
        let values: Vec<_> = (0..column_count)
            .map(|column| sqlite_text(row.get(column).unwrap()))
            .collect();
        rows.push(values.join("|"));
    }
    rows
}

fn sqlite_text(value: rusqlite::types::Value) -> String {
    match value {
        rusqlite::types::Value::Integer(number) => number.to_string(),
        rusqlite::types::Value::Real(number) => number.to_string(),
        rusqlite::types::Value::Text(text) => text,
        _ => String::new(),
    }
}

async fn postgres_rows(url: &str, sql: &str) -> Vec<String> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let mut rows = Vec::new();
    for message in client.simple_query(sql).await.unwrap() {
        if let SimpleQueryMessage::Row(row) = message {
            let values: Vec<_> = (0..row.len())
                .map(|column| row.get(column).unwrap_or_default())
                .collect();
            rows.push(values.join("|"));
        }
    }
    rows
}

/// Turns an `async fn NAME(Engine)` into two tests, `NAME::on_sqlite` and `NAME::on_postgres`.
/// These are the engines that the store can have.
macro_rules! on_both_engines {
    ($name:ident $(, $another_test:item)?) => {
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn on_sqlite() {
                super::$name(super::Engine::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn on_postgres() {
                super::$name(super::Engine::Postgres).await;
            }

            $($another_test)?
        }
    };
}
pub(crate) use on_both_engines;

/// Does what [`on_both_engines`] does, and adds `NAME::on_sqlserver`.
macro_rules! on_every_engine {
    ($name:ident) => {
        on_both_engines!(
            $name,
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "scripts/test-sqlserver runs this"]
            async fn on_sqlserver() {
                super::$name(super::Engine::SqlServer).await;
            }
        );
    };
}
pub(crate) use on_every_engine;
