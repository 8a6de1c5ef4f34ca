//! From an archive file back to a message. Files of other systems, with only the readable fields, work too.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value as Json;

use super::record::{FORMAT_VERSION, Record, Typed};
use crate::model::{Message, Properties, Table, Value, headers, text};

impl Record {
    pub fn parse(text: &str) -> Result<Self, String> {
        let record: Self = serde_json::from_str(text)
            .map_err(|error| format!("it is not an archive file: {error}"))?;
        match record.format_version {
            Some(version) if version > FORMAT_VERSION => Err(format!(
                "its format is {version}, and this Wharfage knows only up to {FORMAT_VERSION}"
            )),
            _ if record.message.is_none() && record.exact.is_none() => {
                Err("it is not an archive file: it has no `message`".to_owned())
            }
            _ => Ok(record),
        }
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.readable_headers()?.get(name).map(text::of_json)
    }

    /// amqplib keeps the headers among the properties.
    fn readable_headers(&self) -> Option<&serde_json::Map<String, Json>> {
        self.headers
            .as_object()
            .or_else(|| self.properties.get("headers")?.as_object())
    }

    /// The message, with no address.
    pub fn to_message(&self) -> Result<Message, String> {
        let mut message = Message {
            properties: self.typed_properties()?,
            ..Message::default()
        };
        match (&self.exact, &self.message) {
            (Some(exact), _) => {
                (message.body, message.headers) =
                    (bytes(&exact.body_base64)?.into(), table(&exact.headers)?)
            }
            (None, body) => {
                message.body = guessed_body(body.as_ref().map_or("", |body| body.get())).into();
                message.headers = self
                    .readable_headers()
                    .map(Value::guessed_table)
                    .unwrap_or_default();
                let facts = [
                    (headers::CATEGORY, &self.error_category),
                    (headers::SEVERITY, &self.severity),
                    (headers::TASK_TYPE, &self.task_type),
                ];
                for (name, value) in facts
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value.as_deref()?)))
                {
                    message
                        .headers
                        .entry(name.to_owned())
                        .or_insert_with(|| value.into());
                }
                // The file has the body as plain JSON, however it once travelled.
                message.properties.content_encoding = None;
                message.headers.remove("compression");
            }
        }
        Ok(message)
    }

    /// Other writers use snake case, and put numbers where AMQP has text, and the other way round.
    fn typed_properties(&self) -> Result<Properties, String> {
        let given = self
            .properties
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| *name != "headers" && !value.is_null());
        let typed = given.filter_map(|(name, value)| {
            let name = name.split('_').fold(String::new(), |camel, word| {
                match word.split_at_checked(1) {
                    Some((first, rest)) if !camel.is_empty() => {
                        camel + &first.to_uppercase() + rest
                    }
                    _ => camel + word,
                }
            });
            let value = match (&*name, text::of_json(value)) {
                ("deliveryMode" | "priority" | "timestamp", number) => {
                    Json::from(number.parse::<u64>().ok()?)
                }
                (_, text) => text.into(),
            };
            Some((name, value))
        });
        serde_json::from_value(typed.collect())
            .map_err(|error| format!("its properties are wrong: {error}"))
    }
}

fn bytes(base64: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(base64)
        .map_err(|error| format!("its Base64 is damaged: {error}"))
}

fn table(typed: &BTreeMap<String, Typed>) -> Result<Table, String> {
    typed
        .iter()
        .map(|(name, typed)| Ok((name.clone(), value(typed)?)))
        .collect()
}

fn value(typed: &Typed) -> Result<Value, String> {
    fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
        text.parse()
            .map_err(|_| format!("a header has \"{text}\" for a number"))
    }
    Ok(match typed {
        Typed::Bool(flag) => Value::Bool(*flag),
        Typed::I8(n) => Value::I8(*n),
        Typed::U8(n) => Value::U8(*n),
        Typed::I16(n) => Value::I16(*n),
        Typed::U16(n) => Value::U16(*n),
        Typed::I32(n) => Value::I32(*n),
        Typed::U32(n) => Value::U32(*n),
        Typed::I64(n) => Value::I64(number(n)?),
        Typed::F32(n) => Value::F32(number(n)?),
        Typed::F64(n) => Value::F64(number(n)?),
        Typed::Decimal { scale, value } => Value::Decimal {
            scale: *scale,
            value: *value,
        },
        Typed::Text(text) => text.as_str().into(),
        Typed::TextBase64(text) => Value::Text(bytes(text)?),
        Typed::BytesBase64(text) => Value::Bytes(bytes(text)?),
        Typed::Timestamp(n) => Value::Timestamp(number(n)?),
        Typed::Array(items) => Value::Array(items.iter().map(value).collect::<Result<_, _>>()?),
        Typed::Table(entries) => Value::Table(table(entries)?),
        Typed::Void => Value::Void,
    })
}

/// Other writers keep a body that they did not parse as a string, or as Node.js writes a buffer.
fn guessed_body(json: &str) -> Vec<u8> {
    match serde_json::from_str(json).as_ref().map(Value::guessed) {
        Ok(Value::Text(bytes) | Value::Bytes(bytes)) => bytes,
        _ => without_spaces(json).into(),
    }
}

/// Takes out the indentation that a file added. Parsing and writing again would round numbers.
fn without_spaces(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_kept = |c: &char| {
        in_string ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_writers_unparsed_bodies_and_snake_case_come_back_as_they_were() {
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
    use crate::config::tests::config;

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
        let text = r#"{"archived_at": "2025-01-05T10:30:00.000Z", "timestamp": 1736073000000, "queue_name": "q", "task_type": null,
            "properties": {"contentType": "application/json", "deliveryMode": 2, "expiration": 500, "timestamp": "17", "priority": null,
                           "headers": {"x-retries": 3, "at": {"!": "timestamp", "value": 9}, "raw": {"type": "Buffer", "data": [255]}}},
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
