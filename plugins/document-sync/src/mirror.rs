//! Applying a change to a row's state, and writing the row that follows from it.

use serde_json::Value as Json;
use wharfage_sdk::{
    Failure, Result, params,
    sql::{self, Value},
};

use crate::{
    state::{Change, Fields, State},
    tables::{Column, Kind, Table},
};

/// Writing the state's row, even with no change, locks it until the task ends.
const LOCK: &str = "INSERT INTO SYNC_STATE (TABLE_NAME, ROW_KEY, FORMAT, STATE) VALUES ($1, $2, 1, '{\"fields\": {}}') \
                    ON CONFLICT (TABLE_NAME, ROW_KEY) DO UPDATE SET FORMAT = SYNC_STATE.FORMAT RETURNING FORMAT, STATE";
const SAVE: &str = "UPDATE SYNC_STATE SET STATE = $3 WHERE TABLE_NAME = $1 AND ROW_KEY = $2";

/// Returns whether the change was news.
pub fn apply(database: &str, table: &Table, key: &[String], change: Change) -> Result<bool> {
    let row_key = serde_json::to_string(key)?;
    let stored: Vec<(i64, String)> =
        sql::query(database, LOCK, params![table.name, &row_key])?.tuples()?;
    let before = stored
        .first()
        .filter(|(format, _)| *format == 1)
        .and_then(|(_, json)| serde_json::from_str::<State>(json).ok());
    let unreadable = || {
        Failure::processing(format!(
            "SYNC_STATE has a row for {row_key} that this version cannot read"
        ))
    };
    let before = before.ok_or_else(unreadable)?;
    let mut state = before.clone();
    state.merge(change);
    if state == before {
        return Ok(false);
    }
    sql::execute(
        database,
        SAVE,
        params![table.name, &row_key, serde_json::to_string(&state)?],
    )?;
    let mut values: Vec<Value> = key.iter().map(Value::from).collect();
    if state.is_deleted() {
        sql::execute(
            database,
            &format!("DELETE FROM {} WHERE {}", table.name, by_key(table)),
            &values,
        )?;
    } else {
        values.extend(
            table
                .columns
                .iter()
                .map(|column| value(column, state.value(column.name).flatten())),
        );
        sql::execute(database, &upsert(table, &state), &values)?;
    }
    Ok(true)
}

/// A row as it stands, or nothing.
pub fn row(database: &str, table: &Table, key: &[String]) -> Result<Fields> {
    let names: Vec<_> = table.columns.iter().map(|column| column.name).collect();
    let select = format!(
        "SELECT {} FROM {} WHERE {}",
        names.join(", "),
        table.name,
        by_key(table)
    );
    let rows: Vec<Vec<Json>> = sql::query(
        database,
        &select,
        &key.iter().map(Value::from).collect::<Vec<_>>(),
    )?
    .tuples()?;
    let text = |value: Json| {
        (!value.is_null()).then(|| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        })
    };
    Ok(names
        .into_iter()
        .map(str::to_owned)
        .zip(rows.into_iter().flatten().map(text))
        .collect())
}

fn value(column: &Column, text: Option<&str>) -> Value {
    let text = text
        .filter(|text| !text.is_empty())
        .or(column.default)
        .or(text);
    match (text.map(str::to_owned), column.kind) {
        (None, _) => Value::Null,
        (Some(text), Kind::Text) => Value::Text(text),
        (Some(text), Kind::Number) => Value::Decimal(text),
        (Some(text), Kind::Time) => Value::Timestamp(text),
    }
}

fn by_key(table: &Table) -> String {
    let conditions: Vec<_> = table
        .keys
        .iter()
        .zip(1..)
        .map(|(key, place)| format!("{} = ${place}", key.name))
        .collect();
    conditions.join(" AND ")
}

fn upsert(table: &Table, state: &State) -> String {
    let names: Vec<_> = table
        .keys
        .iter()
        .chain(table.columns)
        .map(|column| column.name)
        .collect();
    let (keys, columns) = names.split_at(table.keys.len());
    let places: Vec<_> = (1..=names.len()).map(|place| format!("${place}")).collect();
    let known = columns.iter().filter(|name| state.value(name).is_some());
    let updates: Vec<_> = known
        .map(|name| format!("{name} = excluded.{name}"))
        .collect();
    format!(
        "INSERT INTO {} ({}) VALUES ({}) ON CONFLICT ({}) DO {}",
        table.name,
        names.join(", "),
        places.join(", "),
        keys.join(", "),
        if updates.is_empty() {
            "NOTHING".to_owned()
        } else {
            format!("UPDATE SET {}", updates.join(", "))
        }
    )
}
