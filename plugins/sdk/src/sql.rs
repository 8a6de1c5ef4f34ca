//! Query and change the databases that the plugin's `allow.sql` setting grants.
//!
//! ```no_run
//! # use wharfage_sdk::{Result, params, sql};
//! # fn take(sku: &str) -> Result<Vec<(String, i64)>> {
//! sql::execute("stock", "UPDATE items SET count = count - $2 WHERE sku = $1", params![sku, 3])?;
//! sql::query("stock", "SELECT sku, count FROM items WHERE count < 0", params![])?.tuples()
//! # }
//! ```
//!
//! Each run of a handler has one transaction in each database. The host commits the transaction
//! only if the task succeeds. On every database engine, parameters are written `$1`, `$2` and
//! so on.

use std::fmt;

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use serde_json::Value as Json;

pub use crate::bindings::wharfage::plugin::sql::{Rows, Value};
use crate::{ErrorKind, Failure, HostError, Result, category, host::sql};

/// Lists the values for a statement's parameters `$1`, `$2` and so on.
///
/// Each value can be of any type that converts into a [`sql::Value`](crate::sql::Value): a boolean,
/// a number, text, bytes, a list, or an `Option` in which `None` is `NULL`.
///
/// A list is sent as JSON. PostgreSQL takes it as an array where the statement needs an array, as
/// in `id = ANY($1)`.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::Value::from($value)),*] };
}

/// The error of a statement that failed. Only that statement is undone, so a handler that deals
/// with the error can go on using the transaction.
///
/// The `?` operator turns the error into a [`Failure`]:
///
/// | Cause | Category |
/// | --- | --- |
/// | The database is unreachable or busy. | `infrastructure` |
/// | A value does not fit its column. | `validation` |
/// | The statement breaks a constraint, or is wrong. | `processing` |
#[derive(Debug)]
pub struct Error(pub HostError);

/// Runs a statement in the named database, and returns the number of rows that it changed.
pub fn execute(database: &str, statement: &str, params: &[Value]) -> Result<u64, Error> {
    sql::execute(database, statement, params).map_err(Error)
}

/// Runs a statement in the named database, and returns its rows.
///
/// Read the rows with [`Rows::structs`] or [`Rows::tuples`].
pub fn query(database: &str, statement: &str, params: &[Value]) -> Result<Rows, Error> {
    sql::query(database, statement, params).map_err(Error)
}

impl Error {
    /// Returns whether the statement broke a constraint, such as a unique key.
    pub fn is_conflict(&self) -> bool {
        self.0.kind == ErrorKind::Conflict
    }

    pub(crate) fn category(&self) -> &'static str {
        match self.0.kind {
            ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Other => {
                category::INFRASTRUCTURE
            }
            ErrorKind::Invalid if self.is_data_exception() => category::VALIDATION,
            _ => category::PROCESSING,
        }
    }

    /// Returns whether the SQLSTATE is in class 22, which means that a value is wrong.
    fn is_data_exception(&self) -> bool {
        let sqlstate = self.0.code.as_deref().unwrap_or_default();
        sqlstate.starts_with("22")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

impl Rows {
    /// Converts each row into a struct. A column fills the field that has the column's name in
    /// lower case.
    ///
    /// A row that does not match `T` is a `processing` failure.
    pub fn structs<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let names: Vec<_> = self
            .columns
            .iter()
            .map(|name| name.to_lowercase())
            .collect();
        self.rows
            .into_iter()
            .map(|row| {
                let cells = row.into_iter().map(Cell);
                let named_cells = names.iter().map(String::as_str).zip(cells);
                deserialize_row(MapDeserializer::new(named_cells))
            })
            .collect()
    }

    /// Converts each row into a tuple, with the columns in order.
    ///
    /// A row that does not match `T` is a `processing` failure.
    pub fn tuples<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        self.rows
            .into_iter()
            .map(|row| deserialize_row(SeqDeserializer::new(row.into_iter().map(Cell))))
            .collect()
    }
}

fn deserialize_row<'de, T: DeserializeOwned>(
    row: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T> {
    serde_path_to_error::deserialize(row)
        .map_err(|error| Failure::processing(format!("a row does not fit its type: {error}")))
}

/// A serde deserialiser for one value of a row.
///
/// A JSON value is parsed if the Rust field is a list, and is otherwise read as text. PostgreSQL's
/// arrays also arrive as JSON values.
struct Cell(Value);

impl IntoDeserializer<'_, serde_json::Error> for Cell {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Cell {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        into_json(self.0).deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0 {
            Value::Json(list) => list.parse::<Json>()?.deserialize_seq(visitor),
            other => into_json(other).deserialize_seq(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if matches!(self.0, Value::Null) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        into_json(self.0).deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        into_json(self.0).deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}

/// Converts a SQL value to JSON, so that serde_json can deserialise it.
fn into_json(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => flag.into(),
        Value::Integer(number) => number.into(),
        Value::Real(number) => number.into(),
        Value::Blob(bytes) => bytes.into(),
        Value::Text(text)
        | Value::Timestamp(text)
        | Value::Decimal(text)
        | Value::Uuid(text)
        | Value::Json(text) => text.into(),
    }
}

/// Implements `From` for [`Value`]. Each line names a variant and the types that convert into it.
macro_rules! impl_from_scalars {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

impl_from_scalars! {
    Boolean: bool;
    Integer: i32, u32, i64;
    Real: f64;
    Text: &str, &String, String;
    Blob: &[u8], Vec<u8>;
}

/// Implements `From` for [`Value`] for slices and vectors of each type. A list becomes JSON.
macro_rules! impl_from_lists {
    ($($item:ty),+) => {$(
        impl From<&[$item]> for Value {
            fn from(items: &[$item]) -> Self {
                Self::Json(Json::from(items).to_string())
            }
        }

        impl From<Vec<$item>> for Value {
            fn from(items: Vec<$item>) -> Self {
                items.as_slice().into()
            }
        }

        impl From<&Vec<$item>> for Value {
            fn from(items: &Vec<$item>) -> Self {
                items.as_slice().into()
            }
        }
    )+};
}

impl_from_lists!(bool, i32, u32, i64, f64, &str, String);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_read_by_name_or_by_position() {
        #[derive(Debug, PartialEq, serde::Deserialize)]
        struct Item {
            sku: String,
            count: Option<u8>,
        }
        let rows = |count: Option<i64>| Rows {
            columns: vec!["SKU".into(), "count".into()],
            rows: vec![params!["a", count].to_vec()],
        };
        assert_eq!(
            rows(None).structs::<Item>().unwrap(),
            [Item {
                sku: "a".into(),
                count: None
            }]
        );
        assert_eq!(
            rows(Some(3)).tuples::<(String, u8)>().unwrap(),
            [("a".to_owned(), 3)]
        );
        assert!(
            rows(Some(-1))
                .structs::<Item>()
                .unwrap_err()
                .reason
                .contains("count: invalid value")
        );
    }

    #[test]
    fn a_lost_database_is_infrastructure_and_its_cause_is_not_repeated() {
        let failure = Failure::from(Error(HostError {
            kind: ErrorKind::Unavailable,
            code: None,
            message: "gone".into(),
        }));
        assert_eq!(
            failure,
            Failure::infrastructure("gone").with_code("unavailable")
        );
    }

    #[test]
    fn a_list_goes_as_json_and_comes_back_as_a_list_or_as_text() {
        let row = params![
            vec!["a", "b"],
            &[1_i64, 2][..],
            None::<Vec<i64>>,
            vec![true]
        ]
        .to_vec();
        let rows = Rows {
            columns: Vec::new(),
            rows: vec![row],
        };
        type Row = (Vec<String>, Option<Vec<i64>>, Option<Vec<i64>>, String);
        let tuples = rows.tuples::<Row>().unwrap();
        let [(names, numbers, null, text)] = &tuples[..] else {
            panic!("expected exactly one row")
        };
        assert_eq!(names, &["a", "b"]);
        assert_eq!(numbers, &Some(vec![1, 2]));
        assert_eq!(null, &None);
        assert_eq!(text, "[true]");
    }
}
