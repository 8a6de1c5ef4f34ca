//! The database that the plugin writes to, and the names that its tables have there.

use std::collections::BTreeMap;

use serde::Deserialize;
use wharfage_sdk::{
    Result, context,
    sql::{self, Rows, Value},
};

use crate::{
    bad_setting,
    tables::{self, Column, Table},
};

/// The database that the setting `database` names.
pub struct Database {
    name: String,
    pub dialect: Dialect,
    /// The setting `tables`, by the tables' usual names.
    layouts: BTreeMap<String, Layout>,
}

/// The kind of SQL that the database speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// SQLite and PostgreSQL take the same statements.
    Standard,
    SqlServer,
}

/// How an existing table differs from the one that the plugin's migration makes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    name: Option<String>,
    /// Each column's name in the table, by its usual name. An empty name leaves the column out.
    #[serde(default)]
    columns: BTreeMap<String, String>,
}

impl Database {
    pub fn from_settings() -> Result<Self> {
        let dialect = match context::setting("dialect").as_deref().unwrap_or_default() {
            "" | "sqlite" | "postgres" => Dialect::Standard,
            "sqlserver" => Dialect::SqlServer,
            other => {
                return Err(bad_setting(format!(
                    "the setting dialect is \"{other}\", and not sqlite, postgres or sqlserver"
                )));
            }
        };
        let layouts: BTreeMap<String, Layout> = context::setting_as("tables")?.unwrap_or_default();
        for (table, layout) in &layouts {
            layout.check(table)?;
        }
        Ok(Self {
            name: context::required("database")?,
            dialect,
            layouts,
        })
    }

    pub fn execute(&self, statement: &str, params: &[Value]) -> Result<u64> {
        Ok(sql::execute(&self.name, statement, params)?)
    }

    pub fn query(&self, statement: &str, params: &[Value]) -> Result<Rows> {
        Ok(sql::query(&self.name, statement, params)?)
    }

    /// SQL Server's usual collations ignore letter case, and spaces at the end.
    pub fn is_same_key(&self, a: &[String], b: &[String]) -> bool {
        let fold = |value: &String| value.trim_end_matches(' ').to_lowercase();
        match self.dialect {
            Dialect::Standard => a == b,
            Dialect::SqlServer => a.iter().map(fold).eq(b.iter().map(fold)),
        }
    }

    /// Returns the name that the table has in this database.
    pub fn table_name<'a>(&'a self, table: &'a Table) -> &'a str {
        let layout = self.layouts.get(table.name);
        layout
            .and_then(|layout| layout.name.as_deref())
            .unwrap_or(table.name)
    }

    /// Returns those of `columns` that the table has in this database, each with its name there.
    pub fn present(&self, table: &Table, columns: &'static [Column]) -> Vec<(&Column, &str)> {
        let renamed = self.layouts.get(table.name).map(|layout| &layout.columns);
        let named = columns.iter().map(|column| {
            let name = renamed.and_then(|renamed| renamed.get(column.name));
            (column, name.map_or(column.name, String::as_str))
        });
        named.filter(|(_, name)| !name.is_empty()).collect()
    }
}

impl Layout {
    /// Refuses a layout that names something which the plugin does not write, because it would
    /// otherwise be ignored.
    fn check(&self, table_name: &str) -> Result {
        let wrong = |why: String| Err(bad_setting(format!("the setting tables is wrong: {why}")));
        let Some(table) = tables::MIRRORED
            .iter()
            .find(|table| table.name == table_name)
        else {
            return wrong(format!("{table_name} is not CAMPAIGN, VENDOR or REPORT"));
        };
        for (usual, actual) in &self.columns {
            let is_among = |columns: &[Column]| columns.iter().any(|column| column.name == usual);
            if is_among(table.keys) && actual.is_empty() {
                return wrong(format!(
                    "{usual} is part of the key, and cannot be left out"
                ));
            }
            if !is_among(table.keys) && !is_among(table.columns) {
                return wrong(format!("the plugin has no column {usual} in {table_name}"));
            }
        }
        Ok(())
    }
}
