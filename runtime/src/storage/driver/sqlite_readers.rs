//! SQLite's read connections. In WAL mode they and the main connection do not block each other.
//!
//! They use only the file that the main connection has opened and migrated. Before the main
//! connection opens the file again, it closes them all. A new file reuses the `-shm` file of the
//! old one, so connections to both at once would damage each other's view of the log.

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{
    AnyError, DbError, READ_CONNECTIONS, Rows, Statement,
    sqlite::{BUSY_TIMEOUT, CACHED_STATEMENTS, run_blocking, select},
};

/// How many of SQLite's instructions run between two checks for an interruption.
const STEPS_BETWEEN_CHECKS: i32 = 1000;
const MAX_LOG_BYTES: u64 = 128 << 20;
const REOPENING: &str = "the file is being opened again";

/// A small pool of read connections, which are opened when they are first needed.
pub struct Readers {
    path: PathBuf,
    /// There is one permit for each connection.
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    /// Whether reads may run. Clearing this interrupts those that are running.
    is_allowed: Arc<AtomicBool>,
    /// The inode of the main connection's file.
    inode: AtomicU64,
    /// Each read holds a shared lock, so that [`Readers::close`] can wait for them all to end.
    in_use: RwLock<()>,
}

impl Readers {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            permits: Arc::new(Semaphore::new(READ_CONNECTIONS)),
            idle: Mutex::default(),
            is_allowed: Arc::default(),
            inode: AtomicU64::new(0),
            in_use: RwLock::default(),
        }
    }

    /// Lets reads use the file with this inode.
    pub fn allow(&self, inode: u64) {
        self.inode.store(inode, SeqCst);
        self.is_allowed.store(true, SeqCst);
    }

    /// Interrupts every read, and blocks until every connection is closed.
    pub fn close(&self) {
        self.is_allowed.store(false, SeqCst);
        let _exclusive = self.in_use.write();
        self.idle.lock().clear();
    }

    /// Whether the main connection has opened the file that is now at the path.
    pub async fn are_usable(&self) -> bool {
        let Ok(file) = tokio::fs::metadata(&self.path).await else {
            return false;
        };
        self.is_allowed.load(SeqCst) && file.ino() == self.inode.load(SeqCst)
    }

    /// Whether the write-ahead log has outgrown what ordinary checkpoints keep it to.
    pub async fn is_log_too_long(&self) -> bool {
        let mut log_path = self.path.clone().into_os_string();
        log_path.push("-wal");
        let log = tokio::fs::metadata(log_path).await;
        log.is_ok_and(|log| log.len() > MAX_LOG_BYTES)
    }

    /// Waits for the running reads to end. No read starts until the permit is dropped.
    pub async fn pause(&self) -> Result<SemaphorePermit<'_>, DbError> {
        let all = self.permits.acquire_many(READ_CONNECTIONS as u32).await;
        all.map_err(DbError::unavailable)
    }

    /// Waits for a connection, and runs the query. Dropping the future interrupts the query.
    pub async fn query(self: &Arc<Self>, statement: Statement) -> Result<Rows, DbError> {
        let permit = self.permits.clone().acquire_owned().await;
        let permit = permit.map_err(DbError::unavailable)?;
        let abandoned = CancellationToken::new();
        let _cancel_on_drop = abandoned.clone().drop_guard();
        let readers = self.clone();
        run_blocking(&self.path, move || {
            // The connection is busy until the statement has ended, even if nobody waits for it.
            let _permit = permit;
            readers.run(&statement, abandoned)
        })
        .await
    }

    /// How many connections are in use.
    pub fn running(&self) -> usize {
        READ_CONNECTIONS - self.permits.available_permits()
    }

    /// A connection whose statement fails is closed, and a later read opens another.
    fn run(&self, statement: &Statement, abandoned: CancellationToken) -> Result<Rows, AnyError> {
        let _shared = self.in_use.read();
        if !self.is_allowed.load(SeqCst) {
            return Err(REOPENING.into());
        }
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect()?,
        };
        let is_allowed = self.is_allowed.clone();
        let must_stop = move || abandoned.is_cancelled() || !is_allowed.load(SeqCst);
        connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(must_stop))?;
        let rows = select(&connection, statement)?;
        connection.progress_handler(0, None::<fn() -> bool>)?;
        self.idle.lock().push(connection);
        Ok(rows)
    }

    /// `query_only` makes the connection read-only. With the flag `READ_ONLY` instead, a read
    /// connection that is the last to close could not move the log into the file.
    fn connect(&self) -> Result<Connection, AnyError> {
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
        let connection = Connection::open_with_flags(&self.path, flags)?;
        if self.path.metadata()?.ino() != self.inode.load(SeqCst) {
            return Err(REOPENING.into());
        }
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        connection.execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }
}
