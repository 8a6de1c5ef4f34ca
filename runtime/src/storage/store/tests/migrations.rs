//! Tests of upgrading the schema.

use futures_util::future::join_all;

use super::*;

on_both_engines!(
    schema_1_keeps_its_trackers_and_gets_an_empty_catalogue,
    migrations_run_once_in_order_and_a_newer_schema_is_refused,
);

async fn schema_1_keeps_its_trackers_and_gets_an_empty_catalogue(url: DatabaseUrl) {
    let old = store_of_schema(&url, 1);
    let processed = Tracker {
        state: State::Processed,
        ..tracker("k", 0)
    };
    old.import_trackers(&[processed], 1).await.unwrap();

    let store = Store::new(&url).unwrap();

    let claim = store.claim(&tracker("k", 9000)).await.unwrap();
    assert_eq!(claim, Claim::Duplicate);
    assert_eq!(store.count_letters(&Filter::all("q")).await.unwrap(), 0);
}

async fn migrate_and_read(url: &DatabaseUrl, scripts: Migrations) -> Result<i64, String> {
    let db = Db::new(url, scripts).unwrap();
    match db.query(sql!("SELECT n FROM t")).await {
        Ok(rows) => Ok(rows.first("n").unwrap().unwrap()),
        Err(error) => Err(error.to_string()),
    }
}

async fn migrations_run_once_in_order_and_a_newer_schema_is_refused(url: DatabaseUrl) {
    const SCRIPTS: Migrations = &[
        Migration::for_both("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1);"),
        Migration::for_both("UPDATE t SET n = n + 1;"),
    ];
    assert_eq!(migrate_and_read(&url, &SCRIPTS[..1]).await, Ok(1));

    let replicas = join_all((0..3).map(|_| migrate_and_read(&url, SCRIPTS))).await;
    assert_eq!(replicas, [Ok(2), Ok(2), Ok(2)]);

    let refusal = migrate_and_read(&url, &SCRIPTS[..1]).await.unwrap_err();
    assert!(refusal.ends_with(
        "its schema is version 2, and this Wharfage knows only up to 1; upgrade Wharfage"
    ));
}

#[tokio::test]
async fn the_servers_statement_timeout_does_not_apply_to_a_migration() {
    const SCRIPTS: Migrations = &[Migration::for_both(
        "CREATE TABLE t AS SELECT CAST(setting AS BIGINT) AS n FROM pg_settings
         WHERE name = 'statement_timeout';",
    )];
    let url = postgres_url_with("%20-cstatement_timeout%3D60000").await;

    assert_eq!(migrate_and_read(&url, SCRIPTS).await, Ok(0));
}
