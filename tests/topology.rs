//! Declaring queues, adopting those that exist, and forwarding.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn apply_declares_exactly_the_documented_arguments_and_can_be_repeated() {
    let rig = Rig::new("queues.q.arguments.x-max-length = 1000\nqueues.kept = { name = '${Q}.kept', kind = 'classic', retention = 'forever', consume = false }").await;
    rig.ok("topology apply");
    let again = rig.json("topology apply");
    assert!(
        again["queues"]
            .as_array()
            .unwrap()
            .iter()
            .all(|queue| queue["state"] == "ok"),
        "{again}"
    );

    let q = &rig.queue;
    let hop = |exchange: &str, key: String, more: Value| {
        let mut arguments = json!({
            "x-queue-type": "quorum", "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key,
            "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
        });
        arguments
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        arguments
    };
    for (ending, arguments) in [
        (
            "",
            hop(
                "",
                format!("{q}_failed"),
                json!({"x-max-length": 1000, "x-delivery-limit": 100}),
            ),
        ),
        (
            ".retry.100ms",
            hop("", q.clone(), json!({"x-message-ttl": 100})),
        ),
        (
            "_failed",
            hop(
                "dlq_archive",
                format!("{q}_archive"),
                json!({"x-message-ttl": 31_536_000_000_i64, "x-delivery-limit": i32::MAX}),
            ),
        ),
        (
            "_archive",
            json!({"x-queue-type": "quorum", "x-delivery-limit": i32::MAX}),
        ),
        (
            ".out",
            json!({"x-queue-type": "quorum", "x-delivery-limit": i32::MAX}),
        ),
        (".kept_failed", json!({"x-queue-type": "classic"})),
    ] {
        assert_eq!(rig.amqp.depth(&format!("{q}{ending}")).await, Some(0));
        rig.amqp.declare(&format!("{q}{ending}"), arguments).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_letter_reaches_its_own_archive_queue_only() {
    let rig = Rig::new(
        "queues.q.retention = '200ms'\nqueues.other = { name = '${Q}.other', consume = false }",
    )
    .await;
    rig.ok("topology apply");
    rig.amqp.publish(&rig.dlq, ["letter"]).await;

    assert_eq!(
        rig.amqp
            .take_one(&format!("{}_archive", rig.queue))
            .await
            .body,
        b"letter"
    );
    assert_eq!(
        rig.amqp
            .depth(&format!("{}.other_archive", rig.queue))
            .await,
        Some(0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn existing_queues_are_adopted_with_their_messages_and_each_risk_is_named() {
    let rig = Rig::new("").await;
    rig.amqp
        .declare(&rig.queue, json!({"x-max-priority": 5}))
        .await;
    rig.amqp
        .declare(
            &rig.dlq,
            json!({"x-queue-type": "quorum", "x-message-ttl": 86_400_000}),
        )
        .await;
    rig.amqp
        .declare(&rig.out, json!({"x-max-length": 10}))
        .await;
    rig.amqp.publish(&rig.dlq, ["old letter"]).await;
    rig.send([
        json!({"report": rig.out}),
        json!({"fail": {"reason": "odd"}}),
    ])
    .await;

    let warnings = rig.run("topology apply", "").stderr;
    let host = rig.start().await;

    for words in [
        format!("{} is used as it is: x-queue-type is \"classic\", not \"quorum\"", rig.queue),
        "x-max-priority is \"5\", not unset".to_owned(),
        "x-message-ttl is \"86400000\", not \"31536000000\". Risk: the configured retention is not in effect. Remedy:"
            .to_owned(),
        "letters that expire are discarded".to_owned(),
        "x-delivery-limit is unset".to_owned(),
    ] {
        assert_has(&warnings, &words);
    }
    assert!(!warnings.contains(&rig.out));
    assert_has(host.log(), "the configured retention is not in effect");
    rig.amqp.take_one(&rig.out).await;
    let letters = rig.amqp.take(&rig.dlq, 2).await;
    assert_eq!(
        (&letters[0].body[..], letters[1].header("x-retries")),
        (&b"old letter"[..], json!(2))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_queue_that_would_swallow_retries_is_not_used() {
    let rig = Rig::new("").await;
    rig.amqp
        .declare(
            &format!("{}.retry.100ms", rig.queue),
            json!({"x-message-ttl": 100}),
        )
        .await;
    let _host = rig.start().await;
    rig.send([json!({"fail": {"reason": "odd"}})]).await;

    assert_has(
        rig.amqp.take_one(&rig.dlq).await.reason(),
        "exists with arguments that would never return it: odd",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn unmatched_tasks_are_forwarded_unchanged() {
    let rig = Rig::new("queues.q.unmatched.forward = '${Q}.legacy'").await;
    let _host = rig.start().await;
    let properties = BasicProperties::default()
        .with_message_id("m".into())
        .with_headers(table(json!({"mine": 1})));
    for body in [&br#"{"type": "OLD"}"#[..], b"\xff"] {
        rig.amqp
            .publish_to("", &rig.queue, body, properties.clone())
            .await;

        let forwarded = rig.amqp.take_one(&format!("{}.legacy", rig.queue)).await;

        assert_eq!(
            (
                &forwarded.body[..],
                forwarded.header("mine"),
                forwarded.properties.message_id()
            ),
            (body, json!(1), &Some("m".into()))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn show_needs_no_broker_and_gives_the_worst_case() {
    let mut rig = Rig::new("").await;
    rig.configure_from(
        &std::fs::read_to_string(root().join("config/wharfage.toml")).unwrap(),
        "",
    );
    rig.env[0].1 = format!("amqp://127.0.0.1:{}", free_port());

    let shown = format!(
        "{}\n{}",
        rig.ok("topology show"),
        rig.ok("topology show --format mermaid")
    );
    insta::assert_snapshot!("show", shown);
    // partner_api starts one tier later: 30s, 5m, 30m and 30m, with five runs of 2m and 1s.
    assert_eq!(
        rig.json("topology show")["routes"][0]["worstCaseMs"],
        (30 + 300 + 1800 + 1800 + 5 * 121) * 1000
    );
}
