//! Tests that listings and tasks do not share connections, and that a listing can be interrupted.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::*;
use crate::storage::driver::{MAX_SEARCHES, READ_CONNECTIONS};

on_both_engines!(
    tasks_go_on_while_every_read_connection_is_busy,
    the_host_can_count_letters_while_searches_queue_up,
    dropping_a_read_ends_its_statement_and_frees_its_connection,
    a_read_that_times_out_is_interrupted_and_the_store_stays_up,
    a_read_connection_cannot_write,
);

/// This is long enough that no timeout ends a statement during a test.
const NO_TIMEOUT: Duration = Duration::from_secs(3600);

/// A store, and reads on it that never end by themselves.
struct EndlessReads {
    store: Arc<Store>,
    query: String,
    tasks: JoinSet<()>,
}

impl EndlessReads {
    async fn new(url: &DatabaseUrl) -> Self {
        let store = Arc::new(Store::new(url).unwrap());
        store.check().await.unwrap();
        let query = if store.db.is_sqlite() {
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n"
                .to_owned()
        } else {
            // The name tells this test's statements from those of other tests on the same server.
            format!("SELECT pg_sleep(3600) AS s{}", random_id())
        };
        Self {
            store,
            query,
            tasks: JoinSet::new(),
        }
    }

    /// Starts twice as many reads as there are connections, and waits until all of those are busy.
    async fn occupy_every_connection(&mut self) {
        self.start_many(sql!(self.query.clone()));
        self.wait_until_running(READ_CONNECTIONS).await;
    }

    fn start_many(&mut self, statement: Statement) {
        for _ in 0..2 * READ_CONNECTIONS {
            let store = self.store.clone();
            let statement = statement.clone();
            self.tasks.spawn(async move {
                let _ = store.db.read_within(statement, NO_TIMEOUT).await;
            });
        }
    }

    async fn running(&self) -> usize {
        let db = &self.store.db;
        if db.is_sqlite() {
            return db.running_sqlite_reads();
        }
        let select = "SELECT query FROM pg_stat_activity WHERE state = 'active' AND query = $1";
        let rows = db.query(sql!(select, self.query.as_str())).await.unwrap();
        rows.column::<String>("query").unwrap().len()
    }

    async fn wait_until_running(&self, count: usize) {
        let wait = async {
            while self.running().await != count {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // The timeout only turns a hang into a failure.
        let waited = tokio::time::timeout(Duration::from_secs(120), wait).await;
        assert!(waited.is_ok(), "there were never {count} running reads");
    }

    async fn drop_all(&mut self) {
        self.tasks.shutdown().await;
        self.wait_until_running(0).await;
    }
}

async fn count_listed_trackers(store: &Store) -> usize {
    let listed = store.trackers(&TrackerFilter::default(), PAGE).await;
    listed.unwrap().len()
}

async fn tasks_go_on_while_every_read_connection_is_busy(url: DatabaseUrl) {
    let mut reads = EndlessReads::new(&url).await;
    let store = reads.store.clone();
    reads.occupy_every_connection().await;

    let lease = granted(&store, &tracker("k", 0)).await;
    set_key(&store, "cursor", None, 0).await;
    let value = store.key(&KeyScope::default(), "cursor", 1).await.unwrap();
    store.report(&lease, &Report::default(), 1).await.unwrap();

    assert_eq!(value, Some(b"v".to_vec()));
    assert!(store.pauses().await.unwrap().is_empty());
    assert!(store.releases().await.unwrap().is_empty());
    assert_eq!(store.mark("never").await.unwrap(), 0);
    assert_eq!(reads.running().await, READ_CONNECTIONS);
    reads.drop_all().await;
}

async fn the_host_can_count_letters_while_searches_queue_up(url: DatabaseUrl) {
    let mut reads = EndlessReads::new(&url).await;
    reads.start_many(sql!(reads.query.clone()).search());
    reads.wait_until_running(MAX_SEARCHES).await;

    let counts = reads.store.count_redriven("job", 0).await.unwrap();

    assert_eq!(counts.total(), 0);
    reads.wait_until_running(MAX_SEARCHES).await;
    reads.drop_all().await;
}

async fn dropping_a_read_ends_its_statement_and_frees_its_connection(url: DatabaseUrl) {
    let mut reads = EndlessReads::new(&url).await;
    reads.occupy_every_connection().await;

    reads.drop_all().await;

    granted(&reads.store, &tracker("k", 0)).await;
    assert_eq!(count_listed_trackers(&reads.store).await, 1);
    reads.occupy_every_connection().await;
    reads.drop_all().await;
}

async fn a_read_that_times_out_is_interrupted_and_the_store_stays_up(url: DatabaseUrl) {
    let reads = EndlessReads::new(&url).await;
    let statement = sql!(reads.query.clone());
    let timeout = Duration::from_millis(100);

    let result = reads.store.db.read_within(statement, timeout).await;

    assert_eq!(
        result.err().unwrap().to_string(),
        "a listing of the store was interrupted: it did not end within 100ms. Narrow its filters, \
         or try again later"
    );
    granted(&reads.store, &tracker("k", 0)).await;
    reads.store.check().await.unwrap();
    reads.wait_until_running(0).await;
}

async fn a_read_connection_cannot_write(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    granted(&store, &tracker("k", 0)).await;

    let result = store.db.read(sql!("DELETE FROM wharfage_trackers")).await;

    assert!(result.is_err());
    assert_eq!(count_listed_trackers(&store).await, 1);
}

#[tokio::test]
async fn reads_move_to_a_new_file_when_the_old_one_is_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let mut reads = EndlessReads::new(&DatabaseUrl::Sqlite(path.clone())).await;
    let store = reads.store.clone();
    granted(&store, &tracker("k", 0)).await;
    assert_eq!(count_listed_trackers(&store).await, 1);

    std::fs::remove_file(&path).unwrap();
    assert_eq!(count_listed_trackers(&store).await, 0);

    // Reads that are running on the old file must not keep a task from opening the new one.
    reads.occupy_every_connection().await;
    std::fs::remove_file(&path).unwrap();
    granted(&store, &tracker("k", 0)).await;
    reads.drop_all().await;
    assert_eq!(count_listed_trackers(&store).await, 1);
}

#[tokio::test]
async fn a_read_connection_copies_the_log_into_the_file_before_the_main_connection_has_to() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let store = Store::new(&DatabaseUrl::Sqlite(path.clone())).unwrap();
    store.check().await.unwrap();
    store.checkpoint().await;
    let file_size = || path.metadata().unwrap().len();
    let size_before = file_size();

    // These fill far fewer pages than make the main connection start a checkpoint.
    let trackers: Vec<_> = (0..5000).map(|n| tracker(&n.to_string(), 0)).collect();
    store.import_trackers(&trackers, 0).await.unwrap();

    let wait = async {
        while file_size() == size_before {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    // The timeout only turns a hang into a failure.
    let waited = tokio::time::timeout(Duration::from_secs(120), wait).await;
    assert!(waited.is_ok());
}
