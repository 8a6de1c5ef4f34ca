//! A database for plugins, seen from outside the host.

use std::path::PathBuf;

use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Rig, from_script};

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    /// An empty one.
    pub async fn new(engine: Engine, rig: &Rig) -> Self {
        let name = format!("d{}", uuid::Uuid::new_v4().simple());
        if engine == Engine::Sqlite {
            return Self::Sqlite(rig.path(&format!("{name}.db")));
        }
        let server = from_script("WHARFAGE_TEST_POSTGRES_URL");
        Self::Postgres(server.clone())
            .rows(&format!("CREATE DATABASE {name}"))
            .await;
        Self::Postgres(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(path) => format!("sqlite:{}", path.display()),
            Self::Postgres(url) => url.clone(),
        }
    }

    /// Each row as its values' text, with `|` between them and nothing for null.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(path) => {
                let connection = rusqlite::Connection::open(path).unwrap();
                let mut statement = connection.prepare(sql).unwrap();
                let columns = statement.column_count();
                let text = |value: rusqlite::types::Value| match value {
                    rusqlite::types::Value::Integer(number) => number.to_string(),
                    rusqlite::types::Value::Real(number) => number.to_string(),
                    rusqlite::types::Value::Text(text) => text,
                    _ => String::new(),
                };
                let row = |row: &rusqlite::Row| {
                    (0..columns)
                        .map(|column| row.get(column).map(text))
                        .collect()
                };
                statement
                    .query_map([], row)
                    .unwrap()
                    .map(|row: Result<Vec<_>, _>| row.unwrap().join("|"))
                    .collect()
            }
            Self::Postgres(url) => {
                let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
                tokio::spawn(connection);
                let row = |message| {
                    let SimpleQueryMessage::Row(row) = message else {
                        return None;
                    };
                    Some(
                        (0..row.len())
                            .map(|column| row.get(column).unwrap_or_default())
                            .collect::<Vec<_>>()
                            .join("|"),
                    )
                };
                client
                    .simple_query(sql)
                    .await
                    .unwrap()
                    .into_iter()
                    .filter_map(row)
                    .collect()
            }
        }
    }
}

/// Makes two tests of an `async fn NAME(Engine)`.
macro_rules! on_both_engines {
    ($name:ident) => {
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn on_sqlite() {
                super::$name(super::Engine::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn on_postgres() {
                super::$name(super::Engine::Postgres).await;
            }
        }
    };
}
pub(crate) use on_both_engines;
