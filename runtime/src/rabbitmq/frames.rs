//! Rewrites incoming frames so that lapin never parses what a producer wrote.
//!
//! lapin drops the connection over a short string that is not UTF-8, or headers nested too deep,
//! and the broker then delivers the same message again. So a delivery's exchange, routing key and
//! properties are moved to the front of its body, as an envelope that [`super::wire`] opens.
//!
//! Returned messages are taken out altogether, and their stamps noted. lapin would attach each to
//! whichever confirm completes next, and so report the wrong publish as delivered.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
};

use bytes::BufMut;
use parking_lot::Mutex;

use super::{wire, wire::Cursor};
use crate::model::headers;

// These are the types of frame, and the byte that ends every frame.
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xce;

/// A whole heartbeat frame, which has no channel and no payload.
pub const HEARTBEAT_FRAME: [u8; 8] = [HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];

// A method frame starts with the ids of its class and its method. These are of the class `basic`.
pub const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];
const RETURN: [u8; 4] = [0, 60, 0, 50];

/// This many bytes of a body fit in the smallest frame that a broker may negotiate.
const MAX_BODY_CHUNK: usize = 4088;
const MAX_FRAME_SIZE: usize = 128 << 20;

/// The stamps of publishes that came back. A return precedes its confirm on the wire.
pub type ReturnedStamps = Arc<Mutex<HashSet<i64>>>;

/// One AMQP frame, borrowed from the bytes that the broker sent.
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
    /// The payload with the frame's header and its end byte.
    pub whole: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Returns the first frame of `input`, or `None` until all of that frame has arrived.
    pub fn first(input: &'a [u8]) -> io::Result<Option<Self>> {
        let Some(&[kind, c0, c1, s0, s1, s2, s3]) = input.first_chunk() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if ![METHOD, HEADER, BODY, HEARTBEAT].contains(&kind) || size > MAX_FRAME_SIZE {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the answer is not AMQP 0-9-1; check the port, and amqp:// or amqps://",
            ));
        }
        Ok(input.get(..size + 8).map(|whole| Self {
            kind,
            channel: u16::from_be_bytes([c0, c1]),
            payload: &whole[7..7 + size],
            whole,
        }))
    }

    /// Whether the frame is part of a delivery, provided that its channel only consumes. On such a
    /// channel, every frame that is not a method is a delivery's header or body.
    pub fn is_of_delivery(&self) -> bool {
        self.kind != METHOD || self.payload.starts_with(&DELIVER)
    }

    /// Returns the body's size and the encoded properties, if this is a content header frame.
    pub fn content_header(&self) -> Option<(u64, &'a [u8])> {
        if self.kind != HEADER {
            return None;
        }
        // The first four bytes are the class id and the weight.
        let mut cursor = Cursor(self.payload.get(4..)?);
        let body_size = u64::from_be_bytes(cursor.array()?);
        Some((body_size, cursor.0))
    }

    /// Returns the length of a delivery's envelope with its body, if this is its header frame.
    pub fn envelope_size(&self, address: &[u8]) -> Option<usize> {
        let (size, properties) = self.content_header()?;
        usize::try_from(size)
            .ok()?
            .checked_add(address.len() + 4 + properties.len())
    }
}

/// How far a channel has come in a message's frames, which are a method, a header and then the
/// body.
enum ChannelState {
    /// A delivery's header comes next. This holds the delivery's exchange and routing key, as they
    /// were on the wire.
    Delivery(Vec<u8>),
    /// A returned message's header comes next.
    Return,
    /// The next `left` bytes of body are dropped. They belong to a returned message, or to a
    /// delivery that nobody will take.
    DroppedBody { left: u64 },
}

/// Rewrites the incoming frames of one connection.
pub struct Filter {
    /// A channel has no entry while its frames go to lapin unchanged.
    channels: HashMap<u16, ChannelState>,
    returned_stamps: ReturnedStamps,
}

impl Filter {
    pub fn new(returned_stamps: ReturnedStamps) -> Self {
        Self {
            channels: HashMap::new(),
            returned_stamps,
        }
    }

    /// Returns the length that a delivery's body will have in its envelope, if this frame is a
    /// delivery's header.
    pub fn announced_size(&self, frame: &Frame) -> Option<usize> {
        let ChannelState::Delivery(address) = self.channels.get(&frame.channel)? else {
            return None;
        };
        frame.envelope_size(address)
    }

    /// Appends to `out` what lapin should read in place of `frame`. With `discard_body`, a delivery
    /// that this frame announces arrives empty.
    pub fn process(
        &mut self,
        frame: &Frame,
        discard_body: bool,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.rewrite(frame, discard_body, out).ok_or_else(malformed)
    }

    /// Returns `None` if the frame is malformed.
    fn rewrite(&mut self, frame: &Frame, discard_body: bool, out: &mut Vec<u8>) -> Option<()> {
        let channel = frame.channel;
        let announced_size = self.announced_size(frame);
        let next = match (frame.kind, self.channels.remove(&channel)) {
            (METHOD, _) if frame.payload.starts_with(&DELIVER) => {
                let mut cursor = Cursor(&frame.payload[4..]);
                cursor.short_string()?; // consumer tag
                cursor.take(9)?; // delivery tag and redelivered flag
                let kept = &frame.payload[..frame.payload.len() - cursor.0.len()];
                put_frame(out, METHOD, channel, &[kept, &[0, 0]]);
                ChannelState::Delivery(cursor.0.to_vec())
            }
            (METHOD, _) if frame.payload.starts_with(&GET_OK) => {
                // The address stands between the delivery tag with its flag, and the count of
                // messages left.
                let (kept, rest) = frame.payload.split_at_checked(4 + 9)?;
                let (address, count) = rest.split_last_chunk::<4>()?;
                put_frame(out, METHOD, channel, &[kept, &[0, 0], count]);
                ChannelState::Delivery(address.to_vec())
            }
            (METHOD, _) if frame.payload.starts_with(&RETURN) => ChannelState::Return,
            (HEADER, Some(ChannelState::Delivery(_))) if discard_body => {
                let (left, _) = frame.content_header()?;
                put_frame(out, HEADER, channel, &[&frame.payload[..4], &[0; 10]]);
                ChannelState::DroppedBody { left }
            }
            (HEADER, Some(ChannelState::Delivery(address))) => {
                let (_, properties) = frame.content_header()?;
                let class_and_weight = &frame.payload[..4];
                let body_size = (announced_size? as u64).to_be_bytes();
                let no_properties = [0_u8; 2];
                put_frame(
                    out,
                    HEADER,
                    channel,
                    &[class_and_weight, &body_size, &no_properties],
                );
                let mut envelope = Vec::new();
                begin_envelope(&mut envelope, &address, properties);
                for chunk in envelope.chunks(MAX_BODY_CHUNK) {
                    put_frame(out, BODY, channel, &[chunk]);
                }
                return Some(());
            }
            (HEADER, Some(ChannelState::Return)) => {
                let (left, properties) = frame.content_header()?;
                self.returned_stamps
                    .lock()
                    .extend(wire::read_properties(properties).header_number(headers::STAMP));
                ChannelState::DroppedBody { left }
            }
            (BODY, Some(ChannelState::DroppedBody { left })) => ChannelState::DroppedBody {
                left: left.checked_sub(frame.payload.len() as u64)?,
            },
            _ => {
                out.extend_from_slice(frame.whole);
                return Some(());
            }
        };
        if !matches!(next, ChannelState::DroppedBody { left: 0 }) {
            self.channels.insert(channel, next);
        }
        Some(())
    }
}

pub fn malformed() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the broker sent a malformed frame",
    )
}

/// Appends the part of an envelope that comes before the body.
pub fn begin_envelope(out: &mut Vec<u8>, address: &[u8], properties: &[u8]) {
    out.put_slice(address);
    out.put_u32(properties.len() as u32);
    out.put_slice(properties);
}

/// Appends a frame whose payload is `parts`, joined together.
pub fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, parts: &[&[u8]]) {
    out.put_u8(kind);
    out.put_u16(channel);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum());
    for part in parts {
        out.put_slice(part);
    }
    out.put_u8(FRAME_END);
}

#[cfg(test)]
mod tests;
