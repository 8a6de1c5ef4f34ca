//! Tests that one partner's trouble stays its own. They cover slow partners, breakers, rate limits
//! and pauses.

use crate::support::*;

const ROUTE: &str = "queue = 'q', task_type = 'TEST', handler = 'test', name = 'tasks'";

/// Returns the log events that belong to `partner`.
fn of_partner(events: Vec<Value>, partner: &str) -> Vec<Value> {
    events
        .into_iter()
        .filter(|event| event["partner"] == partner)
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_whose_api_hangs_leaves_room_for_another_before_any_timeout_and_backs_off() {
    let web = MockHttpServer::start().await;
    let rig = Rig::new(&format!(
        "queues.q = {{ prefetch = 16, retry.delays = ['100ms', '1s', '1h'] }}
         plugins.test = {{ concurrency = 8, allow.http = ['{}'] }}",
        web.url
    ))
    .await;
    web.answer("/a", MockHttpServer::NO_RESPONSE, &[], "");
    let host = rig.start().await;

    rig.send(
        (0..60).map(|_| json!({"partner": "A", "calls": [{"fetch": format!("{}/a", web.url)}]})),
    )
    .await;
    rig.send((0..60).map(|_| json!({"partner": "B"}))).await;

    assert_eq!(of_partner(host.wait_for("done", 60).await, "B").len(), 60);
    rig.amqp
        .wait_for_depth(&format!("{}.retry.1h", rig.queue), 52)
        .await;
    let loads = host
        .api(&format!("GET /api/queues/{}/holds", rig.queue), Value::Null)
        .await["loads"]
        .take();
    assert_eq!(
        loads,
        json!([{"route": "q/TEST", "partner": "A", "running": 4, "waiting": 4, "slow": true}])
    );
    assert_eq!(
        of_partner(host.wait_for("held", 3 * 52).await, "A").len(),
        3 * 52
    );
    assert!(host.events("retrying").is_empty());
    assert!(of_partner(host.events("held"), "B").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_that_spins_leaves_slots_and_cores_to_another() {
    let rig = Rig::new(
        "queues.q = { prefetch = 32, retry.delays = ['1h'] }\nplugins.test.concurrency = 16",
    )
    .await;
    let host = rig.start().await;

    rig.send((0..100).map(|_| json!({"partner": "A", "crash": "spin"})))
        .await;
    rig.send((0..40).map(|_| json!({"partner": "B", "log": ["work", 50]})))
        .await;

    host.wait_for("done", 40).await;
    assert!(host.events("retrying").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_that_hangs_with_large_messages_leaves_room_in_the_byte_budget() {
    let rig = Rig::new("limits.in_flight = '8MiB'\nqueues.q.retry.delays = ['1h']").await;
    let host = rig.start().await;

    rig.send((0..60).map(|_| {
        json!({
            "id": "a",
            "partner": "A",
            "wait_for": "never",
            "padding": "x".repeat(200_000),
        })
    }))
    .await;
    rig.send((0..10).map(|_| json!({"partner": "B"}))).await;

    host.wait_for("done", 10).await;
    assert!(host.events("retrying").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_breaker_holds_one_partner_until_max_hold_without_spending_attempts() {
    let rig = Rig::new(&format!(
        "queues.q.max_hold = '3s'
         routes = [{{ {ROUTE}, breaker = {{ failures = 3, probe_every = '300ms' }} }}]"
    ))
    .await;
    let host = rig.start().await;
    rig.send((0..5).map(|_| json!({"partner": "A", "fail": {"reason": "invalid"}})))
        .await;
    rig.amqp.take(&rig.dlq, 5).await;
    rig.send([json!({"partner": "A", "fail": {"reason": "timeout"}})])
        .await;
    assert_eq!(rig.amqp.take_one(&rig.dlq).await.header("x-retries"), 2);
    assert_eq!(host.wait_for("breaker opened", 1).await[0]["partner"], "A");

    rig.send((0..20).flat_map(|_| {
        [
            json!({"partner": "A", "fail": {"reason": "timeout"}}),
            json!({"partner": "B"}),
        ]
    }))
    .await;

    for letter in rig.amqp.take(&rig.dlq, 20).await {
        assert_eq!(letter.category_and_code(), "transient host.max_hold");
        assert_eq!(letter.header("x-retries"), 0);
        assert_has(letter.reason(), "its breaker is open");
    }
    assert_eq!(host.wait_for("done", 20).await.len(), 20);
    assert_eq!(of_partner(host.events("held"), "B").len(), 0);
    wait_until("the metric", async || {
        host.get("/metrics").await.1.contains("route=\"tasks\"} 1")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_limit_spaces_out_one_partner_and_holds_no_other() {
    let rig = Rig::new(&format!("routes = [{{ {ROUTE}, rate_limit = '20/s' }}]")).await;
    let host = rig.start().await;
    let began = now_ms();

    rig.send(
        (0..40)
            .map(|n| json!({"id": n, "partner": "A"}))
            .chain((0..40).map(|n| json!({"partner": n}))),
    )
    .await;

    let done = host.wait_for("done", 80).await;
    let mut times: Vec<_> = (0..40)
        .flat_map(|n| host.run_times(&n.to_string()))
        .collect();
    times.sort();
    assert_eq!(times.len(), 40);
    // A rate of 20 a second allows one run every 50 ms.
    for (at, position) in times.iter().zip(0..) {
        assert!(at - began >= position * 50 - 11, "{began} {times:?}");
    }
    assert!(done.iter().all(|event| event["attempt"] == 1));
    let held = host.events("held");
    assert!(!held.is_empty());
    assert!(held.iter().all(|event| event["partner"] == "A"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_holds_on_every_replica_and_through_a_restart_until_it_is_resumed() {
    let mut rig = Rig::new(&format!(
        "store.url = '{}'\nroutes = [{{ {ROUTE} }}]",
        new_postgres_store().await
    ))
    .await;
    let mut running = rig.start().await;
    let _api = rig.start_without_worker().await;
    assert_has(
        rig.fails("pause q --route nope"),
        "no route \"nope\", only tasks",
    );
    assert_has(
        rig.ok("pause q --partner A --reason maintenance"),
        "paused partner A",
    );
    assert_has(rig.ok("holds q"), "maintenance");
    let is_held = async || {
        rig.send([json!({"partner": "A"})]).await;
        !running.events("held").is_empty()
    };
    wait_until("the other replica to follow", is_held).await;
    running.stop().await;

    rig.send(["A", "B"].map(|partner| json!({"partner": partner, "report": rig.out})))
        .await;
    let restarted = rig.start().await;
    assert_eq!(rig.amqp.take_one(&rig.out).await.json()["partner"], "B");
    restarted.wait_for("held", 5).await;
    assert!(of_partner(restarted.events("done"), "A").is_empty());

    assert_has(rig.fails("resume q"), "no pause of just queue");
    rig.ok("resume q --partner A");
    let report = rig.amqp.take_one(&rig.out).await.json();
    assert_eq!(report["partner"], "A");
    assert_eq!(report["attempt"], 1);
    assert_eq!(
        pluck(&rig.json("audit")["entries"], "/action"),
        ["resume", "pause"]
    );
}
