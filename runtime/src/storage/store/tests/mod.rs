//! The store's tests, and what they share. Most of them run on SQLite and on PostgreSQL.

/// Makes two tests, one for each engine, of each function that takes the URL of an empty store.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::sqlite_url(&folder)).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::postgres_url().await).await;
            })*
        }
    };
}

mod audit;
mod commits;
pub mod history;
mod letter_estimates;
mod letters;
mod marks;
mod migrations;
mod plans;
mod readers;
mod redrives;
mod releases;
mod rows;
mod sweep;
mod trackers;

use std::time::Duration;

use super::*;
use crate::{
    config::{PostgresUrl, Rate, Secret},
    letters::Letter,
    model::{Message, View, random_id},
    storage::driver::sql,
};

const PAGE: Page = Page::first(10);

fn sqlite_url(folder: &tempfile::TempDir) -> DatabaseUrl {
    DatabaseUrl::Sqlite(folder.path().join("new/store.db"))
}

async fn postgres_url() -> DatabaseUrl {
    postgres_url_with("").await
}

/// Creates an empty schema. `options` is appended to the URL's options for the server.
async fn postgres_url_with(options: &str) -> DatabaseUrl {
    let url = std::env::var("WHARFAGE_TEST_POSTGRES_URL").expect("run the tests with scripts/test");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    let schema = format!("s{}", random_id());
    client
        .batch_execute(&format!("CREATE SCHEMA {schema}"))
        .await
        .unwrap();
    let url = format!("{url}?options=-csearch_path%3D{schema}{options}");
    DatabaseUrl::Postgres {
        url: PostgresUrl(Secret::new(url)),
        tls: Default::default(),
    }
}

/// Opens the store as a host that knows only the first `version` migrations would.
fn store_of_schema(url: &DatabaseUrl, version: usize) -> Store {
    Store {
        db: Db::new(url, &MIGRATIONS[..version]).unwrap(),
    }
}

async fn execute(store: &Store, statement: &str) {
    let statement = sql!(statement.to_owned());
    store.db.execute([statement]).await.unwrap();
}

/// Returns a letter whose partner is its id in upper case, and whose header `n` is its time.
fn entry(id: &str, failed_at: i64, category: &str, body: &'static [u8]) -> Entry {
    let mut message = Message {
        body: body.into(),
        ..Message::default()
    };
    message.set_header("n", failed_at);
    let letter = Letter {
        id: id.into(),
        failed_at,
        category: category.into(),
        partner: Some(id.to_uppercase()),
        ..Letter::default()
    };
    Entry::new(letter, &View::new(&message, &Ok(body.into()), 128))
}

/// Returns a tracker as a run claims it at `now`, with a lease of 100 ms.
fn tracker(key: &str, now: i64) -> Tracker {
    Tracker {
        queue: "q".into(),
        task_type: "T".into(),
        key: vec![key.into()],
        attempts: 1,
        updated_at: now,
        lease_until: now + 100,
        ..Tracker::default()
    }
}

async fn granted(store: &Store, tracker: &Tracker) -> Lease {
    match store.claim(tracker).await.unwrap() {
        Claim::Granted(lease) => lease,
        other => panic!("{other:?}"),
    }
}

fn redrive(id: &str, queue: &str) -> Redrive {
    Redrive {
        about: Vec::new(),
        id: id.into(),
        queue: queue.into(),
        partner: None,
        actor: "ops".into(),
        selection: "all".into(),
        rate: Rate::per_second(10),
        max_failure_percent: 50,
        state: JobState::Running,
        note: String::new(),
        batches: 0,
        next_batch: 1,
        sent_at: 1,
        emptied_at: 0,
        due_at: 1,
        created_at: 1,
    }
}

async fn set_key(store: &Store, name: &str, ttl_ms: Option<u64>, now: i64) {
    let stored = KeyValue {
        value: b"v".to_vec(),
        ttl_ms,
    };
    let keys = KeyWrites {
        scope: KeyScope::default(),
        writes: [(name.to_owned(), Some(stored))].into(),
    };
    store.write_keys(&keys, now).await.unwrap();
}
