//! Tests that a column with the wrong contents is an error.

use super::*;

on_both_engines!(
    a_missing_or_mistyped_column_is_an_error_that_names_it,
    a_tracker_with_bad_json_or_an_unknown_state_is_an_error,
);

/// Returns the error from reading the column `n` of a query as a `u64`.
async fn error_reading(store: &Store, query: &'static str) -> String {
    let rows = store.db.query(sql!(query)).await.unwrap();
    rows.first::<u64>("n").unwrap_err().to_string()
}

async fn a_missing_or_mistyped_column_is_an_error_that_names_it(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (query, found) in [
        ("SELECT 1 AS other", "missing"),
        ("SELECT 'one' AS n", "text"),
        ("SELECT NULL AS n", "NULL"),
        ("SELECT -1 AS n", "-1"),
        ("SELECT 1.5 AS n", "of another type"),
    ] {
        let expected = format!(
            "a row of the store cannot be read: column n should be an integer of 0 or more, but is \
             {found}"
        );
        assert_eq!(error_reading(&store, query).await, expected);
    }
}

async fn a_tracker_with_bad_json_or_an_unknown_state_is_an_error(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (damage, expected) in [
        ("state = 'lost'", "column state should be a tracker's state"),
        ("labels = '[]'", "column labels should be a JSON object"),
        (
            "key_values = 'k'",
            "column key_values should be a JSON list",
        ),
    ] {
        granted(&store, &tracker("k", 0)).await;
        execute(&store, &format!("UPDATE wharfage_trackers SET {damage}")).await;

        let listed = store.trackers(&TrackerFilter::default(), PAGE).await;

        let error = listed.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        // This would fail if the error had marked the store as down.
        execute(&store, "DELETE FROM wharfage_trackers").await;
    }
}
