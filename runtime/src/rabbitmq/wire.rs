//! Converts between AMQP's encodings and [`Message`].
//!
//! Reading never fails. Whatever a `Message` cannot hold is kept as bytes in the header
//! [`headers::UNDECODABLE`].

use bytes::Bytes;
use lapin::{
    BasicProperties,
    types::{AMQPValue, DecimalValue, FieldTable, ShortString},
};

use super::BrokerError;
use crate::model::{MAX_SHORT_STRING_BYTES, Message, Properties, Table, Value, headers, text};

/// Headers are decoded to this depth, which is under the 64 levels that lapin can send again.
const MAX_NESTING: usize = 60;
/// The delivery mode that makes the broker write a message to disk.
const PERSISTENT: u8 = 2;

// These are the type codes of the field values that hold other values.
const ARRAY: u8 = b'A';
const TABLE: u8 = b'F';

/// How much of a table or an array could not be decoded.
enum Unreadable {
    /// Only this field is affected, and the cursor has moved on to the next field.
    Field,
    /// The end of this field is unknown, so nothing after it can be read either.
    Rest,
}

/// The bytes that are still to be read. A read returns `None` if too few bytes are left.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, n: usize) -> Option<&'a [u8]> {
        self.0.split_off(..n)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Reads a length of one byte, and then that many bytes.
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        let length = self.byte()?;
        self.take(length.into())
    }

    /// Reads a length of four bytes, and then that many bytes.
    fn long_string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize)
    }

    /// Reads a field's type code and its value. `depth` counts the tables and arrays around it.
    fn value(&mut self, depth: usize) -> Result<Value, Unreadable> {
        let kind = self.byte().ok_or(Unreadable::Rest)?;
        if kind == ARRAY || kind == TABLE {
            let contents = Cursor(self.long_string().ok_or(Unreadable::Rest)?);
            return contents.nested(kind, depth + 1).ok_or(Unreadable::Field);
        }
        self.scalar(kind).ok_or(Unreadable::Rest)
    }

    fn scalar(&mut self, kind: u8) -> Option<Value> {
        Some(match kind {
            b't' => Value::Bool(self.byte()? != 0),
            b'b' => Value::I8(i8::from_be_bytes(self.array()?)),
            b'B' => Value::U8(self.byte()?),
            b's' | b'U' => Value::I16(i16::from_be_bytes(self.array()?)),
            b'u' => Value::U16(u16::from_be_bytes(self.array()?)),
            b'I' => Value::I32(i32::from_be_bytes(self.array()?)),
            b'i' => Value::U32(u32::from_be_bytes(self.array()?)),
            b'l' | b'L' => Value::I64(i64::from_be_bytes(self.array()?)),
            b'f' => Value::F32(f32::from_be_bytes(self.array()?)),
            b'd' => Value::F64(f64::from_be_bytes(self.array()?)),
            b'D' => Value::Decimal {
                scale: self.byte()?,
                value: u32::from_be_bytes(self.array()?),
            },
            b'S' => Value::Text(self.long_string()?.to_vec()),
            b'x' => Value::Bytes(self.long_string()?.to_vec()),
            b'T' => Value::Timestamp(u64::from_be_bytes(self.array()?)),
            b'V' => Value::Void,
            _ => return None,
        })
    }

    /// Reads all the remaining bytes as the contents of an array or a table.
    fn nested(mut self, kind: u8, depth: usize) -> Option<Value> {
        if depth > MAX_NESTING {
            return None;
        }
        if kind == ARRAY {
            let mut items = Vec::new();
            while !self.0.is_empty() {
                items.push(self.value(depth).ok()?);
            }
            return Some(Value::Array(items));
        }
        let mut table = Table::new();
        while !self.0.is_empty() {
            let (name, value) = self.entry(depth).ok()?;
            table.insert(name, value);
        }
        Some(Value::Table(table))
    }

    /// Reads one name and value of a table.
    fn entry(&mut self, depth: usize) -> Result<(String, Value), Unreadable> {
        let name = self.short_string().ok_or(Unreadable::Rest)?;
        // The value is read even if the name is unusable, to move the cursor to the next entry.
        let value = self.value(depth)?;
        let name = sendable_text(name).ok_or(Unreadable::Field)?;
        Ok((name, value))
    }
}

/// Returns the bytes as text, if lapin can send that text again. The broker relays any bytes in a
/// short string, but lapin sends only UTF-8 with no NUL.
fn sendable_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .map(str::to_owned)
}

/// Builds a [`Message`] from its encoded parts.
#[derive(Default)]
struct Decoder {
    message: Message,
    /// The original bytes of each part that could not be decoded, by the name of the part.
    undecodable: Table,
}

impl Decoder {
    /// Reads a short string. If lapin could not send it again, this keeps its bytes under `name`,
    /// and returns an approximation.
    fn text(&mut self, name: &str, cursor: &mut Cursor) -> Option<String> {
        let bytes = cursor.short_string()?;
        if let Some(sendable) = sendable_text(bytes) {
            return Some(sendable);
        }
        self.undecodable
            .insert(name.to_owned(), Value::Bytes(bytes.to_vec()));
        let approximation = String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
        Some(text::shorten(&approximation, MAX_SHORT_STRING_BYTES))
    }

    fn headers(&mut self, mut table: Cursor) {
        let mut unread = Vec::new();
        while !table.0.is_empty() {
            let start = table.0;
            match table.entry(0) {
                Ok((name, value)) => {
                    self.message.headers.insert(name, value);
                }
                Err(Unreadable::Field) => {
                    let length = start.len() - table.0.len();
                    unread.extend_from_slice(&start[..length]);
                }
                Err(Unreadable::Rest) => {
                    unread.extend_from_slice(start);
                    break;
                }
            }
        }
        if !unread.is_empty() {
            self.undecodable
                .insert("headers".to_owned(), Value::Bytes(unread));
        }
    }

    fn properties(&mut self, bytes: &[u8]) {
        if self.try_properties(&mut Cursor(bytes)).is_none() {
            self.undecodable
                .insert("properties".to_owned(), Value::Bytes(bytes.to_vec()));
        }
    }

    fn try_properties(&mut self, cursor: &mut Cursor) -> Option<()> {
        let flags = u16::from_be_bytes(cursor.array()?);
        // Each flag, from the highest bit down, says whether one of the 14 properties is present.
        for field in (0..14).filter(|field| flags & (0x8000 >> field) != 0) {
            match field {
                0 => {
                    self.message.properties.content_type = Some(self.text("content-type", cursor)?)
                }
                1 => {
                    self.message.properties.content_encoding =
                        Some(self.text("content-encoding", cursor)?)
                }
                2 => self.headers(Cursor(cursor.long_string()?)),
                3 => self.message.properties.delivery_mode = Some(cursor.byte()?),
                4 => self.message.properties.priority = Some(cursor.byte()?),
                5 => {
                    self.message.properties.correlation_id =
                        Some(self.text("correlation-id", cursor)?)
                }
                6 => self.message.properties.reply_to = Some(self.text("reply-to", cursor)?),
                7 => self.message.properties.expiration = Some(self.text("expiration", cursor)?),
                8 => self.message.properties.message_id = Some(self.text("message-id", cursor)?),
                9 => self.message.properties.timestamp = Some(u64::from_be_bytes(cursor.array()?)),
                10 => self.message.properties.kind = Some(self.text("type", cursor)?),
                11 => self.message.properties.user_id = Some(self.text("user-id", cursor)?),
                12 => self.message.properties.app_id = Some(self.text("app-id", cursor)?),
                _ => self.message.properties.cluster_id = Some(self.text("cluster-id", cursor)?),
            }
        }
        Some(())
    }

    /// Returns the message. Bytes that an earlier decoding kept in the header stay there.
    fn finish(mut self) -> Message {
        if !self.undecodable.is_empty() {
            if let Some(Value::Table(earlier)) = self.message.headers.remove(headers::UNDECODABLE) {
                self.undecodable.extend(earlier);
            }
            self.message
                .set_header(headers::UNDECODABLE, Value::Table(self.undecodable));
        }
        self.message
    }
}

/// Decodes the properties of a content header frame, into a message that has no address and no
/// body.
pub fn read_properties(bytes: &[u8]) -> Message {
    let mut decoder = Decoder::default();
    decoder.properties(bytes);
    decoder.finish()
}

/// Decodes a delivery's body, in front of which [`super::frames`] has put the address and the
/// properties.
pub fn open_envelope(data: Bytes) -> Message {
    let mut decoder = Decoder::default();
    let mut cursor = Cursor(&data);
    decoder.message.exchange = decoder.text("exchange", &mut cursor).unwrap_or_default();
    decoder.message.routing_key = decoder.text("routing-key", &mut cursor).unwrap_or_default();
    decoder.properties(cursor.long_string().unwrap_or_default());
    decoder.message.body = data.slice_ref(cursor.0);
    decoder.message.headers.remove(headers::STAMP);
    decoder.finish()
}

/// Converts text to an AMQP short string, which holds at most 255 bytes.
pub fn short_string(text: &str) -> Result<ShortString, BrokerError> {
    ShortString::try_new(text).map_err(|_| BrokerError::TooLong(text::shorten(text, 40)))
}

/// Converts headers or arguments to lapin's type for them.
pub fn table(table: &Table) -> Result<FieldTable, BrokerError> {
    let mut fields = FieldTable::default();
    for (name, value) in table {
        fields.insert(short_string(name)?, amqp_value(value)?);
    }
    Ok(fields)
}

fn amqp_value(from: &Value) -> Result<AMQPValue, BrokerError> {
    Ok(match from {
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::I8(n) => AMQPValue::ShortShortInt(*n),
        Value::U8(n) => AMQPValue::ShortShortUInt(*n),
        Value::I16(n) => AMQPValue::ShortInt(*n),
        Value::U16(n) => AMQPValue::ShortUInt(*n),
        Value::I32(n) => AMQPValue::LongInt(*n),
        Value::U32(n) => AMQPValue::LongUInt(*n),
        Value::I64(n) => AMQPValue::LongLongInt(*n),
        Value::F32(n) => AMQPValue::Float(*n),
        Value::F64(n) => AMQPValue::Double(*n),
        Value::Decimal { scale, value } => AMQPValue::DecimalValue(DecimalValue {
            scale: *scale,
            value: *value,
        }),
        Value::Text(bytes) => AMQPValue::LongString(bytes.clone().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.clone().into()),
        Value::Timestamp(n) => AMQPValue::Timestamp(*n),
        Value::Array(items) => {
            let items = items
                .iter()
                .map(amqp_value)
                .collect::<Result<Vec<_>, _>>()?;
            AMQPValue::FieldArray(items.into())
        }
        Value::Table(entries) => AMQPValue::FieldTable(table(entries)?),
        Value::Void => AMQPValue::Void,
    })
}

type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

/// Returns each text property that is set, with the function that sets it in lapin's type.
fn text_properties(properties: &Properties) -> impl Iterator<Item = (&String, Setter)> {
    let all: [(_, Setter); 10] = [
        (&properties.content_type, BasicProperties::with_content_type),
        (
            &properties.content_encoding,
            BasicProperties::with_content_encoding,
        ),
        (
            &properties.correlation_id,
            BasicProperties::with_correlation_id,
        ),
        (&properties.reply_to, BasicProperties::with_reply_to),
        (&properties.expiration, BasicProperties::with_expiration),
        (&properties.message_id, BasicProperties::with_message_id),
        (&properties.kind, BasicProperties::with_type),
        (&properties.user_id, BasicProperties::with_user_id),
        (&properties.app_id, BasicProperties::with_app_id),
        (&properties.cluster_id, BasicProperties::with_cluster_id),
    ];
    all.into_iter()
        .filter_map(|(text, set)| Some((text.as_ref()?, set)))
}

/// Returns the properties to publish `message` with. They are always persistent, and carry `stamp`
/// in a header.
pub fn properties(message: &Message, stamp: i64) -> Result<BasicProperties, BrokerError> {
    let mut table = table(&message.headers)?;
    table.insert(short_string(headers::STAMP)?, AMQPValue::LongLongInt(stamp));
    let mut properties = BasicProperties::default()
        .with_headers(table)
        .with_delivery_mode(PERSISTENT);
    for (text, set) in text_properties(&message.properties) {
        properties = set(properties, short_string(text)?);
    }
    if let Some(priority) = message.properties.priority {
        properties = properties.with_priority(priority);
    }
    if let Some(timestamp) = message.properties.timestamp {
        properties = properties.with_timestamp(timestamp);
    }
    Ok(properties)
}

/// Returns an upper bound for the size of the frame that carries [`properties`].
pub fn header_frame_size(message: &Message) -> usize {
    // This covers the framing, the stamp and the numeric properties.
    const FIXED_OVERHEAD: usize = 64;
    let texts: usize = text_properties(&message.properties)
        .map(|(text, _)| 1 + text.len())
        .sum();
    FIXED_OVERHEAD + texts + Value::table_size(&message.headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(message: &Message) -> Vec<u8> {
        let properties = properties(message, 7).unwrap();
        lapin::protocol::basic::gen_properties(&properties)(Vec::new().into())
            .unwrap()
            .into_inner()
            .0
    }

    #[test]
    fn what_lapin_writes_is_read_back_with_every_type_intact() {
        let mut message = Message::default();
        let text = |text: &str| Some(text.to_owned());
        message.properties = Properties {
            content_type: text("a"),
            content_encoding: text("b"),
            delivery_mode: Some(2),
            priority: Some(3),
            correlation_id: text("c"),
            reply_to: text("d"),
            expiration: text("e"),
            message_id: text("f"),
            timestamp: Some(4),
            kind: text("g"),
            user_id: text("h"),
            app_id: text("i"),
            cluster_id: text("j"),
        };
        message.set_header("all", Value::one_of_each());
        let bytes = encoded(&message);
        assert!(bytes.len() + 20 <= header_frame_size(&message));
        message.set_header(headers::STAMP, 7);
        assert_eq!(read_properties(&bytes), message);
    }

    #[test]
    fn a_nul_in_a_property_or_header_name_is_kept_as_bytes_and_can_be_sent_again() {
        let message = read_properties(b"\x24\0\0\0\0\x05\x02a\0b\x01\x03id\0");

        assert_eq!(
            message.properties.correlation_id.as_deref(),
            Some("id\u{fffd}")
        );
        let undecodable = [
            ("correlation-id", &b"id\0"[..]),
            ("headers", b"\x02a\0b\x01"),
        ];
        let undecodable =
            undecodable.map(|(name, bytes)| (name.to_owned(), Value::Bytes(bytes.to_vec())));
        assert_eq!(
            read_properties(&encoded(&message)).headers[headers::UNDECODABLE],
            Value::Table(undecodable.into())
        );
    }

    #[test]
    fn a_header_that_cannot_be_held_is_kept_as_bytes_and_its_neighbours_are_read() {
        let mut deep = b"V".to_vec();
        for _ in 0..=MAX_NESTING {
            deep = [b"A", &(deep.len() as u32).to_be_bytes()[..], &deep].concat();
        }
        let unreadable = [&b"\x01\xffb\x01"[..], b"\x04deep", &deep].concat();
        let table = [&b"\x01ab\x01"[..], &unreadable, b"\x01zb\x02"].concat();
        let message = read_properties(
            &[&[0x20, 0][..], &(table.len() as u32).to_be_bytes(), &table].concat(),
        );

        assert_eq!(
            (message.header_number("a"), message.header_number("z")),
            (Some(1), Some(2))
        );
        assert_eq!(
            message.headers[headers::UNDECODABLE],
            Value::Table([("headers".into(), Value::Bytes(unreadable))].into())
        );
        assert_eq!(
            read_properties(&encoded(&message)).headers[headers::UNDECODABLE],
            message.headers[headers::UNDECODABLE]
        );
    }
}
