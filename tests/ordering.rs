//! Tests of order by key.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

const ORDERED: &str = "queues.q.order_by = '/key'\n";

/// Returns task `n` of a key. It publishes its own body when it succeeds.
fn event(rig: &Rig, key: impl ToString, n: usize) -> Value {
    let key = key.to_string();
    json!({"id": format!("{key}-{n}"), "key": key, "n": n, "publish": [{"to": rig.out}]})
}

/// Makes a task fail until the file `mended` exists.
fn broken(mut task: Value) -> Value {
    task["fail"] = json!({"reason": "timeout at the warehouse", "unless": "mended"});
    task
}

async fn take_ids(rig: &Rig, count: usize) -> Vec<Value> {
    let outputs = rig.amqp.take(&rig.out, count).await;
    outputs
        .iter()
        .map(|output| output.json()["id"].take())
        .collect()
}

async fn blocked_keys(rig: &Rig, host: &Host) -> Value {
    host.api(&format!("GET /api/queues/{}/keys", rig.queue), Value::Null)
        .await
}

async fn wait_for_blocked_tasks(rig: &Rig, host: &Host, counts: &[u64]) {
    let are_blocked = async || pluck(&blocked_keys(rig, host).await["keys"], "/tasks") == counts;
    wait_until(&format!("keys with {counts:?} tasks"), are_blocked).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_keys_keep_their_order_through_failures_and_the_kill_of_one_of_two_replicas() {
    const KEYS: usize = 1000;
    const EVENTS: usize = 20;
    let overlay = "store.url = '${STORE}'
        queues.q.retry = { delays = ['300ms', '1s'], max_attempts = 5 }
        plugins.test.reuse = 1000";
    let mut rig = Rig::new(&format!("{ORDERED}{overlay}")).await;
    rig.env.push(("STORE", new_postgres_store().await));
    rig.env
        .push(("WHARFAGE_LOG", "info,wharfage=debug,plugin=warn".to_owned()));
    let mut leader = rig.start().await;
    let standby = rig.start().await;
    assert_eq!(blocked_keys(&rig, &standby).await["standingBy"], true);

    // A key's events come in runs of five, so that they meet in memory as well as across retries.
    let may_fail = |key: usize| key.is_multiple_of(10);
    let mut tasks = Vec::new();
    for first in (0..EVENTS).step_by(5) {
        for (key, n) in (0..KEYS).flat_map(|key| (first..first + 5).map(move |n| (key, n))) {
            let mut task = event(&rig, key, n);
            if may_fail(key) && (key / 10 + n).is_multiple_of(7) {
                task["fail"] = json!({"reason": "timeout", "times": 2});
            }
            tasks.push(task);
        }
    }
    let kill_midway = async {
        let outputs = async || rig.amqp.depth(&rig.out).await.unwrap_or(0) as usize;
        wait_for_count("outputs", KEYS * EVENTS / 3, outputs).await;
        leader.kill();
    };
    tokio::join!(rig.send(tasks), kill_midway);

    // After the kill a key may go back and repeat some events, but it never skips one.
    let mut next_events = BTreeMap::new();
    let mut unfinished = KEYS;
    let mut check = |output: &Received| {
        let body = output.json();
        let n = body["n"].as_u64().unwrap() as usize;
        let next = next_events.entry(body["key"].to_string()).or_insert(0);
        assert!(n <= *next, "key {} jumps from {next} to {n}", body["key"]);
        unfinished += usize::from(*next == EVENTS);
        *next = n + 1;
        unfinished -= usize::from(*next == EVENTS);
        unfinished == 0
    };
    rig.amqp.take_until(&rig.out, 1000, &mut check).await;
    wait_for_blocked_tasks(&rig, &standby, &[]).await;

    assert!(!standby.events("done").is_empty(), "the kill came too late");
    let mut waits = [leader.events("held"), standby.events("held")].concat();
    waits.extend([leader.events("retrying"), standby.events("retrying")].concat());
    let key_of = |wait: &Value| wait["task"].as_str()?.split('-').next()?.parse().ok();
    let delayed: BTreeSet<usize> = waits.iter().map(|wait| key_of(wait).unwrap()).collect();
    assert_eq!(delayed, (0..KEYS).filter(|key| may_fail(*key)).collect());
    assert_eq!(rig.amqp.depth(&rig.dlq).await, Some(0));
}

on_both_engines!(a_blocked_key_is_shown_and_can_be_released_while_other_keys_flow);
async fn a_blocked_key_is_shown_and_can_be_released_while_other_keys_flow(engine: Engine) {
    let overlay = "store.url = '${STORE}'
        queues.q.prefetch = 4
        queues.q.retry = { delays = ['200ms'], max_attempts = 1000 }";
    let mut rig = Rig::new(&format!("{ORDERED}{overlay}")).await;
    let store = Database::new(engine, &rig).await;
    rig.env.push(("STORE", store.url()));
    let host = rig.start_for_commands().await;
    let of = |partner: &str, mut task: Value| {
        task["partner"] = partner.into();
        task
    };
    let mut tasks = vec![of("RIVAL", broken(event(&rig, "k", 0)))];
    tasks.extend((1..9).map(|n| of("RIVAL", event(&rig, "k", n))));
    // Another partner's key of the same name is another key, and a task may have no key at all.
    tasks.push(of("ACME", event(&rig, "k", 100)));
    tasks.push(json!({"id": "keyless", "publish": [{"to": rig.out}]}));
    rig.send(tasks).await;

    let mut flowed = take_ids(&rig, 2).await;
    flowed.sort_by_key(Value::to_string);
    assert_eq!(flowed, ["k-100", "keyless"]);
    let listing = blocked_keys(&rig, &host).await;
    assert_eq!(listing["total"], 1);
    assert_eq!(listing["keys"][0]["taskId"], "k-0");
    assert_has(
        listing["keys"][0]["reason"].to_string(),
        "failed: timeout at the warehouse",
    );
    assert_has(rig.ok("keys list q"), "RIVAL");
    let rows = store
        .rows("SELECT DISTINCT partner FROM wharfage_sequences")
        .await;
    assert_eq!(rows, ["RIVAL"], "a healthy key costs no write");
    let call = format!("GET /api/queues/{}/keys", rig.queue);
    assert_has(
        host.request(&call, Some(ACME), Value::Null).await.1,
        r#""total":0"#,
    );
    let metric = format!("wharfage_blocked_keys{{queue=\"{}\"}} 1", rig.queue);
    wait_until(&metric, async || {
        host.get("/metrics").await.1.contains(&metric)
    })
    .await;

    assert_has(rig.fails("keys release q k"), "name the partner too");
    assert_has(
        rig.fails("keys release q k --partner RIVAL --task k-5"),
        "by that task",
    );
    assert_has(
        rig.ok("keys release q k --partner RIVAL"),
        "task k-0 runs out of order",
    );
    let later: Vec<_> = (1..9).map(|n| format!("k-{n}")).collect();
    assert_eq!(take_ids(&rig, 8).await, later);

    // The released task goes on failing, but it does not block its key again.
    rig.send([of("RIVAL", event(&rig, "k", 9))]).await;
    assert_eq!(take_ids(&rig, 1).await, ["k-9"]);
    rig.write("files/mended", "");
    assert_eq!(take_ids(&rig, 1).await, ["k-0"]);
    assert_eq!(rig.json("audit")["entries"][0]["action"], "release-key");
}

#[tokio::test(flavor = "multi_thread")]
async fn repeating_a_release_does_not_release_the_next_task() {
    let overlay = "queues.q.retry = { delays = ['1h'], max_attempts = 2 }\nqueues.q.prefetch = 1";
    let mut rig = Rig::new(&format!("{ORDERED}{overlay}")).await;
    let host = rig.start_for_commands().await;
    rig.send([broken(event(&rig, "k", 0)), event(&rig, "k", 1)])
        .await;
    wait_for_blocked_tasks(&rig, &host, &[2]).await;

    rig.ok("keys release q k");

    assert_has(rig.fails("keys release q k"), "is not blocked");
    assert_has(rig.ok("keys list q"), "it is next");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_releases_its_key_and_runs_when_it_is_retried() {
    let rig = Rig::new(ORDERED).await;
    let host = rig.start().await;
    rig.send([broken(event(&rig, "k", 0)), event(&rig, "k", 1)])
        .await;

    assert_eq!(take_ids(&rig, 1).await, ["k-1"]);
    assert_eq!(host.events("dead-lettered").len(), 1);

    rig.write("files/mended", "");
    host.api(&rig.dlq_call("POST retryAll"), json!({})).await;
    assert_eq!(take_ids(&rig, 1).await, ["k-0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_ignores_the_order_shows_in_health() {
    let rig = Rig::new(ORDERED).await;
    let host = rig.start().await;
    let other = Rig::new(&format!("queues.q.name = '{}'", rig.queue)).await;

    let mut unordered = other.start().await;
    host.wait_until_degraded_by("plugins", "has a second consumer")
        .await;

    unordered.stop().await;
    host.wait_for_health("plugins", "healthy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_copy_is_dropped_but_a_vanished_task_or_a_lost_store_holds_nothing_back() {
    let overlay = "queues.q.retry = { delays = ['1s'], max_attempts = 1000 }";
    let rig = Rig::new(&format!("{ORDERED}{overlay}")).await;
    let store = Database::Sqlite(rig.path("state/wharfage.db"));
    let block = async |key: &str| {
        let mut host = rig.start().await;
        rig.send([broken(event(&rig, key, 0))]).await;
        wait_for_blocked_tasks(&rig, &host, &[1]).await;
        host.stop().await;
        rig.amqp.take_one(&rig.queue).await
    };
    let put_back = async |copy: &Received| {
        rig.amqp
            .publish_to("", &rig.queue, &copy.body, copy.properties.clone())
            .await;
    };

    // This is what a host leaves if it dies between blocking a key and sending the task's copy.
    block("vanishes").await;
    store
        .rows("UPDATE wharfage_sequences SET is_sent = 0")
        .await;
    let mut host = rig.start().await;
    rig.send([event(&rig, "vanishes", 1)]).await;
    assert_eq!(take_ids(&rig, 1).await, ["vanishes-1"]);
    assert_eq!(
        host.events("tasks have not come back")[0]["key"],
        "vanishes"
    );
    host.stop().await;

    let copy = block("repeats").await;
    rig.write("files/mended", "");
    put_back(&copy).await;
    let mut host = rig.start().await;
    rig.send([event(&rig, "repeats", 1)]).await;
    assert_eq!(take_ids(&rig, 2).await, ["repeats-0", "repeats-1"]);
    put_back(&copy).await;
    host.wait_for("duplicate", 1).await;
    host.stop().await;

    std::fs::remove_dir_all(rig.path("state")).unwrap();
    put_back(&copy).await;
    let _host = rig.start().await;
    assert_eq!(take_ids(&rig, 1).await, ["repeats-0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_store_is_down_healthy_keys_flow_and_a_failing_key_keeps_its_order() {
    let mut rig = Rig::new(&format!("{ORDERED}store.url = '${{STORE}}'")).await;
    let store = Proxy::to(&new_postgres_store().await).await;
    rig.env.push(("STORE", store.url.clone()));
    store.set_up(false);
    let host = Host::spawn(rig.command("run")).await;
    host.wait_until_degraded_by("plugins", "its blocked keys cannot be read")
        .await;
    store.set_up(true);
    host.wait_until_ready().await;

    store.set_up(false);
    let mut flaky = event(&rig, "flaky", 0);
    flaky["fail"] = json!({"reason": "timeout", "times": 1});
    rig.send([flaky, event(&rig, "flaky", 1)]).await;
    host.wait_for("run 1", 1).await;
    rig.send((0..2).map(|n| event(&rig, "healthy", n))).await;
    assert_eq!(take_ids(&rig, 2).await, ["healthy-0", "healthy-1"]);

    store.set_up(true);
    assert_eq!(take_ids(&rig, 2).await, ["flaky-0", "flaky-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_a_lost_connection_and_a_reload_hand_a_backlog_over_in_order() {
    for kind in ["quorum", "classic"] {
        let overlay = format!("{ORDERED}queues.q.kind = '{kind}'\n");
        let mut rig = Rig::new(&overlay).await;
        let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
        rig.env.push(("AMQP_URL", broker.url.clone()));
        let mut first = rig.start().await;
        let second = rig.start().await;
        // At each of these tasks the key stands still, with a full prefetch waiting behind it.
        let gates = [100, 200, 300];
        rig.send((0..900).map(|n| {
            let mut task = event(&rig, "k", n);
            if gates.contains(&n) {
                task["wait_for"] = n.to_string().into();
            }
            task
        }))
        .await;

        first.wait_for("run 1", 101).await;
        first.signal("TERM");
        wait_until("the drain", async || first.get("/ready").await.0 != 200).await;
        rig.write("files/100", "");
        assert_eq!(first.exit_code().await, Some(0));

        wait_until("task 200", async || !second.run_times("k-200").is_empty()).await;
        broker.set_up(false);
        second.wait_for("not consuming", 1).await;
        broker.set_up(true);
        rig.write("files/200", "");

        wait_until("task 300", async || !second.run_times("k-300").is_empty()).await;
        rig.configure(&format!("{overlay}queues.q.prefetch = 600"));
        second.wait_for("reloaded", 1).await;
        rig.write("files/300", "");

        let mut next = 0;
        let is_last = |output: &Received| {
            let n = output.json()["n"].as_u64().unwrap();
            assert!(n <= next, "{kind}: {n} follows {}", next - 1);
            next = n + 1;
            next == 900
        };
        rig.amqp.take_until(&rig.out, 1000, is_last).await;
    }
}
