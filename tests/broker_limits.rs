//! The broker's alarms, timeouts and limits.

use lapin::{options::BasicGetOptions, types::FieldTable};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn under_a_memory_alarm_acknowledging_archiving_and_purging_go_on_and_nothing_is_sent_twice()
{
    under_an_alarm(OwnBroker::set_memory_alarm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_disk_alarm_acknowledging_archiving_and_purging_go_on_and_nothing_is_sent_twice() {
    under_an_alarm(async |broker: &OwnBroker, is_on| {
        broker
            .ctl(if is_on {
                "set_disk_free_limit 1000000GB"
            } else {
                "set_disk_free_limit 50MB"
            })
            .await;
    })
    .await;
}

async fn under_an_alarm(set_alarm: impl AsyncFn(&OwnBroker, bool)) {
    let mut broker = OwnBroker::new();
    // As RabbitMQ 4.3 does, it refuses a transient queue that is not exclusive.
    broker.write(
        "advanced.config",
        "[{rabbit, [{permit_deprecated_features, #{transient_nonexcl_queues => false}}]}].",
    );
    broker.start().await;
    let rig = Rig::on(&broker.url(), "").await;
    let host = rig.start().await;
    rig.plant((0..3).map(|n| (json!(n), json!({})))).await;
    rig.send([
        json!({"id": "quiet", "wait_for": "go"}),
        json!({"id": "sends", "wait_for": "go", "report": rig.out}),
    ])
    .await;
    host.wait_for("run ", 2).await;
    let ids = each(
        &host
            .api(&rig.on_dlq("GET messages?refresh=true"), Value::Null)
            .await["messages"],
        "/id",
    );

    set_alarm(&broker, true).await;
    rig.write("files/go", "");
    assert_eq!(host.wait_for("done", 1).await[0]["task"], "quiet");
    until("health to say so", async || {
        host.health().await["components"]["broker"]["blocked"] == true
    })
    .await;

    assert_has(
        host.refusal(&rig.on_dlq("POST retry"), json!({"ids": [ids[0]]}))
            .await,
        "503",
    );
    assert_eq!(
        host.api(&rig.on_dlq("POST archive"), json!({"ids": [ids[1]]}))
            .await["archivedCount"],
        1
    );
    assert_eq!(
        host.api(&rig.on_dlq("DELETE purge"), json!({"confirm": true}))
            .await["purgedCount"],
        2
    );
    until("the acknowledgement", async || {
        broker
            .ctl("list_queues name messages")
            .await
            .contains(&format!("{}\t1\n", rig.queue))
    })
    .await;

    set_alarm(&broker, false).await;
    until("the blocked task", async || {
        host.events("done")
            .iter()
            .any(|done| done["task"] == "sends")
    })
    .await;
    let amqp = Amqp::connect(&broker.url()).await;
    assert_eq!(
        (host.runs("sends").len(), amqp.depth(&rig.out).await),
        (1, Some(1))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_outlasts_the_consumer_timeout_runs_again_and_spends_no_attempt() {
    let mut broker = OwnBroker::new();
    broker.write(
        "advanced.config",
        "[{rabbit, [{consumer_timeout, 1500}, {channel_tick_interval, 500}]}].",
    );
    broker.start().await;
    let rig = Rig::on(&broker.url(), "").await;
    let host = rig.start().await;
    rig.send([json!({"wait_for": "go", "report": rig.out})])
        .await;

    assert_has(
        host.wait_for("not consuming", 1).await[0]["error"].to_string(),
        "timed out",
    );
    host.wait_for("consuming", 2).await;
    rig.write("files/go", "");

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_in_memory_ends_before_the_consumer_timeout_or_check_says_that_it_may_not() {
    let rig = Rig::new("limits.slot_wait = '29m'").await;
    assert_has(rig.run("check", "").stderr, "consumer_timeout");
    rig.configure("");
    assert_eq!(rig.run("check", "").stderr, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_longest_retention_is_declared_and_a_longer_one_or_an_expiring_queue_is_refused() {
    let rig = Rig::new("queues.q.retention = '3650d'").await;
    rig.ok("topology apply");
    assert!(
        each(&rig.json("topology apply")["queues"], "/state")
            .iter()
            .all(|state| state == "ok")
    );
    for (setting, words) in [
        ("retention = '3700d'", "queues.q.retention"),
        ("arguments.x-expires = 1000", "x-expires cannot be set"),
    ] {
        rig.configure(&format!("queues.q.{setting}"));
        assert_has(rig.fails("check"), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_over_255_bytes_is_an_error_wherever_it_comes_from() {
    let rig = Rig::new("plugins.test.allow.publish = [{ routing_key = '${Q}*' }]").await;
    let (host, long) = (
        rig.start().await,
        format!("{}{}", rig.queue, "ż".repeat(125)),
    );

    for publish in [
        json!({"to": long}),
        json!({"to": rig.out, "headers": [[long, ""]]}),
    ] {
        rig.send([json!({"publish": [publish]})]).await;
        assert_has(
            rig.amqp.take_one(&rig.dlq).await.reason(),
            "AMQP allows 255",
        );
    }
    rig.write(
        "file.json",
        json!({"message": {}, "queue_name": rig.queue, "headers": {&long: 1}}).to_string(),
    );
    for command in [
        format!("publish {long} file.json"),
        format!("publish q file.json -H {long}=1"),
        "archive restore file.json".into(),
    ] {
        assert_has(rig.fails(&command), "255");
    }
    assert_eq!(host.events("consuming").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_that_another_consumer_holds_neither_prove_a_queue_empty_nor_get_deleted_by_a_migration()
 {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.plant([(json!(1), json!({}))]).await;
    let holder = Amqp::connect(&from_script("WHARFAGE_TEST_AMQP_URL")).await;
    let consumer = holder.channel.basic_consume(
        (&*rig.dlq).into(),
        "".into(),
        Default::default(),
        FieldTable::default(),
    );
    let _consumer = consumer.await.unwrap();
    rig.amqp.wait_for_depth(&rig.dlq, 0).await;

    rig.env.push(("DLQ_RETENTION_DAYS", "7".into()));
    assert_has(rig.fails("topology migrate"), "consumer");

    holder.channel.close(200, "OK".into()).await.unwrap();
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    rig.ok("topology migrate");
    assert!(
        rig.amqp
            .channel
            .basic_get((&*rig.dlq).into(), BasicGetOptions::default())
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_migration_never_passes_over_the_lock_of_the_first() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    let (lock, exclusive) = (
        rig.named("staging.lock"),
        lapin::options::QueueDeclareOptions::exclusive(),
    );
    rig.amqp
        .channel
        .queue_declare(lock.into(), exclusive, FieldTable::default())
        .await
        .unwrap();

    rig.env.push(("DLQ_RETENTION_DAYS", "7".into()));

    assert_has(rig.fails("topology migrate"), "is under way");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_keeps_killing_its_host_becomes_a_dead_letter() {
    let rig = Rig::new("queues.q.arguments.x-delivery-limit = 1").await;
    rig.ok("topology apply");
    rig.send([json!({"id": "deadly", "wait_for": "never"})])
        .await;
    for _ in 0..2 {
        rig.start().await.wait_for("run 1", 1).await;
    }

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.json()["id"], "deadly");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_whose_confirm_never_comes_is_sent_again_and_its_handler_is_not_run_again() {
    let mut rig = Rig::new("").await;
    let proxy = Proxy::to(&from_script("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env
        .push(("AMQP_URL", format!("{}?heartbeat=600", proxy.url)));
    let host = rig.start().await;
    rig.ask(json!([])).await;
    rig.send([json!({"id": "bad", "wait_for": "go", "fail": {"reason": "invalid"}})])
        .await;
    host.wait_for("run ", 2).await;

    proxy.stall();
    rig.write("files/go", "");
    assert_has(
        host.wait_for("cannot settle", 1).await[0]["error"].to_string(),
        "did not answer within 30s",
    );
    assert!(host.events("dead-lettered").is_empty());
    proxy.set_up(true);

    host.wait_for("dead-lettered", 1).await;
    assert_eq!(
        (
            rig.amqp.take_one(&rig.dlq).await.json()["id"].as_str(),
            host.runs("bad").len()
        ),
        (Some("bad"), 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pass_gets_past_the_largest_prefetch() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    for part in 0..15 {
        rig.amqp
            .publish(&rig.dlq, (0..4369).map(|n| format!("{}", part * 4369 + n)))
            .await;
    }
    // What the acknowledgements let through must fill the inbox.
    rig.amqp
        .publish(
            &rig.dlq,
            (0..100).map(|n| format!("\"large {n:02}{}\"", " ".repeat(100_000))),
        )
        .await;
    let host = rig.start_without_worker().await;
    let list = async |query: &str| {
        host.api(&rig.on_dlq(&format!("GET messages?{query}")), Value::Null)
            .await
    };
    let listed = async || list("limit=1").await["total"].as_u64().unwrap() as usize;
    count_to("the letters", 65_535 + 100, listed).await;
    assert_eq!(listed().await, 65_535 + 100);

    let mut ids = each(&list("limit=200&search=777").await["messages"], "/id");
    ids.extend(each(
        &list("limit=1&search=large+99").await["messages"],
        "/id",
    ));
    let retried = host
        .api(&rig.on_dlq("POST retry"), json!({"ids": ids}))
        .await;

    assert_eq!(retried["retriedCount"], 201);
    rig.amqp.wait_for_depth(&rig.dlq, 65_535 + 100 - 201).await;
}
