//! Turns an archive file back into a message. This also works for other systems' files, which have
//! only the readable fields.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value as Json;

use super::record::{Exact, FORMAT_VERSION, Record, Typed};
use crate::model::{Message, Properties, Table, Value, headers, now_ms, text};

impl Record {
    /// Parses the text of an archive file. It refuses a file from a later version of the format.
    pub fn parse(text: &str) -> Result<Self, String> {
        let record: Self = serde_json::from_str(text)
            .map_err(|error| format!("it is not an archive file: {error}"))?;
        if let Some(version) = record.format_version
            && version > FORMAT_VERSION
        {
            return Err(format!(
                "its format is {version}, and this Wharfage knows only up to {FORMAT_VERSION}"
            ));
        }
        if record.message.is_none() && record.exact.is_none() {
            return Err("it is not an archive file: it has no `message`".to_owned());
        }
        Ok(record)
    }

    /// Returns the time at which the record says that it was archived, in epoch milliseconds.
    pub fn time(&self) -> Option<i64> {
        text::parse_time(self.archived_at.as_str()?, now_ms()).ok()
    }

    /// Returns a header's value as text.
    pub fn header(&self, name: &str) -> Option<String> {
        self.readable_headers()?.get(name).map(text::of_json)
    }

    /// Returns the headers. A file that was written with amqplib has them among the properties.
    fn readable_headers(&self) -> Option<&serde_json::Map<String, Json>> {
        self.headers
            .as_object()
            .or_else(|| self.properties.get("headers")?.as_object())
    }

    /// Returns the archived message, with no exchange and no routing key.
    pub fn to_message(&self) -> Result<Message, String> {
        let mut message = Message {
            properties: self.typed_properties()?,
            ..Message::default()
        };
        match &self.exact {
            Some(exact) => exact.restore_into(&mut message)?,
            None => self.restore_from_readable_fields(&mut message),
        }
        Ok(message)
    }

    /// Sets the body and the headers of `message`, guessing the types that the file has lost.
    fn restore_from_readable_fields(&self, message: &mut Message) {
        let body_json = self.message.as_ref().map_or("", |body| body.get());
        message.body = guessed_body(body_json).into();
        message.headers = self
            .readable_headers()
            .map(Value::table_from_json)
            .unwrap_or_default();
        let fallback_headers = [
            (headers::CATEGORY, &self.error_category),
            (headers::SEVERITY, &self.severity),
            (headers::TASK_TYPE, &self.task_type),
        ];
        for (name, value) in fallback_headers {
            if let Some(value) = value.as_deref() {
                message
                    .headers
                    .entry(name.to_owned())
                    .or_insert_with(|| value.into());
            }
        }
        // The file has the body as plain JSON, even if the message was compressed.
        message.properties.content_encoding = None;
        message.headers.remove("compression");
    }

    /// Returns the message's properties. Other systems write their names in snake case, and write
    /// numbers where AMQP has text, and text where it has numbers.
    fn typed_properties(&self) -> Result<Properties, String> {
        let mut typed = serde_json::Map::new();
        for (name, value) in self.properties.as_object().into_iter().flatten() {
            if name == "headers" || value.is_null() {
                continue;
            }
            let name = camel_case(name);
            let as_text = text::of_json(value);
            let is_numeric = matches!(name.as_str(), "deliveryMode" | "priority" | "timestamp");
            if !is_numeric {
                typed.insert(name, Json::String(as_text));
            } else if let Ok(number) = as_text.parse::<u64>() {
                typed.insert(name, Json::from(number));
            }
        }
        serde_json::from_value(Json::Object(typed))
            .map_err(|error| format!("its properties are wrong: {error}"))
    }
}

impl Exact {
    /// Sets the body and the headers of `message` to exactly what was archived.
    fn restore_into(&self, message: &mut Message) -> Result<(), String> {
        message.body = decode_base64(&self.body_base64)?.into();
        message.headers = restore_table(&self.headers)?;
        Ok(())
    }
}

fn camel_case(snake_case: &str) -> String {
    let mut camel = String::new();
    for word in snake_case.split('_') {
        match word.split_at_checked(1) {
            Some((first, rest)) if !camel.is_empty() => {
                camel.push_str(&first.to_uppercase());
                camel.push_str(rest);
            }
            _ => camel.push_str(word),
        }
    }
    camel
}

fn decode_base64(base64: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(base64)
        .map_err(|error| format!("its Base64 is damaged: {error}"))
}

fn restore_table(typed: &BTreeMap<String, Typed>) -> Result<Table, String> {
    typed
        .iter()
        .map(|(name, typed)| Ok((name.clone(), restore_value(typed)?)))
        .collect()
}

fn restore_value(typed: &Typed) -> Result<Value, String> {
    Ok(match typed {
        Typed::Bool(flag) => Value::Bool(*flag),
        Typed::I8(n) => Value::I8(*n),
        Typed::U8(n) => Value::U8(*n),
        Typed::I16(n) => Value::I16(*n),
        Typed::U16(n) => Value::U16(*n),
        Typed::I32(n) => Value::I32(*n),
        Typed::U32(n) => Value::U32(*n),
        Typed::I64(n) => Value::I64(parse_number(n)?),
        Typed::F32(n) => Value::F32(parse_number(n)?),
        Typed::F64(n) => Value::F64(parse_number(n)?),
        Typed::Decimal { scale, value } => Value::Decimal {
            scale: *scale,
            value: *value,
        },
        Typed::Text(text) => text.as_str().into(),
        Typed::TextBase64(text) => Value::Text(decode_base64(text)?),
        Typed::BytesBase64(text) => Value::Bytes(decode_base64(text)?),
        Typed::Timestamp(n) => Value::Timestamp(parse_number(n)?),
        Typed::Array(items) => {
            Value::Array(items.iter().map(restore_value).collect::<Result<_, _>>()?)
        }
        Typed::Table(entries) => Value::Table(restore_table(entries)?),
        Typed::Void => Value::Void,
    })
}

fn parse_number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse()
        .map_err(|_| format!("a header has \"{text}\" for a number"))
}

/// Returns the body that a record's `message` stands for. Other systems keep a body that they did
/// not parse as a string, or in the form in which Node.js writes a buffer.
fn guessed_body(json: &str) -> Vec<u8> {
    match serde_json::from_str(json).as_ref().map(Value::guessed) {
        Ok(Value::Text(bytes) | Value::Bytes(bytes)) => bytes,
        _ => without_whitespace(json).into(),
    }
}

/// Takes out the indentation that the file added to a body. Parsing the JSON and writing it again
/// would round its numbers.
fn without_whitespace(json: &str) -> String {
    let mut compact = String::new();
    let mut in_string = false;
    let mut is_escaped = false;
    for c in json.chars() {
        if c == '"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = c == '\\' && !is_escaped;
        if in_string || !c.is_ascii_whitespace() {
            compact.push(c);
        }
    }
    compact
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn another_systems_unparsed_bodies_and_snake_case_come_back_as_they_were() {
        for body in [r#""a b""#, r#"{"type": "Buffer", "data": [97, 32, 98]}"#] {
            let file = format!(
                r#"{{"message": {body}, "severity": "low", "properties": {{"correlation_id": 7}}}}"#
            );
            let message = Record::parse(&file).unwrap().to_message().unwrap();
            assert_eq!(
                (
                    &message.body[..],
                    message.properties.correlation_id.as_deref()
                ),
                (&b"a b"[..], Some("7"))
            );
            assert_eq!(
                message.header_text(headers::SEVERITY).as_deref(),
                Some("low")
            );
        }
    }

    #[test]
    fn any_body_and_every_header_type_come_back_exactly() {
        let config = config("queues.q = {}");
        for body in [
            &b""[..],
            b"\xff\0",
            b"null",
            b"\xef\xbb\xbf { \"n\": 1.10 }\n",
        ] {
            let mut message = Message {
                body: body.into(),
                ..Message::default()
            };
            message.set_header("all", Value::one_of_each());
            message.set_header(
                "deep",
                (0..60).fold(Value::Void, |inner, _| Value::Array(vec![inner])),
            );
            message.properties = Properties {
                timestamp: Some(u64::MAX),
                expiration: Some("5".into()),
                priority: Some(1),
                ..Properties::default()
            };
            let text = serde_json::to_string(&Record::of(
                &message,
                &config.queues[0],
                &config.limits,
                jiff::Timestamp::UNIX_EPOCH,
            ))
            .unwrap();

            assert_eq!(Record::parse(&text).unwrap().to_message().unwrap(), message);
        }
    }

    #[test]
    fn another_systems_file_is_restored_with_its_numbers_untouched() {
        let text = r#"{
            "archived_at": "2025-01-05T10:30:00.000Z", "timestamp": 1736073000000,
            "queue_name": "q", "task_type": null,
            "properties": {
              "contentType": "application/json", "deliveryMode": 2, "expiration": 500,
              "timestamp": "17", "priority": null,
              "headers": {
                "x-retries": 3,
                "at": {"!": "timestamp", "value": 9},
                "raw": {"type": "Buffer", "data": [255]}
              }
            },
            "message": {
              "id": 12345678901234567890123, "text": "a \"b\" \\", "n": 1.10
            }}"#;

        let message = Record::parse(text).unwrap().to_message().unwrap();

        assert_eq!(
            message.body,
            r#"{"id":12345678901234567890123,"text":"a \"b\" \\","n":1.10}"#
        );
        assert_eq!(
            (
                message.properties.expiration.as_deref(),
                message.properties.timestamp
            ),
            (Some("500"), Some(17))
        );
        assert_eq!(
            message.headers.into_values().collect::<Vec<_>>(),
            [Value::Timestamp(9), Value::Bytes(vec![255]), Value::I64(3)]
        );
    }

    #[test]
    fn what_is_not_a_record_or_is_from_a_later_version_is_refused() {
        assert!(Record::parse("{}").err().unwrap().contains("no `message`"));
        assert!(
            Record::parse(r#"{"format_version": 2, "message": 1}"#)
                .err()
                .unwrap()
                .contains("its format is 2")
        );
    }
}
