//! Tracked routes: each key is handled once.

use crate::support::*;

const ROUTES: &str = "routes = [{ queue = 'q', task_type = 'TEST', handler = 'test', track.key = ['/key'] }, { queue = 'q', task_type = 'FREE', handler = 'test' }]\n";

async fn row(host: &Host, query: &str) -> Value {
    eventually(&format!("a tracker with {query}"), async || {
        host.api(&format!("GET /api/trackers?{query}"), Value::Null)
            .await["trackers"]
            .get(0)
            .cloned()
    })
    .await
}

async fn two_copies_run_once(store: &str) {
    let rig = Rig::new(&format!(
        "{ROUTES}store.url = '{store}'\nqueues.q.labels.x-log = '/key'"
    ))
    .await;
    let host = rig.start().await;
    assert_eq!(
        host.api(&rig.on_dlq("GET stats"), Value::Null).await["trackers"]["downloaded"],
        0
    );
    let task = |partner| json!({"key": 7, "partner": partner, "stage": "downloaded", "annotate": ["job", "J1"], "wait_for": "go", "report": rig.out});
    rig.send([task("A"), task("A")]).await;

    assert_eq!(
        host.wait_for("held", 2).await[0]["why"],
        "another copy of it is running"
    );
    row(&host, "status=downloaded").await;
    let counts = host.api(&rig.on_dlq("GET stats"), Value::Null).await["trackers"].take();
    assert_eq!(
        counts,
        json!({"downloaded": 1, "processing": 0, "processed": 0, "failed": 0, "archived": 0})
    );
    rig.write("files/go", "");
    host.wait_for("duplicate", 1).await;
    rig.send([task("A"), task("B")]).await;
    host.wait_for("duplicate", 2).await;
    host.wait_for("done", 2).await;

    assert_eq!(
        (host.events("run ").len(), rig.amqp.depth(&rig.out).await),
        (2, Some(2))
    );
    let row = row(&host, "key=7&partner=A").await;
    let facts = [
        "status",
        "stage",
        "attempts",
        "labels",
        "annotations",
        "stuck",
    ]
    .map(|name| row[name].clone());
    assert_eq!(
        json!(facts),
        json!(["processed", "downloaded", 1, {"x-log": "7"}, {"job": "J1"}, false])
    );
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
    assert_eq!(
        row(&rig.start_without_worker().await, "status=stuck").await["status"],
        "processing"
    );
    let host = rig.start().await;

    rig.amqp.take_one(&rig.out).await;
    assert!(row(&host, "status=processed").await["attempts"].as_u64() >= Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_follows_its_letter_and_only_success_blocks_another_run() {
    let mut rig = Rig::new(ROUTES).await;
    let host = rig.start().await;
    rig.env.push(("WHARFAGE_URL", host.url.clone()));
    rig.send([json!({"key": "k", "stage": "processed", "fail": {"reason": "odd"}})])
        .await;
    let failed = row(&host, "status=failed").await;
    assert_eq!(
        (&failed["attempts"], &failed["lastError"]),
        (&json!(3), &json!("odd"))
    );
    rig.ok(&format!(
        "dlq archive q {}",
        rig.json("dlq list q")["messages"][0]["id"]
            .as_str()
            .unwrap()
    ));
    row(&host, "status=archived").await;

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
    assert_eq!(
        (keyless.kind(), keyless.reason()),
        (
            "validation host.bad_key".into(),
            "the route is tracked by /key, which is missing".into()
        )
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
        host.refusal(&rig.on_dlq("GET messages"), Value::Null).await,
        "503 store_unavailable",
    );
    assert_eq!(
        (
            host.api(&rig.on_dlq("GET stats"), Value::Null).await["dlq"]["messageCount"].clone(),
            host.get("/ready").await.0
        ),
        (json!(1), 200)
    );

    proxy.set_up(true);
    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(
        (&report["id"], &report["attempt"]),
        (&json!("tracked"), &json!(1))
    );
    assert_eq!(
        host.api(&rig.on_dlq("GET messages"), Value::Null).await["total"],
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn imported_rows_suppress_duplicates_and_an_export_imports_again() {
    let mut rig = Rig::new(ROUTES).await;
    let host = rig.start().await;
    rig.env.push(("WHARFAGE_URL", host.url.clone()));
    let line = |key: &str, status: &str| {
        format!(
            r#"{{"queue": "q", "taskType": "TEST", "partner": "A", "key": {key}, "status": "{status}", "theirs": 1}}"#
        ) + "\r\n"
    };
    let rows: String = (0..3000)
        .map(|n| line(&n.to_string(), if n == 1 { "failed" } else { "processed" }))
        .collect();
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
        host.refusal("POST /api/trackers/import?dryRun=true", rows)
            .await,
        "400",
    );
    assert_eq!(host.api("GET /api/trackers", Value::Null).await["total"], 0);
}
