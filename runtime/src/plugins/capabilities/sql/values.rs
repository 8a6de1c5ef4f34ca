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
        // A JSON number would round a longer decimal, so that stays text.
        Value::Decimal(text)
            if significant_digits(text) <= f64::DIGITS as usize || text.parse::<i64>().is_ok() =>
        {
            serde_json::from_str(text).unwrap_or_else(|_| json!(text))
        }
        other => json!(other.to_text()),
    }
}

fn significant_digits(decimal: &str) -> usize {
    decimal.replace('.', "").trim_matches(['-', '0']).len()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_never_rounds_a_decimal() {
        let shown = |text: &str| value_to_json(&Value::Decimal(text.to_owned()));
        assert_eq!(shown("9.5000000000000000"), 9.5);
        assert_eq!(shown("12345678901234567.10"), "12345678901234567.10");
    }
}
