//! SQLite and PostgreSQL behind one small interface. Statements are written once, with `$1`, `$2`, ...

pub(super) mod pool;
pub(super) mod postgres;
pub(super) mod sqlite;

use std::{
    borrow::Cow,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    config::DatabaseUrl,
    model::{now_ms, text},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// After a failure, calls fail at once for this long. Then one is let through to try.
const REST: Duration = Duration::from_secs(1);

/// A full disk still takes some small writes, so a failure of the disk counts against health for this long.
const DISK_FAILURE_STANDS_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
#[error("the store is unavailable: {message}")]
pub struct DbError {
    message: String,
    /// Whether the database answered, but its disk is full or failing.
    is_of_disk: bool,
}

impl DbError {
    fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            is_of_disk: false,
        }
    }
}

/// A schema's scripts, and what has become of the schema while this process ran.
pub struct Schema {
    migrations: Migrations,
    was_seen: AtomicBool,
    /// When a database that had the schema was found empty.
    lost_at: OnceLock<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
    Blob(Vec<u8>),
}

pub struct Statement {
    sql: Cow<'static, str>,
    params: Vec<Cell>,
    must_last: bool,
}

/// A [`Statement`] from its text and anything that converts to its parameters.
macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::storage::driver::Statement::new($text, vec![$($crate::storage::driver::Cell::from($param)),*])
    };
}
pub(crate) use sql;

/// One row, read from left to right.
pub struct Row(std::vec::IntoIter<Cell>);

/// The scripts that build a schema, oldest first. A released one never changes.
pub type Migrations = &'static [Migration];

pub struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

impl Migration {
    pub const fn for_both(script: &'static str) -> Self {
        Self {
            sqlite: script,
            postgres: script,
        }
    }
}

/// Connects, and brings the schema up to date, when it is first used and after any failure.
pub struct Db {
    engine: Engine,
    /// The last failure, and until when it stands.
    down: Mutex<Option<(DbError, Instant)>>,
    /// The latest failure of the disk, and when it was.
    disk_failure: Mutex<Option<(DbError, Instant)>>,
    schema: Arc<Schema>,
}

enum Engine {
    Sqlite(sqlite::Sqlite),
    Postgres(postgres::Postgres),
}

impl Db {
    pub fn new(url: &DatabaseUrl, migrations: Migrations) -> Result<Self, DbError> {
        let schema = Arc::new(Schema {
            migrations,
            was_seen: AtomicBool::new(false),
            lost_at: OnceLock::new(),
        });
        let engine = match url {
            DatabaseUrl::Sqlite(path) => {
                Engine::Sqlite(sqlite::Sqlite::new(path.clone(), schema.clone()))
            }
            DatabaseUrl::Postgres { url, tls } => Engine::Postgres(
                postgres::Postgres::new(url, tls, schema.clone()).map_err(DbError::new)?,
            ),
        };
        Ok(Self {
            engine,
            down: Mutex::default(),
            disk_failure: Mutex::default(),
            schema,
        })
    }

    /// What is wrong with a database even though its latest statement succeeded.
    pub fn lasting_trouble(&self) -> Option<String> {
        let disk_failure = self
            .disk_failure
            .lock()
            .clone()
            .filter(|(_, at)| at.elapsed() < DISK_FAILURE_STANDS_FOR);
        let of_disk = disk_failure.map(|(error, _)| {
            format!(
                "some writes have failed in the last minute: {}",
                error.message
            )
        });
        of_disk.or_else(|| {
            Some(format!(
                "the store was deleted or emptied, and began again at {}. Its trackers, keys, pauses, releases and audit \
                 log are gone, so tasks that were done can run again. Restore a backup or accept the loss, and restart \
                 the host",
                text::time(*self.schema.lost_at.get()?)
            ))
        })
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.engine, Engine::Sqlite(_))
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>, DbError> {
        let rows = match &self.engine {
            Engine::Sqlite(db) => self.guarded(db.query(statement)).await?,
            Engine::Postgres(db) => self.guarded(db.query(statement)).await?,
        };
        Ok(rows
            .into_iter()
            .map(|cells| Row(cells.into_iter()))
            .collect())
    }

    /// The first column of the first row, or 0.
    pub async fn number(&self, statement: Statement) -> Result<i64, DbError> {
        Ok(self.query(statement).await?.first_mut().map_or(0, Row::int))
    }

    /// Runs the statements in one transaction, and returns how many rows they changed.
    pub async fn execute(
        &self,
        statements: impl IntoIterator<Item = Statement>,
    ) -> Result<u64, DbError> {
        let statements: Vec<_> = statements.into_iter().collect();
        match &self.engine {
            _ if statements.is_empty() => Ok(0),
            Engine::Sqlite(db) => self.guarded(db.execute(statements)).await,
            Engine::Postgres(db) => self.guarded(db.execute(statements)).await,
        }
    }

    /// Keeps a dead database from costing every caller a timeout.
    async fn guarded<T>(
        &self,
        work: impl Future<Output = Result<T, DbError>>,
    ) -> Result<T, DbError> {
        if let Some((error, until)) = &mut *self.down.lock() {
            if Instant::now() < *until {
                return Err(error.clone());
            }
            *until = Instant::now() + REST;
        }
        let timed_out = |_| {
            Err(DbError::new(format!(
                "no answer within {} s",
                TIMEOUT.as_secs()
            )))
        };
        let done = tokio::time::timeout(TIMEOUT, work)
            .await
            .unwrap_or_else(timed_out);
        if let Some(error) = done.as_ref().err().filter(|error| error.is_of_disk) {
            *self.disk_failure.lock() = Some((error.clone(), Instant::now()));
        }
        let failure = done
            .as_ref()
            .err()
            .map(|error| (error.clone(), Instant::now() + REST));
        match (std::mem::replace(&mut *self.down.lock(), failure), &done) {
            (None, Err(error)) => tracing::warn!(error = error.message, "the store is unavailable"),
            (Some(_), Ok(_)) => tracing::info!("the store is back"),
            _ => {}
        }
        done
    }
}

const VERSION_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS wharfage_schema (version BIGINT PRIMARY KEY)";
const VERSION: &str = "SELECT COALESCE(MAX(version), 0) FROM wharfage_schema";

impl Schema {
    /// Notes that the database had `version`, and now has the latest. `was_seen` is from before `version` was read.
    fn note_migrated_from(&self, version: i64, was_seen: bool) {
        self.was_seen.store(true, Relaxed);
        if was_seen && version == 0 && self.lost_at.set(now_ms()).is_ok() {
            tracing::error!("the store was deleted or emptied; going on with an empty one");
        }
    }
}

/// The script that takes a schema from `version` to the latest.
fn upgrade(
    migrations: Migrations,
    script: fn(&Migration) -> &'static str,
    version: i64,
) -> Result<String, String> {
    let due = usize::try_from(version)
        .ok()
        .and_then(|version| migrations.get(version..));
    let due = due.ok_or_else(|| {
        format!(
            "its schema is version {version}, and this Wharfage knows only up to {}; upgrade Wharfage",
            migrations.len()
        )
    })?;
    Ok(due
        .iter()
        .map(script)
        .zip(version + 1..)
        .map(|(script, version)| {
            format!("{script}\nINSERT INTO wharfage_schema VALUES ({version});\n")
        })
        .collect())
}

impl Statement {
    pub fn new(sql: impl Into<Cow<'static, str>>, params: Vec<Cell>) -> Self {
        Self {
            sql: sql.into(),
            params,
            must_last: false,
        }
    }

    /// Its transaction must outlast a power cut, because nothing would make up for its loss.
    pub fn lasting(self) -> Self {
        Self {
            must_last: true,
            ..self
        }
    }

    /// Appends `sql`, in which `?` stands for `value`, unless there is no value.
    pub fn and(mut self, sql: &str, value: Option<impl Into<Cell>>) -> Self {
        let Some(value) = value else { return self };
        self.params.push(value.into());
        let sql = sql.replace('?', &format!("${}", self.params.len()));
        self.then(&sql)
    }

    pub fn then(mut self, sql: &str) -> Self {
        self.sql = format!("{} {sql}", self.sql).into();
        self
    }
}

impl Row {
    pub fn optional_text(&mut self) -> Option<String> {
        match self.0.next()? {
            Cell::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn optional_int(&mut self) -> Option<i64> {
        match self.0.next()? {
            Cell::Int(number) => Some(number),
            _ => None,
        }
    }

    pub fn optional_blob(&mut self) -> Option<Vec<u8>> {
        match self.0.next()? {
            Cell::Blob(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn text(&mut self) -> String {
        self.optional_text().unwrap_or_default()
    }

    pub fn int(&mut self) -> i64 {
        self.optional_int().unwrap_or(0)
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<Vec<u8>> for Cell {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob(bytes)
    }
}

impl From<&str> for Cell {
    /// PostgreSQL refuses a zero byte in text.
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        if text.contains('\0') {
            text.as_str().into()
        } else {
            Self::Text(text)
        }
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
