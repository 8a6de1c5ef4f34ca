//! Writes changes to the database.
//!
//! Each mirrored row has a [`State`] in the table `SYNC_STATE`. A change is merged into that state,
//! and the mirrored row is then written from the result.

use serde_json::Value as Json;
use wharfage_sdk::{
    Failure, Result, params,
    sql::{self, Value},
};

use crate::{
    state::{Change, Fields, State},
    tables::{Column, Kind, Table},
};

/// The `FORMAT` of the `SYNC_STATE` rows that this version reads. [`LOCK_STATE`] writes the same
/// number into new rows.
const STATE_FORMAT: i64 = 1;

/// Returns a row's state, and first creates an empty state if there is none. The update changes
/// nothing, but it locks the state's row until the task ends.
const LOCK_STATE: &str = "INSERT INTO SYNC_STATE (TABLE_NAME, ROW_KEY, FORMAT, STATE) \
    VALUES ($1, $2, 1, '{\"fields\": {}}') \
    ON CONFLICT (TABLE_NAME, ROW_KEY) DO UPDATE SET FORMAT = SYNC_STATE.FORMAT \
    RETURNING FORMAT, STATE";
const SAVE_STATE: &str = "UPDATE SYNC_STATE SET STATE = $3 WHERE TABLE_NAME = $1 AND ROW_KEY = $2";

/// Applies a change to the row that has this key, and returns whether the row's state changed.
///
/// The state does not change if the same event, or a newer one, was applied before.
pub fn apply(database: &str, table: &Table, key: &[String], change: Change) -> Result<bool> {
    let row_key = serde_json::to_string(key)?;
    let old_state = lock_state(database, table, &row_key)?;
    let mut state = old_state.clone();
    state.merge(change);
    if state == old_state {
        return Ok(false);
    }
    let state_json = serde_json::to_string(&state)?;
    sql::execute(
        database,
        SAVE_STATE,
        params![table.name, &row_key, state_json],
    )?;
    write_row(database, table, key, &state)?;
    Ok(true)
}

/// Reads a row's state, and locks it until the task ends.
fn lock_state(database: &str, table: &Table, row_key: &str) -> Result<State> {
    let rows: Vec<(i64, String)> =
        sql::query(database, LOCK_STATE, params![table.name, row_key])?.tuples()?;
    if let Some((format, json)) = rows.first()
        && *format == STATE_FORMAT
        && let Ok(state) = serde_json::from_str::<State>(json)
    {
        return Ok(state);
    }
    Err(Failure::processing(format!(
        "SYNC_STATE has a row for {row_key} that this version cannot read"
    )))
}

/// Inserts, updates or deletes the mirrored row so that it matches `state`.
fn write_row(database: &str, table: &Table, key: &[String], state: &State) -> Result {
    let mut values: Vec<Value> = key.iter().map(Value::from).collect();
    if state.is_deleted() {
        let delete = format!("DELETE FROM {} WHERE {}", table.name, key_condition(table));
        sql::execute(database, &delete, &values)?;
    } else {
        for column in table.columns {
            values.push(to_sql_value(column, state.value(column.name)));
        }
        sql::execute(database, &upsert_statement(table, state), &values)?;
    }
    Ok(())
}

/// Reads the mirrored row that has this key. The result is empty if there is no such row.
pub fn read_row(database: &str, table: &Table, key: &[String]) -> Result<Fields> {
    let names: Vec<_> = table.columns.iter().map(|column| column.name).collect();
    let select = format!(
        "SELECT {} FROM {} WHERE {}",
        names.join(", "),
        table.name,
        key_condition(table)
    );
    let key_values: Vec<Value> = key.iter().map(Value::from).collect();
    let rows: Vec<Vec<Json>> = sql::query(database, &select, &key_values)?.tuples()?;
    let mut fields = Fields::new();
    for (name, value) in names.into_iter().zip(rows.into_iter().flatten()) {
        fields.insert(name.to_owned(), to_text(value));
    }
    Ok(fields)
}

fn to_text(value: Json) -> Option<String> {
    match value {
        Json::Null => None,
        Json::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Converts text to the column's type. The column's default, if it has one, replaces a value that
/// is null or empty.
fn to_sql_value(column: &Column, text: Option<&str>) -> Value {
    let text = match text {
        None | Some("") => column.default.or(text),
        Some(_) => text,
    };
    let Some(text) = text else {
        return Value::Null;
    };
    match column.kind {
        Kind::Text => Value::Text(text.to_owned()),
        Kind::Number => Value::Decimal(text.to_owned()),
        Kind::Time => Value::Timestamp(text.to_owned()),
    }
}

/// Returns a `WHERE` condition such as `CAMPAIGN_ID = $1 AND VENDOR_ID = $2`.
fn key_condition(table: &Table) -> String {
    let conditions: Vec<_> = table
        .keys
        .iter()
        .zip(1..)
        .map(|(key, number)| format!("{} = ${number}", key.name))
        .collect();
    conditions.join(" AND ")
}

/// Returns a statement that inserts the row. If the row exists, the statement updates only the
/// columns that `state` knows. Its parameters are the key columns and then the other columns.
fn upsert_statement(table: &Table, state: &State) -> String {
    let names: Vec<_> = table
        .keys
        .iter()
        .chain(table.columns)
        .map(|column| column.name)
        .collect();
    let (keys, columns) = names.split_at(table.keys.len());
    let placeholders: Vec<_> = (1..=names.len())
        .map(|number| format!("${number}"))
        .collect();
    let updates: Vec<_> = columns
        .iter()
        .filter(|name| state.knows(name))
        .map(|name| format!("{name} = excluded.{name}"))
        .collect();
    let on_conflict = if updates.is_empty() {
        "NOTHING".to_owned()
    } else {
        format!("UPDATE SET {}", updates.join(", "))
    };
    format!(
        "INSERT INTO {} ({}) VALUES ({}) ON CONFLICT ({}) DO {on_conflict}",
        table.name,
        names.join(", "),
        placeholders.join(", "),
        keys.join(", ")
    )
}
