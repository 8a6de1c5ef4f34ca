//! Tests of the messages that a plugin sends with a delay, and of its replies.

use crate::{history::timeline_when, support::*};

const THREE_DAYS_MS: u64 = 3 * 24 * 3600 * 1000;

/// The plugin may publish to its own queue, and to a queue that another program consumes.
const OWN_QUEUE: &str = "
    queues.q.partner_from = 'header:x-partner-code'
    queues.q.retry.delays = ['100ms', '1h']
    queues.q.max_hold = '1s'
    queues.q.bindings = [{ exchange = '${Q}.events', kind = 'fanout' }]
    queues.foreign = { name = '${Q}.foreign', consume = false }
    limits.delay = '3d'
    plugins.test.allow.publish = [
        { routing_key = '${Q}' },
        { routing_key = '${Q}.out' },
        { routing_key = '${Q}.foreign' },
        { exchange = '${Q}.events', routing_key = '*' },
    ]
";

async fn send_as_acme(rig: &Rig, publish: Value) {
    let task = json!({"type": "TEST", "publish": [publish]}).to_string();
    let properties =
        BasicProperties::default().with_headers(table(json!({"x-partner-code": "ACME"})));
    rig.amqp
        .publish_to("", &rig.queue, task.as_bytes(), properties)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follow_up_waits_for_its_delay_and_keeps_its_partner() {
    let rig = Rig::new(OWN_QUEUE).await;
    let host = rig.start().await;
    let follow_up = json!({"type": "TEST", "id": "F", "report": rig.out});
    let sent_at = now_ms();

    // The delay is longer than `max_hold`, which must not apply to it.
    send_as_acme(
        &rig,
        json!({"to": rig.queue, "json": follow_up, "delay_ms": 1500}),
    )
    .await;

    let report = rig.amqp.take_one(&rig.out).await;
    assert_eq!(report.json()["partner"], "ACME");
    assert_eq!(report.json()["attempt"], 1);
    assert!(host.run_times("F")[0] >= sent_at + 1500);
    // A queue that is not the host's gets no header that the plugin did not set.
    assert_eq!(report.header("x-partner-code"), Value::Null);

    send_as_acme(
        &rig,
        json!({"exchange": rig.named("events"), "to": "a", "json": follow_up}),
    )
    .await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["partner"], "ACME");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follow_up_in_three_days_is_scheduled_and_can_be_hurried() {
    let mut rig = Rig::new(OWN_QUEUE).await;
    let host = rig.start_for_commands().await;
    let follow_up = json!({"type": "TEST", "id": "F", "report": rig.out});

    send_as_acme(
        &rig,
        json!({"to": rig.queue, "json": follow_up, "delay_ms": THREE_DAYS_MS}),
    )
    .await;

    let task = timeline_when(&host, &rig, "F", "scheduled").await;
    assert_eq!(task["partner"], "ACME");
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    rig.ok("tasks hurry q --id F");
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "F");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follow_up_does_not_block_its_key_while_it_waits() {
    let rig = Rig::new("").await;
    rig.configure_over(&[OWN_QUEUE, "queues.q.order_by = '/key'"]);
    let host = rig.start().await;
    let task = |id: &str| json!({"type": "TEST", "id": id, "key": "K", "report": rig.out});
    let follow_up = |id, delay_ms| json!({"to": rig.queue, "json": task(id), "delay_ms": delay_ms});

    rig.send([
        json!({"key": "K", "publish": [follow_up("far", THREE_DAYS_MS), follow_up("near", 300)]}),
    ])
    .await;
    timeline_when(&host, &rig, "far", "scheduled").await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "near");
    rig.send([task("next")]).await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "next");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delay_that_the_host_cannot_keep_is_refused() {
    let rig = Rig::new(OWN_QUEUE).await;
    let _host = rig.start().await;
    for (publish, words) in [
        (
            json!({"to": rig.queue, "delay_ms": THREE_DAYS_MS + 1}),
            "is more than 3d (limits.delay)",
        ),
        (
            json!({"to": rig.queue, "delay_ms": u64::MAX}),
            "is more than 3d (limits.delay)",
        ),
        (
            json!({"to": rig.out, "delay_ms": 1}),
            "needs a queue that the host consumes",
        ),
        (
            json!({"to": rig.named("foreign"), "delay_ms": 1}),
            "needs a queue that the host consumes",
        ),
        (
            json!({"exchange": rig.named("events"), "delay_ms": 1}),
            "not to an exchange",
        ),
    ] {
        send_as_acme(&rig, publish).await;
        assert_has(rig.amqp.take_one(&rig.dlq).await.reason(), words);
    }
}

/// Sends a task that asks the plugin to reply with `"pong"`.
async fn call(rig: &Rig, reply_to: &str, mut task: Value) {
    task["type"] = "TEST".into();
    task["reply"] = "pong".into();
    let properties = BasicProperties::default()
        .with_reply_to(reply_to.into())
        .with_correlation_id("c1".into());
    rig.amqp
        .publish_to("", &rig.queue, task.to_string().as_bytes(), properties)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_reaches_its_caller_once_and_is_dropped_if_the_caller_has_gone() {
    let rig = Rig::new("plugins.test.allow.reply = true").await;
    let host = rig.start().await;
    let caller = rig.named("caller");
    rig.amqp.declare(&caller, json!({})).await;

    call(
        &rig,
        &caller,
        json!({"fail": {"reason": "timeout", "times": 1}}),
    )
    .await;
    let reply = rig.amqp.take_one(&caller).await;
    assert_eq!(reply.json(), "pong");
    assert_eq!(
        reply.properties.correlation_id().as_ref().unwrap().as_str(),
        "c1"
    );
    host.wait_for("done", 1).await;
    assert_eq!(rig.amqp.depth(&caller).await, Some(0));

    let task = json!({"type": "TEST", "reply": "direct"}).to_string();
    assert_eq!(
        rig.amqp.call_directly(&rig.queue, task.as_bytes()).await,
        br#""direct""#
    );

    rig.amqp.delete(&caller).await;
    call(&rig, &caller, json!({"id": "late"})).await;
    host.wait_for("done", 3).await;
    assert_eq!(host.run_times("late").len(), 1);
    assert_eq!(
        pluck(&json!(host.events("reply dropped")), "/task"),
        ["late"]
    );
    assert_eq!(rig.amqp.depth(&caller).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_needs_its_grant_and_a_caller_that_is_none_of_the_hosts_queues() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let next_reason = async || rig.amqp.take_one(&rig.dlq).await.reason();
    call(&rig, &rig.out, json!({})).await;
    assert_has(next_reason().await, "plugins.test.allow.reply");

    rig.configure(
        "plugins.test.allow.reply = true
         plugins.other.path = '${PLUGIN_DIR}/test_plugin.wasm'
         plugins.other.allow.publish = [{ routing_key = '${Q}.billing' }]",
    );
    host.wait_for("reloaded", 1).await;
    for own in [
        rig.queue.clone(),
        rig.dlq.clone(),
        rig.named("retry.100ms"),
        rig.named("billing"),
    ] {
        call(&rig, &own, json!({})).await;
        assert_has(next_reason().await, "one of the host's own queues");
    }
    let at_the_limit = BasicProperties::default()
        .with_reply_to(rig.out.as_str().into())
        .with_headers(table(json!({"x-wharfage-hops": 32})));
    let task = json!({"type": "TEST", "reply": "pong"}).to_string();
    rig.amqp
        .publish_to("", &rig.queue, task.as_bytes(), at_the_limit)
        .await;
    assert_has(next_reason().await, "limits.hops");
    rig.send([json!({"reply": "pong"})]).await;
    assert_has(next_reason().await, "has no reply-to property");
    let ask = |reply_to: &str| json!({"publish": [{"to": rig.out, "reply_to": reply_to}]});
    rig.send([ask("elsewhere"), ask(&rig.out)]).await;
    assert_has(next_reason().await, "may not ask for a reply to");
    host.wait_for("done", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partners_own_plugin_cannot_send_a_follow_up_that_the_partner_would_not_see() {
    let rig =
        Rig::new("plugins.test = { owner = 'ACME', allow.publish = [{ routing_key = '${Q}' }] }")
            .await;
    let run = |body: Value| {
        let follow_up = json!({"to": rig.queue, "json": body, "delay_ms": 1000});
        let task = json!({"type": "TEST", "partner": "ACME", "publish": [follow_up]});
        rig.run("plugin run", task.to_string()).stdout
    };
    assert_has(
        run(json!({})),
        r#"partner at /partner, so put "ACME" there"#,
    );
    assert_has(run(json!({"partner": "ACME"})), "to start in 1s");
}
