//! Tests of the frame filter, with frames that are built byte by byte and frames that are damaged
//! at random.

use proptest::prelude::*;

use super::*;
use crate::fuzz::{damaged, seeded};

/// A frame that the filter wrote.
struct OutputFrame {
    kind: u8,
    channel: u16,
    payload: Vec<u8>,
}

/// Sends frames through a new filter. Each is given as its kind, its channel and its payload.
fn filter_frames(
    frames: &[(u8, u16, &[&[u8]])],
    returned_stamps: &ReturnedStamps,
) -> Vec<OutputFrame> {
    let mut filter = Filter::new(returned_stamps.clone());
    let mut out = Vec::new();
    for (kind, channel, parts) in frames {
        let mut bytes = Vec::new();
        put_frame(&mut bytes, *kind, *channel, parts);
        assert!(Frame::first(&bytes[..bytes.len() - 1]).unwrap().is_none());
        filter
            .process(&Frame::first(&bytes).unwrap().unwrap(), false, &mut out)
            .unwrap();
    }
    let mut written = Vec::new();
    let mut rest = &out[..];
    while let Some(frame) = Frame::first(rest).unwrap() {
        written.push(OutputFrame {
            kind: frame.kind,
            channel: frame.channel,
            payload: frame.payload.to_vec(),
        });
        rest = &rest[frame.whole.len()..];
    }
    written
}

#[test]
fn a_delivery_arrives_in_its_envelope_while_a_return_on_another_channel_is_noted() {
    let stamped: &[u8] = b"\x20\x00\0\0\0\x13\x10x-wharfage-stampb\x07";
    let returned_stamps = ReturnedStamps::default();
    let frames = filter_frames(
        &[
            (METHOD, 1, &[&DELIVER, b"\x01c", &[0; 9], b"\x01e\x02k\xff"]),
            (METHOD, 2, &[&RETURN, b"\x01\x38\0\0\0"]),
            (HEADER, 2, &[&[0, 60, 0, 0], &2_u64.to_be_bytes(), stamped]),
            (
                HEADER,
                1,
                &[
                    &[0, 60, 0, 0],
                    &2_u64.to_be_bytes(),
                    b"\x04\x00\x02\xff\xfe",
                ],
            ),
            (BODY, 2, &[b"no"]),
            (HEARTBEAT, 0, &[]),
            (BODY, 1, &[b"{}"]),
        ],
        &returned_stamps,
    );

    assert_eq!(*returned_stamps.lock(), HashSet::from([7]));
    assert_eq!(
        frames
            .iter()
            .map(|frame| (frame.kind, frame.channel))
            .collect::<Vec<_>>(),
        [
            (METHOD, 1),
            (HEADER, 1),
            (BODY, 1),
            (HEARTBEAT, 0),
            (BODY, 1)
        ]
    );
    let data = [&frames[2].payload[..], &frames[4].payload].concat();
    assert_eq!(
        frames[1].payload,
        [
            &[0, 60, 0, 0][..],
            &(data.len() as u64).to_be_bytes(),
            &[0, 0]
        ]
        .concat()
    );
    let message = wire::open_envelope(data.into());
    assert_eq!(
        (&*message.exchange, &*message.routing_key, &message.body[..]),
        ("e", "k\u{fffd}", &b"{}"[..])
    );
    assert_eq!(
        message.header_text(headers::UNDECODABLE).unwrap(),
        r#"{"correlation-id":"//4=","routing-key":"a/8="}"#
    );
}

#[test]
fn an_http_response_is_refused_as_not_amqp() {
    assert!(Frame::first(b"HTTP/1.1 400 Bad Request").is_err());
}

/// Encoded properties with a content type, a correlation id, and headers of several types. One of
/// the headers is nested.
const PROPERTIES: &[u8] = b"\xa4\x00\x01t\0\0\0\x26\
    \x01aS\0\0\0\x01x\
    \x01bF\0\0\0\x0c\x01cA\0\0\0\x05I\0\0\0\x07\
    \x01dD\x02\0\0\0\x09\
    \x01eV\
    \x02id";

/// Encodes the method, header and body frames of one message.
fn message_frames(method: &[u8], properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_frame(&mut bytes, METHOD, 1, &[method]);
    put_frame(
        &mut bytes,
        HEADER,
        1,
        &[
            &[0, 60, 0, 0],
            &(body.len() as u64).to_be_bytes(),
            properties,
        ],
    );
    for chunk in body.chunks(5) {
        put_frame(&mut bytes, BODY, 1, &[chunk]);
    }
    bytes
}

/// Encodes a delivery, a returned message and the answer to a `basic.get`.
fn sample_stream() -> Vec<u8> {
    let deliver = [&DELIVER[..], b"\x01c", &[0; 9], b"\0\x01k"].concat();
    let returned = [&RETURN[..], b"\x01\x38\0\0\0"].concat();
    let get_ok = [&GET_OK[..], &[0; 9], b"\0\0", &[0; 4]].concat();
    [
        message_frames(&deliver, PROPERTIES, b"a body"),
        message_frames(&returned, PROPERTIES, b"returned"),
        message_frames(&get_ok, b"\0\0", b""),
    ]
    .concat()
}

fn filter_bytes(mut input: &[u8], discard_body: bool) -> io::Result<Vec<u8>> {
    let mut filter = Filter::new(ReturnedStamps::default());
    let mut out = Vec::new();
    while let Some(frame) = Frame::first(input)? {
        filter.process(&frame, discard_body, &mut out)?;
        input = &input[frame.whole.len()..];
    }
    Ok(out)
}

#[test]
fn the_sample_properties_are_read_in_full() {
    let message = wire::read_properties(PROPERTIES);
    assert_eq!(
        (
            message.headers.len(),
            message.properties.correlation_id.as_deref()
        ),
        (4, Some("id"))
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn lapin_can_parse_and_publish_again_whatever_a_producer_wrote(
        is_get in any::<bool>(),
        key in prop::collection::vec(any::<u8>(), 0..=255),
        properties in damaged(PROPERTIES.to_vec()),
        body in prop::collection::vec(any::<u8>(), 0..20),
    ) {
        let address = [&[0, key.len() as u8][..], &key].concat();
        let method = if is_get {
            [&GET_OK[..], &[0; 9], &address, &[0; 4]].concat()
        } else {
            [&DELIVER[..], b"\x01c", &[0; 9], &address].concat()
        };
        let out = filter_bytes(&message_frames(&method, &properties, &body), false).unwrap();

        let mut rest = &out[..];
        let mut announced = 0;
        let mut data = Vec::new();
        while !rest.is_empty() {
            let frame;
            (rest, frame) = amq_protocol::frame::parse_frame(rest).unwrap();
            match frame {
                amq_protocol::frame::AMQPFrame::Header(_, header) => announced = header.body_size,
                amq_protocol::frame::AMQPFrame::Body(_, chunk) => data.extend(chunk),
                _ => {}
            }
        }
        prop_assert_eq!(announced, data.len() as u64);
        let message = wire::open_envelope(data.into());
        prop_assert_eq!(&message.body[..], body);
        prop_assert!(wire::properties(&message.readdressed("q"), 1).is_ok());
    }

    #[test]
    fn a_damaged_stream_ends_in_an_error_or_in_whole_frames(
        stream in damaged(sample_stream()),
        discard_body in any::<bool>(),
    ) {
        let out = filter_bytes(&stream, discard_body).unwrap_or_default();
        let mut rest = &out[..];
        while let Some(frame) = Frame::first(rest).unwrap() {
            rest = &rest[frame.whole.len()..];
        }
        prop_assert!(rest.is_empty() && out.len() <= 2 * stream.len());
    }
}
