//! SQLite: one connection, used off the async threads. Writes that wait for it together share a commit.

use std::{
    error::Error,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rusqlite::{
    CachedStatement, Connection, ErrorCode, ToSql, TransactionBehavior, params_from_iter,
    types::{Assign, ValueRef},
};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::{Cell, DbError, Schema, Statement, VERSION, VERSION_TABLE, upgrade};

#[derive(Clone)]
pub struct Sqlite {
    path: Arc<PathBuf>,
    schema: Arc<Schema>,
    open: Arc<Mutex<Option<Open>>>,
    waiting: Arc<parking_lot::Mutex<Vec<Write>>>,
}

/// Statements, and where to say how many rows they changed.
type Write = (Vec<Statement>, oneshot::Sender<Result<u64, DbError>>);

pub struct Open {
    pub connection: Connection,
    /// Tells when the file has been deleted or replaced, which SQLite would not notice.
    inode: u64,
}

impl Sqlite {
    pub fn new(path: PathBuf, schema: Arc<Schema>) -> Self {
        Self {
            path: Arc::new(path),
            schema,
            open: Arc::default(),
            waiting: Arc::default(),
        }
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Vec<Cell>>, DbError> {
        self.with(self.open.clone().lock_owned().await, move |connection| {
            let mut prepared = prepare(connection, &statement)?;
            let columns = prepared.column_count();
            let read = |row: &rusqlite::Row| {
                (0..columns)
                    .map(|column| Ok(cell(row.get_ref(column)?)))
                    .collect()
            };
            prepared
                .query_map(params_from_iter(&statement.params), read)?
                .collect()
        })
        .await
    }

    pub async fn execute(&self, statements: Vec<Statement>) -> Result<u64, DbError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.push((statements, reply));
            if waiting.len() == 1 {
                tokio::spawn(self.clone().commit_waiting());
            }
        }
        answer.await.map_err(DbError::new)?
    }

    /// They fail together too: what fails a write is the disk or the file, and not the write.
    async fn commit_waiting(self) {
        let slot = self.open.clone().lock_owned().await;
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let (writes, replies): (Vec<_>, Vec<_>) = waiting
            .into_iter()
            .filter(|(_, reply)| !reply.is_closed())
            .unzip();
        let committed = self
            .with(slot, move |connection| commit(connection, &writes))
            .await;
        for (index, reply) in replies.into_iter().enumerate() {
            let _ = reply.send(
                committed
                    .as_ref()
                    .map(|changed| changed[index])
                    .map_err(Clone::clone),
            );
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        mut slot: OwnedMutexGuard<Option<Open>>,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, DbError> {
        let path = self.path.clone();
        let schema = self.schema.clone();
        let job =
            tokio::task::spawn_blocking(move || -> Result<T, Box<dyn Error + Send + Sync>> {
                let kept = slot.take().filter(|open| open.is_still(&path));
                let mut open = kept.map_or_else(|| Open::new(&path)?.migrated(&schema), Ok)?;
                let done = work(&mut open.connection)?;
                *slot = Some(open);
                Ok(done)
            });
        job.await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                let code = error
                    .downcast_ref()
                    .and_then(rusqlite::Error::sqlite_error_code);
                DbError {
                    message: format!("{}: {error}", self.path.display()),
                    is_of_disk: matches!(
                        code,
                        Some(
                            ErrorCode::DiskFull
                                | ErrorCode::SystemIoFailure
                                | ErrorCode::DatabaseCorrupt
                        )
                    ),
                }
            })
    }
}

impl Open {
    pub fn new(path: &Path) -> Result<Self, Box<dyn Error + Send + Sync>> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        Ok(Self {
            connection,
            inode: path.metadata()?.ino(),
        })
    }

    pub fn is_still(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }

    fn migrated(mut self, schema: &Schema) -> Result<Self, Box<dyn Error + Send + Sync>> {
        // Each checkpoint syncs twice, and a longer log writes a busy page to the file less often.
        self.connection
            .execute_batch("PRAGMA wal_autocheckpoint = 8000; PRAGMA temp_store = MEMORY")?;
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(VERSION_TABLE)?;
        let version = transaction.query_row(VERSION, [], |row| row.get(0))?;
        transaction.execute_batch(&upgrade(schema.migrations, |both| both.sqlite, version)?)?;
        transaction.commit()?;
        schema.note_migrated_from(version, schema.was_seen.load(Relaxed));
        Ok(self)
    }
}

/// Returns how many rows each write changed.
fn commit(connection: &mut Connection, writes: &[Vec<Statement>]) -> rusqlite::Result<Vec<u64>> {
    // Otherwise a power cut can lose the last commits, which costs a repeated run at worst.
    let must_last = writes.iter().flatten().any(|statement| statement.must_last);
    connection.pragma_update(
        None,
        "synchronous",
        if must_last { "FULL" } else { "NORMAL" },
    )?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let (mut changed, mut last) = (vec![0; writes.len()], None::<(&str, CachedStatement)>);
    for (write, changed) in writes.iter().zip(&mut changed) {
        for statement in write {
            let mut prepared = match last.take() {
                Some((sql, prepared)) if sql == statement.sql => prepared,
                _ => prepare(&transaction, statement)?,
            };
            *changed += prepared.execute(params_from_iter(&statement.params))? as u64;
            last = Some((&statement.sql, prepared));
        }
    }
    drop(last);
    transaction.commit().map(|()| changed)
}

/// SQLite numbers `$2` by where it first appears, and `?2` by its digits.
fn prepare<'a>(
    connection: &'a Connection,
    statement: &Statement,
) -> rusqlite::Result<CachedStatement<'a>> {
    connection.prepare_cached(&statement.sql.replace('$', "?"))
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Cell::Blob(bytes.to_vec()),
        _ => Cell::Null,
    }
}

impl ToSql for Cell {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Int(number) => parameter.assign_int(*number),
            Self::Text(text) => parameter.assign_transient_text(text),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
        }
    }
}
