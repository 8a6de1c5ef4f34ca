//! The rows that a query returns, and reading their columns as Rust types.
//!
//! A column that is missing, or that holds the wrong kind of value, is an error.

use std::{fmt, str::FromStr};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::DbError;

/// The result of a query.
#[derive(Default)]
pub struct Rows {
    /// The names of the columns. They are left out if there are no rows.
    pub(super) columns: Vec<String>,
    pub(super) rows: Vec<Vec<Cell>>,
}

/// One row. Reading a column moves its value out, so each column can be read once.
pub struct Row<'a> {
    columns: &'a [String],
    cells: Vec<Cell>,
}

/// The value in one column of one row.
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
    Blob(Vec<u8>),
    /// A value of a type that the store never writes, such as a floating-point number.
    Other,
}

/// A type that a column can be read as.
pub trait FromCell: Sized {
    /// What the column must hold, in the words of an error message.
    const EXPECTED: &'static str;

    /// Converts the cell, or gives it back if it does not fit.
    fn from_cell(cell: Cell) -> Result<Self, Cell>;
}

impl Rows {
    /// Converts each row with `convert`.
    pub fn convert<T>(
        self,
        mut convert: impl FnMut(&mut Row<'_>) -> Result<T, DbError>,
    ) -> Result<Vec<T>, DbError> {
        let mut converted = Vec::with_capacity(self.rows.len());
        for cells in self.rows {
            let mut row = Row {
                columns: &self.columns,
                cells,
            };
            converted.push(convert(&mut row)?);
        }
        Ok(converted)
    }

    /// Reads one column of every row.
    pub fn column<T: FromCell>(self, column: &str) -> Result<Vec<T>, DbError> {
        self.convert(|row| row.get(column))
    }

    /// Reads one column of the first row, if there is a row.
    pub fn first<T: FromCell>(self, column: &str) -> Result<Option<T>, DbError> {
        let Some(cells) = self.rows.into_iter().next() else {
            return Ok(None);
        };
        let mut row = Row {
            columns: &self.columns,
            cells,
        };
        row.get(column).map(Some)
    }
}

impl Row<'_> {
    /// Reads a column. If the column can be NULL, `T` must be an `Option`.
    pub fn get<T: FromCell>(&mut self, column: &str) -> Result<T, DbError> {
        let index = self.columns.iter().position(|name| name == column);
        let Some(cell) = index.and_then(|index| self.cells.get_mut(index)) else {
            return Err(bad_column(column, T::EXPECTED, "missing"));
        };
        T::from_cell(std::mem::replace(cell, Cell::Null))
            .map_err(|cell| bad_column(column, T::EXPECTED, cell))
    }

    /// Parses a text column, such as the name of an enum's case. `expected` is for the error.
    pub fn parse<T: FromStr>(&mut self, column: &str, expected: &str) -> Result<T, DbError> {
        let text: String = self.get(column)?;
        text.parse()
            .map_err(|_| bad_column(column, expected, "other text"))
    }

    /// Parses a column of JSON text. `expected` is for the error.
    pub fn json<T: DeserializeOwned>(
        &mut self,
        column: &str,
        expected: &str,
    ) -> Result<T, DbError> {
        let text: String = self.get(column)?;
        serde_json::from_str(&text).map_err(|_| bad_column(column, expected, "other text"))
    }

    /// Checks that a column holds JSON, and returns it as text.
    pub fn json_text(&mut self, column: &str) -> Result<String, DbError> {
        let text: String = self.get(column)?;
        match serde_json::from_str::<IgnoredAny>(&text) {
            Ok(_) => Ok(text),
            Err(_) => Err(bad_column(column, "JSON", "other text")),
        }
    }
}

/// This also logs the error, because many callers leave it to the store to report its failures.
fn bad_column(column: &str, expected: &str, found: impl fmt::Display) -> DbError {
    let message = format!("column {column} should be {expected}, but is {found}");
    tracing::warn!(error = message, "a row of the store cannot be read");
    DbError::bad_column(message)
}

/// Text and bytes are not shown, because they may be a partner's data.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Text(_) => f.write_str("text"),
            Self::Blob(_) => f.write_str("bytes"),
            Self::Other => f.write_str("of another type"),
        }
    }
}

impl FromCell for i64 {
    const EXPECTED: &'static str = "an integer";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        match cell {
            Cell::Int(number) => Ok(number),
            other => Err(other),
        }
    }
}

impl FromCell for u64 {
    const EXPECTED: &'static str = "an integer of 0 or more";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        let number = i64::from_cell(cell)?;
        Self::try_from(number).map_err(|_| Cell::Int(number))
    }
}

impl FromCell for u32 {
    const EXPECTED: &'static str = "an integer from 0 to 4294967295";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        let number = i64::from_cell(cell)?;
        Self::try_from(number).map_err(|_| Cell::Int(number))
    }
}

/// SQLite has no boolean type, so the store uses integers on both engines.
impl FromCell for bool {
    const EXPECTED: &'static str = "0 or 1";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        match cell {
            Cell::Int(0) => Ok(false),
            Cell::Int(1) => Ok(true),
            other => Err(other),
        }
    }
}

impl FromCell for String {
    const EXPECTED: &'static str = "text";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        match cell {
            Cell::Text(text) => Ok(text),
            other => Err(other),
        }
    }
}

impl FromCell for Vec<u8> {
    const EXPECTED: &'static str = "bytes";

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        match cell {
            Cell::Blob(bytes) => Ok(bytes),
            other => Err(other),
        }
    }
}

impl<T: FromCell> FromCell for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn from_cell(cell: Cell) -> Result<Self, Cell> {
        match cell {
            Cell::Null => Ok(None),
            other => T::from_cell(other).map(Some),
        }
    }
}
