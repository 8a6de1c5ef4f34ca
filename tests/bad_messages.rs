//! Tests that a message which no plugin can take reaches the dead-letter queue whole, with the
//! reason.

use std::io::Read;

use base64::Engine;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_bad_message_is_dead_lettered_with_its_bytes_intact_and_a_clear_reason() {
    let rig = Rig::new("limits = { body = '200KiB', decompressed_body = '1MiB' }").await;
    let host = rig.start().await;
    let too_deep = format!(
        r#"{{"type": "TEST", "a": {}{}}}"#,
        "[".repeat(128),
        "]".repeat(128)
    );
    for (body, encoding, code, reason) in [
        (
            &br#"{"type": "TEST", "#[..],
            "",
            "invalid_json",
            "the body is not valid JSON: EOF while parsing an object at line 1 column 17",
        ),
        (b"", "", "empty_body", "the body is empty"),
        (
            &(0..=255).collect::<Vec<u8>>(),
            "",
            "invalid_json",
            "the body is binary, not JSON (256 B)",
        ),
        (
            br#"{"type": "LAUNCH", "n": 1.10}"#,
            "",
            "no_route",
            &format!("no route for task type \"LAUNCH\" on queue {}", rig.queue),
        ),
        (
            b"[1]",
            "",
            "no_route",
            "the message has no task type at /type, and no route takes it",
        ),
        (
            too_deep.as_bytes(),
            "",
            "over_limit",
            "the body's JSON is nested more than 128 deep (limits.json_depth)",
        ),
        (
            &[b' '; 300 << 10],
            "",
            "over_limit",
            "the body is 300 KiB, over the limit of 200 KiB (limits.body)",
        ),
        (
            &gzip(std::io::repeat(b' ').take(2 << 20)),
            "gzip",
            "over_limit",
            "the body decompresses to more than 1 MiB (limits.decompressed_body)",
        ),
        (
            b"\x1f\x8b not really",
            "gzip",
            "bad_compression",
            "the body is marked as compressed, but does not decompress: invalid gzip header",
        ),
    ] {
        rig.amqp
            .publish_to(
                "",
                &rig.queue,
                body,
                BasicProperties::default().with_content_encoding(encoding.into()),
            )
            .await;

        let letter = rig.amqp.take_one(&rig.dlq).await;

        assert_eq!(
            letter.category_and_code(),
            format!("validation host.{code}")
        );
        assert_eq!(letter.reason(), reason);
        // `assert_eq!` would print both bodies, and some are large.
        assert!(letter.body == body, "{reason}");
    }
    assert!(host.events("run ").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_body_with_a_byte_order_mark_is_decoded_for_the_plugin_only() {
    let rig = Rig::new("").await;
    let _host = rig.start().await;
    let task = json!({
        "type": "TEST",
        "pad": " ".repeat(200_000),
        "fail": {"reason": "invalid, says the plugin"},
    });
    let body = gzip(format!("\u{feff}{task}").as_bytes());
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            &body,
            BasicProperties::default().with_content_encoding("gzip, UTF-8".into()),
        )
        .await;

    let letter = rig.amqp.take_one(&rig.dlq).await;

    assert_eq!(letter.reason(), "invalid, says the plugin");
    assert_eq!(letter.body, body);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_headers_shorten_the_diagnostics_and_larger_ones_send_a_message_to_the_archive() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let body = json!({"type": "TEST", "fail": {"reason": "é", "repeat": 2000}}).to_string();
    let with_header_of_size = |size: usize| {
        BasicProperties::default().with_headers(table(json!({"big": "x".repeat(size)})))
    };

    // All headers must fit in one frame of 128 KiB. This header leaves room for a short reason,
    // but not for the history.
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            body.as_bytes(),
            with_header_of_size(124_000),
        )
        .await;
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(letter.header("x-retries"), 2);
    assert_eq!(letter.header("x-wharfage-history"), Value::Null);
    assert_eq!(letter.reason().len(), 255);

    // This header leaves no room for the host's own headers.
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            body.as_bytes(),
            with_header_of_size(130_900),
        )
        .await;
    host.wait_for("archived", 1).await;
    let record: Value =
        serde_json::from_slice(&std::fs::read(&rig.archive_files()[0]).unwrap()).unwrap();
    assert_eq!(record["headers"]["big"].as_str().unwrap().len(), 130_900);
    assert_has(
        record["headers"]["x-error-reason"].to_string(),
        "not retried, because its headers take",
    );
    assert_eq!(
        record["exact"]["body_base64"],
        base64::prelude::BASE64_STANDARD.encode(body)
    );
    assert_eq!(host.events("consuming").len(), 1, "no reconnect");
}
