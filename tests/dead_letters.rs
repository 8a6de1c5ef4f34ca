//! Listing a dead-letter queue, and each way of clearing it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicRejectOptions};

use crate::support::*;

const HOUR: i64 = 3_600_000;

fn letter(n: i64, category: &str, age: i64) -> (Value, Value) {
    (
        json!({"type": "TEST", "n": n}),
        json!({"x-error-category": category, "x-error-reason": format!("reason {n}"), "x-first-death-time": now_ms() - age + n, "x-retries": n % 4}),
    )
}

fn sorted(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by_key(Value::to_string);
    values
}

async fn numbers_in(rig: &Rig, queue: &str, count: u32) -> Vec<Value> {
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

/// The queue holds 60 letters, each with a number `n`.
async fn listing_changes_nothing_and_positions_mean_what_was_shown(mut rig: Rig) {
    rig.amqp.wait_for_depth(&rig.dlq, 60).await;
    let host = rig.start_without_worker().await;
    let list = async |query: &str| {
        host.api(&rig.on_dlq(&format!("GET messages?{query}")), Value::Null)
            .await
    };
    let first = list("limit=100").await;
    let ids = each(&first["messages"], "/id");
    assert_eq!(
        (&first["total"], each(&first["messages"], "/position")),
        (&json!(60), (0..60).map(Value::from).collect())
    );

    for round in 0..30 {
        if round == 15 {
            std::fs::remove_file(rig.path("state/wharfage.db")).unwrap();
        }
        let limit = 1 + round * 7 % 60;
        let page = list(&format!("limit={limit}&refresh={}", round != 15)).await;
        assert_eq!(
            (&page["total"], each(&page["messages"], "/id")),
            (&json!(60), ids[..limit].to_vec()),
            "round {round}"
        );
    }
    assert_eq!(list("limit=100").await["messages"], first["messages"]);
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(60));

    let stale = host
        .refusal(
            &rig.on_dlq("POST retryByPosition"),
            json!({"startPosition": 10, "endPosition": 19, "ids": ids[11..21]}),
        )
        .await;
    assert_has(stale, "409 positions_changed");
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    let reply = host
        .api(
            &rig.on_dlq("POST retryByPosition"),
            json!({"startPosition": 10, "endPosition": 19, "ids": ids[10..20]}),
        )
        .await;

    let mut numbers = each(&first["messages"], "/taskInfo/n");
    assert_eq!(
        (
            &reply["retriedCount"],
            numbers_in(&rig, &rig.queue, 10).await
        ),
        (&json!(10), sorted(numbers.drain(10..20).collect()))
    );
    assert_eq!(
        each(&list("limit=100").await["messages"], "/taskInfo/n"),
        numbers
    );
    assert_eq!(numbers_in(&rig, &rig.dlq, 50).await, sorted(numbers));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workers_letters_keep_their_order_through_refreshes_and_the_loss_of_the_store() {
    let rig = Rig::new("").await;
    let mut host = rig.start().await;
    rig.send((0..60).map(|n| json!({"n": n, "fail": {"reason": "invalid"}})))
        .await;
    host.wait_for("dead-lettered", 60).await;
    host.stop().await;
    listing_changes_nothing_and_positions_mean_what_was_shown(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_do_another_programs_letters_with_no_headers_and_identical_ones_among_them() {
    let rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.plant((0..60).map(|n| (json!({"n": n / 3}), json!({}))))
        .await;
    listing_changes_nothing_and_positions_mean_what_was_shown(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_do_letters_that_the_broker_put_there() {
    let rig = Rig::new("queues.q.consume = false\nroutes = []").await;
    rig.ok("topology apply");
    rig.send((0..60).map(|n| json!({"n": n}))).await;
    let rejecting = Amqp::connect(&from_script("WHARFAGE_TEST_AMQP_URL")).await;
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
    // The broker forgets the last answers of a channel that closes at once.
    rig.amqp.wait_for_depth(&rig.dlq, 60).await;
    rejecting.channel.close(200, "OK".into()).await.unwrap();
    listing_changes_nothing_and_positions_mean_what_was_shown(rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_that_took_anothers_place_while_the_host_was_down_is_the_one_listed() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    for n in [1, 2] {
        rig.plant([letter(n, "transient", 0)]).await;
        let mut host = rig.start_without_worker().await;
        let listed = host.api(&rig.on_dlq("GET messages"), Value::Null).await;
        assert_eq!(each(&listed["messages"], "/taskInfo"), [letter(n, "", 0).0]);
        host.stop().await;
        rig.amqp.take_one(&rig.dlq).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_all_ends_even_if_every_message_fails_again_and_resets_their_attempts() {
    let rig = Rig::new("queues.q.retry.max_attempts = 2").await;
    let host = rig.start().await;
    rig.send(
        (0..300)
            .map(|n| json!({"id": n, "fail": {"reason": if n == 0 { "odd" } else { "invalid" }}})),
    )
    .await;
    host.wait_for("dead-lettered", 300).await;
    let find = async || {
        host.api(&rig.on_dlq("GET messages?category=unknown"), Value::Null)
            .await["messages"][0]["headers"]
            .take()
    };
    let before = find().await;

    let reply = host.api(&rig.on_dlq("POST retryAll"), Value::Null).await;

    assert_eq!(
        (&reply["success"], &reply["retriedCount"]),
        (&json!(true), &json!(300))
    );
    host.wait_for("dead-lettered", 600).await;
    assert_eq!(
        host.api(&rig.on_dlq("GET messages"), Value::Null).await["total"],
        300
    );
    let after = find().await;
    assert_eq!(
        (
            host.runs("0").len(),
            &after["x-retries"],
            &after["x-first-death-time"]
        ),
        (4, &json!(1), &before["x-first-death-time"])
    );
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
    rig.plant(
        categories
            .iter()
            .zip(0..)
            .map(|(category, n)| letter(n, category, HOUR))
            .chain([letter(7, "transient", 3 * HOUR)]),
    )
    .await;
    let counts = |reply: Value| {
        ["dryRun", "retriedCount", "archivedCount", "keptCount"]
            .map(|name| reply[name].to_string())
            .join(" ")
    };

    let dry = host
        .api(&rig.on_dlq("POST process"), json!({"dryRun": true}))
        .await;
    assert_eq!(
        (dry["categories"]["transient"].clone(), counts(dry)),
        (json!(2), "true 2 1 5".into())
    );
    assert_eq!(
        (
            rig.amqp.depth(&rig.dlq).await,
            rig.amqp.depth(&rig.queue).await,
            rig.archive_files().len()
        ),
        (Some(8), Some(0), 0)
    );
    assert_eq!(rig.json("audit")["entries"], json!([]));
    assert_eq!(counts(rig.json("dlq process q --max 1")), "false 0 0 1");

    assert_eq!(
        counts(host.api(&rig.on_dlq("POST process"), Value::Null).await),
        "false 2 1 5"
    );
    assert_eq!(numbers_in(&rig, &rig.queue, 1).await, [0]);
    assert_eq!(
        numbers_in(&rig, &format!("{}.retry.1h", rig.queue), 1).await,
        [4]
    );
    assert_eq!(
        each(&rig.json("archive list")["files"], "/reason"),
        ["reason 1"]
    );
    assert_eq!(numbers_in(&rig, &rig.dlq, 5).await, [2, 3, 5, 6, 7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_find_retry_archive_and_purge_letters_and_each_change_is_audited() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    rig.plant((0..12).map(|n| {
        letter(
            n,
            if n < 9 { "processing" } else { "validation" },
            (12 - n) * HOUR,
        )
    }))
    .await;
    let id = |n: usize| {
        rig.json("dlq list q")["messages"][n]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    assert_eq!(
        each(
            &rig.json("dlq list q --category validation --newest --limit 2")["messages"],
            "/position"
        ),
        [11, 10]
    );
    assert_eq!(
        each(
            &rig.json("dlq list q --search REASON --since 150m")["messages"],
            "/errorMessage"
        ),
        ["reason 10", "reason 11"]
    );
    let stats = rig.json("dlq stats q");
    assert_eq!(
        (&stats["dlq"], &stats["categories"]),
        (
            &json!({"messageCount": 12, "consumerCount": 0, "queueName": rig.dlq}),
            &json!({"processing": 9, "validation": 3})
        )
    );
    assert_eq!(stats["recentFailures"][0]["taskInfo"]["n"], 11);
    assert_has(rig.ok("dlq stats"), "  12");
    assert_has(
        rig.ok(&format!("dlq show q {}", id(5))),
        "Reason\n  reason 5\n",
    );

    assert_eq!(
        rig.ok("dlq retry q --header x-retries=3 --max 2"),
        "retried 2 letters\n"
    );
    assert_eq!(
        host.api(
            &rig.on_dlq("POST retryByHeader"),
            json!({"headerName": "x-retries", "headerValue": 3})
        )
        .await["retriedCount"],
        1
    );
    assert_eq!(numbers_in(&rig, &rig.queue, 3).await, [11, 3, 7]);
    let oldest = id(0);
    rig.ok(&format!("dlq retry q {oldest} {oldest}"));
    assert_has(
        rig.fails(&format!("dlq retry q {oldest}")),
        "the queue has no letter",
    );
    rig.ok("dlq retry q --all --max 2");
    rig.ok("dlq retry q --position 1");
    assert_eq!(numbers_in(&rig, &rig.queue, 4).await, [0, 1, 2, 5]);
    rig.ok(&format!("dlq archive q {}", id(0)));
    assert_eq!(
        each(&rig.json("archive list")["files"], "/reason"),
        ["reason 4"]
    );

    assert_has(
        host.refusal(&rig.on_dlq("DELETE purge"), Value::Null).await,
        "400 not_confirmed",
    );
    assert_has(rig.fails("dlq purge q"), "nothing was purged");
    assert_eq!(rig.json("dlq purge q --yes")["purgedCount"], 4);
    assert_eq!(
        (rig.ok("dlq list q"), rig.amqp.depth(&rig.dlq).await),
        ("no dead letters\n".into(), Some(0))
    );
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
        "purge 4, archive 1, retryByPosition 1, retryAll 2, retry 0, retry 1, retryByHeader 1, retryByHeader 2"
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

    let (table, json) = (rig.ok("dlq list q"), rig.ok("dlq list q --json"));

    for words in [
        r#""taskInfo":{"n": 1e999, "id": 12345678901234567890123}"#,
        r#""bodyText":"plain \u001b[2J""#,
        r#""bodyBase64":"/wA=""#,
        r#""bodySize":100003,"bodyTruncated":true"#,
    ] {
        assert_has(&json, words);
    }
    let shown: String = table
        .lines()
        .skip(1)
        .map(|row| {
            rig.ok(&format!(
                "dlq show q {}",
                row.split_whitespace().nth(1).unwrap()
            ))
        })
        .collect();
    assert_has(&shown, "12345678901234567890123");
    assert!(
        [table, json, shown]
            .iter()
            .all(|output| !output.contains(['\u{1b}', '\u{9b}', '\0']))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_of_a_small_queue_waits_for_the_hosts_own_scan() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    rig.plant((0..500).map(|n| letter(n, "processing", HOUR)))
        .await;
    let (refresh, list) = (
        rig.on_dlq("GET messages?refresh=true"),
        rig.on_dlq("GET messages"),
    );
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
            assert_eq!(
                json!([listed["total"], listed["warning"]]),
                json!([500, null])
            );
        }
    };
    tokio::join!(scans, lists);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deep_quorum_queue_is_scanned_whole_and_two_replicas_do_not_collide() {
    let mut rig = Rig::new("").await;
    rig.ok("topology apply");
    rig.plant((0..2500).map(|n| letter(n, "processing", HOUR)))
        .await;
    let (one, other) = (
        rig.start_without_worker().await,
        rig.start_without_worker().await,
    );
    assert_eq!(
        one.api(&rig.on_dlq("GET messages?refresh=true"), Value::Null)
            .await["total"],
        2500
    );

    let call = rig.on_dlq("POST retryAll");
    let (first, second) = tokio::join!(one.api(&call, Value::Null), other.api(&call, Value::Null));

    assert_eq!(
        sorted(vec![
            first["retriedCount"].clone(),
            second["retriedCount"].clone()
        ]),
        [0, 2500]
    );
    assert_eq!(
        (
            rig.amqp.depth(&rig.queue).await,
            rig.amqp.depth(&rig.dlq).await
        ),
        (Some(2500), Some(0))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dlq_consumer_retries_each_letter_once_and_archives_what_it_should() {
    let mut rig = Rig::new("dlq.interval = '100ms'\nqueues.q.retry.max_attempts = 1").await;
    rig.env.push(("DLQ_CONSUMER_ENABLED", "true".into()));
    let host = rig.start().await;
    rig.send([json!({"id": "again", "fail": {"reason": "timeout"}})])
        .await;
    host.wait_for("dead-lettered", 2).await;

    // Each of these proves that another round has passed over the first letter.
    for archived in 1..=2 {
        rig.send([json!({"fail": {"reason": "invalid"}})]).await;
        until("the archive file", async || {
            rig.archive_files().len() == archived
        })
        .await;
    }

    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    assert_eq!(host.runs("again").len(), 2);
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
    let failed = || {
        (
            json!({"n": 1}),
            json!({"x-error-category": "transient", "x-first-death-time": now_ms()}),
        )
    };
    rig.plant([failed()]).await;
    rig.amqp.take_one(&rig.queue).await;

    rig.plant([failed()]).await;
    rig.plant([letter(2, "validation", 0)]).await;

    until("a later round", async || rig.archive_files().len() == 1).await;
    rig.amqp.wait_for_depth(&rig.dlq, 1).await;
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
}
