//! Tests that an action touches exactly what its user was shown, or nothing.

use crate::support::*;

/// Sends `count` tasks that fail, and returns when the host has made `total` dead letters.
async fn fail(rig: &Rig, host: &Host, count: usize, reason: &str, total: usize) {
    let task = json!({"partner": "ACME", "fail": {"reason": reason, "unless": "mended"}});
    rig.send(vec![task; count]).await;
    host.wait_for("dead-lettered", total).await;
}

async fn preview(rig: &Rig, host: &Host, query: &str) -> Value {
    host.api(&rig.dlq_call(&format!("GET preview?{query}")), Value::Null)
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_that_arrive_after_a_preview_are_left_alone_by_every_action() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let mut dead = 0;
    let mut left = 0;
    for (call, mut body, count) in [
        ("DELETE purge", json!({"confirm": true}), "purgedCount"),
        ("POST archiveAll", json!({"filter": {}}), "archivedCount"),
        ("POST process", json!({}), "archivedCount"),
        ("POST retryAll", json!({}), "retriedCount"),
        ("POST redrives", json!({"maxFailurePercent": 100}), "total"),
    ] {
        dead += 2;
        fail(&rig, &host, 2, "invalid", dead).await;
        let shown = match call {
            "POST process" => host.api(&rig.dlq_call(call), json!({"dryRun": true})).await,
            _ => preview(&rig, &host, "since=1h").await,
        };
        body["preview"] = shown["preview"].clone();
        dead += 3;
        fail(&rig, &host, 3, "invalid", dead).await;

        let done = host.api(&rig.dlq_call(call), body).await;

        let touched = left + 2;
        assert_eq!(done[count], touched, "{call}: {done}");
        left = 3;
        if matches!(call, "POST retryAll" | "POST redrives") {
            dead += touched;
            left += touched;
            host.wait_for("dead-lettered", dead).await;
        }
        rig.amqp.wait_for_depth(&rig.dlq, left as u32).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_is_refused_once_the_previewed_letters_have_changed() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    fail(&rig, &host, 3, "invalid", 3).await;
    let shown = preview(&rig, &host, "").await;
    assert_eq!(shown["count"], 3);
    let plan = host
        .api(&rig.dlq_call("POST process"), json!({"dryRun": true}))
        .await;
    let one = json!({"filter": {}, "maxMessages": 1});
    host.api(&rig.dlq_call("POST archiveAll"), one).await;

    for (call, body) in [
        (
            "DELETE purge",
            json!({"confirm": true, "preview": shown["preview"]}),
        ),
        (
            "POST archiveAll",
            json!({"filter": {}, "preview": shown["preview"]}),
        ),
        ("POST retryAll", json!({"preview": shown["preview"]})),
        ("POST redrives", json!({"preview": shown["preview"]})),
        ("POST process", json!({"preview": plan["preview"]})),
    ] {
        assert_has(
            host.api_error(&rig.dlq_call(call), body).await,
            "409 letters_changed",
        );
    }
    let garbled = json!({"confirm": true, "preview": ""});
    assert_has(
        host.api_error(&rig.dlq_call("DELETE purge"), garbled).await,
        "`preview` is wrong",
    );
    rig.amqp.wait_for_depth(&rig.dlq, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_previewed_purge_is_in_the_history_of_only_the_tasks_that_it_deleted() {
    let rig = Rig::new("").await;
    let host = rig.start().await;
    let task = |id| json!({"id": id, "fail": {"reason": "invalid"}});
    rig.send([task("early")]).await;
    host.wait_for("dead-lettered", 1).await;
    let shown = preview(&rig, &host, "").await;
    rig.send([task("late")]).await;
    host.wait_for("dead-lettered", 2).await;

    let body = json!({"confirm": true, "preview": shown["preview"]});
    host.api(&rig.dlq_call("DELETE purge"), body).await;

    for (id, is_purged) in [("early", true), ("late", false)] {
        let call = format!("GET /api/queues/{}/tasks/{id}", rig.queue);
        let task = host.api(&call, Value::Null).await;
        assert_eq!(task["letterId"].is_null(), is_purged, "{task}");
    }
}

on_both_engines!(a_release_is_named_and_is_changed_only_at_the_revision_that_was_shown);

async fn a_release_is_named_and_is_changed_only_at_the_revision_that_was_shown(engine: Engine) {
    let mut rig = Rig::new(
        "store.url = '${STORE}'
        [plugins.test]
        owner = 'ACME'
        settings.region = 'north'
        secrets.token = 'hunter2-hunter2'
        allow.http = ['https://hooks.example.com/T0/private-path', 'http://*.example.com:*']",
    )
    .await;
    let store = Database::new(engine, &rig).await;
    rig.env.push(("STORE", store.url()));
    let host = rig.start_for_commands().await;
    rig.write("one.wasm", test_plugin(1));
    assert_has(
        rig.ok("plugin push test one.wasm --label 1.4.0"),
        "as v1 (1.4.0)",
    );
    let promote = "POST /api/plugins/test/promote";
    let shown = host.api(promote, json!({"canaryPercent": 10})).await;
    assert_eq!(shown["rollbackTo"], "file");
    rig.ok("plugin rollback test");

    let stale = json!({"version": shown["canary"]["version"], "revision": shown["revision"]});
    for call in [promote, "POST /api/plugins/test/rollback"] {
        let refusal = host.api_error(call, stale.clone()).await;
        assert_has(&refusal, "409 release_conflict");
        assert_has(
            refusal,
            "v1 (1.4.0) was rolled back, and the configured file serves",
        );
    }

    let revision = shown["revision"].as_i64().unwrap() + 1;
    host.api(
        promote,
        json!({"version": stale["version"], "revision": revision}),
    )
    .await;
    rig.send(vec![
        json!({"partner": "ACME", "fail": {"reason": "invalid"}});
        5
    ])
    .await;
    host.wait_for("dead-lettered", 5).await;
    let overview = host.api("GET /api/overview", Value::Null).await;
    assert_eq!(
        overview["problems"][0]["cause"],
        "v1 (1.4.0) has failed 5 of its latest 5 runs"
    );
    let (_, text) = host
        .request("GET /api/plugins/test", Some(ACME), Value::Null)
        .await;
    let plugin: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        pluck(&plugin["releases"], "/action"),
        ["promote", "rollback", "canary"]
    );
    assert_eq!(plugin["releases"][0]["by"], "ops");
    assert_eq!(pluck(&plugin["versions"], "/failing"), [false, true]);
    assert_eq!(
        plugin["versions"][1]["recent"],
        json!({"runs": 5, "failures": 5})
    );
    assert_eq!(
        [&plugin["settingNames"][0], &plugin["secretNames"][0]],
        ["region", "token"]
    );
    let hosts = json!([
        "https://hooks.example.com (some paths only)",
        "http://*.example.com:*"
    ]);
    assert_eq!(
        plugin["grants"][0],
        json!({"capability": "http", "allows": hosts})
    );
    for hidden in ["north", "hunter2", "private-path"] {
        assert!(!text.contains(hidden), "{text}");
    }
    let audit = host
        .api("GET /api/audit?partner=ACME&limit=1", Value::Null)
        .await;
    assert_eq!(
        audit["entries"][0]["summary"],
        "plugin test: v1 (1.4.0) was promoted"
    );
}
