//! Tests of how the host copes with the broker's alarms, timeouts and limits.

use lapin::{options::BasicGetOptions, types::FieldTable};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn under_a_memory_alarm_acknowledging_archiving_and_purging_go_on_and_nothing_is_sent_twice()
{
    assert_work_survives_alarm(PrivateBroker::set_memory_alarm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_disk_alarm_acknowledging_archiving_and_purging_go_on_and_nothing_is_sent_twice() {
    assert_work_survives_alarm(set_disk_alarm).await;
}

async fn set_disk_alarm(broker: &PrivateBroker, is_on: bool) {
    let command = if is_on {
        "set_disk_free_limit 1000000GB"
    } else {
        "set_disk_free_limit 50MB"
    };
    broker.ctl(command).await;
}

/// Raises an alarm, which blocks publishing. Work that publishes nothing must go on, and a task
/// that publishes must finish exactly once after the alarm has cleared.
async fn assert_work_survives_alarm(set_alarm: impl AsyncFn(&PrivateBroker, bool)) {
    let mut broker = PrivateBroker::new();
    // This makes the broker refuse a transient queue that is not exclusive, as RabbitMQ 4.3 does.
    broker.write(
        "advanced.config",
        "[{rabbit, [{permit_deprecated_features, #{transient_nonexcl_queues => false}}]}].",
    );
    broker.start().await;
    let rig = Rig::on(&broker.url(), "").await;
    let host = rig.start().await;
    rig.put_dead_letters((0..3).map(|n| (json!(n), json!({}))))
        .await;
    rig.send([
        json!({"id": "quiet", "wait_for": "go"}),
        json!({"id": "sends", "wait_for": "go", "report": rig.out}),
    ])
    .await;
    host.wait_for("run ", 2).await;
    let ids = pluck(
        &host
            .api(&rig.dlq_call("GET messages?refresh=true"), Value::Null)
            .await["messages"],
        "/id",
    );

    set_alarm(&broker, true).await;
    rig.write("files/go", "");
    assert_eq!(host.wait_for("done", 1).await[0]["task"], "quiet");
    wait_until("health to say so", async || {
        host.health().await["components"]["broker"]["blocked"] == true
    })
    .await;

    // A retry and a hurry have to publish, so the host refuses them. Archiving and purging publish
    // nothing.
    let hurry = format!("POST /api/queues/{}/hurry", rig.queue);
    assert_has(
        host.api_error(&hurry, json!({"filter": {"id": "a"}})).await,
        "blocking publishers",
    );
    assert_has(
        host.api_error(&rig.dlq_call("POST retry"), json!({"ids": [ids[0]]}))
            .await,
        "503",
    );
    assert_eq!(
        host.api(&rig.dlq_call("POST archive"), json!({"ids": [ids[1]]}))
            .await["archivedCount"],
        1
    );
    assert_eq!(
        host.api(&rig.dlq_call("DELETE purge"), json!({"confirm": true}))
            .await["purgedCount"],
        2
    );
    wait_until("the acknowledgement", async || {
        broker
            .ctl("list_queues name messages")
            .await
            .contains(&format!("{}\t1\n", rig.queue))
    })
    .await;

    set_alarm(&broker, false).await;
    wait_until("the blocked task", async || {
        host.events("done")
            .iter()
            .any(|done| done["task"] == "sends")
    })
    .await;
    let amqp = Amqp::connect(&broker.url()).await;
    assert_eq!(host.run_times("sends").len(), 1);
    assert_eq!(amqp.depth(&rig.out).await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_outlasts_the_consumer_timeout_runs_again_and_spends_no_attempt() {
    let mut broker = PrivateBroker::new();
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
async fn check_warns_only_of_a_slot_wait_that_may_outlast_the_consumer_timeout() {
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
        pluck(&rig.json("topology apply")["queues"], "/state")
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
    let host = rig.start().await;
    // Each "ż" takes two bytes, so the name is over the limit in bytes but not in characters.
    let long_name = format!("{}{}", rig.queue, "ż".repeat(125));

    for publish in [
        json!({"to": long_name}),
        json!({"to": rig.out, "headers": [[long_name, ""]]}),
    ] {
        rig.send([json!({"publish": [publish]})]).await;
        assert_has(
            rig.amqp.take_one(&rig.dlq).await.reason(),
            "AMQP allows 255",
        );
    }
    rig.write(
        "file.json",
        json!({"message": {}, "queue_name": rig.queue, "headers": {&long_name: 1}}).to_string(),
    );
    for command in [
        format!("publish {long_name} file.json"),
        format!("publish q file.json -H {long_name}=1"),
        "archive restore file.json".into(),
    ] {
        assert_has(rig.fails(&command), "255");
    }
    // The host never had to reconnect.
    assert_eq!(host.events("consuming").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_does_not_delete_a_queue_whose_letters_another_consumer_holds() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.put_dead_letters([(json!(1), json!({}))]).await;
    let holder = Amqp::connect(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let consumer = holder.channel.basic_consume(
        (&*rig.dlq).into(),
        "".into(),
        Default::default(),
        FieldTable::default(),
    );
    let _consumer = consumer.await.unwrap();
    // The queue now looks empty, because its depth leaves out unacknowledged letters.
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
    // The test holds the lock that a first migration would hold.
    let lock = rig.named("staging.lock");
    let exclusive = lapin::options::QueueDeclareOptions::exclusive();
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
    // Each host is killed in the middle of the run, because dropping a `Host` kills it.
    for _ in 0..2 {
        rig.start().await.wait_for("run 1", 1).await;
    }

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.json()["id"], "deadly");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_whose_confirm_never_comes_is_sent_again_and_its_handler_is_not_run_again() {
    let mut rig = Rig::new("").await;
    // The long heartbeat keeps the connection open while the proxy stalls.
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env
        .push(("AMQP_URL", format!("{}?heartbeat=600", proxy.url)));
    let host = rig.start().await;
    // One task goes all the way through first, so the host has published before the stall.
    rig.call_capabilities(json!([])).await;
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
    assert_eq!(rig.amqp.take_one(&rig.dlq).await.json()["id"], "bad");
    assert_eq!(host.run_times("bad").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_reads_more_letters_than_the_largest_prefetch_allows() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    // 15 batches of 4,369 make 65,535 letters, which is the largest prefetch that AMQP allows.
    for part in 0..15 {
        rig.amqp
            .publish(&rig.dlq, (0..4369).map(|n| format!("{}", part * 4369 + n)))
            .await;
    }
    // These letters arrive only once the host has acknowledged some others. They are large, because
    // they must then fill the host's inbox of deliveries.
    rig.amqp
        .publish(
            &rig.dlq,
            (0..100).map(|n| format!("\"large {n:02}{}\"", " ".repeat(100_000))),
        )
        .await;
    let host = rig.start_without_worker().await;
    let list = async |query: &str| {
        host.api(&rig.dlq_call(&format!("GET messages?{query}")), Value::Null)
            .await
    };
    let listed_total = async || list("limit=1").await["total"].as_u64().unwrap() as usize;
    wait_for_count("the letters", 65_535 + 100, listed_total).await;
    assert_eq!(listed_total().await, 65_535 + 100);

    // A queue this deep also shows an estimated total. Most of the letters' ids have a 7.
    let estimated = list("limit=1&search=7&total=estimate").await;
    assert_eq!(estimated["totalIsEstimate"], true);
    assert_has(
        rig.ok("dlq list q --limit 1 --search 7 --estimate"),
        "1 of about ",
    );

    // The retry takes 200 letters from within the prefetch, and the last letter from beyond it.
    let mut ids = pluck(&list("limit=200&search=777").await["messages"], "/id");
    ids.extend(pluck(
        &list("limit=1&search=large+99").await["messages"],
        "/id",
    ));
    let retried = host
        .api(&rig.dlq_call("POST retry"), json!({"ids": ids}))
        .await;

    assert_eq!(retried["retriedCount"], 201);
    rig.amqp.wait_for_depth(&rig.dlq, 65_535 + 100 - 201).await;
}
