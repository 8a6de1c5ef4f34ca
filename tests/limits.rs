//! Tests at each default limit, and just past it. The host's peak memory has a cap, and so has
//! every wait.

use std::io::Read;

use crate::support::*;

const MIB: usize = 1 << 20;

/// This route makes the test plugin report the size of each body, whatever the body holds.
const ECHO: &str =
    "routes = [{ queue = 'q', task_type = '*', handler = 'test', settings.echo = '${Q}.out' }]";

fn json_string_of_size(size: usize) -> Vec<u8> {
    [&b"\""[..], &vec![b'x'; size - 2], b"\""].concat()
}

/// Returns the test plugin, padded to `size` bytes by a custom section with an empty name.
fn plugin_of_size(size: usize) -> Vec<u8> {
    let mut bytes = test_plugin(0);
    // The section starts with its id, 0, and then its length as five bytes of LEB128.
    let length = size - bytes.len() - 6;
    bytes.push(0);
    for place in 0..5 {
        let seven_bits = (length >> (7 * place)) as u8 & 0x7f;
        let continuation_bit = if place < 4 { 0x80 } else { 0 };
        bytes.push(seven_bits | continuation_bit);
    }
    bytes.resize(size, 0);
    bytes
}

#[track_caller]
fn assert_peak_memory_under(host: &Host, mebibytes: u64) {
    let peak = host.memory_kib("VmHWM") >> 10;
    println!("peak: {peak} MiB");
    assert!(peak < mebibytes, "the host took {peak} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_of_16_mib_is_handled_and_one_byte_more_is_dead_lettered_whole() {
    let mut broker = PrivateBroker::new();
    broker.write("extra.conf", format!("max_message_size = {}\n", 32 * MIB));
    broker.start().await;
    let rig = Rig::on(&broker.url(), ECHO).await;
    let host = rig.start().await;

    rig.amqp
        .publish(
            &rig.queue,
            [
                json_string_of_size(16 * MIB),
                json_string_of_size(16 * MIB + 1),
            ],
        )
        .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["size"], 16 * MIB);
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_has(letter.reason(), "(limits.body)");
    assert!(letter.body == json_string_of_size(16 * MIB + 1));
    assert_peak_memory_under(&host, 350);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_may_inflate_to_64_mib_and_gzip_bombs_are_dead_lettered_in_bounded_memory() {
    let rig = Rig::new(ECHO).await;
    let host = rig.start().await;
    let gzip_encoded = BasicProperties::default().with_content_encoding("gzip".into());
    // Gzip streams that are joined together decompress as one stream.
    let mebibyte = gzip(std::io::repeat(b' ').take(MIB as u64));
    let at_limit = mebibyte.repeat(64);
    let one_more = [mebibyte.repeat(64), gzip(&b" "[..])].concat();
    let bomb = mebibyte.repeat(1024);

    for body in [&at_limit, &one_more].into_iter().chain([&bomb; 8]) {
        rig.amqp
            .publish_to("", &rig.queue, body, gzip_encoded.clone())
            .await;
    }

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["size"], 64 * MIB);
    for letter in rig.amqp.take(&rig.dlq, 9).await {
        assert_eq!(
            letter.reason(),
            "the body decompresses to more than 64 MiB (limits.decompressed_body)"
        );
    }
    assert_peak_memory_under(&host, 450);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_of_10_mib_messages_is_drained_in_less_memory_than_it_takes() {
    let rig = Rig::new(&format!("{ECHO}\nlimits.in_flight = '64MiB'")).await;
    rig.ok("topology apply");
    for _ in 0..50 {
        rig.amqp.publish(&rig.queue, [vec![0xff; 10 * MIB]]).await;
    }
    let host = rig.start().await;

    host.wait_for("done", 50).await;

    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    assert_peak_memory_under(&host, 300);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_may_be_128_deep_and_a_million_deep_overflows_nothing() {
    let rig = Rig::new(ECHO).await;
    let host = rig.start().await;
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);

    rig.amqp
        .publish(&rig.queue, [128, 129, 1_000_000].map(nested))
        .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["size"], 256);
    rig.amqp.wait_for_depth(&rig.dlq, 2).await;
    let letters = host
        .api(&rig.dlq_call("GET messages?refresh=true"), Value::Null)
        .await["messages"]
        .take();
    assert_eq!(
        pluck(&letters, "/errorMessage"),
        ["the body's JSON is nested more than 128 deep (limits.json_depth)"; 2]
    );
    assert_eq!(
        host.api(
            &rig.dlq_call("POST archive"),
            json!({"ids": pluck(&letters, "/id")})
        )
        .await["archivedCount"],
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_file_may_have_128_mib_and_an_endless_one_is_not_read_to_its_end() {
    let rig = Rig::new("plugins.test.path = 'test.wasm'").await;

    rig.write("test.wasm", plugin_of_size(128 * MIB));
    rig.ok("check");
    rig.write("test.wasm", plugin_of_size(128 * MIB + 1));
    assert_has(
        rig.fails("check"),
        "the file is over 128 MiB (limits.plugin_file)",
    );
    // A sparse file of 1 TiB stands in for a file with no end.
    std::fs::File::create(rig.path("test.wasm"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    assert_has(rig.fails("check"), "(limits.plugin_file)");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_request_may_have_1_mib_and_a_reason_4_kib() {
    let rig = Rig::new("queues.q.retry.max_attempts = 1").await;
    let host = rig.start().await;
    // The JSON around the header's value takes 35 bytes.
    let request = |size: usize| json!({"headerName": "h", "headerValue": "x".repeat(size - 35)});
    assert_eq!(request(MIB).to_string().len(), MIB);

    assert_eq!(
        host.api(&rig.dlq_call("POST retryByHeader"), request(MIB))
            .await["retriedCount"],
        0
    );
    assert_has(
        host.api_error(&rig.dlq_call("POST retryByHeader"), request(MIB + 1))
            .await,
        "limits.api_request",
    );

    // Each "é" takes two bytes, so 2,048 of them are exactly at the limit.
    for (characters, reason) in [(2048, "é".repeat(2048)), (2049, "é".repeat(2046) + "…")] {
        rig.send([json!({"fail": {"reason": "é", "repeat": characters}})])
            .await;
        assert_eq!(rig.amqp.take_one(&rig.dlq).await.reason(), reason);
    }
}
