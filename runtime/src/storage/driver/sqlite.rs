//! The store in SQLite. It has one main connection, which is used off the async threads. Writes
//! that wait for that connection together share a commit.

use std::{
    collections::hash_map::Entry,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rusqlite::{
    CachedStatement, Connection, ErrorCode, ToSql, TransactionBehavior, params_from_iter,
    types::{Assign, ValueRef},
};
use tokio::sync::{Mutex, oneshot};

use super::{
    AnyError, Cell, DbError, Param, Rows, Schema, Statement,
    schema::{CREATE_VERSION_TABLE, SELECT_VERSION},
    sql,
    sqlite_checkpoints::{CHECKPOINT, Checkpoints},
    sqlite_readers::Readers,
};

pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const CACHED_STATEMENTS: usize = 64;
/// A commit starts as soon as this many writes wait, even if their caller is still making more.
const FULL_BATCH: usize = 48;
/// Each checkpoint syncs twice, and a longer log writes a busy page to the file less often. A log
/// that has grown past 64 MiB is cut back to that size when SQLite next starts it over.
/// Trackers' ids are hashes, so claims touch pages all over an index. The cache is 6 MiB for that.
const SETTINGS: &str = "PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 67108864; \
                        PRAGMA temp_store = MEMORY; PRAGMA cache_size = -6144";

/// A handle on the store's file. Its clones share their connections.
#[derive(Clone)]
pub struct Sqlite {
    path: Arc<PathBuf>,
    schema: Arc<Schema>,
    pub(super) readers: Arc<Readers>,
    checkpoints: Arc<Checkpoints>,
    /// The main connection. It is `None` before its first use, and after a failure.
    main: Arc<Mutex<Option<OpenFile>>>,
    pending: Arc<parking_lot::Mutex<Batch>>,
}

/// The writes that wait for the next commit.
#[derive(Default)]
struct Batch {
    writes: Vec<PendingWrite>,
    /// Whether a thread is on its way to take them. There is never a second, so threads that wait
    /// for the connection cannot fill the blocking pool.
    has_committer: bool,
}

/// A write that waits for the next commit.
struct PendingWrite {
    statements: Vec<Statement>,
    /// This is told how many rows the statements changed.
    reply: oneshot::Sender<Result<u64, DbError>>,
}

/// A connection to a file in WAL mode.
pub struct OpenFile {
    pub connection: Connection,
    /// This shows when the file has been deleted or replaced, which SQLite would not notice.
    inode: u64,
}

impl Sqlite {
    pub(super) fn new(path: PathBuf, schema: Arc<Schema>) -> Self {
        Self {
            readers: Arc::new(Readers::new(path.clone())),
            checkpoints: Arc::default(),
            path: Arc::new(path),
            schema,
            main: Arc::default(),
            pending: Arc::default(),
        }
    }

    pub async fn query(&self, statement: Statement) -> Result<Rows, DbError> {
        let mut slot = self.main.clone().lock_owned().await;
        let db = self.clone();
        let query = move || db.use_main(&mut slot, |connection| select(connection, &statement));
        run_blocking(&self.path, query).await
    }

    /// Runs a query on a read connection.
    pub async fn read(&self, statement: Statement) -> Result<Rows, DbError> {
        // SQLite can start its log over only while nothing reads from it. Reads that always overlap
        // would make the log grow without end, so a long log makes them pause for a checkpoint.
        if self.readers.is_log_too_long().await {
            let _paused = self.readers.pause().await?;
            self.query(sql!(CHECKPOINT)).await?;
        }
        self.readers.query(statement).await
    }

    /// Copies the write-ahead log into the file, as far as the running reads allow.
    pub async fn checkpoint(&self) -> Result<Rows, DbError> {
        let _paused = self.checkpoints.pause().await;
        self.query(sql!(CHECKPOINT)).await
    }

    pub async fn execute(&self, statements: Vec<Statement>) -> Result<u64, DbError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut pending = self.pending.lock();
            pending.writes.push(PendingWrite { statements, reply });
            if pending.writes.len() == 1 {
                let db = self.clone();
                tokio::spawn(async move {
                    // The other tasks that are ready run first, so that their writes can join.
                    // On a busy thread, a lone write therefore waits for their time slices.
                    tokio::task::yield_now().await;
                    db.start_commit(&mut db.pending.lock());
                });
            } else if pending.writes.len() == FULL_BATCH {
                self.start_commit(&mut pending);
            }
        }
        answer.await.map_err(DbError::unavailable)?
    }

    fn start_commit(&self, pending: &mut Batch) {
        if pending.has_committer || pending.writes.is_empty() {
            return;
        }
        pending.has_committer = true;
        let db = self.clone();
        tokio::task::spawn_blocking(move || db.commit_pending());
    }

    /// Commits all pending writes in one transaction. They also fail together, because a failure
    /// comes from the disk or the file, and not from one write. This blocks.
    fn commit_pending(&self) {
        let mut slot = self.main.blocking_lock();
        let pending = std::mem::take(&mut *self.pending.lock());
        let mut writes = Vec::new();
        let mut replies = Vec::new();
        for write in pending.writes {
            if !write.reply.is_closed() {
                writes.push(write.statements);
                replies.push(write.reply);
            }
        }
        if writes.is_empty() {
            return;
        }
        let committed = self
            .use_main(&mut slot, |connection| commit(connection, &writes))
            .map_err(|error| db_error(&self.path, error));
        drop(slot);
        let statements = writes.iter().map(Vec::len).sum();
        self.checkpoints.count(statements, &self.readers);
        for (index, reply) in replies.into_iter().enumerate() {
            let result = match &committed {
                Ok(changed) => Ok(changed[index]),
                Err(error) => Err(error.clone()),
            };
            let _ = reply.send(result);
        }
    }

    /// Runs `work` on the main connection, after opening and migrating the file if that is needed.
    /// This blocks. It goes on if the caller stops waiting, so no timeout cuts a migration short.
    fn use_main<T>(
        &self,
        slot: &mut Option<OpenFile>,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, AnyError> {
        let mut file = match slot.take().filter(|file| file.is_still_at(&self.path)) {
            Some(file) => file,
            None => open_store(&self.path, &self.schema, &self.readers)?,
        };
        let result = work(&mut file.connection)?;
        *slot = Some(file);
        Ok(result)
    }
}

impl OpenFile {
    /// Opens the file, and creates it and its folder if they are missing.
    pub fn new(path: &Path) -> Result<Self, AnyError> {
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        Ok(Self {
            connection,
            inode: path.metadata()?.ino(),
        })
    }

    /// Whether `path` still names the file that was opened.
    pub fn is_still_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }
}

/// Opens the main connection, migrates the file, and lets the read connections use it.
fn open_store(path: &Path, schema: &Schema, readers: &Readers) -> Result<OpenFile, AnyError> {
    readers.close();
    let mut file = OpenFile::new(path)?;
    file.connection.execute_batch(SETTINGS)?;
    let transaction = file
        .connection
        .transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(CREATE_VERSION_TABLE)?;
    let version: i64 = transaction.query_row(SELECT_VERSION, [], |row| row.get(0))?;
    transaction.execute_batch(&schema.upgrade_script(version, |migration| migration.sqlite)?)?;
    transaction.commit()?;
    schema.note_migrated_from(version, schema.was_seen());
    readers.allow(file.inode);
    Ok(file)
}

/// Runs `job` on a blocking thread, and names the file in its error.
pub(super) async fn run_blocking<T: Send + 'static>(
    path: &Path,
    job: impl FnOnce() -> Result<T, AnyError> + Send + 'static,
) -> Result<T, DbError> {
    let result = tokio::task::spawn_blocking(job).await;
    result
        .unwrap_or_else(|panic| Err(panic.into()))
        .map_err(|error| db_error(path, error))
}

fn db_error(path: &Path, error: AnyError) -> DbError {
    let message = format!("{}: {error}", path.display());
    let code = error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code);
    match code {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::DatabaseCorrupt) => {
            DbError::disk_failure(message)
        }
        _ => DbError::unavailable(message),
    }
}

pub(super) fn select(connection: &Connection, statement: &Statement) -> rusqlite::Result<Rows> {
    let mut prepared = prepare(connection, statement)?;
    let column_count = prepared.column_count();
    let rows = prepared
        .query_map(params_from_iter(&statement.params), |row| {
            cells(row, column_count)
        })?
        .collect::<rusqlite::Result<Vec<_>>>()?;
    if rows.is_empty() {
        return Ok(Rows::default());
    }
    let columns = prepared.column_names().map(str::to_owned).collect();
    Ok(Rows { columns, rows })
}

/// Runs the writes in one transaction, and returns how many rows each write changed.
fn commit(connection: &mut Connection, writes: &[Vec<Statement>]) -> rusqlite::Result<Vec<u64>> {
    // With NORMAL, a power cut can lose the last commits, which costs a repeated run at worst.
    let is_durable = writes
        .iter()
        .flatten()
        .any(|statement| statement.is_durable);
    let synchronous = if is_durable { "FULL" } else { "NORMAL" };
    connection.pragma_update(None, "synchronous", synchronous)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut changed = vec![0; writes.len()];
    // The writes of many tasks have only a few texts, so each text is looked up only once.
    let mut prepared_by_text: foldhash::HashMap<&str, CachedStatement> = Default::default();
    for (write, changed) in writes.iter().zip(&mut changed) {
        for statement in write {
            let prepared = match prepared_by_text.entry(&statement.sql) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(prepare(&transaction, statement)?),
            };
            *changed += prepared.execute(params_from_iter(&statement.params))? as u64;
        }
    }
    drop(prepared_by_text);
    transaction.commit().map(|()| changed)
}

/// SQLite numbers `$2` by where it first appears, and `?2` by its digits, so `$` becomes `?`.
fn prepare<'a>(
    connection: &'a Connection,
    statement: &Statement,
) -> rusqlite::Result<CachedStatement<'a>> {
    connection.prepare_cached(&statement.sql.replace('$', "?"))
}

fn cells(row: &rusqlite::Row, column_count: usize) -> rusqlite::Result<Vec<Cell>> {
    let mut cells = Vec::with_capacity(column_count);
    for column in 0..column_count {
        cells.push(match row.get_ref(column)? {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Int(number),
            ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Blob(bytes) => Cell::Blob(bytes.to_vec()),
            ValueRef::Real(_) => Cell::Other,
        });
    }
    Ok(cells)
}

impl ToSql for Param {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Int(number) => parameter.assign_int(*number),
            Self::Text(text) => parameter.assign_transient_text(text),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
        }
    }
}
