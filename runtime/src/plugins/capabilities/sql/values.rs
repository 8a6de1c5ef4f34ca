//! Converting values and errors between the contract's types and the database drivers' types.

use serde_json::{Value as Json, json};

use crate::{
    plugins::sandbox::wit::{ErrorKind, HostError, sql::Value as WitValue},
    storage::databases::{SqlError, SqlErrorKind, Value},
};

/// Shows a value in a report. A decimal is shown as a number, as SQLite would return it.
pub fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Boolean(flag) => json!(flag),
        Value::Integer(number) => json!(number),
        Value::Real(number) => json!(number),
        Value::Decimal(text) => serde_json::from_str(text).unwrap_or_else(|_| json!(text)),
        other => json!(other.to_text()),
    }
}

impl From<WitValue> for Value {
    fn from(value: WitValue) -> Self {
        match value {
            WitValue::Null => Self::Null,
            WitValue::Boolean(flag) => Self::Boolean(flag),
            WitValue::Integer(number) => Self::Integer(number),
            WitValue::Real(number) => Self::Real(number),
            WitValue::Text(text) => Self::Text(text),
            WitValue::Blob(bytes) => Self::Blob(bytes),
            WitValue::Timestamp(text) => Self::Timestamp(text),
            WitValue::Decimal(text) => Self::Decimal(text),
            WitValue::Uuid(text) => Self::Uuid(text),
            WitValue::Json(text) => Self::Json(text),
        }
    }
}

impl From<Value> for WitValue {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Boolean(flag) => Self::Boolean(flag),
            Value::Integer(number) => Self::Integer(number),
            Value::Real(number) => Self::Real(number),
            Value::Text(text) => Self::Text(text),
            Value::Blob(bytes) => Self::Blob(bytes),
            Value::Timestamp(text) => Self::Timestamp(text),
            Value::Decimal(text) => Self::Decimal(text),
            Value::Uuid(text) => Self::Uuid(text),
            Value::Json(text) => Self::Json(text),
        }
    }
}

impl From<SqlError> for HostError {
    fn from(error: SqlError) -> Self {
        let kind = match error.kind {
            SqlErrorKind::Denied => ErrorKind::Denied,
            SqlErrorKind::Invalid => ErrorKind::Invalid,
            SqlErrorKind::Conflict => ErrorKind::Conflict,
            SqlErrorKind::Unavailable => ErrorKind::Unavailable,
            SqlErrorKind::TimedOut => ErrorKind::TimedOut,
            SqlErrorKind::OverLimit => ErrorKind::OverLimit,
            SqlErrorKind::Other => ErrorKind::Other,
        };
        Self {
            kind,
            code: error.code,
            message: error.message,
        }
    }
}
