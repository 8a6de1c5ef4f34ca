//! A plugin's statement, its parameters and its rows, checked the same way for every engine.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{SqlError, SqlErrorKind};
use crate::model::{payload, text};

/// The bytes that a value takes besides its contents.
const VALUE_OVERHEAD_BYTES: usize = size_of::<Value>();
const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// The words that a statement may start with on SQLite and PostgreSQL. Any other statement could
/// end the transaction, change the connection or reach another file. Only migrations may change the
/// schema.
pub const FIRST_WORDS: &[&str] = &[
    "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "VALUES", "TABLE", "CALL",
];

/// A parameter, or the value of a column. It has the same cases as `value` in plugin.wit.
/// Its JSON is part of the format of recordings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(#[serde(serialize_with = "write_real", deserialize_with = "read_real")] f64),
    Text(String),
    Blob(#[serde(with = "payload")] Vec<u8>),
    Timestamp(String),
    Decimal(String),
    Uuid(String),
    Json(String),
}

/// A real number is written as text, because JSON has no infinity and its parsers round.
fn write_real<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{number:?}"))
}

fn read_real<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(de::Error::custom)
}

/// A plugin's statement, after the checks of [`Statement::new`].
pub struct Statement {
    pub sql: String,
    pub params: Vec<Value>,
    /// How many bytes the statement's rows may take. This is `None` if the rows are not wanted.
    pub row_limit: Option<usize>,
}

/// The result of a statement.
#[derive(Debug, Default)]
pub struct QueryResult {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// How many rows the statement changed.
    pub changed: u64,
    /// How much of the row limit the rows have used.
    pub bytes: usize,
}

impl Statement {
    /// Checks the statement's size, its first word and its parameters.
    pub fn new(
        sql: String,
        params: Vec<Value>,
        row_limit: Option<usize>,
        first_words: &[&str],
    ) -> Result<Self, SqlError> {
        if sql.len() > MAX_STATEMENT_BYTES || sql.contains('\0') {
            return Err(SqlError::new(
                SqlErrorKind::Invalid,
                "a statement has at most 1 MiB, and no zero byte",
            ));
        }
        let keyword = first_word(&sql).to_ascii_uppercase();
        if !first_words.contains(&&*keyword) {
            let why = format!(
                "a plugin's statement cannot start with \"{}\", only with {}; the host commits, \
                 and migrations change the schema",
                text::shorten(&keyword, 40),
                first_words.join(", ")
            );
            return Err(SqlError::new(SqlErrorKind::Denied, why));
        }
        let checked = |(value, number): (Value, usize)| {
            value.normalised().map_err(|why| {
                SqlError::new(SqlErrorKind::Invalid, format!("parameter ${number} {why}"))
            })
        };
        Ok(Self {
            sql,
            params: params
                .into_iter()
                .zip(1..)
                .map(checked)
                .collect::<Result<_, _>>()?,
            row_limit,
        })
    }

    /// Whether the first word shows that the statement is a plain query.
    pub fn only_reads(&self) -> bool {
        ["SELECT", "VALUES", "TABLE"]
            .iter()
            .any(|word| first_word(&self.sql).eq_ignore_ascii_case(word))
    }
}

/// Returns the statement's first word, after any white space, opening brackets and comments.
///
/// The engines disagree on where a nested comment ends, and on whether a carriage return ends a
/// line. A comment with either gives an empty word, and so does a comment that never ends. A plugin
/// therefore cannot show one keyword to the host and another to the engine.
fn first_word(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '(');
        let (is_ambiguous, rest) = match (sql.strip_prefix("--"), sql.strip_prefix("/*")) {
            (Some(line), _) => line
                .split_once('\n')
                .map(|(comment, rest)| (comment.trim_end().contains('\r'), rest)),
            (_, Some(block)) => block
                .split_once("*/")
                .map(|(comment, rest)| (comment.contains("/*") || comment.ends_with('/'), rest)),
            _ => {
                return sql
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .unwrap_or_default();
            }
        }
        .unwrap_or((true, ""));
        if is_ambiguous {
            return "";
        }
        sql = rest;
    }
}

impl Value {
    /// Checks a typed value, and puts it in its standard form. SQLite would store any text, and it
    /// compares these types as text.
    fn normalised(self) -> Result<Self, &'static str> {
        Ok(match self {
            Self::Timestamp(text) => {
                Self::timestamp(text.parse().map_err(|_| "is not an RFC 3339 time")?)
            }
            Self::Uuid(text) => Self::Uuid(
                uuid::Uuid::try_parse(&text)
                    .map_err(|_| "is not a UUID")?
                    .to_string(),
            ),
            Self::Decimal(text) if !text.parse::<f64>().is_ok_and(f64::is_finite) => {
                return Err("is not a decimal number");
            }
            Self::Json(text) if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() => {
                return Err("is not JSON");
            }
            value => value,
        })
    }

    /// Writes a time in UTC. It has milliseconds, or microseconds if the time is finer than that.
    pub(super) fn timestamp(time: jiff::Timestamp) -> Self {
        Self::Timestamp(if time.subsec_nanosecond() % 1_000_000 == 0 {
            format!("{time:.3}")
        } else {
            format!("{time:.6}")
        })
    }

    /// Returns the value as PostgreSQL reads and writes it, or `None` for NULL.
    pub fn to_text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(flag) => flag.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Real(number) => number.to_string(),
            Self::Blob(bytes) => format!("\\x{}", hex::encode(bytes)),
            Self::Text(text)
            | Self::Timestamp(text)
            | Self::Decimal(text)
            | Self::Uuid(text)
            | Self::Json(text) => text.clone(),
        })
    }

    fn size(&self) -> usize {
        VALUE_OVERHEAD_BYTES
            + match self {
                Self::Blob(bytes) => bytes.len(),
                Self::Text(text)
                | Self::Timestamp(text)
                | Self::Decimal(text)
                | Self::Uuid(text)
                | Self::Json(text) => text.len(),
                _ => 0,
            }
    }
}

impl QueryResult {
    pub(super) fn new(columns: Vec<String>) -> Self {
        Self {
            columns,
            ..Self::default()
        }
    }

    /// Adds a row. It reads the row's values only while all rows together fit in `limit` bytes.
    pub(super) fn add(
        &mut self,
        limit: usize,
        values: impl Iterator<Item = Result<Value, SqlError>>,
    ) -> Result<(), SqlError> {
        let mut row = Vec::with_capacity(self.columns.len());
        self.bytes += VALUE_OVERHEAD_BYTES;
        for value in values {
            let value = value?;
            self.bytes += value.size();
            if self.bytes > limit {
                break;
            }
            row.push(value);
        }
        if self.bytes > limit {
            return Err(SqlError::new(
                SqlErrorKind::OverLimit,
                format!(
                    "the rows take more than {} (limits.rows)",
                    text::size(limit)
                ),
            ));
        }
        self.rows.push(row);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_cannot_hide_the_first_word() {
        for (sql, word) in [
            (" -- why\r\n/* a */ (select 1)", "select"),
            ("-- select\nCOMMIT", "COMMIT"),
            ("/* select */COMMIT", "COMMIT"),
            ("/* /* */ select */ COMMIT", ""),
            ("/* /*/ select */ */ COMMIT", ""),
            ("-- \rCOMMIT /*\nselect */", ""),
            (";COMMIT", ""),
            ("select_1", "select_1"),
            ("/* select", ""),
        ] {
            assert_eq!(first_word(sql), word, "{sql:?}");
        }
    }
}
