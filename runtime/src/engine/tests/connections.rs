//! Waiting for database connections.

use super::*;

fn rig(more: &str) -> Arc<Rig> {
    let databases = "databases.a.url = 'sqlite:a.db'
                     databases.b.url = 'sqlite:b.db'
                     databases.pool = { url = 'postgres://db/pool', connections = 8 }";
    let grant = "allow.sql = ['a', 'b', 'pool']";
    Rig::new(configuration(
        "",
        grant,
        "",
        &format!("{databases}\n{more}"),
    ))
}

#[tokio::test(start_paused = true)]
async fn runs_that_use_no_sql_do_not_wait_for_sqlites_one_connection() {
    let rig = rig("");
    rig.send(plain(json!({"databases": ["a"], "sleep_ms": HOUR_MS})))
        .await;

    let mut tasks = rig.send_many(10, plain(json!({"sleep_ms": 100}))).await;
    tasks.push(rig.send(plain(json!({"databases": ["b"]}))).await);
    sleep(Duration::from_millis(150)).await;

    assert_eq!(take_finished(&mut tasks).await, ["done"; 11]);
}

#[tokio::test(start_paused = true)]
async fn lanes_take_turns_on_a_connection() {
    let rig = rig("");
    let backlog = json!({"partner": "A", "databases": ["a"], "sleep_ms": 100});
    rig.send_many(20, plain(backlog)).await;

    assert_eq!(
        rig.run(json!({"partner": "B", "databases": ["a"]})).await,
        "done"
    );

    assert!(rig.began.elapsed() < Duration::from_millis(150));
}

#[tokio::test(start_paused = true)]
async fn a_partner_that_hangs_leaves_connections_of_a_pool_to_another() {
    let rig = rig("");
    let hanging = json!({"partner": "A", "databases": ["pool"], "sleep_ms": HOUR_MS});
    rig.send_many(20, plain(hanging)).await;
    sleep(Duration::from_millis(10)).await;

    assert_eq!(
        rig.run(json!({"partner": "B", "databases": ["pool"]}))
            .await,
        "done"
    );

    assert!(rig.began.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_connection_becomes_a_hold_and_leaves_the_line() {
    let rig = rig("limits.slot_wait = '1m'");
    rig.send(plain(json!({"databases": ["a"], "sleep_ms": 90_000})))
        .await;

    assert_eq!(
        rig.run(json!({"databases": ["a"]})).await,
        "hold 5s NoConnection"
    );
    assert_eq!(rig.run(json!({"databases": ["a"]})).await, "done");
}

#[tokio::test(start_paused = true)]
async fn of_two_runs_that_wait_for_each_others_database_one_is_held_at_once() {
    let rig = rig("");
    let mut tasks = vec![
        rig.send(plain(json!({"databases": ["a", "b"], "sleep_ms": 10})))
            .await,
        rig.send(plain(json!({"databases": ["b", "a"], "sleep_ms": 20})))
            .await,
    ];

    sleep(Duration::from_millis(100)).await;

    assert_eq!(
        take_finished(&mut tasks).await,
        ["done", "hold 5s ConnectionDeadlock"]
    );
}

#[tokio::test(start_paused = true)]
async fn runs_that_use_databases_in_the_same_order_are_never_held() {
    let rig = rig("");
    let mut tasks = Vec::new();
    for partner in ["A", "B", "C"] {
        let body = json!({"partner": partner, "databases": ["pool", "b", "a"], "sleep_ms": 1});
        tasks.extend(rig.send_many(10, plain(body)).await);
    }

    sleep(Duration::from_secs(1)).await;

    assert_eq!(take_finished(&mut tasks).await, ["done"; 30]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_is_slow_because_it_waits_for_sqlite_gives_up_prefetch() {
    let rig = rig("");
    let slow = json!({"partner": "A", "databases": ["a"], "sleep_ms": 400});
    let mut tasks = rig.send_many(500, plain(slow)).await;

    sleep(Duration::from_secs(10)).await;

    let finished = take_finished(&mut tasks).await;
    let held = finished.iter().filter(|one| one.ends_with("LaneCongested"));
    assert!(held.count() > 200, "{finished:?}");
}
