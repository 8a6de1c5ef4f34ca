//! The order of tasks within a lane, and fairness between lanes.

use super::*;
use crate::storage::store::Pause;

fn ids(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|id| id.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lanes_tasks_start_in_queue_order_whichever_is_polled_first() {
    let rig = Rig::new(configuration("prefetch = 1000", "concurrency = 1", "", ""));
    let mut accepted = Vec::new();
    for id in 0..700 {
        let body = json!({"id": id, "partner": "A"});
        // Some bodies take the slow path, through the blocking pool.
        let message = if id % 100 == 1 {
            gzipped(body, 100_000)
        } else {
            plain(body)
        };
        accepted.push(rig.accept(message).await);
    }

    let tasks: Vec<_> = accepted
        .into_iter()
        .rev()
        .map(|one| rig.spawn(one))
        .collect();

    for task in tasks {
        assert_eq!(describe(&task.await.unwrap()), "done");
    }
    assert_eq!(rig.started_ids(), ids(0..700));
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_order_of_waiting_tasks() {
    let config = || configuration("", "concurrency = 1", "", "");
    let rig = Rig::new(config());
    let mut tasks = Vec::new();
    for id in 0..20 {
        if id == 10 {
            sleep(Duration::from_millis(25)).await;
            rig.config.set(config());
        }
        tasks.push(rig.send(plain(json!({"id": id, "sleep_ms": 10}))).await);
    }

    sleep(Duration::from_secs(1)).await;

    assert_eq!(take_finished(&mut tasks).await, ["done"; 20]);
    assert_eq!(rig.started_ids(), ids(0..20));
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_hangs_leaves_slots_and_prefetch_to_the_others() {
    let rig = Rig::new(configuration("prefetch = 16", "concurrency = 8", "", ""));
    let hanging = json!({"partner": "A", "sleep_ms": HOUR_MS});
    let mut tasks = rig.send_many(16, plain(hanging.clone())).await;

    sleep(Duration::from_millis(400)).await;
    assert_eq!(rig.running("A"), 4);
    assert!(take_finished(&mut tasks).await.is_empty());

    sleep(Duration::from_millis(400)).await;
    assert_eq!(
        take_finished(&mut tasks).await,
        ["hold 5s LaneCongested"; 8]
    );
    assert_eq!(rig.run(hanging).await, "hold 5s LaneCongested");
    assert_eq!(rig.run(json!({"partner": "B"})).await, "done");
}

#[tokio::test(start_paused = true)]
async fn a_slow_lane_is_held_only_if_it_keeps_enough_work_to_last_through_the_hold() {
    for (run_ms, expects_holds) in [(20, false), (2000, true)] {
        let rig = Rig::new(configuration("prefetch = 32", "concurrency = 2", "", ""));
        let body = json!({"partner": "A", "sleep_ms": run_ms});
        // The first run shows the lane's usual time, so that the lane is not taken to have stalled.
        assert_eq!(rig.run(body.clone()).await, "done");
        let mut tasks = rig.send_many(32, plain(body)).await;

        sleep(Duration::from_secs(1)).await;

        let finished = take_finished(&mut tasks).await;
        let held = finished.iter().filter(|one| one.ends_with("LaneCongested"));
        assert_eq!(
            held.count(),
            if expects_holds { 16 } else { 0 },
            "{finished:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_free_slot_goes_to_the_lane_that_has_waited_longest_for_one() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    for (id, partner) in ["A", "A", "A", "A", "B", "B"].into_iter().enumerate() {
        rig.send(plain(json!({"id": id, "partner": partner, "sleep_ms": 10})))
            .await;
    }

    sleep(Duration::from_secs(1)).await;

    assert_eq!(rig.started_ids(), ["0", "1", "4", "2", "5", "3"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_slot_becomes_a_hold_and_leaves_the_line() {
    let rig = Rig::new(configuration(
        "",
        "concurrency = 1",
        "",
        "limits.slot_wait = '1m'",
    ));
    rig.send(plain(json!({"id": "slow", "sleep_ms": 90_000})))
        .await;

    assert_eq!(rig.run(json!({"id": "held"})).await, "hold 5s NoSlot");
    assert_eq!(rig.run(json!({"id": "next"})).await, "done");

    assert_eq!(rig.started_ids(), ["slow", "next"]);
    assert_eq!(rig.start_time("next").as_secs(), 90);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_dropped_at_any_point_gives_back_what_it_had() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    let running = rig.accept(plain(json!({}))).await;
    let granted_but_not_polled = rig.accept(plain(json!({}))).await;
    let waiting = rig.accept(plain(json!({}))).await;

    drop(waiting);
    drop(running);
    drop(granted_but_not_polled);

    assert_eq!(rig.scheduler.loads("q"), []);
    assert_eq!(rig.run(json!({})).await, "done");
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_spaces_out_one_partner_in_order_and_holds_what_is_too_far_off() {
    let rig = Rig::new(configuration("prefetch = 16", "", "rate_limit = '2/s'", ""));
    let mut tasks = Vec::new();
    for id in 0..7 {
        tasks.push(rig.send(plain(json!({"id": id, "partner": "A"}))).await);
    }
    assert_eq!(
        rig.run(json!({"id": "other", "partner": "B"})).await,
        "done"
    );

    sleep(Duration::from_secs(10)).await;

    let finished = take_finished(&mut tasks).await;
    assert_eq!(finished[..5], ["done"; 5]);
    assert!(
        finished[5..].iter().all(|one| one.ends_with("RateLimited")),
        "{finished:?}"
    );
    let start_ms = |id: &String| rig.start_time(id).as_millis();
    let starts: Vec<_> = ids(0..5).iter().map(start_ms).collect();
    assert_eq!(starts, [0, 500, 1000, 1500, 2000]);
    assert_eq!(rig.start_time("other"), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_tasks_that_were_waiting_already_but_not_a_trial() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    let mut tasks = rig
        .send_many(2, plain(json!({"partner": "A", "sleep_ms": 100})))
        .await;

    rig.scheduler.set_pauses(vec![Pause {
        queue: "q".to_owned(),
        route: None,
        partner: Some("A".to_owned()),
        actor: "ops".to_owned(),
        reason: String::new(),
        since: 0,
    }]);
    sleep(Duration::from_secs(1)).await;

    assert_eq!(take_finished(&mut tasks).await, ["done", "hold 5s Paused"]);
    assert_eq!(rig.run(json!({"partner": "A"})).await, "hold 5s Paused");
    assert_eq!(rig.run(json!({"partner": "B"})).await, "done");
    let trial = rig
        .accept_from(Origin::DryRun, plain(json!({"partner": "A"})))
        .await;
    assert_eq!(describe(&rig.spawn(trial).await.unwrap()), "done");
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_holds_one_partner_until_a_probe_succeeds() {
    let breaker = "breaker = { failures = 2, probe_every = '30s' }";
    let rig = Rig::new(configuration("", "", breaker, ""));
    let failing = json!({"partner": "A", "fail": "timeout"});
    let working = json!({"partner": "A"});

    assert_eq!(rig.run(failing.clone()).await, "retry 5s transient -");
    assert_eq!(rig.run(failing.clone()).await, "retry 5s transient -");
    assert_eq!(rig.run(working.clone()).await, "hold 30s BreakerOpen");
    assert_eq!(rig.run(json!({"partner": "B"})).await, "done");
    assert_eq!(rig.scheduler.open_breakers()[0].reason, "timeout");

    sleep(Duration::from_secs(30)).await;
    assert_eq!(rig.run(failing).await, "hold 5s FailedWhileBreakerOpen");
    sleep(Duration::from_secs(30)).await;
    assert_eq!(rig.run(working).await, "done");
    assert_eq!(rig.scheduler.open_breakers(), []);
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_removes_a_breaker_closes_it_for_good() {
    let rig = Rig::new(configuration("", "", "breaker.failures = 1", ""));
    let late_failure = rig
        .send(plain(json!({"fail": "timeout", "sleep_ms": 100})))
        .await;
    rig.run(json!({"fail": "timeout"})).await;
    assert_eq!(rig.scheduler.open_breakers().len(), 1);

    rig.scheduler.reconfigure(&configuration("", "", "", ""));
    late_failure.await.unwrap();

    assert_eq!(rig.scheduler.open_breakers(), []);
}

#[tokio::test(start_paused = true)]
async fn draining_lets_a_running_task_finish_and_requeues_a_waiting_one() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    let mut tasks = rig.send_many(2, plain(json!({"sleep_ms": 100}))).await;
    sleep(Duration::from_millis(10)).await;

    rig.draining.cancel();
    sleep(Duration::from_secs(1)).await;

    assert_eq!(take_finished(&mut tasks).await, ["done", "Requeue"]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_waits_for_the_slot_of_a_hung_lane_gives_up_prefetch_too() {
    let rig = Rig::new(configuration("prefetch = 30", "concurrency = 1", "", ""));
    rig.send(plain(json!({"partner": "A", "sleep_ms": HOUR_MS})))
        .await;
    let mut tasks = rig.send_many(29, plain(json!({"partner": "B"}))).await;

    sleep(Duration::from_secs(1)).await;

    assert_eq!(
        take_finished(&mut tasks).await,
        ["hold 5s LaneCongested"; 19]
    );
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_hangs_takes_no_slot_from_real_tasks() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    let trial = rig
        .accept_from(Origin::DryRun, plain(json!({"sleep_ms": HOUR_MS})))
        .await;
    rig.spawn(trial);

    assert_eq!(rig.run(json!({})).await, "done");
}
