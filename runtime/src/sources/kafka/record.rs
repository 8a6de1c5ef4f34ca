//! Turns a Kafka record into a message. docs/sources.md describes the result.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use rdkafka::message::{Headers, Message as KafkaMessage};
use serde_amqp::Value as Amqp;

use crate::{
    config::{Queue, Source},
    model::{MAX_SHORT_STRING_BYTES, Message, Value, fingerprint, headers, text},
};

/// The first bytes of AMQP's single values. Other first bytes start a list, a map, an array or a
/// described value, which could be nested without end or claim any size.
const SINGLE_VALUE_CODES: std::ops::Range<u8> = 0x40..0xc0;
/// These codes are followed by a length in four bytes.
const LONG_VALUE_CODES: std::ops::Range<u8> = 0xb0..0xc0;

pub fn to_message(record: &impl KafkaMessage, source: &Source, queue: &Queue) -> Message {
    let mut message = Message {
        routing_key: queue.name.clone(),
        body: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
        ..Message::default()
    };
    if let Some(own) = record.headers() {
        for index in 0..own.count() {
            // rdkafka panics at a name that is not UTF-8.
            match catch_unwind(AssertUnwindSafe(|| own.try_get(index))) {
                Ok(Some(header)) => {
                    let value = header_value(header.value, source.decode_properties);
                    add_header(&mut message, queue, header.key, value);
                }
                _ => message.set_header(headers::KAFKA_UNREADABLE_HEADER, index as i64),
            }
        }
    }

    message.set_header(headers::KAFKA_TOPIC, record.topic());
    message.set_header(headers::KAFKA_PARTITION, i64::from(record.partition()));
    message.set_header(headers::KAFKA_OFFSET, record.offset());
    if let Some(key) = record.key() {
        message.set_header(headers::KAFKA_KEY, text_or_bytes(key));
    }
    if let Some(time) = record.timestamp().to_millis() {
        message.set_header(headers::KAFKA_TIMESTAMP, time);
        message.properties.timestamp = u64::try_from(time / 1000).ok();
    }
    let id = format!(
        "{}:{}:{}",
        record.topic(),
        record.partition(),
        record.offset()
    );
    message.properties.message_id = Some(if id.len() > MAX_SHORT_STRING_BYTES {
        fingerprint(&[id.as_bytes()])
    } else {
        id
    });
    message
}

/// Adds one of the record's own headers. A name that means something to the host or the broker
/// gets a prefix, so that a producer cannot set a task's attempts or copy it to another queue.
fn add_header(message: &mut Message, queue: &Queue, name: &str, value: Value) {
    let as_property = Some(value.to_text()).filter(|text| text.len() <= MAX_SHORT_STRING_BYTES);
    if name.eq_ignore_ascii_case("content-type") {
        message.properties.content_type = as_property;
    } else if name.eq_ignore_ascii_case("content-encoding") {
        message.properties.content_encoding = as_property;
    }
    if queue.reserves_header(name) {
        message.set_header(&format!("{}{name}", headers::KAFKA_RENAMED_PREFIX), value);
    } else {
        message.set_header(name, value);
    }
}

fn header_value(bytes: Option<&[u8]>, is_amqp: bool) -> Value {
    let Some(bytes) = bytes else {
        return Value::Void;
    };
    let decoded = is_amqp.then(|| decode_amqp(bytes)).flatten();
    decoded.unwrap_or_else(|| text_or_bytes(bytes))
}

fn text_or_bytes(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => Value::Bytes(bytes.to_vec()),
    }
}

/// Returns `None` unless the bytes are exactly one single value in AMQP 1.0's encoding.
fn decode_amqp(bytes: &[u8]) -> Option<Value> {
    let (code, rest) = bytes.split_first()?;
    if !SINGLE_VALUE_CODES.contains(code) {
        return None;
    }
    // The decoder would reserve memory for the length that a value claims.
    if LONG_VALUE_CODES.contains(code) {
        let (length, contents) = rest.split_first_chunk()?;
        if u32::from_be_bytes(*length) as usize != contents.len() {
            return None;
        }
    }
    let mut unread = bytes;
    let value = match serde_amqp::from_reader(&mut unread).ok()? {
        Amqp::Null => Value::Void,
        Amqp::Bool(flag) => Value::Bool(flag),
        Amqp::Ubyte(n) => Value::I64(n.into()),
        Amqp::Ushort(n) => Value::I64(n.into()),
        Amqp::Uint(n) => Value::I64(n.into()),
        Amqp::Ulong(n) => i64::try_from(n).map_or_else(|_| n.to_string().into(), Value::I64),
        Amqp::Byte(n) => Value::I64(n.into()),
        Amqp::Short(n) => Value::I64(n.into()),
        Amqp::Int(n) => Value::I64(n.into()),
        Amqp::Long(n) => Value::I64(n),
        // RabbitMQ closes a connection that sends it a float which is not finite.
        Amqp::Float(n) => n.to_string().into(),
        Amqp::Double(n) => n.to_string().into(),
        Amqp::Char(character) => character.to_string().into(),
        Amqp::Timestamp(time) => text::time(time.milliseconds()).into(),
        Amqp::Uuid(id) => uuid::Uuid::from_bytes(id.into_inner()).to_string().into(),
        Amqp::Binary(bytes) => Value::Bytes(bytes.into_vec()),
        Amqp::String(text) => text.into(),
        Amqp::Symbol(symbol) => symbol.as_str().into(),
        _ => return None,
    };
    unread.is_empty().then_some(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::seeded;

    #[test]
    fn a_property_is_decoded_only_if_it_is_exactly_one_value() {
        for (bytes, expected) in [
            (&b"\xa1\x02hi"[..], "hi"),
            (b"\xb1\0\0\0\x02hi", "hi"),
            (b"\xa3\x01s", "s"),
            (b"\x41", "true"),
            (b"\x54\xfe", "-2"),
            (b"\x71\0\0\x01\0", "256"),
            (
                b"\x80\xff\xff\xff\xff\xff\xff\xff\xff",
                "18446744073709551615",
            ),
            (b"\x82\x3f\xf8\0\0\0\0\0\0", "1.5"),
            (b"\x83\0\0\0\0\x05\x26\x5c\0", "1970-01-02T00:00:00.000Z"),
            (
                b"\x98abcdefghijklmnop",
                "61626364-6566-6768-696a-6b6c6d6e6f70",
            ),
            // A Kafka producer's text stays as it is, although it starts like a boolean.
            (b"ACME", "ACME"),
            (b"\xa1\x05hi", "oQVoaQ=="),
            (b"\xb1\xff\xff\xff\xffhi", "sf////9oaQ=="),
            (b"", ""),
        ] {
            assert_eq!(
                header_value(Some(bytes), true).to_text(),
                expected,
                "{bytes:?}"
            );
        }
        assert_eq!(header_value(Some(b"A"), false).to_text(), "A");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_give_a_small_header(bytes in prop::collection::vec(any::<u8>(), 0..18)) {
            prop_assert!(header_value(Some(&bytes), true).to_text().len() < 400);
        }
    }
}
