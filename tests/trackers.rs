//! Tests of tracked routes, which handle each key only once.

use std::time::Duration;

use crate::support::*;

/// TEST tasks are tracked by their `key`, and FREE tasks are not tracked.
const ROUTES: &str = "
    routes = [
        { queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/key'] },
        { queue = 'q', task_type = 'FREE', handler = 'test' },
    ]
";

/// Waits until a tracker matches `query`, and returns the first that does.
async fn wait_for_tracker(host: &Host, query: &str) -> Value {
    let call = format!("GET /api/trackers?{query}");
    eventually(&format!("a tracker with {query}"), async || {
        let reply = host.api(&call, Value::Null).await;
        reply["trackers"].get(0).cloned()
    })
    .await
}

/// Checks that a second copy of a task does not run, whether it arrives while the first copy is
/// running or afterwards.
async fn two_copies_run_once(store: &str) {
    let rig = Rig::new(&format!(
        "{ROUTES}store.url = '{store}'\nqueues.q.labels.x-log = '/key'"
    ))
    .await;
    let host = rig.start().await;
    assert_eq!(
        host.api(&rig.dlq_call("GET stats"), Value::Null).await["trackers"]["downloaded"],
        0
    );
    // The task keeps running until the file `go` exists.
    let task = |partner| {
        json!({
            "key": 7,
            "partner": partner,
            "stage": "downloaded",
            "annotate": ["job", "J1"],
            "wait_for": "go",
            "report": rig.out,
        })
    };
    rig.send([task("A"), task("A")]).await;

    assert_eq!(
        host.wait_for("held", 2).await[0]["why"],
        "another copy of it is running"
    );
    wait_for_tracker(&host, "status=downloaded").await;
    let counts = host.api(&rig.dlq_call("GET stats"), Value::Null).await["trackers"].take();
    assert_eq!(
        counts,
        json!({"downloaded": 1, "processing": 0, "processed": 0, "failed": 0, "archived": 0})
    );
    rig.write("files/go", "");
    host.wait_for("duplicate", 1).await;
    // A later copy is a duplicate too, but the same key from another partner is not.
    rig.send([task("A"), task("B")]).await;
    host.wait_for("duplicate", 2).await;
    host.wait_for("done", 2).await;

    assert_eq!(host.events("run ").len(), 2);
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(2));
    let tracker = wait_for_tracker(&host, "key=7&partner=A").await;
    assert_eq!(tracker["status"], "processed");
    assert_eq!(tracker["stage"], "downloaded");
    assert_eq!(tracker["attempts"], 1);
    assert_eq!(tracker["labels"], json!({"x-log": "7"}));
    assert_eq!(tracker["annotations"], json!({"job": "J1"}));
    assert_eq!(tracker["stuck"], false);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_copies_at_once_or_in_turn_run_once_on_sqlite() {
    two_copies_run_once("sqlite:store.db").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_copies_at_once_or_in_turn_run_once_on_postgres() {
    two_copies_run_once(&new_postgres_store().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_cut_off_by_a_kill_shows_as_stuck_and_runs_again() {
    let mut rig = Rig::new(&format!(
        "{ROUTES}plugins.test.timeout = '5s'\nqueues.q.retry.max_attempts = 50"
    ))
    .await;
    let mut host = rig.start().await;
    rig.send([json!({"key": 1, "wait_for": "go", "report": rig.out})])
        .await;
    host.wait_for("run ", 1).await;

    host.kill();
    rig.write("files/go", "");
    // A host with no worker shows the tracker, and does not run the task again.
    let observer = rig.start_without_worker().await;
    let stuck = wait_for_tracker(&observer, "status=stuck").await;
    assert_eq!(stuck["status"], "processing");
    drop(observer);
    let host = rig.start().await;

    rig.amqp.take_one(&rig.out).await;
    let processed = wait_for_tracker(&host, "status=processed").await;
    assert!(processed["attempts"].as_u64() >= Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_follows_its_letter_and_only_success_blocks_another_run() {
    let mut rig = Rig::new(ROUTES).await;
    let host = rig.start_for_commands().await;
    // A stage with the name of a status must not make the task count as processed.
    rig.send([json!({"key": "k", "stage": "processed", "fail": {"reason": "odd"}})])
        .await;
    let failed = wait_for_tracker(&host, "status=failed").await;
    assert_eq!(failed["attempts"], 3);
    assert_eq!(failed["lastError"], "odd");
    let letter_id = rig.json("dlq list q")["messages"][0]["id"].take();
    rig.ok(&format!("dlq archive q {}", letter_id.as_str().unwrap()));
    wait_for_tracker(&host, "status=archived").await;

    rig.send([json!({"key": "k"})]).await;
    host.wait_for("done", 1).await;
    assert_has(rig.ok("trackers list q --key k"), "processed");
    rig.ok(&format!(
        "trackers reset {}",
        failed["id"].as_str().unwrap()
    ));
    rig.send([json!({"key": "k"}), json!({})]).await;
    host.wait_for("done", 2).await;

    let keyless = rig.amqp.take_one(&rig.dlq).await;
    assert_eq!(keyless.category_and_code(), "validation host.bad_key");
    assert_eq!(
        keyless.reason(),
        "the route is tracked by /key, which is missing"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_store_is_down_untracked_routes_go_on_and_tracked_ones_spend_no_attempt() {
    let proxy = Proxy::to(&new_postgres_store().await).await;
    let rig = Rig::new(&format!("{ROUTES}store.url = '{}'", proxy.url)).await;
    let host = rig.start().await;
    host.wait_for_health("store", "healthy").await;
    proxy.set_up(false);

    rig.send([
        json!({"id": "tracked", "key": 1, "report": rig.out}),
        json!({"type": "FREE", "id": "free", "report": rig.out}),
        json!({"type": "FREE", "fail": {"reason": "invalid"}}),
    ])
    .await;

    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["id"], "free");
    assert_has(
        host.wait_for("held", 5).await[0]["why"].to_string(),
        "the store is unavailable",
    );
    host.wait_for_health("store", "degraded").await;
    host.wait_for("dead-lettered", 1).await;
    assert_has(
        host.api_error(&rig.dlq_call("GET messages"), Value::Null)
            .await,
        "503 store_unavailable",
    );
    let stats = host.api(&rig.dlq_call("GET stats"), Value::Null).await;
    assert_eq!(stats["dlq"]["messageCount"], 1);
    assert_eq!(host.get("/ready").await.0, 200);

    proxy.set_up(true);
    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(report["id"], "tracked");
    assert_eq!(report["attempt"], 1);
    assert_eq!(
        host.api(&rig.dlq_call("GET messages"), Value::Null).await["total"],
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn imported_rows_suppress_duplicates_and_an_export_imports_again() {
    let mut rig = Rig::new(ROUTES).await;
    let host = rig.start_for_commands().await;
    let line = |key: &str, status: &str| {
        let route = r#""queue": "q", "taskType": "TEST""#;
        format!(r#"{{{route}, "partner": "A", "key": {key}, "status": "{status}", "theirs": 1}}"#)
            + "\r\n"
    };
    let rows: String = (0..3000)
        .map(|n| line(&n.to_string(), if n == 1 { "failed" } else { "processed" }))
        .collect();
    // One bad row at the end makes the whole import fail.
    for (bad, cause) in [
        (
            line("[1, 2]", "processed"),
            "row 3001: its key has 2 values",
        ),
        (line(r#"{"id": 1}"#, "processed"), "its key must be a value"),
        (
            line("1", "processed").replace("partner", "customer"),
            "it has no `partner`",
        ),
        (line("1", "done"), "its status \"done\""),
        (
            line("1", "failed").replace("TEST", "FREE"),
            "no tracked route",
        ),
    ] {
        assert_has(
            rig.run("trackers import", rows.clone() + &bad).stderr,
            cause,
        );
    }
    assert_eq!(rig.ok("trackers list"), "no trackers\n");

    assert_has(rig.run("trackers import", rows).stdout, "imported 3000");
    let export = rig.ok("trackers export");
    rig.send([
        json!({"key": "0", "partner": "A"}),
        json!({"key": 1, "partner": "A"}),
    ])
    .await;
    host.wait_for("duplicate", 1).await;
    host.wait_for("done", 1).await;

    assert_eq!(export.lines().count(), 3000);
    assert_has(
        rig.run("trackers import", export).stdout,
        "imported 0; 3000 were already processed",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_in_the_query_of_an_import_is_refused_and_not_ignored() {
    let rig = Rig::new(ROUTES).await;
    let host = rig.start().await;
    let rows = json!({"trackers": [{"queue": "q", "taskType": "TEST", "key": ["1"]}]});
    assert_has(
        host.api_error("POST /api/trackers/import?dryRun=true", rows)
            .await,
        "400",
    );
    assert_eq!(host.api("GET /api/trackers", Value::Null).await["total"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_retention_takes_effect_on_reload() {
    let rig = Rig::new(ROUTES).await;
    let host = rig.start().await;
    rig.send([json!({"key": 1})]).await;
    host.wait_for("done", 1).await;
    wait_for_tracker(&host, "status=processed").await;
    tokio::time::sleep(Duration::from_millis(1100)).await;

    rig.configure_over(&[ROUTES, "store.keep_trackers = '1s'"]);

    let swept = host.wait_for("deleted expired rows", 1).await;
    assert_eq!(swept[0]["rows"], 1);
    let listed = host.api("GET /api/trackers", Value::Null).await;
    assert_eq!(listed["trackers"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_host_leaves_its_trackers_in_the_one_file_that_is_configured() {
    let rig = Rig::new(&format!("{ROUTES}store.url = 'sqlite:first.db'")).await;
    let mut host = rig.start().await;
    rig.send([json!({"key": 1})]).await;
    host.wait_for("done", 1).await;
    host.stop().await;

    std::fs::copy(rig.path("first.db"), rig.path("copy.db")).unwrap();
    rig.configure_over(&[ROUTES, "store.url = 'sqlite:copy.db'"]);
    let host = rig.start().await;

    wait_for_tracker(&host, "status=processed").await;
}
