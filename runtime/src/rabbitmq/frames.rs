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

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xce;
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];
const RETURN: [u8; 4] = [0, 60, 0, 50];
/// What fits in the smallest frame that a broker may negotiate.
const CHUNK: usize = 4088;
const LARGEST_FRAME: usize = 128 << 20;

/// The stamps of publishes that came back. A return precedes its confirm on the wire.
pub type Returns = Arc<Mutex<HashSet<i64>>>;

pub struct Frame<'a> {
    kind: u8,
    channel: u16,
    payload: &'a [u8],
    pub whole: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame of `input`, once all of it is there.
    pub fn first(input: &'a [u8]) -> io::Result<Option<Self>> {
        let Some(&[kind, c0, c1, s0, s1, s2, s3]) = input.first_chunk() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if ![METHOD, HEADER, BODY, HEARTBEAT].contains(&kind) || size > LARGEST_FRAME {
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

    /// A content header's body size and properties.
    fn content(&self) -> Option<(u64, &'a [u8])> {
        let mut cursor = Cursor(self.payload.get(4..).filter(|_| self.kind == HEADER)?);
        Some((u64::from_be_bytes(cursor.array()?), cursor.0))
    }
}

/// Where a channel is in a message's frames: method, then header, then body.
enum Content {
    /// Holds the delivery's exchange and routing key, as they were on the wire.
    Delivery(Vec<u8>),
    Return,
    /// Of a return, or of a delivery that nobody will take.
    DroppedBody {
        left: u64,
    },
}

pub struct Filter {
    channels: HashMap<u16, Content>,
    returns: Returns,
}

impl Filter {
    pub fn new(returns: Returns) -> Self {
        Self {
            channels: HashMap::new(),
            returns,
        }
    }

    /// The length that a delivery's body will have in its envelope, if this frame announces one.
    pub fn announced(&self, frame: &Frame) -> Option<usize> {
        let (size, properties) = frame.content()?;
        let Content::Delivery(address) = self.channels.get(&frame.channel)? else {
            return None;
        };
        usize::try_from(size)
            .ok()?
            .checked_add(address.len() + 4 + properties.len())
    }

    /// With `hollow`, a delivery that this frame announces arrives empty.
    pub fn pass(&mut self, frame: &Frame, hollow: bool, out: &mut Vec<u8>) -> io::Result<()> {
        self.rewrite(frame, hollow, out).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                "the broker sent a malformed frame",
            )
        })
    }

    fn rewrite(&mut self, frame: &Frame, hollow: bool, out: &mut Vec<u8>) -> Option<()> {
        let channel = frame.channel;
        let announced = self.announced(frame);
        let next = match (frame.kind, self.channels.remove(&channel)) {
            (METHOD, _) if frame.payload.starts_with(&DELIVER) => {
                let mut cursor = Cursor(&frame.payload[4..]);
                cursor.short()?; // consumer tag
                cursor.take(9)?; // delivery tag and redelivered flag
                let kept = &frame.payload[..frame.payload.len() - cursor.0.len()];
                put_frame(out, METHOD, channel, &[kept, &[0, 0]]);
                Content::Delivery(cursor.0.to_vec())
            }
            (METHOD, _) if frame.payload.starts_with(&GET_OK) => {
                // The address stands between the delivery tag with its flag, and the count of messages left.
                let (kept, rest) = frame.payload.split_at_checked(4 + 9)?;
                let (address, count) = rest.split_last_chunk::<4>()?;
                put_frame(out, METHOD, channel, &[kept, &[0, 0], count]);
                Content::Delivery(address.to_vec())
            }
            (METHOD, _) if frame.payload.starts_with(&RETURN) => Content::Return,
            (HEADER, Some(Content::Delivery(_))) if hollow => {
                let (left, _) = frame.content()?;
                put_frame(out, HEADER, channel, &[&frame.payload[..4], &[0; 10]]);
                Content::DroppedBody { left }
            }
            (HEADER, Some(Content::Delivery(address))) => {
                let (_, properties) = frame.content()?;
                put_frame(
                    out,
                    HEADER,
                    channel,
                    &[
                        &frame.payload[..4],
                        &(announced? as u64).to_be_bytes(),
                        &[0, 0],
                    ],
                );
                let envelope = [
                    &address,
                    &(properties.len() as u32).to_be_bytes()[..],
                    properties,
                ]
                .concat();
                envelope
                    .chunks(CHUNK)
                    .for_each(|chunk| put_frame(out, BODY, channel, &[chunk]));
                return Some(());
            }
            (HEADER, Some(Content::Return)) => {
                let (left, properties) = frame.content()?;
                self.returns
                    .lock()
                    .extend(wire::read_properties(properties).header_number(headers::STAMP));
                Content::DroppedBody { left }
            }
            (BODY, Some(Content::DroppedBody { left })) => Content::DroppedBody {
                left: left.checked_sub(frame.payload.len() as u64)?,
            },
            _ => {
                out.extend_from_slice(frame.whole);
                return Some(());
            }
        };
        if !matches!(next, Content::DroppedBody { left: 0 }) {
            self.channels.insert(channel, next);
        }
        Some(())
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, parts: &[&[u8]]) {
    out.put_u8(kind);
    out.put_u16(channel);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum());
    parts.iter().for_each(|part| out.put_slice(part));
    out.put_u8(FRAME_END);
}

#[cfg(test)]
mod tests;
