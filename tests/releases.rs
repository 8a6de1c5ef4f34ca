//! Tests of releasing a plugin: uploads, trials, canaries and rollbacks.

use crate::support::*;

/// Uploads this version of the test plugin, and returns its digest.
fn push(rig: &Rig, version: usize) -> String {
    rig.write("upload.wasm", test_plugin(version));
    rig.json("plugin push test upload.wasm")["version"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Sends a task, and returns the version of the test plugin that handled it.
async fn version_in_service(rig: &Rig) -> usize {
    rig.send([json!({"report": rig.out})]).await;
    let report = rig.amqp.take_one(&rig.out).await.json();
    let version = report["version"].as_str().unwrap();
    version.strip_prefix("version:").unwrap().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_replica_serves_what_was_activated_last_whether_file_or_upload() {
    let mut rig = Rig::new(&format!(
        "store.url = '{}'\nplugins.test.path = 'test.wasm'",
        new_postgres_store().await
    ))
    .await;
    rig.write("test.wasm", test_plugin(0));
    let mut other = rig.start().await;
    let mut first = rig.start_for_commands().await;
    let one = push(&rig, 1);
    let two = push(&rig, 2);
    assert_eq!(version_in_service(&rig).await, 0);

    // A promotion on one replica reaches the other.
    rig.ok(&format!("plugin promote test {}", &one[..8]));
    first.stop().await;
    assert_eq!(other.wait_for("released", 1).await[0]["version"], one);
    assert_eq!(version_in_service(&rig).await, 1);
    other.stop().await;

    // An upload stays active through a restart, and through a reload that leaves the file alone.
    let restarted = rig.start_for_commands().await;
    assert_eq!(version_in_service(&rig).await, 1);
    rig.ok("plugin promote test");
    assert_eq!(version_in_service(&rig).await, 2);
    assert_has(rig.fails("plugin promote test v3"), "no version \"v3\"");
    for number in [1, 2] {
        rig.ok(&format!("plugin promote test v{number}"));
        assert_eq!(version_in_service(&rig).await, number);
    }
    rig.configure_over(&[
        &std::fs::read_to_string(rig.path("wharfage.toml")).unwrap(),
        "plugins.test.concurrency = 3",
    ]);
    restarted.wait_for("reloaded", 1).await;
    assert_eq!(version_in_service(&rig).await, 2);

    // A changed file replaces the upload.
    rig.write("test.wasm", test_plugin(3));
    restarted.wait_for("reloaded", 2).await;
    assert_eq!(version_in_service(&rig).await, 3);
    let versions = rig.json("plugin versions test")["versions"].take();
    assert_eq!(
        pluck(&versions, "/version"),
        ["file", two.as_str(), one.as_str()]
    );
    assert_eq!(
        json!(pluck(&versions, "/role")),
        json!(["active", "previous", null])
    );
    assert_has(rig.ok("plugin rollback test"), "file was rolled back to");
    assert_eq!(version_in_service(&rig).await, 2);
    let audit = restarted.api("GET /api/audit", Value::Null).await;
    assert_eq!(
        pluck(&audit["entries"], "/action")[..2],
        ["rollback", "activateFile"]
    );
    assert_has(rig.fails("plugin rollback test"), "no earlier version");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owners_upload_lapses_when_the_plugin_is_no_longer_its_own() {
    let mut rig = Rig::new("plugins.test.owner = 'ACME'").await;
    let mut host = rig.start_for_commands().await;
    let digest = push(&rig, 1);
    rig.ok("plugin promote test");

    // The base configuration gives the plugin no owner.
    rig.configure("");

    host.wait_for("reloaded", 1).await;
    assert_eq!(version_in_service(&rig).await, 0);
    host.stop().await;
    let _restarted = rig.start_for_commands().await;
    assert_eq!(version_in_service(&rig).await, 0);
    assert_has(rig.fails("plugin rollback test"), "no earlier version");
    assert_has(
        rig.fails(&format!("plugin promote test {digest}")),
        "has no version",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_has_only_the_configured_grants_and_a_bad_or_forbidden_one_is_refused() {
    let mut rig = Rig::new("").await;
    let inspect = format!(
        "plugin inspect {}/test_plugin.wasm",
        plugin_folder().display()
    );
    let digest = rig.json(&inspect)["sha256"].take();
    rig.configure(&format!(
        "plugins.pinned = {{ path = '${{PLUGIN_DIR}}/test_plugin.wasm', sha256 = {digest} }}
         limits.plugin_file = '8MiB'"
    ));
    let _host = rig.start_for_commands().await;
    assert_has(rig.fails("plugin promote test"), "no upload");
    push(&rig, 1);
    assert_has(
        rig.ok("plugin push test upload.wasm"),
        "refused if it calls them: http, kv, sql, reply, mail",
    );
    assert_has(
        rig.fails("plugin push pinned upload.wasm"),
        "plugins.pinned.sha256",
    );
    assert_has(
        rig.fails("plugin push missing upload.wasm"),
        "which has pinned, test",
    );
    assert_has(rig.fails("plugin promote test fff0"), "no version \"fff0\"");
    assert_has(
        rig.fails("plugin promote test --canary 100%"),
        "from 1% to 99%",
    );
    let classifier = std::fs::read(plugin_folder().join("partner_errors.wasm")).unwrap();
    for (bytes, words) in [
        (b"text".to_vec(), "not WebAssembly"),
        (test_plugin(2)[..5000].to_vec(), "cut short"),
        (classifier, "a route needs a handler"),
        (vec![0; (8 << 20) + 1], "limits.plugin_file"),
    ] {
        rig.write("bad.wasm", bytes);
        assert_has(rig.fails("plugin push test bad.wasm"), words);
    }

    rig.ok("plugin promote test");

    assert_eq!(version_in_service(&rig).await, 1);
    rig.assert_calls_fail(&[(json!({"get": "key"}), "plugins.test.allow.kv")])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn compiling_an_upload_ends_at_its_limits() {
    for (limit, value) in [("compile_time", "1ms"), ("compile_memory", "1MiB")] {
        let mut rig = Rig::new(&format!("limits.{limit} = '{value}'\ncache.path = 'cache'")).await;
        let _host = rig.start_for_commands().await;
        rig.write("upload.wasm", test_plugin(1));
        assert_has(
            rig.fails("plugin push test upload.wasm"),
            &format!("limits.{limit}"),
        );
        assert_eq!(version_in_service(&rig).await, 0);
    }
}

on_both_engines!(a_trial_reports_what_would_succeed_and_changes_no_queue_table_or_key);
async fn a_trial_reports_what_would_succeed_and_changes_no_queue_table_or_key(engine: Engine) {
    let mut rig = Rig::new("").await;
    let web = MockHttpServer::start().await;
    let database = Database::new(engine, &rig).await;
    rig.write("migrations/1.sql", "CREATE TABLE t (n BIGINT)");
    rig.configure(&format!(
        "databases.d = {{ url = '{}', migrations = 'migrations' }}
         plugins.test = {{ owner = 'ACME', allow = {{ kv = true, sql = ['d'], http = ['{}'] }} }}
         routes = [{{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }}]",
        database.url(),
        web.url
    ));
    let host = rig.start_for_commands().await;
    let effects = json!([
        {"set": ["set", "1", null]},
        {"swap": ["swap", null, "1"]},
        {"execute": ["d", "INSERT INTO t VALUES (1)", []]},
        {"http": {"url": format!("{}/read", web.url)}},
    ]);
    // A trial does not send a POST, so a letter that needs one is inconclusive.
    let post = json!([{"try": {"http": {"url": web.url, "method": "POST"}}}]);
    let always_fails = json!({"reason": "row 7 is invalid"});
    let fixed_by_upload = json!({"reason": "invalid", "versions": [0]});
    let mut letters = Vec::new();
    for (count, partner, calls, fail) in [
        (6, "ACME", &effects, &fixed_by_upload),
        (3, "ACME", &effects, &always_fails),
        (1, "ACME", &post, &fixed_by_upload),
        (2, "OTHER", &effects, &fixed_by_upload),
    ] {
        for _ in 0..count {
            let id = letters.len();
            let body = json!({
                "type": "TEST",
                "id": id,
                "partner": partner,
                "calls": calls,
                "report": rig.out,
                "fail": fail,
            });
            letters.push((body, json!({})));
        }
    }
    rig.put_dead_letters(letters).await;
    let before = rig.json("dlq list q")["messages"].take();
    push(&rig, 1);

    let trial = rig.json("plugin trial test");

    assert_eq!(trial["message"], "6 of 10 would succeed; 1 inconclusive");
    assert_eq!(pluck(&trial["groups"], "/count"), [3, 1]);
    assert_eq!(
        pluck(&trial["groups"], "/category"),
        [json!("validation"), Value::Null]
    );
    assert_eq!(trial["groups"][0]["pattern"], "row # is invalid");
    assert_eq!(web.calls(), ["GET /read"; 9]);
    assert_has(
        rig.ok("plugin trial test file --search INSERT"),
        "0 of 9 would succeed",
    );
    assert_has(
        rig.fails("plugin trial test --partner OTHER"),
        "only on the letters of its owner",
    );
    // The trials have changed nothing.
    assert_eq!(rig.json("dlq list q --refresh")["messages"], before);
    assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(0));
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(12));
    assert_eq!(database.rows("SELECT COUNT(*) FROM t").await, ["0"]);
    let store = Database::Sqlite(rig.path("state/wharfage.db"));
    assert_eq!(
        store.rows("SELECT COUNT(*) FROM wharfage_keys").await,
        ["0"]
    );
    assert_eq!(
        store.rows("SELECT COUNT(*) FROM wharfage_trackers").await,
        ["0"]
    );
    assert!(host.events("run ").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_canary_that_always_fails_is_rolled_back_and_leaves_no_dead_letter() {
    let mut rig = Rig::new(
        "queues.q.retry.max_attempts = 1
         routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/id'] }]",
    )
    .await;
    let host = rig.start_for_commands().await;
    push(&rig, 1);
    assert_has(
        rig.ok("plugin promote test --canary 10%"),
        "is a canary at 10%",
    );

    let fail = json!({"reason": "invalid", "versions": [1]});
    rig.send((0..200).map(|id| json!({"id": id, "report": rig.out, "fail": fail})))
        .await;

    // The active version ran each task that the canary failed, at no cost of an attempt.
    for message in rig.amqp.take(&rig.out, 200).await {
        let report = message.json();
        assert_eq!(report["version"], "version:0000");
        assert_eq!(report["attempt"], 1);
    }
    host.wait_for("rolled back", 1).await;
    let plugin = rig.json("plugin versions test");
    assert_has(plugin["message"].to_string(), "was rolled back: it failed");
    assert_eq!(plugin["active"], "file");
    assert_eq!(plugin["canary"], Value::Null);
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
    assert!((5..=40).contains(&host.events("the canary failed").len()));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_host_has_ended_a_canary_only_a_named_version_is_promoted_or_rolled_back() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let good = push(&rig, 1);
    rig.ok("plugin promote test");
    let bad = push(&rig, 2);
    rig.ok("plugin promote test --canary 50%");
    assert_has(
        rig.fails(&format!("plugin rollback test {good}")),
        &format!("would now end {}", &bad[..12]),
    );
    rig.send((0..40).map(|_| json!({"fail": {"reason": "invalid", "versions": [2]}})))
        .await;
    host.wait_for("rolled back", 1).await;

    assert_has(
        rig.fails("plugin rollback test"),
        &format!("To roll back {} too, name it", &good[..12]),
    );
    assert_has(
        rig.fails(&format!("plugin rollback test {bad}")),
        &format!("would now end {}", &good[..12]),
    );
    assert_has(
        rig.fails("plugin promote test"),
        &format!("To promote {} all the same, name it", &bad[..12]),
    );
    assert_eq!(version_in_service(&rig).await, 1);

    rig.ok(&format!("plugin rollback test {}", &good[..8]));
    assert_eq!(version_in_service(&rig).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_canarys_rollback_a_bare_promote_takes_only_what_was_uploaded_since() {
    let mut rig = Rig::new("").await;
    let _host = rig.start_for_commands().await;
    let canary = push(&rig, 1);
    let untried = push(&rig, 2);
    rig.ok(&format!("plugin promote test {canary} --canary 50%"));
    rig.ok("plugin rollback test");

    let ended = format!("the canary {} was rolled back", &canary[..12]);
    assert_has(
        rig.fails(&format!("plugin rollback test {canary}")),
        &format!("{ended}, and there is no earlier"),
    );
    assert_has(
        rig.fails("plugin promote test"),
        &format!("{ended}. To promote {} all the same", &untried[..12]),
    );
    assert_eq!(version_in_service(&rig).await, 0);

    push(&rig, 3);
    rig.ok("plugin promote test");
    assert_eq!(version_in_service(&rig).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_canary_that_fails_only_what_the_active_version_does_stays() {
    let mut rig = Rig::new("").await;
    let host = rig.start_for_commands().await;
    let canary = push(&rig, 1);
    rig.ok("plugin promote test --canary 50%");

    // Both versions fail once first, so the canary is never compared with no runs at all.
    let failing = |count| (0..count).map(|_| json!({"fail": {"reason": "invalid"}}));
    rig.send(failing(2)).await;
    host.wait_for("dead-lettered", 2).await;
    rig.send(failing(38)).await;
    host.wait_for("dead-lettered", 40).await;

    wait_until("every run to be counted", async || {
        let plugin = host.api("GET /api/plugins/test", Value::Null).await;
        plugin["canary"]["runs"] == 20 && plugin["canary"]["active"]["runs"] == 20
    })
    .await;
    assert_has(rig.ok("plugin versions"), "it has failed 20 of 20 runs");
    let logs = rig.ok("logs --limit 100");
    assert_eq!(logs.matches("the canary failed: invalid").count(), 20);
    assert_eq!(logs.matches("run 1").count(), 60);
    assert_has(
        rig.ok("plugin rollback test"),
        &format!("the canary {} was rolled back", &canary[..12]),
    );
}
