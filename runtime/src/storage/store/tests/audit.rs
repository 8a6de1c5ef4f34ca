//! Tests of the audit log.

use super::*;

on_both_engines!(the_audit_log_lists_the_newest_first);

async fn listed_counts(store: &Store, queue: Option<&str>) -> Vec<u64> {
    let filter = AuditFilter {
        queue: queue.map(Into::into),
        ..AuditFilter::default()
    };
    let changes = store.changes(&filter, PAGE).await.unwrap();
    changes.iter().map(|(_, change)| change.count).collect()
}

async fn the_audit_log_lists_the_newest_first(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (count, queue) in [(1, "q"), (2, "other"), (3, "q")] {
        let change = Change {
            actor: "ops".into(),
            action: "retry".into(),
            queue: Some(queue.into()),
            count,
            ..Change::default()
        };
        store.audit(change).await;
    }
    assert_eq!(listed_counts(&store, None).await, [3, 2, 1]);
    assert_eq!(listed_counts(&store, Some("q")).await, [3, 1]);
}
