//! Tests that a sweep deletes exactly what has expired.

use super::*;
use crate::{config::Retention, storage::store::sweep::SWEEP_BATCH};

on_both_engines!(
    trackers_and_audit_entries_expire_only_with_a_retention,
    keys_breakers_and_some_marks_expire_by_themselves,
    a_removed_queue_loses_its_letters_and_redrives_after_30_days,
    a_sweep_deletes_one_batch_and_says_if_there_may_be_more,
);

const DAY: i64 = 86_400_000;
const NOW: i64 = 1000 * DAY;
const ONE_SECOND: Retention = Retention {
    trackers: Some(Duration::from_secs(1)),
    audit: Some(Duration::from_secs(1)),
};

/// Returns one text column of a table, sorted.
async fn left_in(store: &Store, table: &str, column: &str) -> Vec<String> {
    let select = sql!(format!("SELECT {column} FROM wharfage_{table}"));
    let rows = store.db.query(select).await.unwrap();
    let mut values: Vec<String> = rows.column(column).unwrap();
    values.sort();
    values
}

async fn sweep_all(store: &Store, retention: Retention, now: i64) {
    while store.sweep(&retention, now).await.unwrap() >= SWEEP_BATCH {}
}

async fn trackers_and_audit_entries_expire_only_with_a_retention(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (name, updated_at, lease_until) in [
        ("old", NOW - 1001, 0),
        ("recent", NOW - 1000, 0),
        ("leased", 0, NOW + 1),
        ("stuck", 0, NOW),
    ] {
        let row = Tracker {
            task_id: Some(name.into()),
            lease_until,
            ..tracker(name, updated_at)
        };
        granted(&store, &row).await;
    }
    for (id, at) in [("old", NOW - 1001), ("recent", NOW - 1000)] {
        let values = format!("'{id}', {at}, 'ops', 'retry', NULL, 1, ''");
        execute(
            &store,
            &format!("INSERT INTO wharfage_audit VALUES ({values})"),
        )
        .await;
    }

    sweep_all(&store, Retention::default(), NOW).await;
    assert_eq!(left_in(&store, "trackers", "task_id").await.len(), 4);
    assert_eq!(left_in(&store, "audit", "id").await.len(), 2);

    sweep_all(&store, ONE_SECOND, NOW).await;
    let trackers = left_in(&store, "trackers", "task_id").await;
    assert_eq!(trackers, ["leased", "recent"]);
    assert_eq!(left_in(&store, "audit", "id").await, ["recent"]);
}

async fn keys_breakers_and_some_marks_expire_by_themselves(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    set_key(&store, "expired", Some(10), NOW - 10).await;
    set_key(&store, "live", Some(11), NOW - 10).await;
    set_key(&store, "permanent", None, 0).await;
    for (replica, said_at) in [("live", NOW), ("gone", NOW - DAY)] {
        let breaker = OpenBreaker {
            queue: "q".into(),
            route: "r".into(),
            partner: None,
            reason: "no".into(),
            since: 1,
        };
        let open = vec![breaker];
        store.set_breakers(replica, open, said_at).await.unwrap();
    }
    for (name, at) in [
        ("alert:q:warning", 1),
        ("breaker:q:r:old", 1),
        ("delivery-limit-cleared:q.dlq", 1),
        ("delivery-limit-found:q.dlq", 2),
        ("retried:q:old", NOW - 30 * DAY - 1),
        ("retried:q:recent", NOW - 30 * DAY),
    ] {
        store.set_marks([name.to_owned()], at).await.unwrap();
    }
    assert!(
        store
            .claim_mark("breaker:q:r:claimed", 0, NOW)
            .await
            .unwrap()
    );

    sweep_all(&store, Retention::default(), NOW).await;

    assert_eq!(left_in(&store, "keys", "name").await, ["live", "permanent"]);
    assert_eq!(left_in(&store, "breakers", "replica").await, ["live"]);
    assert_eq!(
        left_in(&store, "marks", "name").await,
        [
            "alert:q:warning",
            "breaker:q:r:claimed",
            "delivery-limit-cleared:q.dlq",
            "delivery-limit-found:q.dlq",
            "retried:q:recent",
        ]
    );
}

async fn a_removed_queue_loses_its_letters_and_redrives_after_30_days(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for queue in ["kept", "removed"] {
        let entries = vec![entry("a", 1, "x", b"")];
        store.add_letters(queue, entries, 1).await.unwrap();
        let job = redrive(queue, queue);
        assert!(
            store
                .add_redrive(&job, &Filter::all(queue), 10)
                .await
                .unwrap()
        );
    }
    let configured = ["kept".to_owned()];

    for now in [NOW, NOW + 30 * DAY] {
        store
            .note_configured_queues(&configured, now)
            .await
            .unwrap();
        sweep_all(&store, Retention::default(), now).await;
        assert_eq!(left_in(&store, "letters", "queue").await.len(), 2);
        assert_eq!(store.count_redriven("removed", 0).await.unwrap().pending, 1);
        assert_eq!(
            store
                .redrives("removed", None, None, &SubjectFilter::default())
                .await
                .unwrap()
                .len(),
            1
        );
    }
    sweep_all(&store, Retention::default(), NOW + 30 * DAY + 1).await;

    for table in ["letters", "groups", "redrives", "queues"] {
        assert_eq!(left_in(&store, table, "queue").await, ["kept"], "{table}");
    }
    assert_eq!(left_in(&store, "redriven", "job").await, ["kept"]);
}

async fn a_sweep_deletes_one_batch_and_says_if_there_may_be_more(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let old: Vec<_> = (0..=SWEEP_BATCH)
        .map(|n| tracker(&n.to_string(), 0))
        .collect();
    store.import_trackers(&old, 0).await.unwrap();

    assert_eq!(store.sweep(&ONE_SECOND, NOW).await.unwrap(), SWEEP_BATCH);
    assert_eq!(left_in(&store, "trackers", "id").await.len(), 1);

    assert_eq!(store.sweep(&ONE_SECOND, NOW).await.unwrap(), 1);
    assert!(left_in(&store, "trackers", "id").await.is_empty());
}
