//! Tests that reading a dead-letter queue loses no letter and skips none, whatever the broker does.
//!
//! A scan puts each letter back, and a quorum queue discards a letter that is put back more often
//! than its delivery limit. A limit that a policy sets is invisible over AMQP, so the host probes
//! for it by putting one letter, the leader, back more often than the others.

use std::time::Duration;

use tokio::time::sleep;

use crate::support::*;

/// The host watches the queue's dead letters, but does not consume the queue. This text ends inside
/// the table `queues.q`, so a test can append more of that table's keys.
const WATCH_ONLY: &str = "routes = []\n[queues.q]\nconsume = false\nretention = 'forever'";

/// Puts letters with the ids `0..count` into the dead-letter queue.
async fn plant_letters(rig: &Rig, count: usize) {
    rig.put_dead_letters((0..count).map(|n| {
        (
            json!({"type": "TEST", "id": n}),
            json!({"x-error-reason": "invalid"}),
        )
    }))
    .await;
}

/// Asks the host to scan the dead-letter queue, and returns the response's status and body.
async fn scan(host: &Host, rig: &Rig) -> (u16, String) {
    let call = rig.dlq_call("GET messages?refresh=true");
    host.request(&call, Some(ADMIN), Value::Null).await
}

/// Returns the newest redrive job.
async fn latest_job(host: &Host, rig: &Rig) -> Value {
    host.api(&rig.dlq_call("GET redrives"), Value::Null).await["redrives"][0].take()
}

/// Sets a delivery limit on a queue, through a policy that has the queue's name.
async fn limit_deliveries(queue: &str, limit: u32) {
    shared_rabbitmqctl(&format!(
        r#"set_policy {queue} ^{queue}$ {{"delivery-limit":{limit}}}"#
    ))
    .await;
}

/// Empties the dead-letter queue, and asserts that it held each of the ids `0..count` exactly once.
async fn assert_has_each_letter_once(rig: &Rig, count: usize) {
    rig.amqp.wait_for_depth(&rig.dlq, count as u32).await;
    let letters = rig.amqp.take(&rig.dlq, count).await;
    let mut ids: Vec<_> = letters
        .iter()
        .map(|letter| letter.json()["id"].as_u64().unwrap())
        .collect();
    ids.sort();
    assert_eq!(ids, (0..count as u64).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quorum_queue_that_accepts_being_called_classic_is_not_emptied_by_scans() {
    let mut broker = PrivateBroker::new();
    let relaxed = "[{rabbit, [{quorum_relaxed_checks_on_redeclaration, true}]}].";
    broker.write("advanced.config", relaxed);
    broker.start().await;
    let mut rig = Rig::on(&broker.url(), &format!("{WATCH_ONLY}\nkind = 'classic'")).await;
    rig.amqp
        .declare(&rig.dlq, json!({"x-queue-type": "quorum"}))
        .await;
    plant_letters(&rig, 30).await;
    let host = rig.start_without_worker().await;

    // This is more scans than RabbitMQ's default delivery limit of 20 allows.
    for _ in 0..25 {
        scan(&host, &rig).await;
    }

    assert_has_each_letter_once(&rig, 30).await;
    host.wait_until_degraded_by("broker", "x-delivery-limit")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_is_not_read_is_not_reported_as_empty() {
    let mut rig = Rig::new(WATCH_ONLY).await;
    rig.amqp
        .declare(&rig.dlq, json!({"x-queue-type": "quorum"}))
        .await;
    plant_letters(&rig, 3).await;
    let host = rig.start_without_worker().await;
    assert_has(rig.ok("dlq list q"), "may be out of date");
    let message = async || host.health().await["components"]["dlq"]["message"].to_string();
    wait_until("health to say so", async || {
        message().await.contains("3 dead letters; not scanned")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policys_delivery_limit_is_found_before_it_costs_a_letter() {
    // The leader meets one of the limits 33 and 34 between two probes, and not during a probe. The
    // last two policies arrive when earlier scans have taken the letters to their limit or past it.
    for (limit, scans_before) in [(20, 0), (33, 0), (34, 0), (2, 4), (0, 1)] {
        let mut rig = Rig::new(WATCH_ONLY).await;
        let host = rig.start_without_worker().await;
        plant_letters(&rig, 30).await;
        for _ in 0..scans_before {
            assert_eq!(scan(&host, &rig).await.0, 200);
        }
        limit_deliveries(&rig.dlq, limit).await;

        for _ in 0..45 {
            scan(&host, &rig).await;
        }

        assert_has_each_letter_once(&rig, 30).await;
        assert_has(
            scan(&host, &rig).await.1,
            "take `delivery-limit` out of the policy",
        );
        host.wait_until_degraded_by("broker", "the host has stopped scanning it")
            .await;
        host.wait_until_degraded_by("dlq", "a policy sets a delivery limit")
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policys_limit_stops_every_host_until_an_operator_asks_for_a_rescan() {
    let mut rig = Rig::new(WATCH_ONLY).await;
    rig.ok("topology apply");
    limit_deliveries(&rig.dlq, 2).await;
    // The host can rescue only the first thousand letters. The rest survive only if no host reads
    // the queue again.
    plant_letters(&rig, 1100).await;
    for _ in 0..4 {
        let mut host = rig.start_without_worker().await;
        scan(&host, &rig).await;
        host.wait_until_degraded_by("broker", "the host has stopped scanning it")
            .await;
        host.stop().await;
    }
    rig.amqp.wait_for_depth(&rig.dlq, 1100).await;

    let other = rig.start_without_worker().await;
    other
        .wait_until_degraded_by(
            "broker",
            &format!("run `wharfage dlq rescan {}`", rig.queue),
        )
        .await;
    let host = rig.start_without_worker().await;
    assert_has(
        rig.fails("dlq rescan q"),
        "take `delivery-limit` out of the policy",
    );
    shared_rabbitmqctl(&format!("clear_policy {}", rig.dlq)).await;
    assert_has(rig.ok("dlq rescan q"), "its automatic scans are on");
    assert_eq!(
        pluck(&rig.json("audit q")["entries"], "/action"),
        ["rescan"; 2]
    );

    assert_eq!(scan(&host, &rig).await.0, 200);
    other.wait_for_health("broker", "healthy").await;
    drop((host, other));
    assert_has_each_letter_once(&rig, 1100).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_list_of_an_unread_queue_is_marked_stale_even_when_the_counts_agree() {
    let mut rig = Rig::new(WATCH_ONLY).await;
    let host = rig.start_without_worker().await;
    limit_deliveries(&rig.dlq, 20).await;
    plant_letters(&rig, 3).await;
    wait_until("the limit to be found", async || {
        scan(&host, &rig).await.0 == 409
    })
    .await;
    let list = async || host.api(&rig.dlq_call("GET messages"), Value::Null).await;
    let before = list().await;

    // One letter replaces another, so the queue's depth still matches the list.
    rig.amqp.take_one(&rig.dlq).await;
    rig.put_dead_letters([(json!({"id": "new"}), json!({}))])
        .await;
    rig.amqp.wait_for_depth(&rig.dlq, 3).await;

    let after = list().await;
    assert_has(
        after["warning"].to_string(),
        "take `delivery-limit` out of the policy",
    );
    assert_eq!(after["asOf"], before["asOf"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_discard_that_the_archive_shows_stops_the_scans_until_a_later_rescan_succeeds() {
    let mut rig = Rig::new("").await;
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env.push(("AMQP_URL", proxy.url.clone()));
    let host = rig.start_without_worker().await;
    // A letter reaches the archive queue with this header when a delivery limit discards it.
    let death = json!({"queue": rig.dlq, "reason": "delivery_limit", "time": now_ms() / 1000 - 60});
    let publish_discarded = async |body: &[u8]| {
        let properties =
            BasicProperties::default().with_headers(table(json!({"x-death": [death]})));
        rig.amqp
            .publish_to("", &format!("{}_archive", rig.queue), body, properties)
            .await;
    };
    publish_discarded(b"first").await;
    host.wait_until_degraded_by("broker", "the host has stopped scanning it")
        .await;

    // A rescan that fails must not turn the scans back on.
    proxy.set_up(false);
    rig.fails("dlq rescan q");
    proxy.set_up(true);
    wait_until("the scans to be refused", async || {
        scan(&host, &rig).await.0 == 409
    })
    .await;

    // A letter that was discarded before a successful rescan does not stop the scans again.
    rig.ok("dlq rescan q");
    publish_discarded(b"late").await;
    wait_until("both letters to be archived", async || {
        rig.archive_files().len() >= 2
    })
    .await;
    assert_eq!(scan(&host, &rig).await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_that_cannot_be_saved_from_a_policys_limit_are_counted_in_the_log() {
    let mut rig = Rig::new(WATCH_ONLY).await;
    rig.ok("topology apply");
    limit_deliveries(&rig.dlq, 0).await;
    plant_letters(&rig, 1010).await;
    let host = rig.start_without_worker().await;

    let events = host
        .wait_for("a policy's delivery limit may have discarded", 1)
        .await;

    // The host saves the first thousand letters, and also the last, which was the leader.
    assert_eq!(events[0]["letters"], 9);
    rig.amqp.wait_for_depth(&rig.dlq, 1001).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn health_names_every_queue_that_is_not_read_and_a_remedy_that_keeps_it_replicated() {
    let classic = "consume = false, kind = 'classic', retention = 'forever'";
    let queues = format!(
        "routes = []
         queues.q = {{ {classic} }}
         queues.other = {{ name = '${{Q}}.other', {classic} }}"
    );
    let mut rig = Rig::new(&queues).await;
    let names = [rig.dlq.clone(), rig.named("other_failed")];
    for name in &names {
        rig.amqp
            .declare(name, json!({"x-queue-type": "quorum"}))
            .await;
    }
    let host = rig.start_without_worker().await;
    for words in [&names[0], &names[1], "set `kind = \"quorum\"`"] {
        host.wait_until_degraded_by("broker", words).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retrying_letters_one_by_one_finds_a_policys_limit_too_after_a_migration() {
    let mut rig = Rig::new("").await;
    rig.amqp.declare(&rig.dlq, json!({})).await;
    rig.put_dead_letters((0..60).map(|n| {
        (
            json!({"id": n}),
            json!({"x-first-death-time": now_ms() + n}),
        )
    }))
    .await;
    rig.ok("topology migrate");
    limit_deliveries(&rig.dlq, 40).await;
    let host = rig.start_without_worker().await;
    assert_eq!(scan(&host, &rig).await.0, 200);

    let retry_all = rig.dlq_call("POST retryAll");
    let mut retried = 0;
    loop {
        let only_one = json!({"maxMessages": 1});
        let (status, _) = host.request(&retry_all, Some(ADMIN), only_one).await;
        if status != 200 {
            break;
        }
        retried += 1;
        assert!(retried < 40, "the limit was not found");
    }

    host.wait_until_degraded_by("broker", "the host has stopped scanning it")
        .await;
    // A leader that met the limit is also in the archive, as a second copy.
    let moved = eventually("each letter to be in one of the two queues", async || {
        let moved = rig.amqp.depth(&rig.queue).await?;
        (moved + rig.amqp.depth(&rig.dlq).await? == 60).then_some(moved)
    })
    .await;
    assert!(moved >= 5, "only {moved} were retried");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_that_is_slow_to_return_is_not_taken_for_a_discarded_one() {
    let mut rig = Rig::new(WATCH_ONLY).await;
    let proxy = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    rig.env.push(("AMQP_URL", proxy.url.clone()));
    let host = rig.start_without_worker().await;
    rig.put_dead_letters([(json!({"id": 0, "pad": "x".repeat(500_000)}), json!({}))])
        .await;

    // Each stall makes the host check whether the letter was discarded. The answer to that check
    // may arrive only after the letter has been put back again.
    let stall_repeatedly = async {
        loop {
            proxy.stall();
            sleep(Duration::from_millis(600)).await;
            proxy.set_up(true);
            sleep(Duration::from_millis(60)).await;
        }
    };
    tokio::select! {
        (status, reply) = scan(&host, &rig) => assert_eq!(status, 200, "{reply}"),
        () = stall_repeatedly => {}
    }
    proxy.set_up(true);

    assert_eq!(scan(&host, &rig).await.0, 200);
    assert_has_each_letter_once(&rig, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_refused_by_name_in_each_role_that_is_read() {
    // The last case has a long name, because the broker cuts a long refusal short.
    for (suffix, role, padding) in [
        ("", "work", 0),
        ("_failed", "dead-letter", 0),
        ("_archive", "archive", 0),
        (".retry.100ms", "wait", 0),
        ("", "work", 150),
    ] {
        let mut rig = Rig::new("").await;
        let name = rig.queue.clone() + &"x".repeat(padding);
        rig.env.push(("Q", name.clone()));
        rig.amqp
            .declare(
                &format!("{name}{suffix}"),
                json!({"x-queue-type": "stream"}),
            )
            .await;
        assert_has(
            rig.fails("topology apply"),
            &format!("{name}{suffix} is a stream, so it cannot be the {role} queue"),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_can_be_published_to_and_health_names_one_that_is_a_work_queue() {
    let rig = Rig::new("queues.s = { name = '${Q}.stream' }").await;
    for name in [&rig.out, &rig.named("stream")] {
        rig.amqp
            .declare(name, json!({"x-queue-type": "stream"}))
            .await;
    }
    let host = Host::spawn(rig.command("run")).await;
    wait_until("health to name it", async || {
        host.health()
            .await
            .to_string()
            .contains(".stream is a stream")
    })
    .await;
    assert_eq!(host.get("/ready").await.0, 503);

    host.wait_for("consuming", 1).await;
    rig.send([json!({"report": rig.out})]).await;
    host.wait_for("done", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_that_waits_for_its_queue_delays_no_other_queues() {
    let mut rig = Rig::new("queues.other = { name = '${Q}.other', consume = false }").await;
    let host = rig.start_for_commands().await;
    plant_letters(&rig, 100).await;
    rig.amqp.publish(&rig.named("other_failed"), ["{}"]).await;
    rig.ok("redrive start q --rate 1/s");
    host.wait_for("done", 1).await;

    // This is what another replica's long operation looks like. A step of the job waits 30 s for
    // the lock, and then leaves a note about "another operation".
    let replica = Amqp::acquire_lock(
        &required_env("WHARFAGE_TEST_AMQP_URL"),
        &format!("{}.lock", rig.dlq),
    )
    .await;
    let _reading = replica.hold_unacked(&rig.dlq).await;
    sleep(Duration::from_secs(3)).await;
    rig.ok("redrive start other");
    rig.amqp.take_one(&rig.named("other")).await;

    // The other queue's job has sent its letter, and the first job is still in that wait.
    let job = latest_job(&host, &rig).await;
    assert_eq!(job["state"], "running", "{job}");
    assert!(!job.to_string().contains("another operation"), "{job}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_queue_is_not_taken_for_empty_by_health_or_by_a_redrive() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    plant_letters(&rig, 100).await;
    assert_eq!(scan(&host, &rig).await.0, 200);
    rig.ok("redrive start q --rate 10/s");
    host.wait_for("done", 1).await;

    control_queue_process(&rig.dlq, "suspend").await;
    // The job's next step is due meanwhile, and meets the busy queue.
    sleep(Duration::from_secs(3)).await;
    let health = host.health().await["components"].take();
    control_queue_process(&rig.dlq, "resume").await;

    assert_eq!(
        health["dlq"]["queues"][0]["message"],
        "its depth cannot be read"
    );
    let job = eventually("the job to end", async || {
        let job = latest_job(&host, &rig).await;
        (job["state"] != "running").then_some(job)
    })
    .await;
    assert_eq!(job["succeeded"], 100, "{job}");
    assert_eq!(job["skipped"], 0, "{job}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_automatic_retry_that_fails_is_tried_again_and_its_mark_expires() {
    let rig = Rig::new(&format!(
        "dlq = {{ consumer = true, interval = '100ms' }}\n{WATCH_ONLY}\nkind = 'classic'"
    ))
    .await;
    // This work queue rejects every message, so the first automatic retry fails.
    rig.amqp
        .declare(
            &rig.queue,
            json!({"x-max-length": 0, "x-overflow": "reject-publish"}),
        )
        .await;
    let host = rig.start().await;
    let letter = || {
        (
            json!({"n": 1}),
            json!({"x-error-category": "transient", "x-first-death-time": now_ms()}),
        )
    };
    rig.put_dead_letters([letter()]).await;
    host.wait_for("cannot process the dead letters", 1).await;

    // The host declares the queue again with no limit, and the next retry succeeds.
    rig.amqp.delete(&rig.queue).await;
    rig.amqp.wait_for_depth(&rig.queue, 1).await;

    // The host marks a body that it has retried. After a day, it may retry that body again.
    let store = Database::Sqlite(rig.path("state/wharfage.db"));
    let age_marks = "UPDATE wharfage_marks SET at = at - 25 * 3600000 \
        WHERE name LIKE 'retried:%' RETURNING name";
    wait_until("the mark", async || !store.rows(age_marks).await.is_empty()).await;
    rig.put_dead_letters([letter()]).await;
    rig.amqp.wait_for_depth(&rig.queue, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_puts_no_message_back_before_it_deletes_a_queue() {
    // RabbitMQ 4.3 can hide a message that is put back. Here, a delivery limit of 0 would make such
    // a message vanish instead.
    let rig = Rig::new(WATCH_ONLY).await;
    rig.amqp
        .declare(
            &rig.dlq,
            json!({"x-queue-type": "quorum", "x-delivery-limit": 0}),
        )
        .await;
    plant_letters(&rig, 3).await;
    rig.ok("topology migrate");
    assert_has_each_letter_once(&rig, 3).await;
}
