//! Reads and writes the rows of the mirrored tables. The caller holds the lock on the row's state.

use serde_json::Value as Json;
use wharfage_sdk::{Result, sql::Value};

use crate::{
    database::{Database, Dialect},
    state::{Fields, State},
    tables::{Column, Kind, Table},
};

/// One row of a mirrored table, which need not exist.
pub struct Row<'a> {
    database: &'a Database,
    table_name: &'a str,
    key_names: Vec<&'a str>,
    /// Every statement has the key's values as its first parameters.
    key_values: Vec<Value>,
    columns: Vec<(&'a Column, &'a str)>,
}

/// A column's name, and the value to write to it.
type Cell<'a> = (&'a str, Value);

impl<'a> Row<'a> {
    pub fn new(database: &'a Database, table: &'a Table, key: &[String]) -> Self {
        let keys = database.present(table, table.keys).into_iter();
        Self {
            database,
            table_name: database.table_name(table),
            key_names: keys.map(|(_, name)| name).collect(),
            key_values: key.iter().map(Value::from).collect(),
            columns: database.present(table, table.columns),
        }
    }

    /// Returns the row's values. The result is empty if there is no such row.
    pub fn read(&self) -> Result<Fields> {
        let mut fields = Fields::new();
        if self.columns.is_empty() {
            return Ok(fields);
        }
        let names: Vec<_> = self.columns.iter().map(|(_, name)| *name).collect();
        let select = format!("SELECT {} {}", names.join(", "), self.table_and_key());
        let rows: Vec<Vec<Json>> = self.database.query(&select, &self.key_values)?.tuples()?;
        for ((column, _), value) in self.columns.iter().zip(rows.into_iter().flatten()) {
            fields.insert(column.name.to_owned(), to_text(value));
        }
        Ok(fields)
    }

    /// Inserts, updates or deletes the row so that it matches `state`. If the row exists, only the
    /// columns that `state` knows are updated.
    pub fn write(&self, state: &State) -> Result {
        if state.is_deleted() {
            let delete = format!("DELETE {}", self.table_and_key());
            return self.database.execute(&delete, &self.key_values).map(drop);
        }
        let mut all = Vec::new();
        let mut known = Vec::new();
        for (column, name) in &self.columns {
            let cell = (*name, to_sql_value(column, state.value(column.name)));
            if state.knows(column.name) {
                known.push(cell.clone());
            }
            all.push(cell);
        }
        match self.database.dialect {
            Dialect::Standard => self.insert(&all, &self.on_conflict(&known)),
            // SQL Server's MERGE is not needed under the lock, and this way the table needs no key.
            Dialect::SqlServer if self.update(&known)? => Ok(()),
            Dialect::SqlServer => self.insert(&all, ""),
        }
    }

    fn insert(&self, cells: &[Cell], ending: &str) -> Result {
        let mut names = self.key_names.clone();
        names.extend(cells.iter().map(|(name, _)| *name));
        let placeholders: Vec<_> = (1..=names.len()).map(|n| format!("${n}")).collect();
        let insert = format!(
            "INSERT INTO {} ({}) VALUES ({}){ending}",
            self.table_name,
            names.join(", "),
            placeholders.join(", "),
        );
        self.database
            .execute(&insert, &self.params(cells))
            .map(drop)
    }

    /// Returns whether the row exists.
    fn update(&self, cells: &[Cell]) -> Result<bool> {
        if cells.is_empty() {
            let select = format!("SELECT 1 {}", self.table_and_key());
            let rows: Vec<(i64,)> = self.database.query(&select, &self.key_values)?.tuples()?;
            return Ok(!rows.is_empty());
        }
        let names = cells.iter().map(|(name, _)| *name);
        let assignments = equations(names, self.key_names.len() + 1).join(", ");
        let update = format!(
            "UPDATE {} SET {assignments} {}",
            self.table_name,
            self.where_key()
        );
        Ok(self.database.execute(&update, &self.params(cells))? > 0)
    }

    fn on_conflict(&self, cells: &[Cell]) -> String {
        let keys = self.key_names.join(", ");
        if cells.is_empty() {
            return format!(" ON CONFLICT ({keys}) DO NOTHING");
        }
        let updates: Vec<_> = cells
            .iter()
            .map(|(name, _)| format!("{name} = excluded.{name}"))
            .collect();
        format!(" ON CONFLICT ({keys}) DO UPDATE SET {}", updates.join(", "))
    }

    fn params(&self, cells: &[Cell]) -> Vec<Value> {
        let values = cells.iter().map(|(_, value)| value);
        self.key_values.iter().chain(values).cloned().collect()
    }

    fn table_and_key(&self) -> String {
        format!("FROM {} {}", self.table_name, self.where_key())
    }

    /// Returns a clause such as `WHERE CAMPAIGN_ID = $1 AND VENDOR_ID = $2`.
    fn where_key(&self) -> String {
        let conditions = equations(self.key_names.iter().copied(), 1);
        format!("WHERE {}", conditions.join(" AND "))
    }
}

/// Returns `NAME = $n` for each name, with the numbers counting up from `first`.
fn equations<'a>(names: impl Iterator<Item = &'a str>, first: usize) -> Vec<String> {
    let numbered = names.zip(first..);
    numbered
        .map(|(name, number)| format!("{name} = ${number}"))
        .collect()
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
