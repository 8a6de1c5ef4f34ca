//! The lock on a dead-letter queue, when a dead node has left one behind. The tests play the other replicas.

use std::time::Duration;

use tokio::time::sleep;

use crate::support::*;

/// Another replica, which holds the lock whose name ends in `suffix`.
async fn replica(rig: &Rig, suffix: &str) -> Amqp {
    Amqp::holding(&from_script("WHARFAGE_TEST_AMQP_URL"), &format!("{}.{suffix}", rig.dlq)).await
}

async fn plant_five_letters(rig: &Rig) {
    rig.plant((0..5).map(|id| (json!({"type": "TEST", "id": id}), json!({})))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphaned_lock_is_passed_over_while_another_replica_keeps_scanning_under_the_next_name() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let _orphan = replica(&rig, "lock").await;
    plant_five_letters(&rig).await;
    let keep_scanning = async {
        loop {
            let scanner = replica(&rig, "lock+").await;
            let _reading = scanner.start_reading(&rig.dlq).await;
            sleep(Duration::from_secs(1)).await;
            scanner.close().await;
            sleep(Duration::from_secs(2)).await;
        }
    };

    let call = rig.on_dlq("POST retryAll");
    let reply = tokio::select! {
        reply = host.api(&call, Value::Null) => reply,
        never = keep_scanning => never,
    };

    assert_eq!(reply["retriedCount"], 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_has_passed_over_a_lock_waits_for_a_live_replica_that_now_holds_it() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    // Both names are held for a while when the dead node has just returned.
    let under_first_name = replica(&rig, "lock").await;
    let under_next_name = replica(&rig, "lock+").await;
    let _reading = under_next_name.start_reading(&rig.dlq).await;
    plant_five_letters(&rig).await;
    let read_in_turn = async {
        sleep(Duration::from_secs(2)).await;
        let _reading = under_first_name.start_reading(&rig.dlq).await;
        under_next_name.close().await;
        sleep(Duration::from_secs(6)).await;
        under_first_name.close().await;
    };

    let call = rig.on_dlq("POST retryAll");
    let (reply, ()) = tokio::join!(host.api(&call, Value::Null), read_in_turn);

    assert_eq!(reply["retriedCount"], 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_finds_the_first_name_free_waits_for_a_replica_that_still_reads_under_the_next() {
    let mut rig = Rig::new("").await;
    let host = rig.start_without_worker().await;
    let under_next_name = replica(&rig, "lock+").await;
    let _reading = under_next_name.start_reading(&rig.dlq).await;
    plant_five_letters(&rig).await;
    let finish_reading = async {
        sleep(Duration::from_secs(5)).await;
        under_next_name.close().await;
    };

    let call = rig.on_dlq("POST retryAll");
    let (reply, ()) = tokio::join!(host.api(&call, Value::Null), finish_reading);

    assert_eq!(reply["retriedCount"], 5);
}
