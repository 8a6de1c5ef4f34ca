//! The contents of an archive file. This is a stored format, so later versions must be able to read
//! it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    config::{Limits, Queue},
    model::{Message, Table, Value, View, body, headers},
};

pub(super) const FORMAT_VERSION: u32 = 1;

/// One archived message, as its file has it.
///
/// Every field but `exact` is meant for people to read. Other systems write those readable fields
/// too, but in their files any of the fields may be missing or of another type.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub format_version: Option<u32>,
    pub archived_at: serde_json::Value,
    /// The same time as `archived_at`, in epoch milliseconds.
    pub timestamp: serde_json::Value,
    pub queue_name: Option<String>,
    pub dlq_name: Option<String>,
    pub task_type: Option<String>,
    pub error_category: Option<String>,
    pub severity: Option<String>,
    pub headers: serde_json::Value,
    pub properties: serde_json::Value,
    /// The body, decompressed, if it is JSON.
    pub message: Option<Box<RawValue>>,
    pub exact: Option<Exact>,
}

/// The body's bytes and the headers' types, which the readable fields lose.
#[derive(Serialize, Deserialize)]
pub struct Exact {
    pub body_base64: String,
    pub headers: BTreeMap<String, Typed>,
}

/// A header value that is tagged with its type. Numbers that JSON tools would round are written as
/// text.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Typed {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(String),
    F32(String),
    F64(String),
    Decimal { scale: u8, value: u32 },
    Text(String),
    TextBase64(String),
    BytesBase64(String),
    Timestamp(String),
    Array(Vec<Typed>),
    Table(BTreeMap<String, Typed>),
    Void,
}

impl Record {
    /// Returns the record for a dead letter of `queue` that is archived at `now`.
    pub fn of(message: &Message, queue: &Queue, limits: &Limits, now: Timestamp) -> Self {
        let decoded = body::decode(message, limits.decompressed_body);
        let view = View::new(message, &decoded, limits.json_depth);
        Self {
            format_version: Some(FORMAT_VERSION),
            archived_at: format!("{now:.3}").into(),
            timestamp: now.as_millisecond().into(),
            queue_name: Some(queue.name.clone()),
            dlq_name: Some(queue.dead_letter_queue.clone()),
            task_type: message
                .header_text(headers::TASK_TYPE)
                .or_else(|| view.select(&queue.task_type_from)),
            error_category: message.header_text(headers::CATEGORY),
            severity: message.header_text(headers::SEVERITY),
            headers: Value::table_to_json(&message.headers).into(),
            properties: serde_json::json!(message.properties),
            message: view.json.as_ref().ok().and_then(|json| json.to_raw_value()),
            exact: Some(Exact {
                body_base64: BASE64_STANDARD.encode(&message.body),
                headers: Typed::of_table(&message.headers),
            }),
        }
    }
}

impl Typed {
    fn of_table(table: &Table) -> BTreeMap<String, Self> {
        table
            .iter()
            .map(|(name, value)| (name.clone(), Self::of(value)))
            .collect()
    }

    fn of(value: &Value) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(*flag),
            Value::I8(n) => Self::I8(*n),
            Value::U8(n) => Self::U8(*n),
            Value::I16(n) => Self::I16(*n),
            Value::U16(n) => Self::U16(*n),
            Value::I32(n) => Self::I32(*n),
            Value::U32(n) => Self::U32(*n),
            Value::I64(n) => Self::I64(n.to_string()),
            Value::F32(n) => Self::F32(n.to_string()),
            Value::F64(n) => Self::F64(n.to_string()),
            Value::Decimal { scale, value } => Self::Decimal {
                scale: *scale,
                value: *value,
            },
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Self::Text(text.to_owned()),
                Err(_) => Self::TextBase64(BASE64_STANDARD.encode(bytes)),
            },
            Value::Bytes(bytes) => Self::BytesBase64(BASE64_STANDARD.encode(bytes)),
            Value::Timestamp(n) => Self::Timestamp(n.to_string()),
            Value::Array(items) => Self::Array(items.iter().map(Self::of).collect()),
            Value::Table(table) => Self::Table(Self::of_table(table)),
            Value::Void => Self::Void,
        }
    }
}
