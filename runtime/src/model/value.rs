//! The values of AMQP headers, and their conversions to and from text and JSON.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};

/// An AMQP field table, such as a message's headers.
pub type Table = BTreeMap<String, Value>;

/// A header value with the exact type that it had on the wire.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    /// A string. It is kept as bytes, because nothing makes a producer send UTF-8.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Timestamp(u64),
    Array(Vec<Value>),
    Table(Table),
    Void,
}

/// Serializes the value for people to read. The exact type is lost.
impl serde::Serialize for Value {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::F32(n) => serializer.serialize_f64((*n).into()),
            Self::F64(n) => serializer.serialize_f64(*n),
            Self::Timestamp(n) => serializer.serialize_u64(*n),
            Self::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => {
                serializer.serialize_str(text)
            }
            Self::Text(_) | Self::Bytes(_) | Self::Decimal { .. } => {
                serializer.serialize_str(&self.to_text())
            }
            Self::Array(items) => serializer.collect_seq(items),
            Self::Table(table) => serializer.collect_map(table),
            Self::Void => serializer.serialize_unit(),
            _ => self.to_i64().serialize(serializer),
        }
    }
}

impl Value {
    /// Returns the value as a whole number. It may be a number of any width, or digits in a string.
    pub fn to_i64(&self) -> Option<i64> {
        match self {
            Self::I8(n) => Some((*n).into()),
            Self::U8(n) => Some((*n).into()),
            Self::I16(n) => Some((*n).into()),
            Self::U16(n) => Some((*n).into()),
            Self::I32(n) => Some((*n).into()),
            Self::U32(n) => Some((*n).into()),
            Self::I64(n) => Some(*n),
            Self::Timestamp(n) => i64::try_from(*n).ok(),
            Self::F32(_) | Self::F64(_) | Self::Text(_) | Self::Bytes(_) => {
                self.to_text().trim().parse().ok()
            }
            _ => None,
        }
    }

    /// Returns the value as text. Arrays and tables become JSON, and a byte array that is not UTF-8
    /// becomes Base64.
    pub fn to_text(&self) -> String {
        match self {
            Self::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Self::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => text.to_owned(),
                Err(_) => BASE64_STANDARD.encode(bytes),
            },
            Self::F32(n) => n.to_string(),
            Self::F64(n) => n.to_string(),
            Self::Decimal { scale, value } => {
                let scale = usize::from(*scale);
                let mut digits = format!("{value:0width$}", width = scale + 1);
                if scale > 0 {
                    digits.insert(digits.len() - scale, '.');
                }
                digits
            }
            Self::Void => String::new(),
            _ => self.to_json().to_string(),
        }
    }

    pub fn to_json(&self) -> Json {
        json!(self)
    }

    pub fn table_to_json(table: &Table) -> serde_json::Map<String, Json> {
        table
            .iter()
            .map(|(name, value)| (name.clone(), value.to_json()))
            .collect()
    }

    /// Converts a JSON object to a table, with [`Self::guessed`] for each value.
    pub fn table_from_json(object: &serde_json::Map<String, Json>) -> Table {
        object
            .iter()
            .map(|(name, json)| (name.clone(), Self::guessed(json)))
            .collect()
    }

    /// Converts JSON to a value. JSON has lost the exact type, so this picks the closest. It
    /// recognises the objects that Node.js writes for timestamps and buffers.
    pub fn guessed(json: &Json) -> Self {
        match json {
            Json::Null => Self::Void,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => Self::I64(whole),
                None => Self::F64(number.as_f64().unwrap_or_default()),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::Array(items.iter().map(Self::guessed).collect()),
            Json::Object(_)
                if json["!"] == "timestamp"
                    && let Some(time) = json["value"].as_u64() =>
            {
                Self::Timestamp(time)
            }
            Json::Object(_)
                if json["type"] == "Buffer"
                    && let Ok(data) = serde_json::from_value(json["data"].clone()) =>
            {
                Self::Bytes(data)
            }
            Json::Object(object) => Self::Table(Self::table_from_json(object)),
        }
    }

    /// Returns how many bytes a table takes in a frame. The table's length takes four bytes, and
    /// each name's length takes one.
    pub fn table_size(table: &Table) -> usize {
        4 + table
            .iter()
            .map(|(name, value)| 1 + name.len() + value.encoded_size())
            .sum::<usize>()
    }

    /// Returns how many bytes the value takes in a frame, including one byte for its type.
    fn encoded_size(&self) -> usize {
        1 + match self {
            Self::Void => 0,
            Self::Bool(_) | Self::I8(_) | Self::U8(_) => 1,
            Self::I16(_) | Self::U16(_) => 2,
            Self::I32(_) | Self::U32(_) | Self::F32(_) => 4,
            Self::Decimal { .. } => 5,
            Self::I64(_) | Self::F64(_) | Self::Timestamp(_) => 8,
            Self::Text(bytes) | Self::Bytes(bytes) => 4 + bytes.len(),
            Self::Array(items) => 4 + items.iter().map(Self::encoded_size).sum::<usize>(),
            Self::Table(table) => Self::table_size(table),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::I64(number)
    }
}

#[cfg(test)]
impl Value {
    /// Returns an array that holds a value of every type.
    pub fn one_of_each() -> Self {
        use Value::*;
        let numbers = vec![
            I8(-1),
            U8(255),
            I16(-2),
            U16(2),
            I32(-3),
            U32(u32::MAX),
            I64(i64::MIN),
            F32(0.1),
            F64(f64::INFINITY),
        ];
        Array(vec![
            Table([("numbers".into(), Array(numbers)), ("".into(), Void)].into()),
            Bool(true),
            Decimal {
                scale: 2,
                value: 150,
            },
            Text("żółw".into()),
            Text(vec![0xff]),
            Bytes(vec![0, 0xfe]),
            Timestamp(u64::MAX),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_every_form_that_producers_send() {
        for three in [
            Value::I8(3),
            Value::U16(3),
            Value::F64(3.0),
            " 3".into(),
            Value::Bytes(b"3".into()),
        ] {
            assert_eq!(three.to_i64(), Some(3), "{three:?}");
        }
        for other in [
            Value::F64(3.5),
            Value::F64(f64::NAN),
            "three".into(),
            Value::Bool(true),
            Value::Void,
        ] {
            assert_eq!(other.to_i64(), None, "{other:?}");
        }
    }

    #[test]
    fn every_value_has_a_text_form() {
        assert_eq!(
            Value::Decimal {
                scale: 3,
                value: 25
            }
            .to_text(),
            "0.025"
        );
        assert_eq!(Value::Bytes(vec![0xff, 0xfe]).to_text(), "//4=");
        assert_eq!(
            Value::Array(vec![Value::I8(1), "a".into(), Value::Void]).to_text(),
            r#"[1,"a",null]"#
        );
    }
}
