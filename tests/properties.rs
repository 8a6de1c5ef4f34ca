//! Tests with properties and headers that have made other consumers lose, copy or loop a message.

use base64::Engine;

use crate::support::*;

/// A task with the id `a`, which fails on every attempt.
const POISON: &[u8] = br#"{"type": "TEST", "id": "a", "fail": {"reason": "odd"}}"#;

fn with_headers(headers: Value) -> BasicProperties {
    BasicProperties::default().with_headers(table(headers))
}

/// Waits for a single dead letter, and archives it. Returns the letter as the API listed it, and
/// the contents of its archive file.
async fn list_and_archive(rig: &Rig, host: &Host) -> (Value, Value) {
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    let list = rig.dlq_call("GET messages?refresh=true");
    let letter = host.api(&list, Value::Null).await["messages"][0].take();

    let files_before = rig.archive_files();
    let reply = host
        .api(
            &rig.dlq_call("POST archive"),
            json!({"ids": [letter["id"]]}),
        )
        .await;
    assert_eq!(reply["archivedCount"], 1);
    let new_file = rig
        .archive_files()
        .into_iter()
        .find(|file| !files_before.contains(file))
        .unwrap();
    let archived = serde_json::from_slice(&std::fs::read(new_file).unwrap()).unwrap();
    (letter, archived)
}

/// Asserts that the host kept its first consumer, and settled every message.
fn assert_no_reconnect(host: &Host) {
    assert_eq!(host.events("consuming").len(), 1, "{}", host.log());
    assert_eq!(host.events("cannot settle").len(), 0, "{}", host.log());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_expiration_cuts_neither_the_wait_nor_the_stay_in_the_dead_letter_queue() {
    let rig = Rig::new("queues.q.retry = { delays = ['2s'], max_attempts = 2 }").await;
    let host = rig.start().await;
    let expiring = BasicProperties::default().with_expiration("500".into());
    rig.amqp.publish_to("", &rig.queue, POISON, expiring).await;
    host.wait_for("dead-lettered", 1).await;

    // While this message waits 2 s for its retry, the dead letter outlives its expiration.
    rig.send([json!({"id": "b", "fail": {"reason": "odd", "times": 1}})])
        .await;
    host.wait_for("done", 1).await;

    assert!(gaps(&host.run_times("a"))[0] >= 2000);
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(letter.properties.expiration(), &None);
    assert_eq!(letter.header("x-wharfage-original-expiration"), "500");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_users_message_is_retried_dead_lettered_and_redriven() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let user = rig.tag();
    let ctl = required_env("WHARFAGE_TEST_RABBITMQCTL");
    rabbitmqctl(&ctl, &format!("add_user {user} secret")).await;
    rabbitmqctl(&ctl, &format!("set_permissions {user} .* .* .*")).await;
    let url =
        required_env("WHARFAGE_TEST_AMQP_URL").replace("guest:guest", &format!("{user}:secret"));
    let other_user = Amqp::connect(&url).await;
    let body = json!({
        "type": "TEST",
        "report": rig.out,
        "fail": {"reason": "odd", "unless": "fixed"},
    })
    .to_string();
    // The broker refuses a `user_id` from any other user, so the host cannot simply copy it.
    let with_user_id = BasicProperties::default().with_user_id(user.into());

    other_user
        .publish_to("", &rig.queue, body.as_bytes(), with_user_id.clone())
        .await;
    host.wait_for("dead-lettered", 1).await;
    // Another program would dead-letter the message with its `user_id` still set.
    other_user
        .publish_to("", &rig.dlq, body.as_bytes(), with_user_id)
        .await;
    rig.write("files/fixed", "");
    assert_eq!(
        host.api(&rig.dlq_call("POST retryAll"), Value::Null).await["retriedCount"],
        2
    );

    for report in rig.amqp.take(&rig.out, 2).await {
        assert_eq!(report.json()["properties"]["user-id"], user);
    }
    assert_eq!(host.events("retrying").len(), 2);
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_reason_and_large_headers_reach_the_dead_letter_queue_and_the_archive() {
    let rig = Rig::new("").await;
    let host = rig.start().await;

    // The reason is over 1 MiB of multi-byte characters, and must be cut between two of them.
    rig.send([json!({"fail": {"reason": "żółw🐢", "repeat": (1 << 20) / 11 + 1}})])
        .await;
    let (letter, file) = list_and_archive(&rig, &host).await;
    let reason = letter["errorMessage"].as_str().unwrap();
    assert!(reason.starts_with("żółw🐢"));
    assert!(reason.ends_with('…'));
    assert!((4090..=4096).contains(&reason.len()));
    assert_eq!(file["headers"]["x-error-reason"], reason);

    let headers: Value = (0..100)
        .map(|n| (format!("h{n}"), "x".repeat(1024)))
        .collect();
    rig.amqp
        .publish_to("", &rig.queue, POISON, with_headers(headers.clone()))
        .await;
    let (letter, file) = list_and_archive(&rig, &host).await;
    for (name, value) in headers.as_object().unwrap() {
        assert_eq!(&letter["headers"][name], value);
        assert_eq!(&file["headers"][name], value);
    }
    assert_eq!(letter["retryCount"], 2);
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sibling_queue_gets_no_copy_from_a_retry_or_a_redrive() {
    let rig = Rig::new(
        "queues.q.bindings = [{ exchange = '${Q}.in', kind = 'direct', routing_key = 'key' }]",
    )
    .await;
    let mut host = rig.start().await;
    let sibling = rig.named("sibling");
    let exchange = rig.named("in");
    rig.amqp.declare(&sibling, json!({})).await;
    rig.amqp
        .channel
        .queue_bind(
            sibling.as_str().into(),
            exchange.as_str().into(),
            "key".into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();

    // Each of these three messages reaches both the work queue and the sibling.
    rig.amqp
        .publish_to(&exchange, "key", POISON, BasicProperties::default())
        .await;
    for header in ["CC", "BCC"] {
        let properties = with_headers(json!({header: [sibling]}));
        rig.amqp
            .publish_to("", &rig.queue, POISON, properties)
            .await;
    }
    host.wait_for("dead-lettered", 3).await;
    host.api(&rig.dlq_call("POST retryAll"), Value::Null).await;
    host.wait_for("dead-lettered", 6).await;
    host.stop().await;

    // Each message had three attempts before the redrive, and three after it.
    assert_eq!(host.run_times("a").len(), 18);
    assert_eq!(
        rig.amqp.depth(&sibling).await,
        Some(3),
        "only the producer's own copies"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_death_or_a_wrong_count_of_retries_still_gives_exactly_max_attempts() {
    let rig = Rig::new("").await;
    let mut host = rig.start().await;
    let death = |queue: &str| {
        json!({
            "queue": queue,
            "reason": "expired",
            "count": 9,
            "exchange": "",
            "routing-keys": [queue],
        })
    };
    let cases = [
        json!({"x-death": [death(&rig.named("retry.100ms")), death(&rig.queue)]}),
        json!({"x-death": "many"}),
        json!({"x-retries": -4}),
        json!({"x-retries": i64::MIN}),
        json!({"x-retries": "soon"}),
        json!({"x-retries": [7]}),
    ];
    for (headers, id) in cases.iter().zip(0..) {
        let body = json!({"type": "TEST", "id": id, "fail": {"reason": "odd"}}).to_string();
        let properties = with_headers(headers.clone());
        rig.amqp
            .publish_to("", &rig.queue, body.as_bytes(), properties)
            .await;
    }

    host.wait_for("dead-lettered", cases.len()).await;
    host.stop().await;
    for (headers, id) in cases.iter().zip(0..) {
        assert_eq!(host.run_times(&id.to_string()).len(), 3, "{headers}");
    }
}

/// Returns a client that sends `~` as 0xff and `^` as 0xfe. No client library puts such bytes in
/// a string, so a proxy between the test's client and the broker swaps them in.
async fn non_utf8_producer() -> (Amqp, Proxy) {
    let swap = |byte: u8| match byte {
        b'~' => 0xff,
        b'^' => 0xfe,
        other => other,
    };
    let proxy = Proxy::rewriting(&required_env("WHARFAGE_TEST_AMQP_URL"), swap).await;
    (Amqp::connect(&proxy.url).await, proxy)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correlation_id_that_is_not_utf8_is_handled_and_if_it_fails_is_listed_and_archived() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let (producer, _proxy) = non_utf8_producer().await;
    let non_utf8_id = BasicProperties::default().with_correlation_id("~^".into());

    producer
        .publish_to("", &rig.queue, br#"{"type": "TEST"}"#, non_utf8_id.clone())
        .await;
    rig.send([json!({})]).await;
    host.wait_for("done", 2).await;

    // The host dead-letters the first message. The second goes straight to the dead-letter queue
    // with its bytes unchanged, as another program would put it there.
    for queue in [&rig.queue, &rig.dlq] {
        producer
            .publish_to("", queue, POISON, non_utf8_id.clone())
            .await;
        let (letter, file) = list_and_archive(&rig, &host).await;
        assert_eq!(letter["properties"]["correlationId"], "\u{fffd}\u{fffd}");
        let originals = &file["exact"]["headers"]["x-wharfage-undecodable"]["table"];
        assert_eq!(
            originals["correlation-id"]["bytes_base64"],
            base64::prelude::BASE64_STANDARD.encode([0xff, 0xfe])
        );
    }
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undecodable_header_name_routing_key_or_nested_table_is_kept_and_stops_no_consumer() {
    let rig = Rig::new("queues.q.bindings = [{ exchange = '${Q}.in', kind = 'fanout' }]").await;
    let host = rig.start().await;
    let (producer, _proxy) = non_utf8_producer().await;
    // This takes the next dead letter, and returns the bytes that the host saved under `name`.
    let original_bytes = async |name: &str| {
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(letter.header("x-retries"), 2);
        let originals = letter
            .typed_header("x-wharfage-undecodable")
            .unwrap()
            .as_field_table()
            .unwrap()
            .inner();
        originals[name].as_byte_array().unwrap().as_slice().to_vec()
    };

    producer
        .publish_to("", &rig.queue, POISON, with_headers(json!({"~": 1})))
        .await;
    assert_eq!(
        original_bytes("headers").await,
        b"\x01\xffl\0\0\0\0\0\0\0\x01"
    );
    producer
        .publish_to(&rig.named("in"), "k~", POISON, BasicProperties::default())
        .await;
    assert_eq!(original_bytes("routing-key").await, b"k\xff");
    let deep = (0..70)
        .fold(json!(1), |inner, _| json!({"deep": inner}))
        .to_string();
    let url = required_env("WHARFAGE_TEST_AMQP_URL");
    run_producer(
        "amqplib_client.js",
        &[&url, &rig.queue, str::from_utf8(POISON).unwrap(), &deep],
    );
    assert!(original_bytes("headers").await.starts_with(b"\x04deepF"));
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_carries_a_letter_with_undecodable_bytes() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    let (producer, _proxy) = non_utf8_producer().await;
    let non_utf8_id = BasicProperties::default().with_message_id("~".into());
    producer.publish_to("", &rig.dlq, POISON, non_utf8_id).await;

    // A new retention changes the queue's arguments, so the migration must move the letter.
    rig.env.push(("DLQ_RETENTION_DAYS", "3650".into()));
    rig.ok("topology migrate");

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.body, POISON);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_priority_travels_in_a_header_through_the_hosts_queues_and_the_plugin_still_sees_it() {
    let mut rig = Rig::new("queues.q.retry = { delays = ['100ms', '1h'] }").await;
    let mut host = rig.start().await;
    let send = async |task: Value| {
        rig.amqp
            .publish_to(
                "",
                &rig.queue,
                task.to_string().as_bytes(),
                BasicProperties::default().with_priority(9),
            )
            .await;
    };
    send(json!({"type": "TEST", "fail": {"reason": "timeout", "times": 1}, "report": rig.out}))
        .await;
    let seen = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(seen["attempt"], 2);
    assert_eq!(seen["properties"]["priority"], "9");

    // In a wait queue, the message does not have the property.
    send(json!({"type": "TEST", "fail": {"reason": "timeout"}})).await;
    let waiting = rig.amqp.take_one(&rig.named("retry.1h")).await;
    assert_eq!(waiting.properties.priority(), &None);

    // A dead letter gets its priority back when it is retried.
    send(json!({"type": "TEST", "fail": {"reason": "invalid"}})).await;
    host.wait_for("dead-lettered", 1).await;
    host.stop().await;
    let host = rig.start_without_worker().await;
    host.api(&rig.dlq_call("POST retryAll"), json!({})).await;
    assert_eq!(
        rig.amqp.take_one(&rig.queue).await.properties.priority(),
        &Some(9)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn partners_with_the_same_task_id_publish_different_message_ids() {
    let rig = Rig::new("").await;
    let _host = rig.start().await;
    let mut ids = Vec::new();
    for (partner, id) in [
        ("A", "1001"),
        ("B", "1001"),
        ("A", "1:2"),
        ("A:1", "2"),
        (&"x".repeat(300), &"y".repeat(200)),
    ] {
        rig.send([json!({"partner": partner, "id": id, "publish": [{"to": rig.out}]})])
            .await;
        let published = rig.amqp.take_one(&rig.out).await;
        let message_id = published.properties.message_id().as_ref().unwrap();
        ids.push(message_id.to_string());
    }
    assert_eq!(ids[..3], ["A:1001:1", "B:1001:1", "A:1:2:1"]);
    // Joining the partner and the id with a colon would make these two the same.
    assert_ne!(ids[2], ids[3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_on_classic_queues_keeps_its_priority() {
    let rig = Rig::new(
        "queues.q = { kind = 'classic', arguments.x-max-priority = 9, retry.delays = ['1h'] }",
    )
    .await;
    let _host = rig.start().await;
    let task = json!({"type": "TEST", "fail": {"reason": "timeout"}}).to_string();
    let properties = BasicProperties::default().with_priority(9);
    rig.amqp
        .publish_to("", &rig.queue, task.as_bytes(), properties)
        .await;
    let waiting = rig.amqp.take_one(&rig.named("retry.1h")).await;
    assert_eq!(waiting.properties.priority(), &Some(9));
}
