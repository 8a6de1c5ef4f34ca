//! Tests of a host whose broker user has no `configure` permission.

use crate::{includes::partner_file, support::*};

/// Adds a user that may only read and write, and returns its URL.
async fn restricted_user(rig: &Rig) -> String {
    let user = rig.tag();
    shared_rabbitmqctl(&format!("add_user {user} first")).await;
    shared_rabbitmqctl(&format!("set_permissions {user} ^$ .* .*")).await;
    required_env("WHARFAGE_TEST_AMQP_URL").replace("guest:guest", &format!("{user}:first"))
}

async fn start_as(rig: &Rig, url: &str) -> Host {
    let mut command = rig.command("run");
    command.env("AMQP_URL", url);
    Host::spawn(command).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_does_its_whole_job_on_a_topology_that_an_admin_has_applied() {
    let rig = Rig::new(
        "include = ['partners/*.toml']
        broker = { declare = false, urls = ['${file:broker-url}'] }
        queues.q.order_by = '/key'
        queues.q.retry.delays = ['100ms', '1h']
        queues.q.bindings = [{ exchange = '${Q}.in' }]",
    )
    .await;
    let url = restricted_user(&rig).await;
    rig.write("broker-url", &url);
    let host = start_as(&rig, "").await;
    assert_has(
        host.wait_for("not consuming", 1).await[0]["error"].to_string(),
        "run `wharfage topology apply`",
    );
    rig.ok("topology apply");
    host.wait_until_ready().await;
    host.wait_for_health("broker", "healthy").await;

    // Each action below opens a connection for its lock, and so needs the new password.
    shared_rabbitmqctl(&format!("change_password {} second", rig.tag())).await;
    rig.write("broker-url", url.replace(":first", ":second"));
    host.wait_for("reloaded", 1).await;

    rig.send([
        json!({"key": "a", "report": rig.out, "fail": {"reason": "invalid", "unless": "mended"}}),
        json!({"key": "b", "report": rig.out, "fail": {"reason": "timeout", "times": 2}}),
    ])
    .await;
    host.wait_for("retrying", 2).await;
    host.wait_for("dead-lettered", 1).await;
    wait_until("the waiting task to be hurried", async || {
        host.api(
            &format!("POST /api/queues/{}/hurry", rig.queue),
            json!({"filter": {}}),
        )
        .await;
        !host.events("done").is_empty()
    })
    .await;
    rig.write("files/mended", "");
    assert_eq!(
        host.api(&rig.dlq_call("POST retryAll"), json!({})).await["retriedCount"],
        1
    );
    rig.amqp.take(&rig.out, 2).await;
    rig.amqp
        .publish(&format!("{}_archive", rig.queue), ["{}"])
        .await;
    wait_until("an archive file", async || rig.archive_files().len() == 1).await;

    // A partner that needs a new wait queue waits for the admin, and holds up no other partner.
    rig.write(
        "partners/a.toml",
        partner_file("A", "a").replace("task_type", "retry.delays = ['7s']\ntask_type"),
    );
    rig.write("partners/b.toml", partner_file("B", "b"));
    host.wait_until_degraded_by("plugins", "the tasks of partners/a.toml are held")
        .await;
    wait_until("the other partner", async || {
        host.status_for("the-token-of-B").await == 200
    })
    .await;
    drop(host);
    let host = start_as(&rig, "").await;
    host.wait_until_ready().await;
    host.wait_until_degraded_by("plugins", "the tasks of partners/a.toml are held")
        .await;
    rig.ok("topology apply");
    host.wait_for_health("plugins", "healthy").await;
    assert_eq!(host.status_for("the-token-of-A").await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_no_admin_has_vouched_for_is_used_but_never_scanned() {
    let rig = Rig::new("broker.declare = false").await;
    let url = restricted_user(&rig).await;
    rig.ok("topology apply");
    // This queue has the same name, and a delivery limit at which scans would discard its letters.
    rig.amqp.delete(&rig.dlq).await;
    rig.amqp
        .declare(&rig.dlq, json!({"x-queue-type": "quorum"}))
        .await;

    // A host that expects to declare its queues finds that it may not, and consumes them all the
    // same.
    for (overlay, letters) in [("broker.declare = false", 1), ("", 2)] {
        rig.configure(overlay);
        let mut host = start_as(&rig, &url).await;
        rig.send([
            json!({"report": rig.out, "fail": {"reason": "timeout", "times": 1}}),
            json!({"fail": {"reason": "invalid"}}),
        ])
        .await;

        assert_eq!(rig.amqp.take_one(&rig.out).await.json()["attempt"], 2);
        rig.amqp.wait_for_depth(&rig.dlq, letters).await;
        host.wait_until_degraded_by("broker", "run `wharfage topology apply`")
            .await;
        assert_has(
            host.api_error(&rig.dlq_call("POST retryAll"), json!({}))
                .await,
            "409 unreadable_queue",
        );
        host.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_retry_goes_to_a_wait_queue_that_the_admin_found_would_discard_it() {
    let rig = Rig::new("broker.declare = false").await;
    rig.amqp
        .declare(&rig.named("retry.100ms"), json!({"x-message-ttl": 100}))
        .await;
    rig.ok("topology apply");
    let host = start_as(&rig, &restricted_user(&rig).await).await;

    rig.send([json!({"id": "a", "fail": {"reason": "timeout"}})])
        .await;

    assert_eq!(rig.amqp.take_one(&rig.dlq).await.json()["id"], "a");
    host.wait_until_degraded_by("broker", "wharfage topology migrate")
        .await;
}
