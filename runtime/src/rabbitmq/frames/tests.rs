use proptest::prelude::*;

use super::*;
use crate::fuzz::{damaged, seeded};

fn filtered(frames: &[(u8, u16, &[&[u8]])], returns: &Returns) -> Vec<(u8, u16, Vec<u8>)> {
    let (mut filter, mut out, mut seen) = (Filter::new(returns.clone()), Vec::new(), Vec::new());
    for (kind, channel, parts) in frames {
        let mut bytes = Vec::new();
        put_frame(&mut bytes, *kind, *channel, parts);
        assert!(Frame::first(&bytes[..bytes.len() - 1]).unwrap().is_none());
        filter
            .pass(&Frame::first(&bytes).unwrap().unwrap(), false, &mut out)
            .unwrap();
    }
    let mut rest = &out[..];
    while let Some(frame) = Frame::first(rest).unwrap() {
        seen.push((frame.kind, frame.channel, frame.payload.to_vec()));
        rest = &rest[frame.whole.len()..];
    }
    seen
}

#[test]
fn a_delivery_arrives_in_its_envelope_while_a_return_on_another_channel_is_noted() {
    let stamped: &[u8] = b"\x20\x00\0\0\0\x13\x10x-wharfage-stampb\x07";
    let returns = Returns::default();
    let frames = filtered(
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
        &returns,
    );

    assert_eq!(*returns.lock(), HashSet::from([7]));
    assert_eq!(
        frames
            .iter()
            .map(|frame| (frame.0, frame.1))
            .collect::<Vec<_>>(),
        [
            (METHOD, 1),
            (HEADER, 1),
            (BODY, 1),
            (HEARTBEAT, 0),
            (BODY, 1)
        ]
    );
    let data = [&frames[2].2[..], &frames[4].2].concat();
    assert_eq!(
        frames[1].2,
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
fn a_web_server_is_told_from_a_broker() {
    assert!(Frame::first(b"HTTP/1.1 400 Bad Request").is_err());
}

/// Properties with a content type, a correlation id, and headers of several types, one of them nested.
const PROPERTIES: &[u8] = b"\xa4\x00\x01t\0\0\0\x26\x01aS\0\0\0\x01x\x01bF\0\0\0\x0c\x01cA\0\0\0\x05I\0\0\0\x07\x01dD\x02\0\0\0\x09\x01eV\x02id";

fn delivery(method: &[u8], properties: &[u8], body: &[u8]) -> Vec<u8> {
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
    body.chunks(5)
        .for_each(|chunk| put_frame(&mut bytes, BODY, 1, &[chunk]));
    bytes
}

fn filter_all(mut input: &[u8], hollow: bool) -> io::Result<Vec<u8>> {
    let (mut filter, mut out) = (Filter::new(Returns::default()), Vec::new());
    while let Some(frame) = Frame::first(input)? {
        filter.pass(&frame, hollow, &mut out)?;
        input = &input[frame.whole.len()..];
    }
    Ok(out)
}

#[test]
fn the_fuzzers_sample_is_read_whole() {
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
    fn whatever_a_producer_wrote_lapin_can_parse_the_frames_and_the_message_can_be_sent_again(
        is_get in any::<bool>(),
        key in prop::collection::vec(any::<u8>(), 0..=255),
        properties in damaged(PROPERTIES.to_vec()),
        body in prop::collection::vec(any::<u8>(), 0..20),
    ) {
        let address = [&[0, key.len() as u8][..], &key].concat();
        let method = match is_get {
            true => [&GET_OK[..], &[0; 9], &address, &[0; 4]].concat(),
            false => [&DELIVER[..], b"\x01c", &[0; 9], &address].concat(),
        };
        let out = filter_all(&delivery(&method, &properties, &body), false).unwrap();

        let (mut rest, mut announced, mut data) = (&out[..], 0, Vec::new());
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
        stream in damaged([
            delivery(&[&DELIVER[..], b"\x01c", &[0; 9], b"\0\x01k"].concat(), PROPERTIES, b"a body"),
            delivery(&[&RETURN[..], b"\x01\x38\0\0\0"].concat(), PROPERTIES, b"returned"),
            delivery(&[&GET_OK[..], &[0; 9], b"\0\0", &[0; 4]].concat(), b"\0\0", b""),
        ].concat()),
        hollow in any::<bool>(),
    ) {
        let out = filter_all(&stream, hollow).unwrap_or_default();
        let mut rest = &out[..];
        while let Some(frame) = Frame::first(rest).unwrap() {
            rest = &rest[frame.whole.len()..];
        }
        prop_assert!(rest.is_empty() && out.len() <= 2 * stream.len());
    }
}
