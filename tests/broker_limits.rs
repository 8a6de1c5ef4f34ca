//! The broker's alarms, timeouts and limits.

use lapin::{options::BasicGetOptions, types::FieldTable};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn under_a_memory_alarm_acknowledging_archiving_and_purging_go_on_and_nothing_is_sent_twice() {
    let mut broker = OwnBroker::new();
    broker.start().await;
    let rig = Rig::on(&broker.url(), "").await;
    let host = rig.start().await;
    rig.plant((0..3).map(|n| (json!(n), json!({})))).await;
    rig.send([json!({"id": "quiet", "wait_for": "go"}), json!({"id": "sends", "wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run ", 2).await;
    let ids = each(&host.api(&rig.on_dlq("GET messages?refresh=true"), Value::Null).await["messages"], "/id");

    broker.set_memory_alarm(true).await;
    rig.write("files/go", "");
    assert_eq!(host.wait_for("done", 1).await[0]["task"], "quiet");
    until("health to say so", async || host.health().await["components"]["broker"]["blocked"] == true).await;

    let (retry, one) = (rig.on_dlq("POST retry"), json!({"ids": [ids[0]]}));
    let (refusal, queues) = tokio::join!(host.refusal(&retry, one), async {
        let list =
            async || Some(broker.ctl("list_queues name durable exclusive").await).filter(|list| list.contains(".lock"));
        eventually("the lock", list).await
    });
    assert_has(refusal, "503");
    assert!(
        !queues.contains("false\tfalse"),
        "RabbitMQ 4.3 refuses a transient queue that is not exclusive:\n{queues}"
    );
    assert_eq!(host.api(&rig.on_dlq("POST archive"), json!({"ids": [ids[1]]})).await["archivedCount"], 1);
    assert_eq!(host.api(&rig.on_dlq("DELETE purge"), json!({"confirm": true})).await["purgedCount"], 2);
    until("the acknowledgement", async || {
        broker.ctl("list_queues name messages").await.contains(&format!("{}\t1\n", rig.queue))
    })
    .await;

    broker.set_memory_alarm(false).await;
    until("the blocked task", async || host.events("done").iter().any(|done| done["task"] == "sends")).await;
    let amqp = Amqp::connect(&broker.url()).await;
    assert_eq!((host.runs("sends").len(), amqp.depth(&rig.out).await), (1, Some(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_outlasts_the_consumer_timeout_runs_again_and_spends_no_attempt() {
    let mut broker = OwnBroker::new();
    broker.write("advanced.config", "[{rabbit, [{consumer_timeout, 1500}, {channel_tick_interval, 500}]}].");
    broker.start().await;
    let rig = Rig::on(&broker.url(), "").await;
    let host = rig.start().await;
    rig.send([json!({"wait_for": "go", "report": rig.out})]).await;

    assert_has(host.wait_for("not consuming", 1).await[0]["error"].to_string(), "timed out");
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
    assert!(each(&rig.json("topology apply")["queues"], "/state").iter().all(|state| state == "ok"));
    for (setting, words) in
        [("retention = '3700d'", "queues.q.retention"), ("arguments.x-expires = 1000", "x-expires cannot be set")]
    {
        rig.configure(&format!("queues.q.{setting}"));
        assert_has(rig.fails("check"), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_over_255_bytes_is_an_error_wherever_it_comes_from() {
    let rig = Rig::new("plugins.test.allow.publish = [{ routing_key = '${Q}*' }]").await;
    let (host, long) = (rig.start().await, format!("{}{}", rig.queue, "ż".repeat(125)));

    for publish in [json!({"to": long}), json!({"to": rig.out, "headers": [[long, ""]]})] {
        rig.send([json!({"publish": [publish]})]).await;
        assert_has(rig.amqp.take_one(&rig.dlq).await.reason(), "AMQP allows 255");
    }
    rig.write("file.json", json!({"message": {}, "queue_name": rig.queue, "headers": {&long: 1}}).to_string());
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
async fn letters_that_another_consumer_holds_neither_prove_a_queue_empty_nor_get_deleted_by_a_migration() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.plant([(json!(1), json!({}))]).await;
    let holder = Amqp::connect(&from_script("WHARFAGE_TEST_AMQP_URL")).await;
    let consumer =
        holder.channel.basic_consume((&*rig.dlq).into(), "".into(), Default::default(), FieldTable::default());
    let _consumer = consumer.await.unwrap();
    rig.amqp.wait_for_depth(&rig.dlq, 0).await;

    rig.env.push(("DLQ_RETENTION_DAYS", "7".into()));
    assert_has(rig.fails("topology migrate"), "consumer");

    holder.channel.close(200, "OK".into()).await.unwrap();
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    rig.ok("topology migrate");
    assert!(rig.amqp.channel.basic_get((&*rig.dlq).into(), BasicGetOptions::default()).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_migration_never_passes_over_the_lock_of_the_first() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    let (lock, exclusive) = (rig.named("staging.lock"), lapin::options::QueueDeclareOptions::exclusive());
    rig.amqp.channel.queue_declare(lock.into(), exclusive, FieldTable::default()).await.unwrap();

    rig.env.push(("DLQ_RETENTION_DAYS", "7".into()));

    assert_has(rig.fails("topology migrate"), "is under way");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_keeps_killing_its_host_becomes_a_dead_letter() {
    let rig = Rig::new("queues.q.arguments.x-delivery-limit = 1").await;
    rig.ok("topology apply");
    rig.send([json!({"id": "deadly", "wait_for": "never"})]).await;
    for _ in 0..2 {
        rig.start().await.wait_for("run 1", 1).await;
    }

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.json()["id"], "deadly");
}
