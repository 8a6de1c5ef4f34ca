//! A statement and its parameters.

use std::{borrow::Cow, fmt::Write};

/// SQL text, with the values of its `$1`, `$2`, and so on.
#[derive(Clone)]
pub struct Statement {
    pub(super) sql: Cow<'static, str>,
    pub(super) params: Vec<Param>,
    pub(super) is_durable: bool,
    pub(super) is_search: bool,
}

/// The value of one parameter.
#[derive(Clone, Debug)]
pub enum Param {
    Null,
    Int(i64),
    Text(String),
    Blob(Vec<u8>),
}

/// Builds a [`Statement`] from its text and from anything that converts to a [`Param`].
macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::storage::driver::Statement::new(
            $text,
            vec![$($crate::storage::driver::Param::from($param)),*],
        )
    };
}
pub(crate) use sql;

impl Statement {
    pub fn new(sql: impl Into<Cow<'static, str>>, params: Vec<Param>) -> Self {
        Self {
            sql: sql.into(),
            params,
            is_durable: false,
            is_search: false,
        }
    }

    /// Makes the statement's transaction survive a power cut. This is for a write whose loss
    /// nothing would repair.
    pub fn durable(self) -> Self {
        Self {
            is_durable: true,
            ..self
        }
    }

    /// Marks a query that may read a whole large table. Searches can take only some of the read
    /// connections, so that they never hold up the host's own counts.
    pub fn search(self) -> Self {
        Self {
            is_search: true,
            ..self
        }
    }

    pub fn append(mut self, sql: &str) -> Self {
        self.sql.to_mut().extend([" ", sql]);
        self
    }

    /// Appends `sql`, in which each `?` stands for `value`.
    pub fn append_with(mut self, sql: &str, value: impl Into<Param>) -> Self {
        self.params.push(value.into());
        let number = self.params.len();
        let text = self.sql.to_mut();
        text.push(' ');
        for (index, part) in sql.split('?').enumerate() {
            if index > 0 {
                // Writing to a string cannot fail.
                let _ = write!(text, "${number}");
            }
            text.push_str(part);
        }
        self
    }

    /// Does what [`Statement::append_with`] does, unless there is no value.
    pub fn append_if(self, sql: &str, value: Option<impl Into<Param>>) -> Self {
        match value {
            Some(value) => self.append_with(sql, value),
            None => self,
        }
    }

    /// Returns the statement that asks SQLite for this statement's plan.
    #[cfg(test)]
    pub fn explain(mut self) -> Self {
        self.sql = format!("EXPLAIN QUERY PLAN {}", self.sql).into();
        self
    }
}

impl From<i64> for Param {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<Vec<u8>> for Param {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob(bytes)
    }
}

impl From<&str> for Param {
    /// PostgreSQL refuses a zero byte in text, so each becomes the replacement character.
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<String> for Param {
    fn from(text: String) -> Self {
        if text.contains('\0') {
            text.as_str().into()
        } else {
            Self::Text(text)
        }
    }
}

impl<T: Into<Param>> From<Option<T>> for Param {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
