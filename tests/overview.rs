//! Tests of what the overview and health say in an outage.

use crate::support::*;

const CONFIG: &str = "
    plugins.test.owner = 'ACME'
    queues.q.retry.delays = ['1h']
    queues.unrelated = { name = '${Q}.unrelated', partner_from = '/partner', consume = false }
    routes = [{ name = 'r', queue = 'q', task_type = 'TEST', handler = 'test', breaker.failures = 5 }]
    admin.open_status = true";

async fn overview(host: &Host, token: &str) -> Value {
    let (status, text) = host
        .request("GET /api/overview", Some(token), Value::Null)
        .await;
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Checks that each component that is not healthy explains itself, and that no other does.
async fn assert_troubles_are_explained(host: &Host) {
    for (name, component) in host.health().await["components"].as_object().unwrap() {
        for field in ["impact", "advice", "since"] {
            let is_troubled = component["status"] != "healthy";
            assert_eq!(
                component[field].is_string(),
                is_troubled,
                "{name}: {component}"
            );
        }
    }
}

on_both_engines!(a_partners_outage_comes_first_with_its_cause_size_and_start);

async fn a_partners_outage_comes_first_with_its_cause_size_and_start(engine: Engine) {
    let mut rig = Rig::new(&format!("{CONFIG}\nstore.url = '${{STORE}}'")).await;
    let store = Database::new(engine, &rig).await;
    rig.env.push(("STORE", store.url()));
    let host = rig.start_for_commands().await;
    assert_eq!(overview(&host, ADMIN).await["problems"], json!([]));

    let task = json!({"partner": "ACME", "fail": {"reason": "timeout at the partner"}});
    rig.send(vec![task.clone(); 5]).await;
    host.wait_until_degraded_by("flow", "the breaker of ACME on route r is open")
        .await;
    rig.send(vec![task; 60]).await;

    // The failure that opens the breaker may count as a retry or as a hold.
    let seen = eventually("the held tasks", async || {
        let seen = overview(&host, ADMIN).await;
        let figures = &seen["queues"][0];
        (figures["held"].as_u64()? + figures["retrying"].as_u64()? == 65).then_some(seen)
    })
    .await;
    let held = seen["queues"][0]["held"].as_u64().unwrap();
    assert!(held >= 60, "{seen}");
    assert_eq!(pluck(&seen["problems"], "/kind"), ["breaker", "retrying"]);
    let breaker = &seen["problems"][0];
    assert_eq!(breaker["size"], format!("{held} held tasks"));
    assert_has(breaker["cause"].as_str().unwrap(), "timeout at the partner");
    assert!(breaker["since"].is_string() && breaker["advice"].is_string());
    let holds = format!("GET /api/queues/{}/holds", rig.queue);
    wait_until("the stored breaker", async || {
        host.api(&holds, Value::Null).await["breakers"][0]["held"] == held
    })
    .await;
    assert_eq!(host.health().await["overall"], "degraded");
    assert_troubles_are_explained(&host).await;
    assert_has(rig.ok("health"), "What to do: read the reason");

    let own = overview(&host, ACME).await;
    assert_eq!(own["problems"][0]["size"], breaker["size"]);
    assert_eq!(pluck(&own["queues"], "/name"), [&*rig.queue]);
    let has = &own["queues"][0]["has"];
    assert_eq!(
        [&has["tasks"], &has["holds"], &has["letters"]],
        [true, true, false]
    );
    assert!(own["queues"][0]["ready"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_is_named_and_a_resume_says_what_still_holds() {
    let mut rig = Rig::new(CONFIG).await;
    let host = rig.start_for_commands().await;
    rig.ok("pause q --partner ACME --reason migration");
    rig.ok("pause q --route r");
    rig.send(vec![json!({"partner": "ACME"}); 3]).await;

    let holds = format!("GET /api/queues/{}/holds", rig.queue);
    wait_until("the held tasks", async || {
        pluck(&host.api(&holds, Value::Null).await["pauses"], "/held") == [3, 3]
    })
    .await;
    assert_has(
        host.wait_for_health("flow", "healthy").await,
        "route r is paused by ops",
    );
    assert_has(
        rig.ok("resume q --partner ACME"),
        "still held by ops's pause of route r",
    );
    assert_has(
        rig.ok("resume q --route r"),
        "its held tasks are being released",
    );
    host.wait_for("done", 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_broker_or_store_is_a_problem_and_what_it_hides_is_unknown() {
    let broker = Proxy::to(&required_env("WHARFAGE_TEST_AMQP_URL")).await;
    let store = Proxy::to(&new_postgres_store().await).await;
    let mut rig = Rig::new(&format!("{CONFIG}\nstore.url = '${{STORE}}'")).await;
    rig.env.extend([
        ("AMQP_URL", broker.url.clone()),
        ("STORE", store.url.clone()),
    ]);
    let host = rig.start().await;

    store.stall();
    let seen = overview(&host, ADMIN).await;
    assert_eq!(seen["problems"][0]["component"], "store");
    assert_has(
        seen["warning"].as_str().unwrap(),
        "some problems may not be listed",
    );
    assert!(seen["queues"][0]["held"].is_null());
    assert!(overview(&host, ACME).await["warning"].is_string());
    assert_troubles_are_explained(&host).await;
    store.set_up(true);

    broker.set_up(false);
    host.wait_until_degraded_by("flow", "the broker is unreachable")
        .await;
    let seen = overview(&host, ADMIN).await;
    assert_eq!(seen["problems"][0]["component"], "broker");
    assert_eq!(seen["problems"][0]["severity"], "critical");
    assert!(!pluck(&seen["problems"], "/component").contains(&json!("archive")));
    assert!(seen["queues"][0]["letters"].is_null() && seen["queues"][0]["ready"].is_null());
    assert_troubles_are_explained(&host).await;
    let own = eventually("the partner to be told", async || {
        overview(&host, ACME).await["problems"].get(0).cloned()
    })
    .await;
    assert_eq!(own["cause"], "the host cannot reach its queues");
    assert!(own["since"].is_string());
}
