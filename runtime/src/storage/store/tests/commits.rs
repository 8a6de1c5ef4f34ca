//! Tests that SQLite's writes share their commits.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::*;

/// This needs the multi-threaded scheduler, which runs a new task before the others that are ready.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_writes_of_tasks_that_are_ready_together_share_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(Store::new(&sqlite_url(&folder)).unwrap());
    execute(&store, "CREATE TABLE numbers (n INTEGER)").await;
    let empty_the_log = sql!("PRAGMA wal_checkpoint(TRUNCATE)");
    store.db.query(empty_the_log).await.unwrap();

    let writer = store.clone();
    let write_from_many_tasks = async move {
        let mut tasks = JoinSet::new();
        for _ in 0..8 {
            let writer = writer.clone();
            tasks.spawn(async move {
                // A commit that had started would have time to take the earlier writes.
                std::thread::sleep(Duration::from_millis(5));
                execute(&writer, "INSERT INTO numbers VALUES (1)").await;
            });
        }
        tasks.join_all().await;
    };
    tokio::spawn(write_from_many_tasks).await.unwrap();

    // Each commit adds the table's only page to the log.
    let checkpoint = sql!("PRAGMA wal_checkpoint(PASSIVE)");
    let pages = store.db.query(checkpoint).await.unwrap();
    assert_eq!(pages.column::<i64>("log").unwrap(), [1]);
}
