//! Adding, changing and removing queues under a running host.

use crate::support::*;

/// Adds a queue `${Q}.new`, whose tasks go to the same plugin.
const SECOND_QUEUE: &str = "
    queues.new = { name = '${Q}.new', id_from = '/id', retry.delays = ['100ms'] }
    routes = [
        { queue = 'q', task_type = 'TEST', handler = 'test' },
        { queue = 'new', task_type = 'TEST', handler = 'test' },
    ]
";

async fn send_to(rig: &Rig, queue: &str, mut script: Value) {
    script["type"] = "TEST".into();
    rig.amqp.publish(queue, [script.to_string()]).await;
}

async fn queues_in_health(host: &Host) -> Vec<Value> {
    pluck(
        &host.health().await["components"]["dlq"]["queues"],
        "/workQueue",
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn an_added_queue_gets_every_service_and_a_removed_one_keeps_its_messages() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let new = rig.named("new");

    // The change to [limits] needs a restart, and must not hold the new queue back.
    rig.configure_over(&[SECOND_QUEUE, "limits.hops = 5"]);
    host.wait_for("consuming", 2).await;
    host.wait_until_degraded_by("plugins", "a restart is needed for limits")
        .await;
    send_to(
        &rig,
        &new,
        json!({"fail": {"reason": "timeout", "times": 1}}),
    )
    .await;
    send_to(&rig, &new, json!({"fail": {"reason": "invalid"}})).await;
    host.wait_for("done", 1).await;
    host.wait_for("dead-lettered", 1).await;
    assert_eq!(
        pluck(&rig.json("dlq list new")["messages"], "/errorMessage"),
        ["invalid"]
    );
    rig.amqp.publish(&format!("{new}_archive"), ["{}"]).await;
    wait_until("the archive file", async || rig.archive_files().len() == 1).await;
    let has_metrics = async || {
        host.get("/metrics")
            .await
            .1
            .contains(&format!("wharfage_queue_messages{{queue=\"{new}\""))
    };
    wait_until("the new queue's depth in the metrics", has_metrics).await;
    assert_eq!(queues_in_health(&host).await, [&*rig.queue, &new]);

    rig.write("files/other", "");
    send_to(&rig, &new, json!({"id": "running", "wait_for": "go"})).await;
    wait_until("the task to start", async || {
        host.run_times("running").len() == 1
    })
    .await;
    rig.configure("");
    host.wait_for_health("plugins", "healthy").await;
    rig.write("files/go", "");
    host.wait_for("removed", 1).await;

    assert_eq!(host.events("done")[1]["task"], "running");
    send_to(&rig, &new, json!({})).await;
    rig.send([json!({"report": rig.out})]).await;
    rig.amqp.take_one(&rig.out).await;
    assert_eq!(rig.amqp.depth(&new).await, Some(1));
    assert_eq!(rig.amqp.depth(&format!("{new}_failed")).await, Some(1));
    assert_eq!(queues_in_health(&host).await, [&*rig.queue]);
    assert!(!has_metrics().await);
    assert_eq!(
        host.events("consuming").len(),
        2,
        "the first queue was never restarted"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_queue_drains_and_starts_again_and_no_task_runs_twice() {
    let rig = Rig::new("plugins.test.concurrency = 1").await;
    rig.write("files/other", "");
    let host = rig.start().await;
    rig.send((0..5).map(|id| json!({"id": id, "wait_for": "go"})))
        .await;
    host.wait_for("run 1", 1).await;

    rig.configure(
        "plugins.test.concurrency = 1
                   queues.q = { prefetch = 7, dead_letter_queue = '${Q}.dead' }",
    );
    host.wait_for("reloaded", 1).await;
    rig.write("files/go", "");

    assert_eq!(host.wait_for("consuming", 2).await[1]["prefetch"], 7);
    host.wait_for("done", 5).await;
    assert_eq!(host.events("run 1").len(), 5);
    rig.send([json!({"fail": {"reason": "invalid"}})]).await;
    assert_eq!(
        rig.amqp.take_one(&rig.named("dead")).await.reason(),
        "invalid"
    );
    host.wait_for_health("plugins", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_queue_that_cannot_be_used_shows_in_health_and_holds_back_nothing_else() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    rig.amqp
        .declare(&rig.named("new"), json!({"x-queue-type": "stream"}))
        .await;

    rig.configure_over(&[SECOND_QUEUE, "plugins.test.settings.region = 'eu'"]);

    host.wait_until_degraded_by("plugins", &format!("not consuming {}", rig.named("new")))
        .await;
    rig.send([json!({"report": rig.out})]).await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["region"], "eu");
}
