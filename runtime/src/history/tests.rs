//! Tests of what history drops when it cannot write, and of how it counts.

use super::{counts::Counts, pending::Pending, storable_name};
use crate::{
    config::DatabaseUrl,
    model::{TaskState, now_ms},
    storage::store::{CountFilter, CountGrouping, GapCause, Store, tests::history::update},
    telemetry::metrics::DeliveryOutcome,
};

#[test]
fn when_memory_is_full_successes_are_dropped_before_failures_and_both_leave_a_gap() {
    let mut pending = Pending::default();
    let mut success = update("a", TaskState::Succeeded, 100);
    success.events.clear();
    success.is_plain_success = true;
    while pending.unwritten_gaps().is_empty() {
        pending.add_update(success.clone());
    }
    let mut kept = pending.take_updates();
    kept.push(update("late", TaskState::Succeeded, 100));
    let mut after_outage = Pending::default();
    after_outage.keep_states_of(kept.clone());
    assert_eq!(after_outage.take_updates().pop().unwrap().row.id, "late");
    for update in kept {
        pending.add_update(update);
    }
    let mut failures = 0;
    while pending.unwritten_gaps()[0].dropped == Some(1) {
        pending.add_update(update("b", TaskState::Dead, 200));
        failures += 1;
    }

    assert!(failures > 1000);
    let gap = &pending.unwritten_gaps()[0];
    assert_eq!(
        (gap.since, gap.until, gap.cause),
        (100, 200, GapCause::StoreTooSlow)
    );
    assert!(
        pending
            .overflow_problem(300)
            .unwrap()
            .contains("lost 2 events")
    );
    assert_eq!(pending.overflow_problem(100_000), None);
}

#[test]
fn a_gap_grows_until_it_is_written_and_a_later_loss_begins_another() {
    let mut pending = Pending::default();
    let lose =
        |pending: &mut Pending, at| pending.keep_states_of(vec![update("a", TaskState::Held, at)]);
    lose(&mut pending, 10);
    let being_written = pending.unwritten_gaps();
    lose(&mut pending, 500_000);
    pending.note_gaps_written(&being_written);

    let grown = pending.unwritten_gaps();
    assert_eq!(
        (grown[0].since, grown[0].until, grown[0].dropped),
        (10, 500_000, Some(2))
    );
    pending.note_gaps_written(&grown);
    assert_eq!(pending.unwritten_gaps(), []);
    lose(&mut pending, 900_000);
    assert_ne!(pending.unwritten_gaps()[0].id, grown[0].id);
    assert!(
        pending
            .take_updates()
            .iter()
            .all(|kept| kept.events.is_empty() && kept.lines.is_empty())
    );
}

#[tokio::test]
async fn partners_beyond_the_limit_are_counted_together() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(&DatabaseUrl::Sqlite(folder.path().join("store.db"))).unwrap();
    let counts = Counts::default();
    let now = now_ms();
    for partner in 0..20_005 {
        counts.add(
            now,
            "q",
            None,
            Some(&partner.to_string()),
            DeliveryOutcome::Done,
        );
    }

    counts.write(&store, "writer").await.unwrap();

    let filter = CountFilter {
        queue: "q",
        since: 0,
        until: now,
        partner: Some("(others)"),
        route: None,
        by: Some(CountGrouping::Partner),
    };
    assert_eq!(store.counts(&filter, 10).await.unwrap()[0].counts[0], 5);
}

#[test]
fn names_that_the_store_would_confuse_are_the_same() {
    assert_eq!(storable_name("a\0"), storable_name("a\u{fffd}"));
    assert_eq!(storable_name(&"é".repeat(999)).len(), 255);
}
