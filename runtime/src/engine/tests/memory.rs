//! Large bodies, and the memory that they take.

use super::*;

const KIB: usize = 1024;

/// Running tasks get half of `in_flight`, which is 1 MiB here.
fn rig(queue: &str) -> Arc<Rig> {
    Rig::new(configuration(queue, "", "", "limits.in_flight = '2MiB'"))
}

#[tokio::test(start_paused = true)]
async fn a_partner_that_hangs_with_compressed_bodies_leaves_memory_and_prefetch_to_another() {
    let rig = rig("prefetch = 32");
    let hanging = gzipped(json!({"partner": "A", "sleep_ms": HOUR_MS}), 100 * KIB);
    let mut tasks = rig.send_many(32, hanging).await;

    sleep(Duration::from_secs(1)).await;

    assert_eq!(rig.running("A"), 5);
    assert_eq!(
        take_finished(&mut tasks).await,
        ["hold 5s LaneCongested"; 16]
    );
    assert_eq!(rig.run(json!({"partner": "B"})).await, "done");
    let large = rig.send(gzipped(json!({"partner": "B"}), 400 * KIB)).await;
    assert_eq!(describe(&large.await.unwrap()), "done");
}

#[tokio::test(start_paused = true)]
async fn a_waiting_task_drops_its_inflated_body_and_gets_it_back_when_it_starts() {
    let rig = Rig::new(configuration("", "concurrency = 1", "", ""));
    let message = gzipped(json!({"publish": "out"}), 100 * KIB);

    let first = rig.accept(message.clone()).await;
    let second = rig.accept(message).await;

    assert!(first.body.is_in_memory());
    assert!(!second.body.is_in_memory());
    for task in [rig.spawn(first), rig.spawn(second)] {
        task.await.unwrap();
    }
    assert_eq!(*rig.published.lock(), ["out", "out"]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_cannot_get_memory_is_held_and_small_bodies_still_run() {
    let rig = rig("prefetch = 6");
    // This body is larger than the whole budget, and can run only because nothing else is running.
    rig.send(gzipped(
        json!({"partner": "A", "sleep_ms": 60_000}),
        1500 * KIB,
    ))
    .await;
    let mut tasks = rig
        .send_many(5, gzipped(json!({"partner": "B"}), 100 * KIB))
        .await;

    sleep(Duration::from_secs(1)).await;

    assert_eq!(take_finished(&mut tasks).await, ["hold 5s NoMemory"; 3]);
    assert_eq!(rig.run(json!({"partner": "C"})).await, "done");
    sleep(Duration::from_secs(60)).await;
    assert_eq!(take_finished(&mut tasks).await, ["done"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_smaller_bodies_does_not_keep_a_large_one_waiting() {
    let rig = rig("");
    let smaller = gzipped(json!({"partner": "A", "sleep_ms": 100}), 100 * KIB);
    rig.send_many(100, smaller).await;

    let large = rig
        .send(gzipped(json!({"id": "large", "partner": "B"}), 800 * KIB))
        .await;

    assert_eq!(describe(&large.await.unwrap()), "done");
    assert!(rig.start_time("large") < Duration::from_millis(500));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_told_once_when_long_runs_may_fill_its_prefetch() {
    let rig = rig("");
    let signal = rig.scheduler.prefetch_blocked("q");
    let fires = async || {
        tokio::time::timeout(Duration::from_secs(5), signal.notified())
            .await
            .is_ok()
    };

    rig.run(json!({"partner": "A", "sleep_ms": 100})).await;
    assert!(!fires().await);
    rig.send(plain(json!({"partner": "A", "sleep_ms": HOUR_MS})))
        .await;
    assert!(fires().await);
    assert!(!fires().await);
}

#[tokio::test(start_paused = true)]
async fn only_a_large_body_is_parsed_away_from_the_async_thread() {
    let rig = rig("");
    let is_parsed_here = async |message: Message| {
        let accepted = rig.accept(message.clone()).await;
        let thread = accepted.read_body(&message, |_| std::thread::current().id());
        thread.await == std::thread::current().id()
    };

    assert!(is_parsed_here(plain(json!({}))).await);
    assert!(!is_parsed_here(plain(json!({"padding": "x".repeat(100 * KIB)}))).await);
    assert!(!is_parsed_here(gzipped(json!({}), 100 * KIB)).await);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_lane_keeps_only_its_share_of_the_consumers_bytes() {
    let rig = Rig::new(configuration(
        "",
        "concurrency = 1",
        "",
        "limits.in_flight = '2MiB'",
    ));
    rig.send(plain(json!({"partner": "A", "sleep_ms": HOUR_MS})))
        .await;
    let large = plain(json!({"partner": "A", "padding": "x".repeat(100 * KIB)}));
    let mut tasks = rig.send_many(9, large).await;

    sleep(Duration::from_secs(1)).await;

    assert_eq!(
        take_finished(&mut tasks).await,
        ["hold 5s LaneCongested"; 7]
    );
}
