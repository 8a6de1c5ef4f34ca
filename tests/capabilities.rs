//! Tests of the `context`, `files` and `outbox` capabilities. What is granted works, and nothing
//! else does.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_sees_its_task_and_the_routes_settings_over_the_plugins() {
    let overlay = "
        routes = [
          { queue = 'q', task_type = 'TEST', handler = 'test' },
          { queue = 'q', task_type = 'US', handler = 'test', settings.region = 'us' },
        ]
        plugins.test.settings.region = 'eu'
    ";
    let rig = Rig::new(overlay).await;
    let _host = rig.start().await;
    for (task_type, region) in [("TEST", "eu"), ("US", "us")] {
        let body = json!({"type": task_type, "id": 7, "partner": "ACME", "report": rig.out});
        let properties = BasicProperties::default()
            .with_reply_to("me".into())
            .with_headers(table(json!({"list": [1, "a"]})));
        rig.amqp
            .publish_to("", &rig.queue, body.to_string().as_bytes(), properties)
            .await;

        let sent = rig.amqp.take_one(&rig.out).await;

        let report = sent.json();
        assert_eq!(report["id"], "7");
        assert_eq!(report["type"], task_type);
        assert_eq!(report["partner"], "ACME");
        assert_eq!(report["region"], region);
        assert_eq!(report["properties"]["reply-to"], "me");
        assert_eq!(report["headers"], json!({"list": "[1,\"a\"]"}));
        assert_eq!(sent.properties.message_id(), &Some("ACME:7:1".into()));
        assert_eq!(sent.properties.delivery_mode(), &Some(2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_and_reasons_are_capped_and_hold_no_secret() {
    let rig = Rig::new("plugins.test.secrets.secret = 'hunter2'\nlimits.log = '2KiB'").await;
    let host = rig.start().await;
    let task = json!({
        "log": ["key {secret}\n\u{1b}[2J", 10_000],
        "fail": {"reason": "żółw {secret} ", "repeat": 100_000, "category": "validation"},
    });
    rig.send([task]).await;

    let reason = rig.amqp.take_one(&rig.dlq).await.reason();
    host.wait_for("dead-lettered", 1).await;

    assert!(reason.starts_with("żółw [redacted] żółw"), "{reason}");
    assert!((4090..=4096).contains(&reason.len()), "{}", reason.len());
    assert!((10..32).contains(&host.events("key [redacted]").len()));
    assert_eq!(
        host.events("(the rest of this run's log is dropped").len(),
        1
    );
    assert!(!host.log().contains("hunter2"));
    assert!(!host.log().contains('\u{1b}'));
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_read_inside_the_mount_and_nowhere_else() {
    let rig = Rig::new(
        "plugins.test.allow.files.own = 'partners/{partner}'\nqueues.q.retry.max_attempts = 1",
    )
    .await;
    for name in ["files/deep/a", "outside", "partners/A/a", "partners/B/a"] {
        rig.write(name, name);
    }
    for (link, target) in [
        ("files/in", "deep/a".into()),
        ("files/up", "../outside".into()),
        ("files/absolute", rig.path("outside")),
    ] {
        std::os::unix::fs::symlink::<std::path::PathBuf, _>(target, rig.path(link)).unwrap();
    }
    let _host = rig.start().await;

    for (partner, mount, path, contents) in [
        ("A", "files", "in", "files/deep/a"),
        ("B", "own", "a", "partners/B/a"),
    ] {
        rig.send([json!({"partner": partner, "read": [mount, path], "report": rig.out})])
            .await;
        assert_eq!(rig.amqp.take_one(&rig.out).await.json()["read"], contents);
    }
    // Each of these reads must fail with the given category and code, and words in its reason.
    for (partner, mount, path, kind, words) in [
        (
            "A",
            "files",
            "../outside",
            "validation invalid",
            "leads outside the mount",
        ),
        (
            "A",
            "files",
            rig.path("outside").to_str().unwrap(),
            "validation invalid",
            "leads outside the mount",
        ),
        (
            "A",
            "files",
            "up",
            "validation invalid",
            "leads outside the mount",
        ),
        (
            "A",
            "files",
            "absolute",
            "validation invalid",
            "leads outside the mount",
        ),
        (
            "A",
            "own",
            "../B/a",
            "validation invalid",
            "leads outside the mount",
        ),
        (
            "A/../B",
            "own",
            "a",
            "validation invalid",
            "cannot name a folder",
        ),
        (
            "..",
            "own",
            "outside",
            "validation invalid",
            "cannot name a folder",
        ),
        (
            "",
            "own",
            "A/a",
            "validation invalid",
            "this task has no partner",
        ),
        ("A", "files", "deep", "validation invalid", "is not a file"),
        (
            "A",
            "files",
            "later",
            "transient not_found",
            "\"later\" in the mount \"files\" does not exist",
        ),
        (
            "A",
            "other",
            "a",
            "processing denied",
            "grant it in plugins.test.allow.files",
        ),
    ] {
        rig.send([json!({"partner": partner, "read": [mount, path]})])
            .await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(letter.category_and_code(), kind, "{path}");
        assert_has(letter.reason(), words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_outbox_takes_only_granted_targets_and_ordinary_headers_within_its_limit() {
    let rig = Rig::new("limits.outbox = '1MiB'").await;
    let _host = rig.start().await;
    for (publish, kind, words) in [
        (
            json!({"to": rig.dlq}),
            "processing denied",
            "grant it in plugins.test.allow.publish",
        ),
        (
            json!({"exchange": "amq.topic", "to": rig.out}),
            "processing denied",
            "exchange \"amq.topic\"",
        ),
        (
            json!({"to": rig.out, "headers": [["BCC", "x"]]}),
            "validation invalid",
            "belongs to the host or the broker",
        ),
        (
            json!({"to": rig.out, "headers": [["x-wharfage-hops", "0"]]}),
            "validation invalid",
            "belongs to the host or the broker",
        ),
        (
            json!({"to": rig.out, "headers": [["n".repeat(256), ""]]}),
            "validation invalid",
            "AMQP allows 255",
        ),
        (
            json!({"to": rig.out, "zeros": 1 << 20}),
            "processing over_limit",
            "more than 1 MiB (limits.outbox)",
        ),
    ] {
        rig.send([json!({"report": rig.out, "publish": [publish]})])
            .await;
        let letter = rig.amqp.take_one(&rig.dlq).await;
        assert_eq!(letter.category_and_code(), kind);
        assert_has(letter.reason(), words);
    }
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_that_feeds_its_own_queue_is_stopped() {
    let rig =
        Rig::new("limits.hops = 5\nplugins.test.allow.publish = [{ routing_key = '${Q}' }]").await;
    let host = rig.start().await;
    rig.send([json!({"publish": [{"to": rig.queue}]})]).await;

    assert_has(rig.amqp.take_one(&rig.dlq).await.reason(), "limits.hops");
    assert_eq!(host.events("run ").len(), 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn among_pipelined_publishes_exactly_the_undeliverable_ones_fail() {
    let overlay = "
        queues.q.retry.max_attempts = 1
        plugins.test.allow.publish = [
          { routing_key = '${Q}.out' },
          { routing_key = '${Q}.no*' },
          { exchange = '${Q}.gone', routing_key = '*' },
        ]
    ";
    let rig = Rig::new(overlay).await;
    let mut host = rig.start().await;
    // In every hundred tasks, one publishes to a missing queue and one to a missing exchange.
    let publish = |n: u32| match n % 100 {
        7 => json!({"to": format!("{}.nowhere", rig.queue)}),
        8 => json!({"exchange": format!("{}.gone", rig.queue), "to": "key"}),
        _ => json!({"to": rig.out}),
    };
    rig.send((0..1000).map(|n| json!({"id": n, "publish": [publish(n)]})))
        .await;

    let letters = rig.amqp.take(&rig.dlq, 20).await;
    host.wait_for("done", 980).await;
    host.stop().await;

    for letter in letters {
        assert_eq!(letter.category_and_code(), "infrastructure host.outbox");
        let id = letter.json()["id"].as_u64().unwrap();
        match id % 100 {
            7 => assert_has(letter.reason(), "no queue takes it"),
            8 => assert_has(letter.reason(), "no exchange"),
            _ => panic!("task {id} should have been delivered"),
        }
    }
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(980));
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
}
