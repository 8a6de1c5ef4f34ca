//! Tests of retries, holds, classification and the dead letter's headers.

use sha2::Digest;

use crate::support::*;

const TIERS: &str = r#"
    [queues.q]
    retry = { delays = ["300ms", "700ms", "1500ms"], max_attempts = 4 }
    labels = { x-customer-id = "/customerId", x-absent = "/nothing" }
    bindings = [{ exchange = "${Q}.in", routing_key = "task.#" }]
"#;

async fn a_poison_message_is_parked_once(kind: &str) {
    let rig = Rig::new(&format!("{TIERS}kind = '{kind}'")).await;
    let mut host = rig.start().await;
    let body = json!({
        "type": "TEST",
        "id": "poison",
        "partner": "ACME",
        "customerId": 17,
        "fail": {"reason": "Connection reset", "code": "reset"},
    });
    let mut headers = table(json!({}));
    headers.insert("small".into(), AMQPValue::ShortShortInt(7));
    let sent_at = now_ms();
    let exchange = format!("{}.in", rig.queue);
    rig.amqp
        .publish_to(
            &exchange,
            "task.log",
            body.to_string().as_bytes(),
            BasicProperties::default()
                .with_headers(headers)
                .with_correlation_id("c".into()),
        )
        .await;

    let letter = rig.amqp.take_one(&rig.dlq).await;
    host.stop().await;

    let gaps = gaps(&host.run_times("poison"));
    assert_eq!(gaps.len(), 3, "{gaps:?}");
    for (gap, delay) in gaps.iter().zip([300, 700, 1500]) {
        assert!(*gap >= delay, "{gaps:?}");
    }
    let waits: Vec<_> = host
        .events("retrying")
        .iter()
        .map(|event| event["wait"].clone())
        .collect();
    assert_eq!(waits, ["300ms", "700ms", "1500ms"]);
    for suffix in [
        "",
        "_failed",
        "_archive",
        ".retry.300ms",
        ".retry.700ms",
        ".retry.1500ms",
    ] {
        assert_eq!(
            rig.amqp.depth(&format!("{}{suffix}", rig.queue)).await,
            Some(0),
            "{suffix}"
        );
    }

    assert_eq!(letter.body, body.to_string().as_bytes());
    assert_eq!(letter.properties.delivery_mode(), &Some(2));
    assert_eq!(letter.properties.correlation_id(), &Some("c".into()));
    assert_eq!(
        letter.typed_header("small"),
        Some(&AMQPValue::ShortShortInt(7))
    );
    let plugin = std::fs::read(plugin_folder().join("test_plugin.wasm")).unwrap();
    let expected = json!({
        "x-error-category": "transient",
        "x-error-reason": "Connection reset",
        "x-task-type": "TEST",
        "x-severity": "medium",
        "x-retries": 3,
        "x-partner-code": "ACME",
        "x-customer-id": "17",
        "x-absent": null,
        "x-death": null,
        "x-wharfage-format": 1,
        "x-wharfage-task-id": "poison",
        "x-wharfage-route": "q/TEST",
        "x-wharfage-plugin": "test",
        "x-wharfage-plugin-digest": hex::encode(sha2::Sha256::digest(plugin)),
        "x-wharfage-code": "reset",
        "x-wharfage-classified-by": "pattern",
        "x-wharfage-details": {"attempt": "4"},
        "x-wharfage-original-exchange": exchange,
        "x-wharfage-original-routing-key": "task.log",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&letter.header(name), value, "{name}");
    }
    assert!(
        (sent_at + 2500..=now_ms())
            .contains(&letter.header("x-first-death-time").as_i64().unwrap())
    );
    assert_eq!(letter.header("x-wharfage-id").as_str().unwrap().len(), 32);
    let attempts: Vec<_> = letter
        .header("x-wharfage-history")
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["attempt"].clone())
        .collect();
    assert_eq!(attempts, [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poison_message_waits_out_each_tier_and_is_parked_once_on_quorum_queues() {
    a_poison_message_is_parked_once("quorum").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poison_message_waits_out_each_tier_and_is_parked_once_on_classic_queues() {
    a_poison_message_is_parked_once("classic").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_fails_twice_leaves_no_dead_letter_and_only_its_last_run_publishes() {
    let route = "[[routes]]
        queue = 'q'
        task_type = 'TEST'
        handler = 'test'
        when = { routing-key = 'task.log' }";
    let rig = Rig::new(&format!("{TIERS}{route}")).await;
    let mut host = rig.start().await;
    let body = json!({"type": "TEST", "report": rig.out, "fail": {"reason": "odd", "times": 2}});
    rig.amqp
        .publish_to(
            &format!("{}.in", rig.queue),
            "task.log",
            body.to_string().as_bytes(),
            BasicProperties::default(),
        )
        .await;

    let report = rig.amqp.take_one(&rig.out).await.json();
    host.stop().await;

    assert_eq!(report["attempt"], 3);
    assert_eq!(report["properties"]["routing-key"], "task.log");
    assert_eq!(report["is_last"], false);
    assert_eq!(
        host.run_times(report["id"].as_str().unwrap()).len(),
        3,
        "the random id is the same on every attempt"
    );
    for queue in [&rig.queue, &rig.dlq, &rig.out] {
        assert_eq!(rig.amqp.depth(queue).await, Some(0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_after_is_waited_out_by_chaining_wait_queues() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    rig.send([json!({
        "id": "a",
        "report": rig.out,
        "fail": {"reason": "busy", "times": 1, "retry_after_ms": 650},
    })])
    .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 2);
    assert!(gaps(&host.run_times("a"))[0] >= 650);
}

#[tokio::test(flavor = "multi_thread")]
async fn deferring_spends_no_attempt_and_ends_at_max_hold() {
    let rig = Rig::new("queues.q.max_hold = '1s'").await;
    let host = rig.start().await;
    rig.send([json!({"id": "for-ever", "report": rig.out, "defer": [200, u64::MAX]})])
        .await;

    let letter = rig.amqp.take_one(&rig.dlq).await;

    assert_eq!(letter.category_and_code(), "transient host.max_hold");
    assert_eq!(letter.header("x-retries"), 0);
    assert_has(letter.reason(), "more than 1s (queues.q.max_hold)");
    assert_eq!(host.run_times("for-ever").len(), 6);
    assert_eq!(host.events("run 1").len(), 6);
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_classifier_decides_first_then_the_handler_then_the_patterns() {
    let rig = Rig::new(
        r#"
        categories.quota = { patterns = ["quota exceeded"], retry.max_attempts = 2 }
        [plugins.errors]
        path = "${PLUGIN_DIR}/partner_errors.wasm"
        [plugins.errors.settings.codes]
        E1 = { category = "partner_api", action = "dead-letter", severity = "critical" }
        E2 = { category = "validation", action = "archive" }
        E3 = "made-up"
        [[routes]]
        queue = "q"
        task_type = "TEST"
        handler = "test"
        classifier = "errors"
        [[routes]]
        queue = "q"
        task_type = "SELF"
        handler = "test"
        classifier = "test"
        "#,
    )
    .await;
    let host = rig.start().await;
    // Each expected text gives the letter's category and code, its severity, what classified it,
    // and how often it was retried.
    for (task_type, fail, expected) in [
        (
            "TEST",
            json!({"reason": "timeout, E1", "category": "transient"}),
            "partner_api E1, critical, classifier:errors, 0",
        ),
        (
            "TEST",
            json!({"reason": "E3"}),
            "unknown E3, high, classifier:errors, 2",
        ),
        (
            "TEST",
            json!({"reason": "timeout", "category": "processing", "code": "host.timeout"}),
            "processing plugin.host.timeout, medium, handler, 0",
        ),
        (
            "TEST",
            json!({"reason": "Quota Exceeded"}),
            "quota -, medium, pattern, 1",
        ),
        (
            "TEST",
            json!({"reason": "log_14001"}),
            "unknown -, high, default, 2",
        ),
        (
            "SELF",
            json!({"reason": "malformed", "code": "break the classifier"}),
            "validation break the classifier, low, pattern, 0",
        ),
        (
            "SELF",
            json!({"reason": "x", "code": "read a file"}),
            "validation a classifier may not read the mount \"files\", low, classifier:test, 0",
        ),
    ] {
        rig.send([json!({"type": task_type, "fail": fail})]).await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        let severity = letter.header("x-severity").as_str().unwrap().to_owned();
        let classified_by = letter
            .header("x-wharfage-classified-by")
            .as_str()
            .unwrap()
            .to_owned();
        assert_eq!(
            format!(
                "{}, {severity}, {classified_by}, {}",
                letter.category_and_code(),
                letter.header("x-retries")
            ),
            expected
        );
    }
    assert_has(
        host.events("the classifier failed")[0]["reason"].to_string(),
        "on fire",
    );

    rig.send([json!({"fail": {"reason": "E2"}})]).await;
    wait_until("its archive file", async || rig.archive_files().len() == 1).await;
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
}
