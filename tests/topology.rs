//! Tests of declaring queues, adopting queues that already exist, and forwarding unmatched tasks.

use crate::support::*;

/// Returns the arguments of a quorum queue that safely dead-letters to `exchange`, with the
/// `extra` arguments added.
fn dead_lettering_to(exchange: &str, routing_key: String, extra: Value) -> Value {
    let mut arguments = json!({
        "x-queue-type": "quorum",
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-routing-key": routing_key,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    });
    for (name, value) in extra.as_object().unwrap() {
        arguments[name] = value.clone();
    }
    arguments
}

#[tokio::test(flavor = "multi_thread")]
async fn apply_declares_exactly_the_documented_arguments_and_can_be_repeated() {
    let rig = Rig::new(
        "[queues.q]
         arguments.x-max-length = 1000

         [queues.kept]
         name = '${Q}.kept'
         kind = 'classic'
         retention = 'forever'
         consume = false",
    )
    .await;
    rig.ok("topology apply");
    let again = rig.json("topology apply");
    for state in pluck(&again["queues"], "/state") {
        assert_eq!(state, "ok", "{again}");
    }

    let q = &rig.queue;
    for (suffix, arguments) in [
        (
            "",
            dead_lettering_to(
                "",
                format!("{q}_failed"),
                json!({"x-max-length": 1000, "x-delivery-limit": 100}),
            ),
        ),
        (
            ".retry.100ms",
            dead_lettering_to("", q.clone(), json!({"x-message-ttl": 100})),
        ),
        (
            "_failed",
            dead_lettering_to(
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
        assert_eq!(rig.amqp.depth(&format!("{q}{suffix}")).await, Some(0));
        // The broker accepts this declaration only if the queue has the same arguments.
        rig.amqp.declare(&format!("{q}{suffix}"), arguments).await;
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

    let expired = rig.amqp.take_one(&format!("{}_archive", rig.queue)).await;
    assert_eq!(expired.body, b"letter");
    assert_eq!(rig.amqp.depth(&rig.named("other_archive")).await, Some(0));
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

    let wrong_type = format!(
        "{} is used as it is: x-queue-type is \"classic\", not \"quorum\"",
        rig.queue
    );
    assert_has(&warnings, &wrong_type);
    assert_has(&warnings, "x-max-priority is \"5\", not unset");
    assert_has(
        &warnings,
        "x-message-ttl is \"86400000\", not \"31536000000\". \
         Risk: the configured retention is not in effect. Remedy:",
    );
    assert_has(&warnings, "letters that expire are discarded");
    assert_has(&warnings, "x-delivery-limit is unset");
    // A queue that the host only publishes to may have any arguments.
    assert!(!warnings.contains(&rig.out));
    assert_has(host.log(), "the configured retention is not in effect");
    rig.amqp.take_one(&rig.out).await;
    let letters = rig.amqp.take(&rig.dlq, 2).await;
    assert_eq!(letters[0].body, b"old letter");
    assert_eq!(letters[1].header("x-retries"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_queue_that_would_swallow_retries_is_not_used() {
    let rig = Rig::new("").await;
    // This queue has no dead-letter exchange, so it would discard each message that expires.
    rig.amqp
        .declare(&rig.named("retry.100ms"), json!({"x-message-ttl": 100}))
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

        assert_eq!(forwarded.body, body);
        assert_eq!(forwarded.header("mine"), 1);
        assert_eq!(forwarded.properties.message_id(), &Some("m".into()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn show_needs_no_broker_and_gives_the_worst_case() {
    let mut rig = Rig::new("").await;
    rig.configure_from(
        &std::fs::read_to_string(root().join("config/wharfage.toml")).unwrap(),
        "",
    );
    // Point AMQP_URL at a port where nothing listens.
    rig.env[0].1 = format!("amqp://127.0.0.1:{}", free_port());

    let shown = format!(
        "{}\n{}",
        rig.ok("topology show"),
        rig.ok("topology show --format mermaid")
    );
    insta::assert_snapshot!("show", shown);
    // The category partner_api skips the first delay, so it waits 30s, 5m, 30m and 30m. Each of its
    // five runs can take 2m and 1s.
    assert_eq!(
        rig.json("topology show")["routes"][0]["worstCaseMs"],
        (30 + 300 + 1800 + 1800 + 5 * 121) * 1000
    );
}
