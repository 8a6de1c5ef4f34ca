//! Tests that SQLite answers each list, count and sweep from an index.

use super::{
    letter_estimates::{numbered_entries, search},
    *,
};
use crate::{
    config::Retention,
    storage::store::{tracker_lists::SMALL_QUEUE, trackers::COLUMNS},
};

/// Returns a store with one letter, so that a listing goes on to all of its queries.
async fn store_with_a_letter(folder: &tempfile::TempDir) -> Store {
    let store = Store::new(&sqlite_url(folder)).unwrap();
    let entries = vec![entry("a", 1, "x", b"an apple")];
    store.add_letters("q", entries, 1).await.unwrap();
    store
}

async fn plan(store: &Store, statement: Statement) -> Vec<String> {
    let rows = store.db.query(statement.explain()).await.unwrap();
    rows.column("detail").unwrap()
}

/// Returns the steps of the statements that have run on the read connections since the last call.
async fn steps_of_reads(store: &Store) -> Vec<String> {
    let statements = std::mem::take(&mut *store.db.reads.lock());
    assert!(!statements.is_empty(), "nothing used a read connection");
    let mut steps = Vec::new();
    for statement in statements {
        steps.extend(plan(store, statement).await);
    }
    steps
}

/// `wharfage_indexed` has one row, and `wharfage_search` is itself an index.
fn is_table_scan(step: &str) -> bool {
    step.starts_with("SCAN wharfage_")
        && !step.contains(" USING ")
        && !step.starts_with("SCAN wharfage_indexed")
        && !step.starts_with("SCAN wharfage_search")
}

#[track_caller]
fn assert_no_table_scan(steps: &[String]) {
    assert!(!steps.iter().any(|step| is_table_scan(step)), "{steps:#?}");
}

/// An index that gives the order lets the query stop after one page.
#[track_caller]
fn assert_no_full_sort(steps: &[String]) {
    let full_sort = "USE TEMP B-TREE FOR ORDER BY".to_owned();
    assert!(!steps.contains(&full_sort), "{steps:#?}");
}

/// Returns a store in which queue `q` has too many trackers to count as small.
async fn store_with_a_large_queue(folder: &tempfile::TempDir) -> Store {
    let store = Store::new(&sqlite_url(folder)).unwrap();
    granted(&store, &tracker("k", 0)).await;
    let other_columns = COLUMNS.replacen("id,", "", 1);
    let copy = format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
         INSERT INTO wharfage_trackers ({COLUMNS})
         SELECT i, {other_columns} FROM n, wharfage_trackers"
    );
    store.db.execute([sql!(copy, SMALL_QUEUE)]).await.unwrap();
    store
}

#[tokio::test]
async fn a_small_queue_is_listed_without_reading_the_trackers_of_a_large_one() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_large_queue(&folder).await;
    let filter = TrackerFilter {
        queue: Some("small".into()),
        partner: Some("A".into()),
        ..TrackerFilter::default()
    };

    store.trackers(&filter, PAGE).await.unwrap();
    store.count_trackers(&filter).await.unwrap();

    let mut steps = steps_of_reads(&store).await;
    steps.retain(|step| step.contains("wharfage_trackers"));
    assert_eq!(steps.len(), 4, "{steps:#?}");
    for step in steps {
        assert!(step.ends_with("by_state (queue=?)"), "{step}");
    }
}

#[tokio::test]
async fn trackers_are_listed_and_counted_along_an_index() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_large_queue(&folder).await;
    let conditions: [fn(&mut TrackerFilter); 7] = [
        |_| {},
        |filter| filter.partner = Some("A".into()),
        |filter| filter.task_type = Some("T".into()),
        |filter| filter.status = Some("failed".into()),
        |filter| filter.key = Some("k".into()),
        |filter| filter.stuck_at = Some(1),
        |filter| filter.after = Some("8".into()),
    ];
    for queue in [None, Some("q")] {
        for add_condition in conditions {
            let mut filter = TrackerFilter {
                queue: queue.map(Into::into),
                ..TrackerFilter::default()
            };
            add_condition(&mut filter);

            store.trackers(&filter, PAGE).await.unwrap();
            store.count_trackers(&filter).await.unwrap();

            let steps = steps_of_reads(&store).await;
            assert_no_table_scan(&steps);
            assert_no_full_sort(&steps);
        }
    }
}

#[tokio::test]
async fn letters_and_groups_are_listed_and_counted_along_an_index() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_letter(&folder).await;
    let conditions: [fn(&mut Filter); 8] = [
        |_| {},
        |filter| filter.id = Some("a".into()),
        |filter| filter.partner = Some("A".into()),
        |filter| filter.category = Some("x".into()),
        |filter| filter.route = Some("r".into()),
        |filter| filter.since = Some(1),
        |filter| filter.text = Some("apple".into()),
        |filter| filter.unreported_before = Some(2),
    ];
    for add_condition in conditions {
        let mut filter = Filter::all("q");
        add_condition(&mut filter);

        store.categories(&filter).await.unwrap();
        store.groups(&filter, PAGE, 2).await.unwrap();
        store.outlines(&filter, PAGE).await.unwrap();
        let by_header = store.letters_with_header(&filter, "n", "1", 1).await;
        by_header.unwrap();
        let page = store.page_of_letters(filter, Order::Newest, PAGE).await;
        page.unwrap();

        assert_no_table_scan(&steps_of_reads(&store).await);
    }
}

#[tokio::test]
async fn a_common_search_is_estimated_without_the_search_index() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(&sqlite_url(&folder)).unwrap();
    let mut entries = numbered_entries("A", 0..1100);
    entries.extend(numbered_entries("B", 1100..4500));
    store.add_letters("q", entries, 1).await.unwrap();

    for (partner, count, sample_step) in [
        (None, 4500, "(queue=? AND id<?)"),
        (Some("A"), 1100, "by_group (queue=? AND failure_group=?)"),
        (Some("B"), 3400, "(queue=? AND id<?)"),
    ] {
        let mut filter = search("is damaged", partner);

        store.choose_search_mode(&mut filter).await.unwrap();
        let page = store.page_with_estimate(filter, Order::Newest, PAGE).await;

        assert_eq!(page.unwrap().0, Total::Estimate(count));
        let steps = steps_of_reads(&store).await;
        assert_no_table_scan(&steps);
        let has_step = |text: &str| steps.iter().any(|step| step.contains(text));
        assert!(has_step(sample_step), "{steps:#?}");
        assert!(!has_step("wharfage_search"), "{steps:#?}");
    }
}

#[tokio::test]
async fn a_position_is_counted_no_further_than_its_letter() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_letter(&folder).await;

    let all = Filter::all("q");
    store.letters(&all, Order::Oldest, PAGE).await.unwrap();

    let steps = steps_of_reads(&store).await;
    let bounded = steps
        .iter()
        .filter(|step| step.contains("(failed_at,id)<(?,?)"));
    assert_eq!(bounded.count(), 2, "{steps:#?}");
}

#[tokio::test]
async fn the_audit_log_and_redrives_are_listed_along_an_index() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_letter(&folder).await;

    for queue in [None, Some("q".to_owned())] {
        let filter = AuditFilter {
            queue,
            ..AuditFilter::default()
        };
        store.changes(&filter, PAGE).await.unwrap();
    }
    let steps = steps_of_reads(&store).await;
    assert_no_table_scan(&steps);
    assert_no_full_sort(&steps);

    let any = SubjectFilter::default();
    store.redrives("q", None, None, &any).await.unwrap();
    store
        .redrives("q", Some("A"), Some("j"), &any)
        .await
        .unwrap();
    store.count_redriven("j", 0).await.unwrap();
    assert_no_table_scan(&steps_of_reads(&store).await);
}

#[tokio::test]
async fn a_sweep_scans_no_table_that_can_be_large() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with_a_letter(&folder).await;
    let retention = Retention {
        trackers: Some(Duration::ZERO),
        audit: Some(Duration::ZERO),
    };
    let mut deletes = store.deletes_of_expired(&retention, 1);
    deletes.extend(store.deletes_of_queue("q"));
    for statement in deletes {
        let mut steps = plan(&store, statement).await;
        steps.retain(|step| step != "SCAN wharfage_breakers");
        assert_no_table_scan(&steps);
    }
}

#[tokio::test]
async fn tasks_are_listed_and_counted_along_the_index_of_their_narrowest_filter() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(&sqlite_url(&folder)).unwrap();
    let label = |filter: &mut TaskFilter| filter.labels = [("a".into(), "b".into())].into();
    type AddCondition = fn(&mut TaskFilter);
    let conditions: [(AddCondition, &str); 5] = [
        (|_| {}, "by_time (queue=? AND updated_at>?)"),
        (label, "by_term (term=? AND last_at>?)"),
        (
            |filter| filter.partner = Some("A".into()),
            "by_partner (queue=? AND partner=? AND",
        ),
        (
            |filter| filter.state = Some(crate::model::TaskState::Dead),
            "by_state (queue=? AND state=? AND",
        ),
        (
            |filter| filter.id = Some("x".into()),
            "by_id (id=? AND queue=?)",
        ),
    ];
    for (add_condition, index) in conditions {
        let mut filter = TaskFilter {
            since: Some(1),
            until: Some(2),
            ..TaskFilter::default()
        };
        add_condition(&mut filter);

        store.tasks("q", &filter, PAGE).await.unwrap();
        store.count_tasks("q", &filter).await.unwrap();

        let steps = steps_of_reads(&store).await;
        assert_eq!(
            steps.iter().filter(|step| step.contains(index)).count(),
            2,
            "{steps:#?}"
        );
        assert_no_table_scan(&steps);
        if filter.id.is_none() {
            assert_no_full_sort(&steps);
        }
    }
}

#[tokio::test]
async fn history_is_swept_and_its_lines_are_found_along_indexes() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(&sqlite_url(&folder)).unwrap();
    for (partner, task_id) in [(None, None), (Some("A"), None), (Some("A"), Some("x"))] {
        let filter = LineFilter {
            partner: partner.map(Into::into),
            task_id: task_id.map(Into::into),
            ..LineFilter::default()
        };
        store.kept_lines(&filter, 10).await.unwrap();
    }
    let mut steps = steps_of_reads(&store).await;
    for delete in store.deletes_of_history("q", 1) {
        steps.extend(plan(&store, delete).await);
    }
    assert_no_table_scan(&steps);
    assert!(
        steps
            .iter()
            .any(|step| step.contains("wharfage_tasks_by_start")),
        "{steps:#?}"
    );
}
