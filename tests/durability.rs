//! Tests that nothing is lost when the host or the broker dies, and that a shutdown repeats
//! nothing.

use std::collections::BTreeSet;

use crate::support::*;

const TASK_COUNT: u64 = 3000;

/// Sends the tasks. In every ten, one always fails, one fails once, and the rest succeed.
async fn send_load(rig: &Rig) {
    let fail = |n: u64| match n % 10 {
        0 => json!({"reason": "odd"}),
        1 => json!({"reason": "odd", "times": 1}),
        _ => Value::Null,
    };
    rig.send((0..TASK_COUNT).map(|n| json!({"id": n, "report": rig.out, "fail": fail(n)})))
        .await;
}

/// Waits until each task that always fails is a dead letter, and each other task has sent its
/// report. Duplicates are allowed.
async fn assert_no_task_is_lost(rig: &Rig) {
    for (queue, is_poison) in [(&rig.out, false), (&rig.dlq, true)] {
        let mut missing: BTreeSet<_> = (0..TASK_COUNT)
            .filter(|n| (n % 10 == 0) == is_poison)
            .collect();
        let id_pointer = if is_poison { "/id" } else { "/body/id" };
        let is_last = |received: &Received| {
            let id = received
                .json()
                .pointer(id_pointer)
                .unwrap()
                .as_u64()
                .unwrap();
            assert_eq!(id.is_multiple_of(10), is_poison, "task {id} is in {queue}");
            missing.remove(&id);
            missing.is_empty()
        };
        rig.amqp.take_until(queue, 200, is_last).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_host_under_load_loses_nothing() {
    let rig = Rig::new("").await;
    rig.ok("topology apply");
    send_load(&rig).await;
    for _ in 0..3 {
        let mut host = rig.start().await;
        host.wait_for("done", 100).await;
        host.kill();
        assert!(
            host.events("done").len() < TASK_COUNT as usize * 9 / 10,
            "it was killed with work left"
        );
    }

    let _host = rig.start().await;

    assert_no_task_is_lost(&rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_and_restarting_the_broker_under_load_loses_nothing() {
    let mut broker = PrivateBroker::new();
    broker.start().await;
    let mut rig = Rig::on(&broker.url(), "queues.q.retry.max_attempts = 4").await;
    rig.ok("topology apply");
    tokio::join!(send_load(&rig), let_new_queues_be_saved());
    let host = rig.start().await;
    host.wait_for("done", 200).await;

    broker.kill();
    wait_until("the host to notice", async || {
        host.get("/ready").await.0 == 503
    })
    .await;
    assert!(
        host.events("done").len() < TASK_COUNT as usize * 9 / 10,
        "it was killed with work left"
    );
    assert_eq!(host.get("/live").await.0, 200);
    broker.start().await;

    host.wait_until_ready().await;
    rig.amqp = Amqp::connect(&broker.url()).await;
    assert_no_task_is_lost(&rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_finishes_running_tasks_and_gives_back_the_rest_with_no_attempt_spent() {
    let rig = Rig::new("plugins.test.concurrency = 2\nlimits.drain = '2m'").await;
    let mut host = rig.start().await;
    rig.send((0..10).map(|_| json!({"wait_for": "go", "report": rig.out})))
        .await;
    host.wait_for("run ", 2).await;

    host.signal("TERM");
    rig.amqp.wait_for_depth(&rig.queue, 8).await;
    assert_eq!(host.get("/ready").await.0, 503);
    rig.write("files/go", "");

    assert_eq!(host.exit_code().await, Some(0));
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(8));
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(2));
    let _host = rig.start().await;
    for report in rig.amqp.take(&rig.out, 10).await {
        assert_eq!(report.json()["attempt"], 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_outlasts_the_drain_goes_back_and_those_behind_it_do_not() {
    let rig = Rig::new("limits.drain = '200ms'").await;
    let mut host = rig.start().await;
    rig.send([json!({"id": "slow", "wait_for": "never"})]).await;
    rig.send((0..50).map(|_| json!({}))).await;
    host.wait_for("done", 50).await;

    host.stop().await;

    rig.amqp.wait_for_depth(&rig.queue, 1).await;
    let returned = rig.amqp.take_one(&rig.queue).await;
    assert_eq!(returned.json()["id"], "slow");
    assert_eq!(returned.header("x-retries"), Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_queues_are_declared_again_and_the_handler_does_not_run_twice() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    for queue in [&rig.dlq, &rig.out, &format!("{}.retry.100ms", rig.queue)] {
        rig.amqp.delete(queue).await;
    }
    rig.send([json!({"id": "a", "fail": {"reason": "odd"}})])
        .await;
    host.wait_for("dead-lettered", 1).await;
    assert_eq!(rig.amqp.take_one(&rig.dlq).await.header("x-retries"), 2);
    assert_eq!(host.run_times("a").len(), 3);

    rig.amqp.delete(&rig.queue).await;
    host.wait_for("consuming", 2).await;
    rig.send([json!({"report": rig.out})]).await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_messages_wait_in_the_broker_while_the_byte_budget_is_spent() {
    let rig = Rig::new("limits.in_flight = '4MiB'").await;
    rig.ok("topology apply");
    rig.send((0..20).map(|_| json!({"wait_for": "go", "pad": "x".repeat(900_000)})))
        .await;
    let mut host = rig.start().await;

    assert_eq!(
        host.wait_for("fitting the prefetch", 1).await[0]["prefetch"],
        1
    );
    // One message runs, in its lane's share of one half of the budget. Two wait in the other half.
    rig.amqp.wait_for_depth(&rig.queue, 17).await;
    assert_eq!(host.wait_for("run ", 1).await.len(), 1);

    rig.write("files/go", "");
    // A run of small messages lets the prefetch grow again.
    rig.send((0..600).map(|_| json!({}))).await;
    host.wait_for("done", 620).await;
    host.stop().await;
    assert_eq!(
        host.events("fitting the prefetch").last().unwrap()["prefetch"],
        512
    );
    assert_eq!(host.events("run ").len(), 620);
    assert_eq!(host.events("consuming").len(), 1);
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_whose_delivery_is_lost_gives_up_its_slot_and_publishes_nothing() {
    let rig = Rig::new("plugins.test = { concurrency = 1, timeout = '10m' }").await;
    // Only the worker runs. Another part of the host, as it starts, could declare the deleted queue
    // again so soon that the broker carries the consumer over to the new queue.
    let host = Host::spawn(rig.command("run --only worker")).await;
    host.wait_until_ready().await;
    rig.send([json!({"id": "lost", "wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run ", 1).await;

    rig.amqp.delete(&rig.queue).await;
    host.wait_for("consuming", 2).await;
    rig.send([json!({"id": "next", "report": rig.out})]).await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "next");
}
