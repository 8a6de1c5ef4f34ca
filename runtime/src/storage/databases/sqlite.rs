//! A granted SQLite file: one connection, on which an authorizer allows only reading and writing rows.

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
    APPLIED, Answer, Failed, IS_THE_STORE, Kind, MIGRATIONS_TABLE, RECORD, SqlError, Statement,
    Value, due, of_migration,
};
use crate::{config, storage::driver::sqlite::Open};

/// The heap limit is for the whole process. It stops a row of many values that are each within `limits.rows`.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA hard_heap_limit = 1073741824";
const STEPS_BETWEEN_CHECKS: i32 = 1000;

pub struct Sqlite {
    path: PathBuf,
    config: Arc<config::Database>,
    row_limit: usize,
    open: Mutex<Option<Open>>,
}

pub struct Transaction {
    sqlite: Arc<Sqlite>,
    /// Interrupts the statement that is running, and stops one that has yet to start.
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
        let (sqlite, is_over) = (self.clone(), transaction.is_over.clone());
        let begin = move |open: &mut Option<Open>| {
            let connection = sqlite.connect(open)?;
            connection
                .progress_handler(STEPS_BETWEEN_CHECKS, Some(move || is_over.load(SeqCst)))?;
            Ok(connection.execute_batch("BEGIN IMMEDIATE")?)
        };
        transaction.with(begin).await.map(|()| transaction)
    }

    fn connect<'a>(&self, slot: &'a mut Option<Open>) -> Result<&'a mut Connection, SqlError> {
        // A connection that is still in a transaction failed to roll back. Closing it does.
        let kept = slot
            .take()
            .filter(|open| open.is_still(&self.path) && open.connection.is_autocommit());
        Ok(&mut slot
            .insert(kept.map_or_else(|| self.open_and_migrate(), Ok)?)
            .connection)
    }

    fn open_and_migrate(&self) -> Result<Open, SqlError> {
        let unavailable = |error| {
            SqlError::new(
                Kind::Unavailable,
                format!("{}: {error}", self.path.display()),
            )
        };
        let mut open = Open::new(&self.path).map_err(unavailable)?;
        // A script cannot turn them off inside a transaction, and a table that it rebuilds would take its children with it.
        open.connection
            .execute_batch(&format!("{SETTINGS}; PRAGMA foreign_keys = OFF"))?;
        let transaction = open
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        if transaction
            .prepare("SELECT 1 FROM sqlite_schema WHERE name = 'wharfage_schema'")?
            .exists([])?
        {
            return Err(SqlError::new(Kind::Denied, IS_THE_STORE));
        }
        if self.config.migrations().next().is_some() {
            transaction.execute_batch(MIGRATIONS_TABLE)?;
            let applied = transaction
                .prepare(APPLIED)?
                .query_map([], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            for (migration, digest) in due(&self.config, applied)? {
                transaction
                    .execute_batch(&migration.script)
                    .map_err(|error| of_migration(migration, error))?;
                let mut check = transaction.prepare("PRAGMA foreign_key_check")?;
                if let Some(table) = check.query_map([], |row| row.get::<_, String>(0))?.next() {
                    let why = format!(
                        "it leaves rows of {} that break a foreign key; in a migration nothing cascades",
                        table?
                    );
                    return Err(of_migration(migration, SqlError::new(Kind::Conflict, why)));
                }
                transaction.execute(RECORD, [&migration.name, &digest])?;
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

/// Transactions are the host's: [`Statement::new`] has refused a plugin's.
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
        // Full-text search reads these.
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
    pub async fn run(&mut self, statement: Statement) -> Result<Answer, Failed> {
        let work = move |open: &mut Option<Open>| {
            let connection = connection_of(open)?;
            // `OR ROLLBACK`, in a statement or a schema, ends the transaction.
            Ok(run(connection, &statement).map_err(|error| Failed {
                error,
                is_fatal: connection.is_autocommit(),
            }))
        };
        self.with(work).await.unwrap_or_else(|error| {
            Err(Failed {
                error,
                is_fatal: true,
            })
        })
    }

    pub async fn commit(self) -> Result<(), SqlError> {
        self.with(|open| Ok(connection_of(open)?.execute_batch("COMMIT")?))
            .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<Open>) -> Result<T, SqlError> + Send + 'static,
    ) -> Result<T, SqlError> {
        let (sqlite, is_over) = (self.sqlite.clone(), self.is_over.clone());
        blocking(move || {
            let mut open = sqlite.open.lock();
            if is_over.load(SeqCst) {
                Err(SqlError::new(Kind::TimedOut, "the run is over"))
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
        let (sqlite, permit) = (self.sqlite.clone(), self.permit.take());
        tokio::task::spawn_blocking(move || {
            if let Some(Open { connection, .. }) = sqlite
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
        .map_err(|error| SqlError::new(Kind::Other, error))
}

fn connection_of(open: &Option<Open>) -> Result<&Connection, SqlError> {
    open.as_ref()
        .map(|open| &open.connection)
        .ok_or_else(|| SqlError::new(Kind::Unavailable, "the file is closed"))
}

fn run(connection: &Connection, statement: &Statement) -> Result<Answer, SqlError> {
    let mut prepared = connection.prepare_cached(&statement.sql)?;
    // SQLite numbers `$2` by where it first appears.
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
        .ok_or_else(|| SqlError::new(Kind::Invalid, "write parameters as $1, $2, ..."))?;
    let (expected, given) = (
        numbers.iter().copied().max().unwrap_or(0),
        statement.params.len(),
    );
    if expected != given {
        return Err(SqlError::new(
            Kind::Invalid,
            format!("expected {expected} parameters but got {given}"),
        ));
    }
    for (index, number) in (1_usize..).zip(numbers) {
        prepared.raw_bind_parameter(index, &statement.params[number - 1])?;
    }
    let mut answer = Answer::new(prepared.column_names().map(str::to_owned).collect());
    let (writes, mut rows) = (!prepared.readonly(), prepared.raw_query());
    while let Some(row) = rows.next()? {
        if let Some(limit) = statement.row_limit {
            answer.add(
                limit,
                (0..answer.columns.len()).map(|column| Ok(value(row.get_ref(column)?))),
            )?;
        }
    }
    answer.changed = if writes { connection.changes() } else { 0 };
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
            // Its own text repeats the whole statement.
            rusqlite::Error::SqlInputError {
                error: cause, msg, ..
            } => (cause, msg.clone()),
            _ => return Self::new(Kind::Invalid, error),
        };
        let (kind, message) = match cause.code {
            ErrorCode::ConstraintViolation => (Kind::Conflict, message),
            ErrorCode::AuthorizationForStatementDenied => (Kind::Denied, message),
            ErrorCode::TooBig | ErrorCode::OutOfMemory => {
                (Kind::OverLimit, format!("{message} (limits.rows)"))
            }
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::CannotOpen => {
                (Kind::Unavailable, message)
            }
            ErrorCode::Unknown | ErrorCode::TypeMismatch | ErrorCode::ParameterOutOfRange => {
                (Kind::Invalid, message)
            }
            _ => (Kind::Other, message),
        };
        Self {
            kind,
            code: Some(format!("sqlite_{}", cause.extended_code)),
            message,
        }
    }
}
