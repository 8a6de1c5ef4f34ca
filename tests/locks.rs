//! Tests of the lock on a dead-letter queue. Each test acts as the other replicas.
//!
//! A lock is an exclusive queue. A lock is orphaned when its broker node has died, and replicas
//! then use the next name, which has a `+` at its end. These tests imitate an orphan by suspending
//! the queue's process, because the broker answers in the same way. `replicas.rs` kills a real
//! node.

use std::time::Duration;

use tokio::time::sleep;

use crate::support::*;

/// Connects as another replica, and holds the lock whose name ends in `suffix`.
async fn hold_lock(rig: &Rig, suffix: &str) -> Amqp {
    Amqp::acquire_lock(
        &required_env("WHARFAGE_TEST_AMQP_URL"),
        &format!("{}.{suffix}", rig.dlq),
    )
    .await
}

/// Suspends or resumes the process of the lock with the first name, as `action` says.
async fn control_first_lock(rig: &Rig, action: &str) {
    control_queue_process(&format!("{}.lock", rig.dlq), action).await;
}

async fn plant_five_letters(rig: &Rig) {
    rig.put_dead_letters((0..5).map(|id| (json!({"type": "TEST", "id": id}), json!({}))))
        .await;
}

/// Retries every dead letter, and returns how many the host retried.
async fn retry_all(host: &Host, rig: &Rig) -> Value {
    host.api(&rig.dlq_call("POST retryAll"), Value::Null).await["retriedCount"].take()
}

/// Asks the host to retry five letters. The host must retry none in the `seconds` before `holder`
/// releases the lock, and all of them afterwards.
async fn assert_waits_for(host: &Host, rig: &Rig, holder: Amqp, seconds: u64) {
    plant_five_letters(rig).await;
    let release_lock = async {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(rig.amqp.depth(&rig.queue).await, Some(0));
        holder.close().await;
    };
    let (retried, ()) = tokio::join!(retry_all(host, rig), release_lock);
    assert_eq!(retried, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphaned_lock_is_passed_over_while_another_replica_keeps_scanning_under_the_next_name()
{
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let _orphan = hold_lock(&rig, "lock").await;
    control_first_lock(&rig, "suspend").await;
    plant_five_letters(&rig).await;
    let keep_scanning = async {
        loop {
            let scanner = hold_lock(&rig, "lock+").await;
            let _reading = scanner.hold_unacked(&rig.dlq).await;
            sleep(Duration::from_secs(1)).await;
            scanner.close().await;
            sleep(Duration::from_secs(2)).await;
        }
    };

    let retried = tokio::select! {
        retried = retry_all(&host, &rig) => retried,
        never = keep_scanning => never,
    };

    control_first_lock(&rig, "resume").await;
    assert_eq!(retried, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphaned_lock_beside_another_programs_consumer_is_not_taken_for_an_operation() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    assert_eq!(retry_all(&host, &rig).await, 0);
    let _orphan = hold_lock(&rig, "lock").await;
    control_first_lock(&rig, "suspend").await;
    let _consumer = rig.amqp.hold_unacked(&rig.dlq).await;

    let listing = host.api(&rig.dlq_call("GET messages"), Value::Null).await;

    control_first_lock(&rig, "resume").await;
    assert!(!listing.to_string().contains("under way"), "{listing}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_replica_that_does_not_read_keeps_its_lock() {
    let mut rig = Rig::new("").await;
    // The wait takes more channels than one connection has ids for.
    rig.env.push((
        "AMQP_URL",
        format!("{}?channel_max=64", required_env("WHARFAGE_TEST_AMQP_URL")),
    ));
    let host = rig.start_without_worker().await;
    assert_waits_for(&host, &rig, hold_lock(&rig, "lock").await, 13).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_was_an_orphan_is_respected_once_a_live_replica_holds_it() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let holder = hold_lock(&rig, "lock").await;
    control_first_lock(&rig, "suspend").await;
    assert_eq!(retry_all(&host, &rig).await, 0);

    control_first_lock(&rig, "resume").await;

    assert_waits_for(&host, &rig, holder, 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_finds_the_first_name_free_waits_for_a_replica_that_still_reads_under_the_next()
{
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let holder = hold_lock(&rig, "lock+").await;
    let _reading = holder.hold_unacked(&rig.dlq).await;
    assert_waits_for(&host, &rig, holder, 4).await;
}
