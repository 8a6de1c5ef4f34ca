//! Puts a subscription's deliveries together from their frames, so that they need not pass through
//! lapin. lapin's work on each frame would be a quarter of the cost of a quick task.

use std::io;

use super::{
    frames::{self, BODY, DELIVER, Frame, HEADER, METHOD},
    wire::Cursor,
};

/// A whole delivery, as it came from the broker.
#[derive(Debug, PartialEq)]
pub struct RawDelivery {
    pub tag: u64,
    /// The address, the properties and the body, which [`super::wire::open_envelope`] decodes.
    pub envelope: Vec<u8>,
}

/// How far one channel has come in a delivery's frames, which are a method, a header and then the
/// body.
#[derive(Default)]
pub struct Assembler {
    stage: Stage,
    tag: u64,
    /// The delivery's exchange and routing key, as they were on the wire.
    address: Vec<u8>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Method,
    Header,
    /// `left` bytes of the body are still to come. A delivery that nobody will take has no
    /// envelope.
    Body {
        left: usize,
        envelope: Option<Vec<u8>>,
    },
}

impl Assembler {
    /// Returns the length that a delivery's envelope will have, if this frame is its header.
    pub fn announced_size(&self, frame: &Frame) -> Option<usize> {
        frame.envelope_size(&self.address)
    }

    /// Takes the channel's next frame, and returns the delivery if that was its last. With
    /// `discard`, a delivery whose header this is takes no memory, and is never returned.
    pub fn push(&mut self, frame: &Frame, discard: bool) -> io::Result<Option<RawDelivery>> {
        let mut envelope = None;
        if let Some(size) = self.announced_size(frame).filter(|_| !discard) {
            envelope.insert(Vec::new()).try_reserve_exact(size)?;
        }
        self.stage = self
            .next_stage(frame, envelope)
            .ok_or_else(frames::malformed)?;
        let Stage::Body { left: 0, envelope } = &mut self.stage else {
            return Ok(None);
        };
        let envelope = envelope.take();
        self.stage = Stage::Method;
        Ok(envelope.map(|envelope| RawDelivery {
            tag: self.tag,
            envelope,
        }))
    }

    /// Returns `None` if the frame is malformed or out of turn. A header comes with an empty
    /// `envelope`, unless its delivery is discarded.
    fn next_stage(&mut self, frame: &Frame, mut envelope: Option<Vec<u8>>) -> Option<Stage> {
        match (std::mem::take(&mut self.stage), frame.kind) {
            (Stage::Method, METHOD) => {
                let mut cursor = Cursor(frame.payload.strip_prefix(&DELIVER)?);
                cursor.short_string()?; // consumer tag
                self.tag = u64::from_be_bytes(cursor.array()?);
                cursor.take(1)?; // redelivered flag
                cursor.0.clone_into(&mut self.address);
                Some(Stage::Header)
            }
            (Stage::Header, HEADER) => {
                let (body_size, properties) = frame.content_header()?;
                if let Some(envelope) = &mut envelope {
                    frames::begin_envelope(envelope, &self.address, properties);
                }
                let left = body_size.try_into().ok()?;
                Some(Stage::Body { left, envelope })
            }
            (Stage::Body { left, mut envelope }, BODY) => {
                let left = left.checked_sub(frame.payload.len())?;
                if let Some(envelope) = &mut envelope {
                    envelope.extend_from_slice(frame.payload);
                }
                Some(Stage::Body { left, envelope })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        fuzz::{damaged, seeded},
        rabbitmq::{frames::put_frame, wire},
    };

    /// Encodes a delivery with a content type, and with its body in frames of five bytes.
    fn frames_of(tag: u64, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let method: [&[u8]; 4] = [&DELIVER, b"\x01c", &tag.to_be_bytes(), b"\0\x01e\x01k"];
        put_frame(&mut bytes, METHOD, 1, &method);
        let size = (body.len() as u64).to_be_bytes();
        put_frame(
            &mut bytes,
            HEADER,
            1,
            &[&[0, 60, 0, 0], &size, b"\x80\0\x01t"],
        );
        for chunk in body.chunks(5) {
            put_frame(&mut bytes, BODY, 1, &[chunk]);
        }
        bytes
    }

    /// Also checks that each delivery has the size that its header announced.
    fn assemble(mut input: &[u8], discard: bool) -> io::Result<Vec<RawDelivery>> {
        let mut assembler = Assembler::default();
        let mut announced = None;
        let mut deliveries = Vec::new();
        while let Some(frame) = Frame::first(input)? {
            announced = assembler.announced_size(&frame).or(announced);
            if let Some(delivery) = assembler.push(&frame, discard)? {
                assert_eq!(Some(delivery.envelope.len()), announced);
                deliveries.push(delivery);
            }
            input = &input[frame.whole.len()..];
        }
        Ok(deliveries)
    }

    #[test]
    fn deliveries_with_a_body_in_any_number_of_frames_arrive_whole() {
        let bodies: [&[u8]; 3] = [b"in three frames", b"", b"one"];
        let stream = [7, 8, 9].map(|tag| frames_of(tag, bodies[tag as usize - 7]));

        let deliveries = assemble(&stream.concat(), false).unwrap();

        let tags: Vec<_> = deliveries.iter().map(|delivery| delivery.tag).collect();
        assert_eq!(tags, [7, 8, 9]);
        for (delivery, body) in deliveries.into_iter().zip(bodies) {
            let message = wire::open_envelope(delivery.envelope.into());
            assert_eq!((&*message.exchange, &*message.routing_key), ("e", "k"));
            assert_eq!(message.properties.content_type.as_deref(), Some("t"));
            assert_eq!(message.body, body);
        }
        assert_eq!(assemble(&stream.concat(), true).unwrap(), []);
    }

    /// A later acknowledgement of several tags would cover a delivery that had been passed over.
    #[test]
    fn a_delivery_that_is_cut_short_is_an_error() {
        let first = frames_of(1, b"0123456789");
        let without_last_frame = &first[..first.len() - 13];

        assert!(assemble(&[without_last_frame, &frames_of(2, b"")].concat(), false).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_stream_gives_an_error_or_deliveries_of_their_announced_sizes(
            stream in damaged([frames_of(1, b"a body"), frames_of(2, b"")].concat()),
        ) {
            let deliveries = assemble(&stream, false).unwrap_or_default();
            let bytes: usize = deliveries.iter().map(|delivery| delivery.envelope.len()).sum();
            prop_assert!(bytes <= stream.len());
        }
    }
}
