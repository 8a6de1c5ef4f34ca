//! Each test runs on SQLite and on PostgreSQL.

use futures_util::future::join_all;

use super::*;
use crate::{
    config::Secret,
    letters::Letter,
    model::{Message, View, random_id},
    storage::driver::sql,
};

async fn postgres() -> DatabaseUrl {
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
    DatabaseUrl::Postgres {
        url: crate::config::PostgresUrl(Secret::new(format!(
            "{url}?options=-csearch_path%3D{schema}"
        ))),
        tls: Default::default(),
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::DatabaseUrl::Sqlite(folder.path().join("new/store.db"))).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::postgres().await).await;
            })*
        }
    };
}

on_both!(
    letters_keep_their_order_and_positions_under_any_filter,
    counts_positions_and_searches_stay_true_as_letters_come_and_go,
    schema_1_keeps_its_trackers_and_gets_an_empty_catalogue,
    a_scan_removes_only_what_is_older_than_itself_and_keeps_what_was_reported,
    one_claim_wins_until_its_lease_runs_out_and_only_success_makes_duplicates,
    an_import_never_undoes_a_processed_row,
    a_mark_is_claimed_once_and_a_failure_does_not_count,
    the_audit_log_lists_the_newest_first,
    migrations_run_once_in_order_and_a_newer_schema_is_refused,
);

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

async fn found(store: &Store, filter: Filter, order: Order, page: Page) -> String {
    let listed = store.letters(&filter, order, page).await.unwrap();
    listed
        .iter()
        .map(|found| format!("{}{}", found.entry.letter.id, found.position))
        .collect::<Vec<_>>()
        .join(" ")
}

async fn letters_keep_their_order_and_positions_under_any_filter(url: DatabaseUrl) {
    let (store, all, page) = (
        Store::new(&url).unwrap(),
        || Filter::all("q"),
        Page::first(10),
    );
    let entries = vec![
        entry("c", 2, "x", "\"ŻÓŁW 100%'; --\"".as_bytes()),
        entry("b", 2, "y", b"\0\xff"),
        entry("d", 1, "x", b"100 x"),
    ];
    store.add_letters("q", entries.clone(), 1).await.unwrap();
    store
        .add_letters("other", vec![entry("a", 0, "x\0", b"")], 1)
        .await
        .unwrap();

    assert_eq!(found(&store, all(), Order::Oldest, page).await, "d0 b1 c2");
    assert_eq!(
        found(
            &store,
            all(),
            Order::Newest,
            Page {
                limit: 1,
                offset: 1
            }
        )
        .await,
        "b1"
    );
    assert_eq!(
        found(
            &store,
            Filter {
                category: Some("x".into()),
                since: Some(2),
                ..all()
            },
            Order::Oldest,
            page
        )
        .await,
        "c2"
    );
    assert_eq!(
        found(
            &store,
            Filter {
                partner: Some("B".into()),
                ..all()
            },
            Order::Oldest,
            page
        )
        .await,
        "b1"
    );
    for (text, expected) in [
        ("żółw", "c2"),
        ("100%", "c2"),
        ("100_", ""),
        ("'; --", "c2"),
    ] {
        assert_eq!(
            found(
                &store,
                Filter {
                    text: Some(text.into()),
                    ..all()
                },
                Order::Oldest,
                page
            )
            .await,
            expected,
            "{text}"
        );
    }
    assert_eq!(
        store
            .letters(&all(), Order::Newest, page)
            .await
            .unwrap()
            .into_iter()
            .map(|found| found.entry)
            .collect::<Vec<_>>(),
        entries
    );
    assert_eq!(
        store.categories(&all()).await.unwrap(),
        [("x".into(), 2), ("y".into(), 1)]
    );
    assert_eq!(
        store
            .letters_with_header(&all(), "n", "2", 10)
            .await
            .unwrap(),
        ["b", "c"]
    );
    assert_eq!(
        store
            .letters_with_header(&all(), "n", "2", 1)
            .await
            .unwrap(),
        ["b"]
    );
    store
        .remove_letters("q", &["b".into(), "a".into()])
        .await
        .unwrap();
    assert_eq!(
        (
            store.count_letters(&all()).await.unwrap(),
            store.count_letters(&Filter::all("other")).await.unwrap()
        ),
        (2, 1)
    );
}

async fn counts_positions_and_searches_stay_true_as_letters_come_and_go(url: DatabaseUrl) {
    let (store, mut expected) = (Store::new(&url).unwrap(), Vec::<Entry>::new());
    let numbered = |n: i64| {
        let body = [&b"\"an apple\""[..], b"\"a \\\"pear\\\"\"", b"apricot"][n as usize % 3];
        entry(
            &format!("{n:03}"),
            (n * 37 % 101).pow(3) / 4,
            ["x", "y"][n as usize % 2],
            body,
        )
    };
    for (added, removed, indexes) in [
        (0..150, 0..0, true),
        (140..160, 100..160, true),
        (160..170, 5..20, false),
    ] {
        store
            .add_letters("q", added.clone().map(numbered).collect(), 1)
            .await
            .unwrap();
        while indexes && store.index_letters().await.unwrap() {}
        let removed: Vec<_> = removed.map(|n| format!("{n:03}")).collect();
        store.remove_letters("q", &removed).await.unwrap();
        expected.extend(added.map(numbered));
        expected.retain(|entry| !removed.contains(&entry.letter.id));
        expected.sort_by_key(|entry| (entry.letter.failed_at, entry.letter.id.clone()));
        expected.dedup();

        for (category, text) in [
            (None, None),
            (Some("x"), None),
            (None, Some("apple")),
            (Some("y"), Some("\"pear")),
        ] {
            let filter = Filter {
                category: category.map(Into::into),
                text: text.map(Into::into),
                ..Filter::all("q")
            };
            let is_taken = |entry: &Entry| {
                category.is_none_or(|name| entry.letter.category == name)
                    && entry.body.contains(text.unwrap_or(""))
            };
            let taken = expected
                .iter()
                .enumerate()
                .filter(|(_, entry)| is_taken(entry));
            let taken: Vec<_> = taken
                .map(|(position, entry)| format!("{}{position}", entry.letter.id))
                .collect();
            assert_eq!(
                store.count_letters(&filter).await.unwrap(),
                taken.len() as i64
            );
            assert_eq!(
                found(
                    &store,
                    filter,
                    Order::Oldest,
                    Page {
                        limit: 200,
                        offset: 2
                    }
                )
                .await,
                taken[2..].join(" ")
            );
        }
    }
}

async fn schema_1_keeps_its_trackers_and_gets_an_empty_catalogue(url: DatabaseUrl) {
    let old = Store {
        db: Db::new(&url, &MIGRATIONS[..1]).unwrap(),
    };
    old.import_trackers(
        &[Tracker {
            state: State::Processed,
            ..tracker("k", 0)
        }],
        1,
    )
    .await
    .unwrap();

    let store = Store::new(&url).unwrap();

    assert_eq!(
        store.claim(&tracker("k", 9000)).await.unwrap(),
        Claim::Duplicate
    );
    assert_eq!(store.count_letters(&Filter::all("q")).await.unwrap(), 0);
}

async fn a_scan_removes_only_what_is_older_than_itself_and_keeps_what_was_reported(
    url: DatabaseUrl,
) {
    let (store, unreported) = (Store::new(&url).unwrap(), |at| Filter {
        unreported_before: Some(at),
        ..Filter::all("q")
    });
    store
        .add_letters(
            "q",
            vec![entry("gone", 1, "x", b""), entry("kept", 2, "x", b"")],
            10,
        )
        .await
        .unwrap();
    store.set_reported(&unreported(11)).await.unwrap();
    store
        .add_letters(
            "q",
            vec![entry("kept", 2, "x", b""), entry("new", 3, "x", b"")],
            20,
        )
        .await
        .unwrap();

    store.remove_unseen("q", 20).await.unwrap();

    assert_eq!(
        found(&store, Filter::all("q"), Order::Oldest, Page::first(10)).await,
        "kept0 new1"
    );
    assert_eq!(
        found(&store, unreported(21), Order::Oldest, Page::first(10)).await,
        "new1"
    );
}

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

async fn one_claim_wins_until_its_lease_runs_out_and_only_success_makes_duplicates(
    url: DatabaseUrl,
) {
    let (store, first) = (Store::new(&url).unwrap(), tracker("k", 1000));
    let ending = |state| Report {
        state: Some(state),
        error: Some("no".into()),
        ..Report::default()
    };
    let row = async |filter: TrackerFilter| {
        store
            .trackers(&filter, Page::first(10))
            .await
            .unwrap()
            .pop()
            .map(|(_, row)| row)
    };
    let mut claims: Vec<_> = join_all((0..8).map(|_| store.claim(&first)))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    claims.retain(|claim| *claim != Claim::Busy);
    let [Claim::Granted(stale)] = &claims[..] else {
        panic!("{claims:?}")
    };

    store
        .report(
            stale,
            &Report {
                stage: Some("downloaded".into()),
                ..Report::default()
            },
            1001,
        )
        .await
        .unwrap();
    assert_eq!(
        store
            .count_trackers(&TrackerFilter::default())
            .await
            .unwrap()["downloaded"],
        1
    );
    assert!(
        row(TrackerFilter {
            stuck_at: Some(1099),
            ..TrackerFilter::default()
        })
        .await
        .is_none()
    );
    assert!(
        row(TrackerFilter {
            stuck_at: Some(1100),
            ..TrackerFilter::default()
        })
        .await
        .is_some()
    );

    let second = granted(&store, &tracker("k", 1100)).await;
    store
        .report(stale, &ending(State::Failed), 1101)
        .await
        .unwrap();
    assert_eq!(store.claim(&tracker("k", 1102)).await.unwrap(), Claim::Busy);
    store
        .report(&second, &ending(State::Failed), 1103)
        .await
        .unwrap();
    let third = granted(&store, &tracker("k", 1104)).await;
    store
        .report(&third, &ending(State::Processed), 1105)
        .await
        .unwrap();
    store
        .set_states(&[first.id()], State::Archived, 1106)
        .await
        .unwrap();

    assert_eq!(
        store.claim(&tracker("k", 9000)).await.unwrap(),
        Claim::Duplicate
    );
    let done = row(TrackerFilter {
        key: Some("k".into()),
        status: Some("processed".into()),
        ..TrackerFilter::default()
    })
    .await
    .unwrap();
    assert_eq!((done.attempts, done.last_error.as_deref()), (3, Some("no")));
    granted(
        &store,
        &Tracker {
            partner: Some("B".into()),
            ..tracker("k", 9000)
        },
    )
    .await;
    assert_eq!(
        store
            .reset_trackers(&[first.id(), "none".into()])
            .await
            .unwrap(),
        1
    );
    granted(&store, &first).await;
}

async fn an_import_never_undoes_a_processed_row(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let row = |key, state| Tracker {
        state,
        lease_until: 0,
        labels: [("a".into(), "\0".into())].into(),
        ..tracker(key, 5)
    };
    assert_eq!(
        store
            .import_trackers(&[row("a", State::Processed), row("b", State::Failed)], 10)
            .await
            .unwrap(),
        2
    );
    assert_eq!(
        store
            .import_trackers(&[row("a", State::Failed), row("b", State::Processed)], 10)
            .await
            .unwrap(),
        1
    );

    let rows = store
        .trackers(
            &TrackerFilter {
                after: Some(String::new()),
                ..TrackerFilter::default()
            },
            Page::first(10),
        )
        .await
        .unwrap();

    assert!(rows.len() == 2 && rows[0].0 < rows[1].0);
    assert!(["a", "b"].iter().all(|key| {
        rows.iter()
            .any(|(_, found)| *found == row(key, State::Processed))
    }));
}

async fn a_mark_is_claimed_once_and_a_failure_does_not_count(url: DatabaseUrl) {
    let (one, other) = (Store::new(&url).unwrap(), Store::new(&url).unwrap());
    assert!(
        one.claim_mark("m", 900, 1000).await.unwrap()
            && !other.claim_mark("m", 900, 1000).await.unwrap()
    );
    one.set_marks(["m".to_owned()], 0).await.unwrap();
    assert!(other.claim_mark("m", 900, 1001).await.unwrap());
    other.set_marks(["m".to_owned()], 1001).await.unwrap();
    assert!(
        !one.claim_mark("m", 1000, 1100).await.unwrap()
            && one.claim_mark("m", 1001, 1101).await.unwrap()
    );
    one.set_marks(["m".to_owned()], 0).await.unwrap();
    assert_eq!(
        (
            one.mark("m").await.unwrap(),
            one.mark("never").await.unwrap()
        ),
        (1001, 0)
    );
}

async fn the_audit_log_lists_the_newest_first(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for (count, queue) in [(1, "q"), (2, "other"), (3, "q")] {
        store
            .audit(Change {
                actor: "ops".into(),
                action: "retry".into(),
                queue: Some(queue.into()),
                count,
                detail: String::new(),
            })
            .await;
    }
    let counts = async |queue| {
        store
            .changes(queue, Page::first(10))
            .await
            .unwrap()
            .iter()
            .map(|(_, change)| change.count)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (counts(None).await, counts(Some("q")).await),
        (vec![3, 2, 1], vec![3, 1])
    );
}

async fn migrations_run_once_in_order_and_a_newer_schema_is_refused(url: DatabaseUrl) {
    const SCRIPTS: Migrations = &[
        Migration::for_both("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1);"),
        Migration::for_both("UPDATE t SET n = n + 1;"),
    ];
    let read = async |scripts| {
        Db::new(&url, scripts)
            .unwrap()
            .number(sql!("SELECT n FROM t"))
            .await
            .map_err(|error| error.to_string())
    };
    assert_eq!(read(&SCRIPTS[..1]).await, Ok(1));
    assert_eq!(
        join_all([read(SCRIPTS), read(SCRIPTS), read(SCRIPTS)]).await,
        [Ok(2), Ok(2), Ok(2)]
    );
    assert!(read(&SCRIPTS[..1]).await.unwrap_err().ends_with(
        "its schema is version 2, and this Wharfage knows only up to 1; upgrade Wharfage"
    ));
}

#[test]
fn a_trackers_id_is_the_same_in_every_version() {
    assert_eq!(tracker("k", 0).id(), "b0750c9c80724d6362711724363f1696");
}
