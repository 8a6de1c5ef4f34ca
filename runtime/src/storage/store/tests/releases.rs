//! Tests of what the store records about releases.

use super::*;

on_both_engines!(
    only_the_revision_that_ends_a_canary_is_its_rollback,
    a_rollback_by_a_host_of_schema_3_is_known_before_and_after_the_upgrade,
);

/// Stores the revision after `revision`.
async fn revise(store: &Store, plugin: &str, revision: i64, active: &str, canary: Option<&str>) {
    let release = Release {
        plugin: plugin.into(),
        revision,
        active: active.into(),
        canary: canary.map(Into::into),
        ..Release::default()
    };
    assert!(store.revise(release).await.unwrap());
}

async fn is_canary_rollback(store: &Store, plugin: &str) -> bool {
    let releases = store.releases().await.unwrap();
    let release = releases.iter().find(|release| release.plugin == plugin);
    release.unwrap().is_canary_rollback
}

async fn only_the_revision_that_ends_a_canary_is_its_rollback(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    revise(&store, "p", 0, "a", Some("b")).await;
    assert!(!is_canary_rollback(&store, "p").await);

    revise(&store, "p", 1, "a", None).await;
    assert!(is_canary_rollback(&store, "p").await);

    revise(&store, "p", 2, "a", Some("c")).await;
    assert!(!is_canary_rollback(&store, "p").await);

    // This promotes the canary.
    revise(&store, "p", 3, "c", None).await;
    assert!(!is_canary_rollback(&store, "p").await);
}

async fn a_rollback_by_a_host_of_schema_3_is_known_before_and_after_the_upgrade(url: DatabaseUrl) {
    let old = store_of_schema(&url, 3);
    let rolled_back = Release {
        plugin: "before".into(),
        note: "the canary b was rolled back".into(),
        ..Release::default()
    };
    assert!(old.revise(rolled_back).await.unwrap());
    revise(&old, "after", 0, "a", Some("b")).await;

    let new = Store::new(&url).unwrap();
    assert!(is_canary_rollback(&new, "before").await);
    assert!(!is_canary_rollback(&new, "after").await);

    revise(&old, "after", 1, "a", None).await;
    assert!(is_canary_rollback(&new, "after").await);
}
