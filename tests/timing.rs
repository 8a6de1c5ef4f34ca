//! Tests of messages that say when they may run.

use crate::support::*;

const TIMED_QUEUE: &str = "
    [queues.q]
    not_before_from = '/at'
    expires_from = '/until'
    max_hold = '200ms'
    retry.max_attempts = 1
";

#[tokio::test(flavor = "multi_thread")]
async fn a_task_waits_for_its_time_past_max_hold_and_spends_no_attempt() {
    let rig = Rig::new(TIMED_QUEUE).await;
    let host = rig.start().await;
    let at = now_ms() + 2000;
    let at_as_text = jiff::Timestamp::from_millisecond(at).unwrap().to_string();
    rig.send([
        json!({"id": "epoch", "at": at, "until": null}),
        json!({"id": "text", "at": at_as_text}),
    ])
    .await;

    host.wait_for("done", 2).await;
    for task in ["epoch", "text"] {
        let times = host.run_times(task);
        assert_eq!(times.len(), 1, "{task} ran at {times:?}");
        assert!(times[0] >= at, "{task} ran at {times:?}, not {at}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn celerys_countdown_and_expiry_are_honoured_and_check_warns_without_them() {
    let celery = "routes = [{ queue = 'q', task_type = '*', handler = 'test' }]
        [queues.q]
        task_type_from = 'header:task'
        id_from = 'header:id'
        retry.delays = ['30m']";
    let rig = Rig::new(celery).await;
    let warnings = || {
        let output = rig.run("check", "");
        output.stdout + &output.stderr
    };
    assert_has(warnings(), "not_before_from = \"header:eta\"");
    rig.configure(&format!(
        "{celery}\nnot_before_from = 'header:eta'\nexpires_from = 'header:expires'"
    ));
    assert!(!warnings().contains("Celery"));

    run_producer(
        "celery_client.py",
        &[&required_env("WHARFAGE_TEST_AMQP_URL"), &rig.queue, "timed"],
    );
    let host = rig.start().await;
    rig.amqp.wait_for_depth(&rig.named("retry.30m"), 1).await;
    assert_eq!(host.wait_for("held", 1).await[0]["task"], "later");
    assert_eq!(
        rig.amqp.take_one(&rig.dlq).await.category_and_code(),
        "validation host.expired"
    );
    assert_eq!(host.events("run ").len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_manuals_policy_a_task_that_the_broker_expires_in_celerys_queue_is_a_dead_letter()
{
    let rig = Rig::new("queues.q.kind = 'classic'").await;
    rig.amqp.declare(&rig.queue, json!({})).await;
    rig.ok("topology apply");
    let manual = std::fs::read_to_string(root().join("docs/messages.md")).unwrap();
    let command = manual
        .lines()
        .find_map(|line| line.strip_prefix("rabbitmqctl "))
        .unwrap();
    shared_rabbitmqctl(&command.replace("celery", &rig.queue).replace('\'', "")).await;

    rig.amqp
        .publish_to(
            "",
            &rig.queue,
            b"[]",
            BasicProperties::default().with_expiration("1".into()),
        )
        .await;

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.body, b"[]");
}
