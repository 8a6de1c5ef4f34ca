//! Between AMQP's encodings and [`Message`]. Reading never fails: what a `Message` cannot hold is
//! kept as bytes in the header [`headers::UNDECODABLE`].

use bytes::Bytes;
use lapin::{
    BasicProperties,
    types::{AMQPValue, DecimalValue, FieldTable, ShortString},
};

use super::BrokerError;
use crate::model::{Message, Properties, SHORT_STRING, Table, Value, headers, text};

/// Under the 64 levels that lapin can send again.
const DEEPEST: usize = 60;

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

    pub fn short(&mut self) -> Option<&'a [u8]> {
        let length = self.byte()?;
        self.take(length.into())
    }

    fn long(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize)
    }

    /// The outer `None` means that the rest cannot be read; the inner, that only this value cannot.
    fn value(&mut self, depth: usize) -> Option<Option<Value>> {
        Some(Some(match self.byte()? {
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
            b'S' => Value::Text(self.long()?.to_vec()),
            b'x' => Value::Bytes(self.long()?.to_vec()),
            b'T' => Value::Timestamp(u64::from_be_bytes(self.array()?)),
            b'V' => Value::Void,
            kind @ (b'A' | b'F') => return Some(Cursor(self.long()?).nested(kind, depth + 1)),
            _ => return None,
        }))
    }

    fn nested(mut self, kind: u8, depth: usize) -> Option<Value> {
        let (mut items, mut table) = (Vec::new(), Table::new());
        if depth > DEEPEST {
            return None;
        }
        while !self.0.is_empty() {
            match kind {
                b'A' => items.push(self.value(depth)??),
                _ => table.extend([self.entry(depth)??]),
            }
        }
        Some(if kind == b'A' {
            Value::Array(items)
        } else {
            Value::Table(table)
        })
    }

    fn entry(&mut self, depth: usize) -> Option<Option<(String, Value)>> {
        let name = sendable(self.short()?);
        Some(name.zip(self.value(depth)?))
    }
}

/// The broker relays any bytes in a short string, but lapin sends only UTF-8 with no NUL.
fn sendable(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .map(str::to_owned)
}

#[derive(Default)]
struct Reader {
    message: Message,
    originals: Table,
}

impl Reader {
    fn text(&mut self, name: &str, cursor: &mut Cursor) -> Option<String> {
        let bytes = cursor.short()?;
        Some(sendable(bytes).unwrap_or_else(|| {
            self.originals
                .insert(name.to_owned(), Value::Bytes(bytes.to_vec()));
            text::shorten(
                &String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}"),
                SHORT_STRING,
            )
        }))
    }

    fn headers(&mut self, mut table: Cursor) {
        let mut unread = Vec::new();
        while !table.0.is_empty() {
            let start = table.0;
            match table.entry(0) {
                Some(Some(entry)) => self.message.headers.extend([entry]),
                Some(None) => unread.extend_from_slice(&start[..start.len() - table.0.len()]),
                None => {
                    unread.extend_from_slice(start);
                    break;
                }
            }
        }
        if !unread.is_empty() {
            self.originals
                .insert("headers".to_owned(), Value::Bytes(unread));
        }
    }

    fn properties(&mut self, bytes: &[u8]) {
        if self.try_properties(&mut Cursor(bytes)).is_none() {
            self.originals
                .insert("properties".to_owned(), Value::Bytes(bytes.to_vec()));
        }
    }

    fn try_properties(&mut self, cursor: &mut Cursor) -> Option<()> {
        let flags = u16::from_be_bytes(cursor.array()?);
        for field in (0..14).filter(|field| flags & (0x8000 >> field) != 0) {
            match field {
                0 => {
                    self.message.properties.content_type = Some(self.text("content-type", cursor)?)
                }
                1 => {
                    self.message.properties.content_encoding =
                        Some(self.text("content-encoding", cursor)?)
                }
                2 => self.headers(Cursor(cursor.long()?)),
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

    fn finish(mut self) -> Message {
        if !self.originals.is_empty() {
            if let Some(Value::Table(earlier)) = self.message.headers.remove(headers::UNDECODABLE) {
                self.originals.extend(earlier);
            }
            self.message
                .set_header(headers::UNDECODABLE, Value::Table(self.originals));
        }
        self.message
    }
}

/// A message with only the properties and headers of a content header frame.
pub fn read_properties(bytes: &[u8]) -> Message {
    let mut reader = Reader::default();
    reader.properties(bytes);
    reader.finish()
}

/// The message in a body that [`super::frames`] has put an envelope on.
pub fn open_envelope(data: Bytes) -> Message {
    let (mut reader, mut cursor) = (Reader::default(), Cursor(&data));
    reader.message.exchange = reader.text("exchange", &mut cursor).unwrap_or_default();
    reader.message.routing_key = reader.text("routing-key", &mut cursor).unwrap_or_default();
    reader.properties(cursor.long().unwrap_or_default());
    reader.message.body = data.slice_ref(cursor.0);
    reader.message.headers.remove(headers::STAMP);
    reader.finish()
}

pub fn short(text: &str) -> Result<ShortString, BrokerError> {
    ShortString::try_new(text).map_err(|_| BrokerError::TooLong(text::shorten(text, 40)))
}

pub fn table(table: &Table) -> Result<FieldTable, BrokerError> {
    let entries = table
        .iter()
        .map(|(name, entry)| Ok((short(name)?, value(entry)?)));
    entries
        .collect::<Result<std::collections::BTreeMap<_, _>, _>>()
        .map(Into::into)
}

fn value(from: &Value) -> Result<AMQPValue, BrokerError> {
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
        Value::Array(items) => AMQPValue::FieldArray(
            items
                .iter()
                .map(value)
                .collect::<Result<Vec<_>, _>>()?
                .into(),
        ),
        Value::Table(entries) => AMQPValue::FieldTable(table(entries)?),
        Value::Void => AMQPValue::Void,
    })
}

type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

fn text_properties(of: &Properties) -> impl Iterator<Item = (&String, Setter)> {
    let all: [(_, Setter); 10] = [
        (&of.content_type, BasicProperties::with_content_type),
        (&of.content_encoding, BasicProperties::with_content_encoding),
        (&of.correlation_id, BasicProperties::with_correlation_id),
        (&of.reply_to, BasicProperties::with_reply_to),
        (&of.expiration, BasicProperties::with_expiration),
        (&of.message_id, BasicProperties::with_message_id),
        (&of.kind, BasicProperties::with_type),
        (&of.user_id, BasicProperties::with_user_id),
        (&of.app_id, BasicProperties::with_app_id),
        (&of.cluster_id, BasicProperties::with_cluster_id),
    ];
    all.into_iter()
        .filter_map(|(text, set)| Some((text.as_ref()?, set)))
}

/// The properties to publish `message` with: always persistent, and stamped.
pub fn properties(message: &Message, stamp: i64) -> Result<BasicProperties, BrokerError> {
    let mut table = table(&message.headers)?;
    table.insert(short(headers::STAMP)?, AMQPValue::LongLongInt(stamp));
    let mut properties = BasicProperties::default()
        .with_headers(table)
        .with_delivery_mode(2);
    for (text, set) in text_properties(&message.properties) {
        properties = set(properties, short(text)?);
    }
    if let Some(priority) = message.properties.priority {
        properties = properties.with_priority(priority);
    }
    if let Some(timestamp) = message.properties.timestamp {
        properties = properties.with_timestamp(timestamp);
    }
    Ok(properties)
}

/// No less than the size of the frame that carries [`properties`].
pub fn header_frame_size(message: &Message) -> usize {
    const FRAMING_STAMP_AND_NUMBERS: usize = 64;
    let texts: usize = text_properties(&message.properties)
        .map(|(text, _)| 1 + text.len())
        .sum();
    FRAMING_STAMP_AND_NUMBERS + texts + Value::table_size(&message.headers)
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
    fn a_nul_in_a_property_or_a_headers_name_is_kept_as_bytes_and_the_message_can_be_sent_again() {
        let message = read_properties(b"\x24\0\0\0\0\x05\x02a\0b\x01\x03id\0");

        assert_eq!(
            message.properties.correlation_id.as_deref(),
            Some("id\u{fffd}")
        );
        let originals = [
            ("correlation-id", &b"id\0"[..]),
            ("headers", b"\x02a\0b\x01"),
        ];
        let originals =
            originals.map(|(name, bytes)| (name.to_owned(), Value::Bytes(bytes.to_vec())));
        assert_eq!(
            read_properties(&encoded(&message)).headers[headers::UNDECODABLE],
            Value::Table(originals.into())
        );
    }

    #[test]
    fn a_header_that_cannot_be_held_is_kept_as_bytes_and_its_neighbours_are_read() {
        let mut deep = b"V".to_vec();
        for _ in 0..=DEEPEST {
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
