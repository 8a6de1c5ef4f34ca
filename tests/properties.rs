//! Properties and headers that have made other consumers lose, copy or loop a message.

use base64::Engine;

use crate::support::*;

const POISON: &[u8] = br#"{"type": "TEST", "id": "a", "fail": {"reason": "odd"}}"#;

fn with_headers(headers: Value) -> BasicProperties {
    BasicProperties::default().with_headers(table(headers))
}

/// The one dead letter as the API lists it, and then as its archive file has it.
async fn list_and_archive(rig: &Rig, host: &Host) -> (Value, Value) {
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    let letter = host
        .api(&rig.on_dlq("GET messages?refresh=true"), Value::Null)
        .await["messages"][0]
        .take();
    let before = rig.archive_files();
    assert_eq!(
        host.api(&rig.on_dlq("POST archive"), json!({"ids": [letter["id"]]}))
            .await["archivedCount"],
        1
    );
    let file = rig
        .archive_files()
        .into_iter()
        .find(|file| !before.contains(file))
        .unwrap();
    (
        letter,
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(),
    )
}

fn assert_no_reconnect(host: &Host) {
    assert_eq!(
        (
            host.events("consuming").len(),
            host.events("cannot settle").len()
        ),
        (1, 0),
        "{}",
        host.log()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_expiration_cuts_neither_the_wait_nor_the_stay_in_the_dead_letter_queue() {
    let rig = Rig::new("queues.q.retry = { delays = ['2s'], max_attempts = 2 }").await;
    let host = rig.start().await;
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            POISON,
            BasicProperties::default().with_expiration("500".into()),
        )
        .await;
    host.wait_for("dead-lettered", 1).await;

    // A second message's own wait is the clock for the first one's stay.
    rig.send([json!({"id": "b", "fail": {"reason": "odd", "times": 1}})])
        .await;
    host.wait_for("done", 1).await;

    assert!(gaps(&host.runs("a"))[0] >= 2000);
    let letter = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(
        (
            letter.properties.expiration(),
            letter.header("x-wharfage-original-expiration")
        ),
        (&None, json!("500"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn another_users_message_is_retried_dead_lettered_and_redriven() {
    let rig = Rig::new("").await;
    let (host, user, ctl) = (
        rig.start().await,
        rig.tag(),
        from_script("WHARFAGE_TEST_RABBITMQCTL"),
    );
    rabbitmqctl(&ctl, &format!("add_user {user} secret")).await;
    rabbitmqctl(&ctl, &format!("set_permissions {user} .* .* .*")).await;
    let theirs = Amqp::connect(
        &from_script("WHARFAGE_TEST_AMQP_URL").replace("guest:guest", &format!("{user}:secret")),
    )
    .await;
    let body =
        json!({"type": "TEST", "report": rig.out, "fail": {"reason": "odd", "unless": "fixed"}})
            .to_string();
    let signed = BasicProperties::default().with_user_id(user.into());

    theirs
        .publish_to("", &rig.queue, body.as_bytes(), signed.clone())
        .await;
    host.wait_for("dead-lettered", 1).await;
    // As another program would have parked it, with the property still on.
    theirs
        .publish_to("", &rig.dlq, body.as_bytes(), signed)
        .await;
    rig.write("files/fixed", "");
    assert_eq!(
        host.api(&rig.on_dlq("POST retryAll"), Value::Null).await["retriedCount"],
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

    rig.send([json!({"fail": {"reason": "żółw🐢", "repeat": (1 << 20) / 11 + 1}})])
        .await;
    let (letter, file) = list_and_archive(&rig, &host).await;
    let reason = letter["errorMessage"].as_str().unwrap();
    assert!(
        reason.starts_with("żółw🐢")
            && reason.ends_with('…')
            && (4090..=4096).contains(&reason.len())
    );
    assert_eq!(file["headers"]["x-error-reason"], reason);

    let headers: Value = (0..100)
        .map(|n| (format!("h{n}"), "x".repeat(1024)))
        .collect();
    rig.amqp
        .publish_to("", &rig.queue, POISON, with_headers(headers.clone()))
        .await;
    let (letter, file) = list_and_archive(&rig, &host).await;
    for (name, value) in headers.as_object().unwrap() {
        assert_eq!(
            (&letter["headers"][name], &file["headers"][name]),
            (value, value)
        );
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
    let (sibling, exchange) = (rig.named("sibling"), rig.named("in"));
    rig.amqp.declare(&sibling, json!({})).await;
    let (queue, bound) = ((&*sibling).into(), (&*exchange).into());
    rig.amqp
        .channel
        .queue_bind(
            queue,
            bound,
            "key".into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();

    rig.amqp
        .publish_to(&exchange, "key", POISON, BasicProperties::default())
        .await;
    for header in ["CC", "BCC"] {
        rig.amqp
            .publish_to(
                "",
                &rig.queue,
                POISON,
                with_headers(json!({header: [sibling]})),
            )
            .await;
    }
    host.wait_for("dead-lettered", 3).await;
    host.api(&rig.on_dlq("POST retryAll"), Value::Null).await;
    host.wait_for("dead-lettered", 6).await;
    host.stop().await;

    assert_eq!(
        (host.runs("a").len(), rig.amqp.depth(&sibling).await),
        (18, Some(3)),
        "only the producer's own copies"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_death_or_a_wrong_count_of_retries_still_gives_exactly_max_attempts() {
    let rig = Rig::new("").await;
    let mut host = rig.start().await;
    let death = |queue: &str| json!({"queue": queue, "reason": "expired", "count": 9, "exchange": "", "routing-keys": [queue]});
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
        rig.amqp
            .publish_to(
                "",
                &rig.queue,
                body.as_bytes(),
                with_headers(headers.clone()),
            )
            .await;
    }

    host.wait_for("dead-lettered", cases.len()).await;
    host.stop().await;
    for (headers, id) in cases.iter().zip(0..) {
        assert_eq!(host.runs(&id.to_string()).len(), 3, "{headers}");
    }
}

/// No client library sends these bytes, so a proxy in front of the test's own client swaps them in.
async fn producer_of_bytes() -> (Amqp, Proxy) {
    let swap = |byte| {
        [(b'~', 0xff), (b'^', 0xfe)]
            .into_iter()
            .find(|(from, _)| *from == byte)
            .map_or(byte, |(_, to)| to)
    };
    let proxy = Proxy::rewriting(&from_script("WHARFAGE_TEST_AMQP_URL"), swap).await;
    (Amqp::connect(&proxy.url).await, proxy)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correlation_id_that_is_not_utf8_is_handled_and_if_it_fails_is_listed_and_archived() {
    let rig = Rig::new("").await;
    let (host, (producer, _proxy)) = (rig.start().await, producer_of_bytes().await);
    let odd = BasicProperties::default().with_correlation_id("~^".into());

    producer
        .publish_to("", &rig.queue, br#"{"type": "TEST"}"#, odd.clone())
        .await;
    rig.send([json!({})]).await;
    host.wait_for("done", 2).await;

    // The host's own letter, and then one that another program parked with the bytes as they were.
    for queue in [&rig.queue, &rig.dlq] {
        producer.publish_to("", queue, POISON, odd.clone()).await;
        let (letter, file) = list_and_archive(&rig, &host).await;
        assert_eq!(letter["properties"]["correlationId"], "\u{fffd}\u{fffd}");
        let kept = &file["exact"]["headers"]["x-wharfage-undecodable"]["table"]["correlation-id"]["bytes_base64"];
        assert_eq!(*kept, base64::prelude::BASE64_STANDARD.encode([0xff, 0xfe]));
    }
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_does_a_header_name_a_routing_key_or_deep_nesting_stop_the_consumer_or_get_lost() {
    let rig = Rig::new("queues.q.bindings = [{ exchange = '${Q}.in', kind = 'fanout' }]").await;
    let (host, (producer, _proxy)) = (rig.start().await, producer_of_bytes().await);
    let kept = async |name: &str| {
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
    assert_eq!(kept("headers").await, b"\x01\xffl\0\0\0\0\0\0\0\x01");
    producer
        .publish_to(&rig.named("in"), "k~", POISON, BasicProperties::default())
        .await;
    assert_eq!(kept("routing-key").await, b"k\xff");
    let deep = (0..70)
        .fold(json!(1), |inner, _| json!({"deep": inner}))
        .to_string();
    let url = from_script("WHARFAGE_TEST_AMQP_URL");
    produce(
        "amqplib_client.js",
        &[&url, &rig.queue, str::from_utf8(POISON).unwrap(), &deep],
    );
    assert!(kept("headers").await.starts_with(b"\x04deepF"));
    assert_no_reconnect(&host);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_carries_a_letter_with_undecodable_bytes() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    let (producer, _proxy) = producer_of_bytes().await;
    producer
        .publish_to(
            "",
            &rig.dlq,
            POISON,
            BasicProperties::default().with_message_id("~".into()),
        )
        .await;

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
    assert_eq!(
        (&seen["attempt"], &seen["properties"]["priority"]),
        (&json!(2), &json!("9"))
    );

    send(json!({"type": "TEST", "fail": {"reason": "timeout"}})).await;
    assert_eq!(
        rig.amqp
            .take_one(&rig.named("retry.1h"))
            .await
            .properties
            .priority(),
        &None
    );

    send(json!({"type": "TEST", "fail": {"reason": "invalid"}})).await;
    host.wait_for("dead-lettered", 1).await;
    host.stop().await;
    let host = rig.start_without_worker().await;
    host.api(&rig.on_dlq("POST retryAll"), json!({})).await;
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
        ids.push(
            rig.amqp
                .take_one(&rig.out)
                .await
                .properties
                .message_id()
                .clone()
                .unwrap()
                .to_string(),
        );
    }
    assert_eq!(ids[..3], ["A:1001:1", "B:1001:1", "A:1:2:1"]);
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
    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            task.as_bytes(),
            BasicProperties::default().with_priority(9),
        )
        .await;
    assert_eq!(
        rig.amqp
            .take_one(&rig.named("retry.1h"))
            .await
            .properties
            .priority(),
        &Some(9)
    );
}
