//! A SQLite file that plugins are granted. It has one connection, on which an authorizer allows
//! only reading and writing rows.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use rusqlite::{
    Connection, ErrorCode, ToSql, TransactionBehavior,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
    types::{Assign, ValueRef},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    CREATE_MIGRATIONS_TABLE, HOLDS_THE_STORE, QueryResult, RECORD_MIGRATION,
    SELECT_APPLIED_MIGRATIONS, SqlError, SqlErrorKind, Statement, StatementFailure, Value,
    due_migrations, migration_error,
};
use crate::{config, storage::driver::sqlite::OpenFile};

/// The heap limit applies to the whole process. It stops a row that has many values, each of which
/// is within `limits.rows`.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA hard_heap_limit = 1073741824";
/// How many of SQLite's instructions run between two checks for the end of the run.
const STEPS_BETWEEN_CHECKS: i32 = 1000;

/// The file and its connection, which is opened when it is first needed.
pub struct Sqlite {
    path: PathBuf,
    config: Arc<config::Database>,
    row_limit: usize,
    open: Mutex<Option<OpenFile>>,
}

/// One run's transaction. Dropping it interrupts its statement and rolls it back.
pub struct Transaction {
    sqlite: Arc<Sqlite>,
    /// Setting this interrupts the running statement, and keeps any later statement from starting.
    is_over: Arc<AtomicBool>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Sqlite {
    pub fn new(path: &Path, config: Arc<config::Database>, row_limit: usize) -> Arc<Self> {
        Arc::new(Self {
            path: path.to_owned(),
            config,
            row_limit,
            open: Mutex::default(),
        })
    }

    pub async fn migrate(self: &Arc<Self>) -> Result<(), SqlError> {
        let sqlite = self.clone();
        blocking(move || sqlite.connect(&mut sqlite.open.lock()).map(drop)).await?
    }

    pub async fn begin(
        self: &Arc<Self>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Transaction, SqlError> {
        let transaction = Transaction {
            sqlite: self.clone(),
            is_over: Arc::default(),
            permit,
        };
        let sqlite = self.clone();
        let is_over = transaction.is_over.clone();
        let begin = move |open: &mut Option<OpenFile>| {
            let connection = sqlite.connect(open)?;
            connection
                .progress_handler(STEPS_BETWEEN_CHECKS, Some(move || is_over.load(SeqCst)))?;
            Ok(connection.execute_batch("BEGIN IMMEDIATE")?)
        };
        transaction.with_file(begin).await.map(|()| transaction)
    }

    /// Returns the connection, and first opens the file again if the connection cannot be reused.
    fn connect<'a>(&self, slot: &'a mut Option<OpenFile>) -> Result<&'a mut Connection, SqlError> {
        // A connection that is still in a transaction has failed to roll back. Closing the
        // connection rolls the transaction back.
        let kept = slot
            .take()
            .filter(|open| open.is_still_at(&self.path) && open.connection.is_autocommit());
        Ok(&mut slot
            .insert(kept.map_or_else(|| self.open_and_migrate(), Ok)?)
            .connection)
    }

    fn open_and_migrate(&self) -> Result<OpenFile, SqlError> {
        let unavailable = |error| {
            SqlError::new(
                SqlErrorKind::Unavailable,
                format!("{}: {error}", self.path.display()),
            )
        };
        let mut open = OpenFile::new(&self.path).map_err(unavailable)?;
        // Foreign keys are off during migrations, or rebuilding a table would delete the rows that
        // refer to it. A script cannot turn them off itself, because it runs in a transaction.
        open.connection
            .execute_batch(&format!("{SETTINGS}; PRAGMA foreign_keys = OFF"))?;
        let transaction = open
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        if transaction
            .prepare("SELECT 1 FROM sqlite_schema WHERE name = 'wharfage_schema'")?
            .exists([])?
        {
            return Err(SqlError::new(SqlErrorKind::Denied, HOLDS_THE_STORE));
        }
        if self.config.migrations().next().is_some() {
            transaction.execute_batch(CREATE_MIGRATIONS_TABLE)?;
            let applied = transaction
                .prepare(SELECT_APPLIED_MIGRATIONS)?
                .query_map([], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            for (migration, digest) in due_migrations(&self.config, applied)? {
                transaction
                    .execute_batch(&migration.script)
                    .map_err(|error| migration_error(migration, error))?;
                let mut check = transaction.prepare("PRAGMA foreign_key_check")?;
                if let Some(table) = check.query_map([], |row| row.get::<_, String>(0))?.next() {
                    let why = format!(
                        "it leaves rows of {} that break a foreign key; in a migration nothing \
                         cascades",
                        table?
                    );
                    return Err(migration_error(
                        migration,
                        SqlError::new(SqlErrorKind::Conflict, why),
                    ));
                }
                transaction.execute(RECORD_MIGRATION, [&migration.name, &digest])?;
            }
        }
        transaction.commit()?;
        open.connection.execute_batch("PRAGMA foreign_keys = ON")?;
        open.connection.set_limit(
            Limit::SQLITE_LIMIT_LENGTH,
            self.row_limit.max(1 << 20).try_into().unwrap_or(i32::MAX),
        )?;
        open.connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        open.connection.authorizer(Some(authorize))?;
        Ok(open)
    }
}

/// Decides what a statement may do. It allows `BEGIN` and `COMMIT` for the host's sake.
/// [`Statement::new`] has already refused them from a plugin.
fn authorize(context: AuthContext) -> Authorization {
    let is_allowed = match context.action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Recursive
        | AuthAction::Transaction { .. } => true,
        AuthAction::Insert { table_name }
        | AuthAction::Update { table_name, .. }
        | AuthAction::Delete { table_name } => table_name != "wharfage_migrations",
        AuthAction::Function { function_name } => {
            !matches!(function_name, "load_extension" | "fts3_tokenizer")
        }
        // Full-text search reads these two pragmas.
        AuthAction::Pragma {
            pragma_name: "data_version" | "page_size",
            pragma_value: None,
        } => true,
        _ => false,
    };
    if is_allowed {
        Authorization::Allow
    } else {
        Authorization::Deny
    }
}

impl Transaction {
    pub async fn run(&mut self, statement: Statement) -> Result<QueryResult, StatementFailure> {
        let work = move |open: &mut Option<OpenFile>| {
            let connection = connection_of(open)?;
            // `OR ROLLBACK`, in a statement or a schema, ends the transaction.
            Ok(
                run(connection, &statement).map_err(|error| StatementFailure {
                    error,
                    is_fatal: connection.is_autocommit(),
                }),
            )
        };
        self.with_file(work).await.unwrap_or_else(|error| {
            Err(StatementFailure {
                error,
                is_fatal: true,
            })
        })
    }

    pub async fn commit(self) -> Result<(), SqlError> {
        self.with_file(|open| Ok(connection_of(open)?.execute_batch("COMMIT")?))
            .await
    }

    /// Runs `work` on a blocking thread, unless the run is over by then.
    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<OpenFile>) -> Result<T, SqlError> + Send + 'static,
    ) -> Result<T, SqlError> {
        let sqlite = self.sqlite.clone();
        let is_over = self.is_over.clone();
        blocking(move || {
            let mut open = sqlite.open.lock();
            if is_over.load(SeqCst) {
                Err(SqlError::new(SqlErrorKind::TimedOut, "the run is over"))
            } else {
                work(&mut open)
            }
        })
        .await?
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        let sqlite = self.sqlite.clone();
        let permit = self.permit.take();
        tokio::task::spawn_blocking(move || {
            if let Some(OpenFile { connection, .. }) = sqlite
                .open
                .lock()
                .as_mut()
                .filter(|open| !open.connection.is_autocommit())
            {
                let _ = connection
                    .progress_handler(0, None::<fn() -> bool>)
                    .and(connection.execute_batch("ROLLBACK"));
            }
            drop(permit);
        });
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SqlError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| SqlError::new(SqlErrorKind::Other, error))
}

fn connection_of(open: &Option<OpenFile>) -> Result<&Connection, SqlError> {
    open.as_ref()
        .map(|open| &open.connection)
        .ok_or_else(|| SqlError::new(SqlErrorKind::Unavailable, "the file is closed"))
}

fn run(connection: &Connection, statement: &Statement) -> Result<QueryResult, SqlError> {
    let mut prepared = connection.prepare_cached(&statement.sql)?;
    // SQLite numbers a parameter such as `$2` by where it first appears, and not by its digits.
    let number = |index| {
        prepared
            .parameter_name(index)?
            .strip_prefix('$')?
            .parse::<usize>()
            .ok()
            .filter(|n| *n > 0)
    };
    let numbers: Vec<_> = (1..=prepared.parameter_count())
        .map(number)
        .collect::<Option<_>>()
        .ok_or_else(|| SqlError::new(SqlErrorKind::Invalid, "write parameters as $1, $2, ..."))?;
    let expected = numbers.iter().copied().max().unwrap_or(0);
    let given = statement.params.len();
    if expected != given {
        return Err(SqlError::new(
            SqlErrorKind::Invalid,
            format!("expected {expected} parameters but got {given}"),
        ));
    }
    for (index, number) in (1_usize..).zip(numbers) {
        prepared.raw_bind_parameter(index, &statement.params[number - 1])?;
    }
    let mut answer = QueryResult::new(prepared.column_names().map(str::to_owned).collect());
    let is_write = !prepared.readonly();
    let mut rows = prepared.raw_query();
    while let Some(row) = rows.next()? {
        if let Some(limit) = statement.row_limit {
            answer.add(
                limit,
                (0..answer.columns.len()).map(|column| Ok(value(row.get_ref(column)?))),
            )?;
        }
    }
    answer.changed = if is_write { connection.changes() } else { 0 };
    Ok(answer)
}

fn value(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Boolean(flag) => parameter.assign_int((*flag).into()),
            Self::Integer(number) => parameter.assign_int(*number),
            Self::Real(number) => parameter.assign_real(*number),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
            Self::Text(text)
            | Self::Timestamp(text)
            | Self::Decimal(text)
            | Self::Uuid(text)
            | Self::Json(text) => parameter.assign_transient_text(text),
        }
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let (cause, message) = match &error {
            rusqlite::Error::SqliteFailure(cause, _) => (cause, error.to_string()),
            // This error's own text would repeat the whole statement.
            rusqlite::Error::SqlInputError {
                error: cause, msg, ..
            } => (cause, msg.clone()),
            _ => return Self::new(SqlErrorKind::Invalid, error),
        };
        let (kind, message) = match cause.code {
            ErrorCode::ConstraintViolation => (SqlErrorKind::Conflict, message),
            ErrorCode::AuthorizationForStatementDenied => (SqlErrorKind::Denied, message),
            ErrorCode::TooBig | ErrorCode::OutOfMemory => {
                (SqlErrorKind::OverLimit, format!("{message} (limits.rows)"))
            }
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::CannotOpen => {
                (SqlErrorKind::Unavailable, message)
            }
            ErrorCode::Unknown | ErrorCode::TypeMismatch | ErrorCode::ParameterOutOfRange => {
                (SqlErrorKind::Invalid, message)
            }
            _ => (SqlErrorKind::Other, message),
        };
        Self {
            kind,
            code: Some(format!("sqlite_{}", cause.extended_code)),
            message,
        }
    }
}
