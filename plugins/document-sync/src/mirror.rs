//! Applies changes to the database.
//!
//! Each mirrored row has a [`State`] in the table `SYNC_STATE`. A change is merged into that state,
//! and the mirrored row is then written from the result.

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use wharfage_sdk::{Failure, Result, params};

use crate::{
    database::{Database, Dialect},
    rows::Row,
    state::{Change, State},
    tables::Table,
};

/// The `FORMAT` of the `SYNC_STATE` rows that this version reads. The statements below write the
/// same number into new rows.
const STATE_FORMAT: i64 = 1;

/// Returns a row's state, and first creates an empty state if there is none. The update changes
/// nothing, but it locks the state's row until the task ends.
const LOCK_STATE: &str = "INSERT INTO SYNC_STATE (TABLE_NAME, ROW_KEY, FORMAT, STATE) \
    VALUES ($1, $2, 1, '{\"fields\": {}}') \
    ON CONFLICT (TABLE_NAME, ROW_KEY) DO UPDATE SET FORMAT = SYNC_STATE.FORMAT \
    RETURNING FORMAT, STATE";
/// Does the same on SQL Server, where a row that does not exist yet cannot be locked. `$3` names a
/// lock that lasts until the task ends.
const LOCK_STATE_ON_SQL_SERVER: &str = "DECLARE @result INT; \
    EXEC @result = sp_getapplock @Resource = $3, @LockMode = 'Exclusive'; \
    IF @result >= 0 BEGIN \
        IF NOT EXISTS (SELECT 1 FROM SYNC_STATE WHERE TABLE_NAME = $1 AND ROW_KEY = $2) \
            INSERT INTO SYNC_STATE (TABLE_NAME, ROW_KEY, FORMAT, STATE) \
            VALUES ($1, $2, 1, '{\"fields\": {}}'); \
        SELECT FORMAT, STATE FROM SYNC_STATE WHERE TABLE_NAME = $1 AND ROW_KEY = $2; \
    END";
const SAVE_STATE: &str = "UPDATE SYNC_STATE SET STATE = $3 WHERE TABLE_NAME = $1 AND ROW_KEY = $2";

/// Applies a change to the row that has this key, and returns whether the row's state changed.
///
/// The state does not change if the same event, or a newer one, was applied before.
pub fn apply(database: &Database, table: &Table, key: &[String], change: Change) -> Result<bool> {
    let row_key = serde_json::to_string(key)?;
    let old_state = lock_state(database, table, &row_key)?;
    let mut state = old_state.clone();
    state.merge(change);
    if state == old_state {
        return Ok(false);
    }
    let state_json = serde_json::to_string(&state)?;
    database.execute(SAVE_STATE, params![table.name, &row_key, state_json])?;
    Row::new(database, table, key).write(&state)?;
    Ok(true)
}

/// Reads a row's state, and locks it until the task ends.
fn lock_state(database: &Database, table: &Table, row_key: &str) -> Result<State> {
    let rows = match database.dialect {
        Dialect::Standard => database.query(LOCK_STATE, params![table.name, row_key])?,
        Dialect::SqlServer => {
            let params = params![table.name, row_key, lock_name(table, row_key)];
            database.query(LOCK_STATE_ON_SQL_SERVER, params)?
        }
    };
    let rows: Vec<(i64, String)> = rows.tuples()?;
    let Some((format, json)) = rows.first() else {
        let reason = format!("the lock on the row {row_key} was not granted");
        return Err(Failure::infrastructure(reason));
    };
    if *format == STATE_FORMAT
        && let Ok(state) = serde_json::from_str::<State>(json)
    {
        return Ok(state);
    }
    Err(Failure::processing(format!(
        "SYNC_STATE has a row for {row_key} that this version cannot read"
    )))
}

/// A lock's name has at most 255 characters, so the key is hashed. Its letter case is ignored,
/// because SQL Server's usual collations take `a` and `A` for the same key.
fn lock_name(table: &Table, row_key: &str) -> String {
    let hash = Sha256::digest(row_key.to_lowercase());
    format!(
        "document-sync {} {}",
        table.name,
        BASE64_STANDARD.encode(hash)
    )
}
