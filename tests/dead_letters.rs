//! Tests of listing a dead-letter queue, and of each way to clear it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicRejectOptions};

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;

/// Returns the body and headers of letter number `n`, which first failed about `age_ms` ago.
/// Letters of one age failed in the order of their numbers.
fn letter(n: i64, category: &str, age_ms: i64) -> (Value, Value) {
    (
        json!({"type": "TEST", "n": n}),
        json!({
            "x-error-category": category,
            "x-error-reason": format!("reason {n}"),
            "x-first-death-time": now_ms() - age_ms + n,
            "x-retries": n % 4,
        }),
    )
}

/// Sorts values by their JSON text, so 11 comes before 3.
fn sorted(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by_key(Value::to_string);
    values
}

/// Waits until `queue` holds exactly `count` messages, removes them, and returns the number `n` of
/// each, sorted.
async fn take_numbers(rig: &Rig, queue: &str, count: u32) -> Vec<Value> {
    rig.amqp.wait_for_depth(queue, count).await;
    sorted(
        rig.amqp
            .take(queue, count as usize)
            .await
            .iter()
            .map(|message| message.json()["n"].clone())
            .collect(),
    )
}

/// Checks that listing leaves the queue as it was, and that a retry by position takes the letters
/// that were listed there. The dead-letter queue must hold 60 letters, each with a number `n`.
async fn assert_listing_and_positions_are_stable(mut rig: Rig) {
    rig.amqp.wait_for_depth(&rig.dlq, 60).await;
    let host = rig.start_without_worker().await;
    let list = async |query: &str| {
        host.api(&rig.dlq_call(&format!("GET messages?{query}")), Value::Null)
            .await
    };
    let first = list("limit=100").await;
    let ids = pluck(&first["messages"], "/id");
    assert_eq!(first["total"], 60);
    assert_eq!(
        pluck(&first["messages"], "/position"),
        (0..60).map(Value::from).collect::<Vec<_>>()
    );

    // Every round scans the queue again. Round 15 does not ask for a scan, but its store is gone.
    for round in 0..30 {
        if round == 15 {
            std::fs::remove_file(rig.path("state/wharfage.db")).unwrap();
        }
        let limit = 1 + round * 7 % 60;
        let page = list(&format!("limit={limit}&refresh={}", round != 15)).await;
        assert_eq!(page["total"], 60, "round {round}");
        assert_eq!(
            pluck(&page["messages"], "/id"),
            &ids[..limit],
            "round {round}"
        );
    }
    assert_eq!(list("limit=100").await["messages"], first["messages"]);
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(60));

    // These ids are one place off from the positions, as if the queue had changed since the list.
    let stale = host
        .api_error(
            &rig.dlq_call("POST retryByPosition"),
            json!({"startPosition": 10, "endPosition": 19, "ids": ids[11..21]}),
        )
        .await;
    assert_has(stale, "409 positions_changed");
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    let reply = host
        .api(
            &rig.dlq_call("POST retryByPosition"),
            json!({"startPosition": 10, "endPosition": 19, "ids": ids[10..20]}),
        )
        .await;

    let mut numbers = pluck(&first["messages"], "/taskInfo/n");
    let retried_numbers = sorted(numbers.drain(10..20).collect());
    assert_eq!(reply["retriedCount"], 10);
    assert_eq!(take_numbers(&rig, &rig.queue, 10).await, retried_numbers);
    assert_eq!(
        pluck(&list("limit=100").await["messages"], "/taskInfo/n"),
        numbers
    );
    assert_eq!(take_numbers(&rig, &rig.dlq, 50).await, sorted(numbers));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workers_letters_keep_their_order_through_refreshes_and_the_loss_of_the_store() {
    let rig = Rig::new("").await;
    let mut host = rig.start().await;
    rig.send((0..60).map(|n| json!({"n": n, "fail": {"reason": "invalid"}})))
        .await;
    host.wait_for("dead-lettered", 60).await;
    host.stop().await;
    assert_listing_and_positions_are_stable(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_programs_letters_keep_their_order_with_no_headers_and_with_identical_bodies() {
    let rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.put_dead_letters((0..60).map(|n| (json!({"n": n / 3}), json!({}))))
        .await;
    assert_listing_and_positions_are_stable(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_that_the_broker_dead_lettered_keep_their_order() {
    let rig = Rig::new("queues.q.consume = false\nroutes = []").await;
    rig.ok("topology apply");
    rig.send((0..60).map(|n| json!({"n": n}))).await;
    let rejecting = Amqp::connect(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let mut consumer = rejecting
        .channel
        .basic_consume(
            rig.queue.as_str().into(),
            "".into(),
            BasicConsumeOptions::default(),
            Default::default(),
        )
        .await
        .unwrap();
    for _ in 0..60 {
        consumer
            .next()
            .await
            .unwrap()
            .unwrap()
            .reject(BasicRejectOptions { requeue: false })
            .await
            .unwrap();
    }
    // The broker forgets a channel's last rejections if the channel closes at once.
    rig.amqp.wait_for_depth(&rig.dlq, 60).await;
    rejecting.channel.close(200, "OK".into()).await.unwrap();
    assert_listing_and_positions_are_stable(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_that_took_anothers_place_while_the_host_was_down_is_the_one_listed() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    for n in [1, 2] {
        rig.put_dead_letters([letter(n, "transient", 0)]).await;
        let mut host = rig.start_without_worker().await;
        let listed = host.api(&rig.dlq_call("GET messages"), Value::Null).await;
        assert_eq!(
            pluck(&listed["messages"], "/taskInfo"),
            [letter(n, "", 0).0]
        );
        host.stop().await;
        rig.amqp.take_one(&rig.dlq).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_all_ends_even_if_every_message_fails_again_and_resets_their_attempts() {
    let rig = Rig::new("queues.q.retry.max_attempts = 2").await;
    let host = rig.start().await;
    // Only task 0 fails in the category "unknown", so only that task is retried by the worker.
    rig.send(
        (0..300)
            .map(|n| json!({"id": n, "fail": {"reason": if n == 0 { "odd" } else { "invalid" }}})),
    )
    .await;
    host.wait_for("dead-lettered", 300).await;
    let headers_of_task_0 = async || {
        host.api(&rig.dlq_call("GET messages?category=unknown"), Value::Null)
            .await["messages"][0]["headers"]
            .take()
    };
    let before = headers_of_task_0().await;

    let reply = host.api(&rig.dlq_call("POST retryAll"), Value::Null).await;

    assert_eq!(reply["success"], true);
    assert_eq!(reply["retriedCount"], 300);
    host.wait_for("dead-lettered", 600).await;
    assert_eq!(
        host.api(&rig.dlq_call("GET messages"), Value::Null).await["total"],
        300
    );
    let after = headers_of_task_0().await;
    assert_eq!(host.run_times("0").len(), 4);
    assert_eq!(after["x-retries"], 1);
    assert_eq!(after["x-first-death-time"], before["x-first-death-time"]);
    assert_ne!(after["x-wharfage-id"], before["x-wharfage-id"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_changes_nothing_and_process_follows_the_category_table() {
    let mut rig = Rig::new("queues.q.retry.delays = ['100ms', '1h']").await;
    let host = rig.start_without_worker().await;
    let categories = [
        "transient",
        "validation",
        "processing",
        "infrastructure",
        "partner_api",
        "unknown",
        "made-up",
    ];
    rig.put_dead_letters(
        categories
            .iter()
            .zip(0..)
            .map(|(category, n)| letter(n, category, HOUR_MS))
            .chain([letter(7, "transient", 3 * HOUR_MS)]),
    )
    .await;
    // This describes a reply as "DRY_RUN RETRIED ARCHIVED KEPT".
    let counts = |reply: Value| {
        ["dryRun", "retriedCount", "archivedCount", "keptCount"]
            .map(|name| reply[name].to_string())
            .join(" ")
    };

    let dry_run = host
        .api(&rig.dlq_call("POST process"), json!({"dryRun": true}))
        .await;
    assert_eq!(dry_run["categories"]["transient"], 2);
    assert_eq!(counts(dry_run), "true 2 1 5");
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(8));
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
    assert_eq!(rig.archive_files().len(), 0);
    assert_eq!(rig.json("audit")["entries"], json!([]));
    // The oldest letter is number 7, which is too old to be retried.
    assert_eq!(counts(rig.json("dlq process q --max 1")), "false 0 0 1");

    assert_eq!(
        counts(host.api(&rig.dlq_call("POST process"), Value::Null).await),
        "false 2 1 5"
    );
    assert_eq!(take_numbers(&rig, &rig.queue, 1).await, [0]);
    assert_eq!(
        take_numbers(&rig, &format!("{}.retry.1h", rig.queue), 1).await,
        [4]
    );
    assert_eq!(
        pluck(&rig.json("archive list")["files"], "/reason"),
        ["reason 1"]
    );
    assert_eq!(take_numbers(&rig, &rig.dlq, 5).await, [2, 3, 5, 6, 7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_find_retry_archive_and_purge_letters_and_each_change_is_audited() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    rig.put_dead_letters((0..12).map(|n| {
        letter(
            n,
            if n < 9 { "processing" } else { "validation" },
            (12 - n) * HOUR_MS,
        )
    }))
    .await;
    let id_at = |position: usize| {
        rig.json("dlq list q")["messages"][position]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    assert_eq!(
        pluck(
            &rig.json("dlq list q --category validation --newest --limit 2")["messages"],
            "/position"
        ),
        [11, 10]
    );
    assert_eq!(
        pluck(
            &rig.json("dlq list q --search REASON --since 150m")["messages"],
            "/errorMessage"
        ),
        ["reason 10", "reason 11"]
    );
    let stats = rig.json("dlq stats q");
    assert_eq!(
        stats["dlq"],
        json!({"messageCount": 12, "consumerCount": 0, "queueName": rig.dlq})
    );
    assert_eq!(
        stats["categories"],
        json!({"processing": 9, "validation": 3})
    );
    assert_eq!(stats["recentFailures"][0]["taskInfo"]["n"], 11);
    assert_has(rig.ok("dlq stats"), "  12");
    assert_has(
        rig.ok(&format!("dlq show q {}", id_at(5))),
        "Reason\n  reason 5\n",
    );

    // Letters 3, 7 and 11 have this header.
    assert_eq!(
        rig.ok("dlq retry q --header x-retries=3 --max 2"),
        "retried 2 letters\n"
    );
    assert_eq!(
        host.api(
            &rig.dlq_call("POST retryByHeader"),
            json!({"headerName": "x-retries", "headerValue": 3})
        )
        .await["retriedCount"],
        1
    );
    assert_eq!(take_numbers(&rig, &rig.queue, 3).await, [11, 3, 7]);
    let oldest = id_at(0);
    rig.ok(&format!("dlq retry q {oldest} {oldest}"));
    assert_has(
        rig.fails(&format!("dlq retry q {oldest}")),
        "the queue has no letter",
    );
    rig.ok("dlq retry q --all --max 2");
    rig.ok("dlq retry q --position 1");
    assert_eq!(take_numbers(&rig, &rig.queue, 4).await, [0, 1, 2, 5]);
    rig.ok(&format!("dlq archive q {}", id_at(0)));
    assert_eq!(
        pluck(&rig.json("archive list")["files"], "/reason"),
        ["reason 4"]
    );

    assert_has(
        host.api_error(&rig.dlq_call("DELETE purge"), Value::Null)
            .await,
        "400 not_confirmed",
    );
    assert_has(rig.fails("dlq purge q"), "nothing was purged");
    assert_eq!(rig.json("dlq purge q --yes")["purgedCount"], 4);
    assert_eq!(rig.ok("dlq list q"), "no dead letters\n");
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    let audit = rig.json("audit q");
    let changes: Vec<_> = audit["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| {
            format!("{} {} {}", entry["actor"], entry["action"], entry["count"]).replace('"', "")
        })
        .collect();
    assert_eq!(
        changes.join(", ").replace("ops ", ""),
        "purge 4, archive 1, retryByPosition 1, retryAll 2, retry 0, retry 1, \
         retryByHeader 1, retryByHeader 2"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_bodies_are_listed_as_they_are_and_reach_no_terminal_raw() {
    let mut rig = Rig::new("").await;
    let _host = rig.start_without_worker().await;
    let headers = |n: i64| {
        BasicProperties::default().with_headers(table(
            json!({"x-first-death-time": n, "x-error-reason": "a\u{1b}[2J\u{9b}\0b"}),
        ))
    };
    let large = format!("[{}0]", "0,".repeat(50_000));
    for (body, n) in [
        &br#"{"n": 1e999, "id": 12345678901234567890123}"#[..],
        b"plain \x1b[2J",
        b"\xff\0",
        large.as_bytes(),
    ]
    .into_iter()
    .zip(1..)
    {
        rig.amqp.publish_to("", &rig.dlq, body, headers(n)).await;
    }

    let table = rig.ok("dlq list q");
    let json = rig.ok("dlq list q --json");

    for words in [
        r#""taskInfo":{"n": 1e999, "id": 12345678901234567890123}"#,
        r#""bodyText":"plain \u001b[2J""#,
        r#""bodyBase64":"/wA=""#,
        r#""bodySize":100003,"bodyTruncated":true"#,
    ] {
        assert_has(&json, words);
    }
    let mut shown = String::new();
    for row in table.lines().skip(1) {
        let id = row.split_whitespace().nth(1).unwrap();
        shown.push_str(&rig.ok(&format!("dlq show q {id}")));
    }
    assert_has(&shown, "12345678901234567890123");
    for output in [table, json, shown] {
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\0']));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_of_a_small_queue_waits_for_the_hosts_own_scan() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    rig.put_dead_letters((0..500).map(|n| letter(n, "processing", HOUR_MS)))
        .await;
    let refresh = rig.dlq_call("GET messages?refresh=true");
    let list = rig.dlq_call("GET messages");
    let is_scanning = AtomicBool::new(true);

    let scans = async {
        for _ in 0..5 {
            host.api(&refresh, Value::Null).await;
        }
        is_scanning.store(false, Relaxed);
    };
    let lists = async {
        while is_scanning.load(Relaxed) {
            let listed = host.api(&list, Value::Null).await;
            assert_eq!(listed["total"], 500);
            assert_eq!(listed["warning"], Value::Null);
        }
    };
    tokio::join!(scans, lists);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deep_quorum_queue_is_scanned_whole_and_two_replicas_do_not_collide() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.put_dead_letters((0..2500).map(|n| letter(n, "processing", HOUR_MS)))
        .await;
    let replica_a = rig.start_without_worker().await;
    let replica_b = rig.start_without_worker().await;
    assert_eq!(
        replica_a
            .api(&rig.dlq_call("GET messages?refresh=true"), Value::Null)
            .await["total"],
        2500
    );

    let call = rig.dlq_call("POST retryAll");
    let (first, second) = tokio::join!(
        replica_a.api(&call, Value::Null),
        replica_b.api(&call, Value::Null)
    );

    assert_eq!(
        sorted(vec![
            first["retriedCount"].clone(),
            second["retriedCount"].clone()
        ]),
        [0, 2500]
    );
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(2500));
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dlq_consumer_retries_each_letter_once_and_archives_what_it_should() {
    let mut rig = Rig::new("dlq.interval = '100ms'\nqueues.q.retry.max_attempts = 1").await;
    rig.env.push(("DLQ_CONSUMER_ENABLED", "true".into()));
    let host = rig.start().await;
    rig.send([json!({"id": "again", "fail": {"reason": "timeout"}})])
        .await;
    host.wait_for("dead-lettered", 2).await;

    // Each archive file proves that another round has run, and has left the first letter alone.
    for archived in 1..=2 {
        rig.send([json!({"fail": {"reason": "invalid"}})]).await;
        wait_until("the archive file", async || {
            rig.archive_files().len() == archived
        })
        .await;
    }

    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    assert_eq!(host.run_times("again").len(), 2);
    assert_eq!(
        host.health().await["components"]["dlq"]["consumerEnabled"],
        true
    );
    assert_eq!(
        host.api("GET /api/audit", Value::Null).await["entries"][0]["actor"],
        "dlq-consumer"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dlq_consumer_does_not_loop_with_a_program_that_drops_its_header() {
    let rig = Rig::new(
        "dlq = { consumer = true, interval = '100ms' }\nqueues.q.consume = false\nroutes = []",
    )
    .await;
    let _host = rig.start().await;
    let failed_letter = || {
        (
            json!({"n": 1}),
            json!({"x-error-category": "transient", "x-first-death-time": now_ms()}),
        )
    };
    rig.put_dead_letters([failed_letter()]).await;
    rig.amqp.take_one(&rig.queue).await;

    // The test acts as a program that fails the retried task again, and drops the header that marks
    // it as retried. The archive file of the second letter shows that a later round has run.
    rig.put_dead_letters([failed_letter()]).await;
    rig.put_dead_letters([letter(2, "validation", 0)]).await;

    wait_until("a later round", async || rig.archive_files().len() == 1).await;
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
}
