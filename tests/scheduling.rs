//! Sharing memory, prefetch and connections between partners, and the order of tasks.

use crate::support::*;

const MIB: usize = 1 << 20;
/// With this delay, a held task does not come back during a test.
const LONG_HOLDS: &str = "queues.q.retry.delays = ['1h']";
/// With this timeout, a hanging task hangs until the test ends, even on a slow machine.
const LONG_RUNS: &str = "plugins.test.timeout = '9m'";

/// Returns a task of `partner` whose request never gets an answer.
fn hanging_task(web: &MockHttpServer, partner: &str, padding: usize) -> Value {
    json!({
        "type": "TEST",
        "partner": partner,
        "calls": [{"fetch": format!("{}/hang", web.url)}],
        "padding": "x".repeat(padding),
    })
}

async fn rig_with_hanging_api(overlay: &str) -> (Rig, MockHttpServer) {
    let web = MockHttpServer::start().await;
    web.answer("/hang", MockHttpServer::NO_RESPONSE, &[], "");
    let grant = format!("plugins.test.allow.http = ['{}']", web.url);
    (
        Rig::new(&format!("{LONG_HOLDS}\n{LONG_RUNS}\n{grant}\n{overlay}")).await,
        web,
    )
}

/// Sends 20 small tasks of partner B. They must all finish while the hanging tasks still hang.
async fn assert_another_partner_flows(rig: &Rig, host: &Host) {
    let done_before = host.events("done").len();
    rig.send((0..20).map(|_| json!({"partner": "B"}))).await;
    // A debug build is slow to read large bodies, so each task that it holds counts as progress.
    let is_done = || host.events("done").len() >= done_before + 20;
    wait_with_progress("B's tasks", is_done, || host.events("held").len()).await;
    assert_eq!(host.events("retrying"), [Value::Null; 0]);
}

fn other_queues(count: usize) -> String {
    let queue = |n| format!("queues.other{n} = {{ name = '${{Q}}.{n}', kind = 'classic' }}\n");
    (0..count).map(queue).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_that_hangs_with_700_compressed_messages_stalls_no_other() {
    let (rig, web) = rig_with_hanging_api("").await;
    let host = rig.start().await;
    let body = gzip(hanging_task(&web, "A", MIB).to_string().as_bytes());
    let properties = BasicProperties::default().with_content_encoding("gzip".into());

    let publish = |_| {
        rig.amqp
            .publish_to("", &rig.queue, &body, properties.clone())
    };
    futures_util::future::join_all((0..700).map(publish)).await;

    assert_another_partner_flows(&rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_eight_queues_a_partner_that_hangs_with_large_messages_stalls_no_other() {
    let (rig, web) = rig_with_hanging_api(&other_queues(7)).await;
    let host = rig.start().await;

    rig.send(vec![hanging_task(&web, "A", 10 * MIB); 8]).await;

    assert_another_partner_flows(&rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partners_that_hang_after_the_prefetch_has_fallen_to_one_stall_no_other() {
    let overlay = format!("limits.in_flight = '16MiB'\n{}", other_queues(7));
    let (rig, web) = rig_with_hanging_api(&overlay).await;
    let host = rig.start().await;
    let large = json!({"partner": "A", "padding": "x".repeat(MIB), "wait_for": "go"});
    rig.send(vec![large; 3]).await;
    assert_eq!(
        host.wait_for("fitting the prefetch", 1).await[0]["prefetch"],
        1
    );
    rig.write("files/go", "");

    rig.send(["C", "D", "E"].map(|partner| hanging_task(&web, partner, MIB)))
        .await;
    wait_for_count("hanging requests", 3, async || web.calls().len()).await;

    assert_another_partner_flows(&rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_one_slot_700_tasks_start_in_queue_order() {
    let rig = Rig::new("plugins.test.concurrency = 1").await;
    rig.ok("topology apply");
    // The logging makes the tasks slow enough to be spread over all the cores.
    rig.send((0..700).map(|id| json!({"id": id, "log": ["work", 5]})))
        .await;

    let host = rig.start().await;

    host.wait_for("done", 700).await;
    let expected: Vec<_> = (0..700).map(|id| id.to_string()).collect();
    assert_eq!(pluck(&host.events("run 1").into(), "/task"), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sqlite_grant_makes_only_runs_that_use_it_take_turns() {
    let overlay = "databases.db.url = 'sqlite:plugin.db'\nplugins.test.allow.sql = ['db']";
    let (rig, web) = rig_with_hanging_api(overlay).await;
    let host = rig.start().await;
    let calls = json!([{"query": ["db", "SELECT 1", []]}, {"fetch": format!("{}/hang", web.url)}]);

    rig.send([json!({"partner": "B", "calls": calls})]).await;
    wait_for_count("the request", 1, async || web.calls().len()).await;

    assert_another_partner_flows(&rig, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_wait_for_a_connection_holds_the_task_and_spends_no_attempt() {
    let overlay = "databases.db.url = 'sqlite:plugin.db'\nplugins.test.allow.sql = ['db']
                   limits.slot_wait = '2s'";
    let (rig, web) = rig_with_hanging_api(overlay).await;
    let host = rig.start().await;
    let query = json!({"query": ["db", "SELECT 1", []]});
    rig.send([json!({"calls": [query, {"fetch": format!("{}/hang", web.url)}]})])
        .await;
    wait_for_count("the request", 1, async || web.calls().len()).await;

    // The plugin ignores the error and reports success, but it has not done its work.
    rig.send([json!({"calls": [{"try": query}], "report": rig.out})])
        .await;

    let held = host.wait_for("held", 1).await.remove(0);
    assert_has(held["why"].to_string(), "no free connection");
    assert_eq!(
        rig.amqp
            .take_one(&rig.named("retry.1h"))
            .await
            .header("x-retries"),
        0
    );
    assert_eq!(rig.amqp.depth(&rig.out).await, Some(0));
}
