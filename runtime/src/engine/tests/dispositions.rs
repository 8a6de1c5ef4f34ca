//! What each outcome of a run makes of its message.

use super::*;
use crate::model::RetryState;

async fn run_with_state(rig: &Arc<Rig>, body: Value, state: RetryState) -> String {
    let mut message = plain(body);
    state.write(&mut message);
    describe(&rig.send(message).await.await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_retried_until_its_attempts_are_spent_unless_its_category_says_otherwise() {
    let archived = "categories.spam = { patterns = ['spam'], action = 'archive' }";
    let rig = Rig::new(configuration("", "", "", archived));
    for (reason, retries, expected) in [
        ("timeout", 0, "retry 5s transient -"),
        ("timeout", 1, "retry 60s transient -"),
        ("timeout", 2, "dead letter transient -"),
        ("invalid price", 0, "dead letter validation -"),
        ("spam", 0, "archive spam -"),
    ] {
        let state = RetryState {
            retries,
            ..RetryState::default()
        };
        assert_eq!(
            run_with_state(&rig, json!({"fail": reason}), state).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_decides_unless_it_has_no_opinion_or_crashes() {
    let rig = Rig::new(configuration("", "", "classifier = 'p'", ""));
    for (reason, expected) in [
        ("category validation", "dead letter validation -"),
        ("timeout", "retry 5s transient -"),
        ("invalid, and will break it", "dead letter validation -"),
    ] {
        assert_eq!(rig.run(json!({"fail": reason})).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn deferring_holds_a_task_until_max_hold_is_used_up() {
    let rig = Rig::new(configuration("max_hold = '2m'", "", "", ""));
    let deferred = json!({"defer_ms": 60_000});
    let after = |seconds| RetryState {
        held: Duration::from_secs(seconds),
        ..RetryState::default()
    };

    assert_eq!(
        run_with_state(&rig, deferred.clone(), after(60)).await,
        "hold 60s Deferred"
    );
    assert_eq!(
        run_with_state(&rig, deferred, after(61)).await,
        "dead letter transient host.max_hold"
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_in_the_middle_of_a_wait_takes_its_next_leg_without_running() {
    let rig = Rig::new(configuration("", "", "", ""));
    let state = RetryState {
        remaining_delay: Duration::from_secs(70),
        ..RetryState::default()
    };

    assert_eq!(
        run_with_state(&rig, json!({}), state).await,
        "hold 70s WaitNotOver"
    );
    assert!(rig.started_ids().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_success_is_done_only_once_its_effects_are_committed() {
    let rig = Rig::new(configuration("", "", "", ""));

    assert_eq!(rig.run(json!({"publish": "out"})).await, "done");
    let refused = rig
        .send(plain(json!({"publish": "refused"})))
        .await
        .await
        .unwrap();

    assert_eq!(*rig.published.lock(), ["out"]);
    let failure = &refused.diagnosis().unwrap().failure;
    assert_eq!(failure.code.as_deref(), Some("host.outbox"));
    assert!(
        failure
            .reason
            .starts_with("the handler succeeded, but its message")
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_delivery_is_lost_ends_at_once_with_no_effect() {
    let rig = Rig::new(configuration("", "", "", ""));
    let task = rig
        .send(plain(json!({"sleep_ms": 1000, "publish": "out"})))
        .await;
    sleep(Duration::from_millis(10)).await;

    rig.delivery_lost.cancel();

    assert_eq!(describe(&task.await.unwrap()), "Requeue");
    assert!(rig.began.elapsed() < Duration::from_millis(1000));
    assert!(rig.published.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_tracked_task_runs_again_after_a_failure_and_never_after_a_success() {
    let rig = Rig::new(configuration("", "", "track.key = ['/key']", ""));

    assert_eq!(
        rig.run(json!({})).await,
        "dead letter validation host.bad_key"
    );
    assert_eq!(
        rig.run(json!({"key": 1, "fail": "timeout"})).await,
        "retry 5s transient -"
    );
    let first = rig.send(plain(json!({"key": 1, "sleep_ms": 1000}))).await;
    sleep(Duration::from_millis(10)).await;
    assert_eq!(rig.run(json!({"key": 1})).await, "hold 5s CopyRunning");
    assert_eq!(describe(&first.await.unwrap()), "done");
    assert_eq!(rig.run(json!({"key": 1})).await, "Duplicate");
}
