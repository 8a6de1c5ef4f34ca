//! Messages that say when they may run.

use super::*;
use crate::model::now_ms;

const TIMES: &str = "not_before_from = '/at'\nexpires_from = '/until'\nmax_hold = '10s'";
const DAY_MS: i64 = 86_400_000;

#[tokio::test(start_paused = true)]
async fn a_task_that_can_never_run_is_a_dead_letter_that_says_why() {
    let rig = Rig::new(configuration(TIMES, "", "", "limits.delay = '7d'"));
    for (body, code, words) in [
        (
            json!({"until": "2020-01-05T10:00:00+01:00"}),
            "expired",
            "expired at 2020-01-05T09:00:00",
        ),
        (
            json!({"at": now_ms() + 2 * DAY_MS, "until": now_ms() + DAY_MS}),
            "expired",
            "before it may run",
        ),
        (
            json!({"at": now_ms() + 8 * DAY_MS}),
            "over_limit",
            "more than 7d away (limits.delay)",
        ),
        (
            json!({"at": "05/01/2026"}),
            "bad_time",
            "/at is \"05/01/2026\"",
        ),
    ] {
        let disposition = rig.send(plain(body)).await.await.unwrap();
        assert_eq!(
            describe(&disposition),
            format!("dead letter validation host.{code}")
        );
        let reason = &disposition.diagnosis().unwrap().failure.reason;
        assert!(reason.contains(words), "{reason}");
    }
    assert!(rig.started_ids().is_empty());
}

#[tokio::test(start_paused = true)]
async fn waiting_until_a_task_is_due_counts_as_no_hold() {
    let rig = Rig::new(configuration(TIMES, "", "", ""));

    let task = rig.send(plain(json!({"at": now_ms() + DAY_MS}))).await;

    let Disposition::Hold(wait, HoldReason::NotDue) = task.await.unwrap() else {
        panic!("the task was not held");
    };
    assert_eq!(wait.delay, Duration::from_secs(60));
    assert_eq!(wait.retry_state, Default::default());
}

#[tokio::test(start_paused = true)]
async fn a_task_that_expires_soon_after_it_is_due_waits_in_memory_and_blocks_no_other() {
    let rig = Rig::new(configuration(TIMES, "concurrency = 1", "", ""));
    let now = now_ms();

    let brief = rig
        .send(plain(
            json!({"id": "brief", "at": now + 4000, "until": now + 6000}),
        ))
        .await;

    assert_eq!(rig.run(json!({"id": "other"})).await, "done");
    assert_eq!(describe(&brief.await.unwrap()), "done");
    assert_eq!(rig.started_ids(), ["other", "brief"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_expires_while_it_waits_for_a_slot_does_not_run() {
    let rig = Rig::new(configuration(TIMES, "concurrency = 1", "", ""));
    rig.send(plain(json!({"id": "slow", "sleep_ms": 120_000})))
        .await;

    let expired = rig.run(json!({"until": now_ms() + 60_000})).await;

    assert_eq!(expired, "dead letter validation host.expired");
    assert_eq!(rig.started_ids(), ["slow"]);
}
