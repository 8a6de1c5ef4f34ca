//! What a plugin asks of the host, as a recording keeps it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{model::Fields, storage::databases::Value};

/// A question keeps this much of what a plugin sends. That is enough to tell two calls apart, and
/// leaves the recording's room to the answers.
const MAX_EXCERPT_BYTES: usize = 16 << 10;
/// Each call, field and value counts for this much more than its text, so that none is free.
const ITEM_OVERHEAD_BYTES: usize = 32;

/// What a plugin asked. Bodies, values and parameters are [excerpts](excerpt).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Question {
    Http {
        method: String,
        url: String,
        #[serde(default)]
        headers: Fields,
        #[serde(default)]
        body: String,
    },
    FileSize {
        mount: String,
        path: String,
    },
    ReadFile {
        mount: String,
        path: String,
        offset: u64,
        max_bytes: u32,
    },
    GetKey {
        key: String,
    },
    /// With no `value`, the key is deleted.
    WriteKey {
        key: String,
        value: Option<String>,
    },
    SwapKey {
        key: String,
        expected: Option<String>,
        value: String,
    },
    Query(SqlQuestion),
    Execute(SqlQuestion),
    Publish {
        exchange: String,
        routing_key: String,
        body: String,
    },
    Mail {
        to: Vec<String>,
        subject: String,
        text: String,
    },
}

/// A SQL statement, with each parameter as text or null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SqlQuestion {
    pub database: String,
    pub statement: String,
    #[serde(default)]
    pub params: Vec<Option<String>>,
}

/// Describes bytes that a plugin sends. Bytes that are not text are described by their size alone,
/// because a secret in compressed data could not be found and removed.
pub fn excerpt(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(MAX_EXCERPT_BYTES)];
    let is_cut = start.len() < bytes.len();
    match str::from_utf8(start) {
        Ok(whole) if !is_cut => whole.to_owned(),
        Err(error) if !is_cut || error.error_len().is_some() => {
            format!("({} bytes that are not text)", bytes.len())
        }
        // The size goes first, because a secret is recognised by its start only at a text's end.
        _ => {
            let start = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            format!("({} bytes) {start}…", bytes.len())
        }
    }
}

impl Question {
    pub fn sql(database: &str, statement: &str, params: &[Value], wants_rows: bool) -> Self {
        let param = |value: &Value| match value {
            Value::Blob(bytes) => Some(excerpt(bytes)),
            Value::Text(text) | Value::Json(text) => Some(excerpt(text.as_bytes())),
            other => other.to_text(),
        };
        let question = SqlQuestion {
            database: database.to_owned(),
            statement: excerpt(statement.as_bytes()),
            params: params.iter().map(param).collect(),
        };
        if wants_rows {
            Self::Query(question)
        } else {
            Self::Execute(question)
        }
    }

    /// Returns whether the call only adds to the run's effects, and so needs no answer from outside.
    pub fn is_effect(&self) -> bool {
        matches!(
            self,
            Self::WriteKey { .. } | Self::Publish { .. } | Self::Mail { .. }
        )
    }

    /// Returns whether asking again would change nothing, so that one answer can serve twice.
    pub(super) fn only_reads(&self) -> bool {
        match self {
            Self::Http { method, .. } => method == "GET" || method == "HEAD",
            Self::FileSize { .. } | Self::ReadFile { .. } | Self::GetKey { .. } => true,
            Self::Query(sql) => {
                let first_word = sql.statement.split_whitespace().next();
                first_word.is_some_and(|word| word.eq_ignore_ascii_case("select"))
            }
            _ => false,
        }
    }

    /// Returns whether both ask the same. HTTP headers and the layout of SQL do not count.
    pub(super) fn asks_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Http { body, .. },
                Self::Http {
                    body: other_body, ..
                },
            ) => self.is_same_request_but_for_body(other) && body == other_body,
            (Self::Query(one), Self::Query(other)) | (Self::Execute(one), Self::Execute(other)) => {
                let words = one.statement.split_whitespace();
                one.database == other.database
                    && one.params == other.params
                    && words.eq(other.statement.split_whitespace())
            }
            _ => self == other,
        }
    }

    pub(super) fn is_same_request_but_for_body(&self, other: &Self) -> bool {
        self.method_and_url().is_some() && self.method_and_url() == other.method_and_url()
    }

    fn method_and_url(&self) -> Option<(&str, &str)> {
        match self {
            Self::Http { method, url, .. } => Some((method, url)),
            _ => None,
        }
    }

    /// Calls `visit` with every text in the question that could hold a secret.
    pub(super) fn for_each_text(&mut self, mut visit: impl FnMut(&mut String)) {
        match self {
            Self::Http {
                url, headers, body, ..
            } => {
                let fields = headers.iter_mut().flat_map(|(name, value)| [name, value]);
                fields.chain([url, body]).for_each(visit)
            }
            Self::FileSize { mount, path } | Self::ReadFile { mount, path, .. } => {
                [mount, path].into_iter().for_each(visit)
            }
            Self::GetKey { key } => visit(key),
            Self::WriteKey { key, value } => value.iter_mut().chain([key]).for_each(visit),
            Self::SwapKey {
                key,
                expected,
                value,
            } => expected.iter_mut().chain([key, value]).for_each(visit),
            Self::Query(sql) | Self::Execute(sql) => {
                let params = sql.params.iter_mut().flatten();
                params
                    .chain([&mut sql.database, &mut sql.statement])
                    .for_each(visit)
            }
            Self::Publish {
                exchange,
                routing_key,
                body,
            } => [exchange, routing_key, body].into_iter().for_each(visit),
            Self::Mail { to, subject, text } => {
                to.iter_mut().chain([subject, text]).for_each(visit)
            }
        }
    }

    /// Returns what the question counts for against `limits.recording`.
    pub(super) fn size(&mut self) -> usize {
        let mut bytes = 0;
        self.for_each_text(|text| bytes += ITEM_OVERHEAD_BYTES + text.len());
        bytes
    }
}

/// Says what was asked, in one line.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Http {
                method, url, body, ..
            } if body.is_empty() => write!(f, "{method} {url}"),
            Self::Http {
                method, url, body, ..
            } => write!(f, "{method} {url} {body}"),
            Self::FileSize { mount, path } => write!(f, "size of {path} in {mount}"),
            Self::ReadFile {
                mount,
                path,
                offset,
                ..
            } => write!(f, "read {path} in {mount} from byte {offset}"),
            Self::GetKey { key } => write!(f, "get the key {key}"),
            Self::WriteKey { key, value: None } => write!(f, "delete the key {key}"),
            Self::WriteKey {
                key,
                value: Some(value),
            } => write!(f, "set the key {key} to {value}"),
            Self::SwapKey { key, value, .. } => write!(f, "swap the key {key} to {value}"),
            Self::Query(sql) | Self::Execute(sql) => {
                let words: Vec<_> = sql.statement.split_whitespace().collect();
                let params = serde_json::json!(sql.params);
                write!(f, "{}: {} {params}", sql.database, words.join(" "))
            }
            Self::Publish {
                exchange,
                routing_key,
                body,
            } if exchange.is_empty() => write!(f, "publish to {routing_key} {body}"),
            Self::Publish {
                exchange,
                routing_key,
                body,
            } => write!(f, "publish to {exchange} as {routing_key} {body}"),
            Self::Mail { to, subject, .. } => write!(f, "mail to {}: {subject}", to.join(", ")),
        }
    }
}
