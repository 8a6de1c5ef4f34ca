//! Tests of the catalogue of dead letters.

use super::*;

on_both_engines!(
    letters_keep_their_order_and_positions_under_any_filter,
    counts_positions_and_searches_stay_true_as_letters_come_and_go,
    a_scan_removes_only_what_is_older_than_itself_and_keeps_what_was_reported,
    an_empty_catalogue_counts_zero,
);

/// Lists letters as their ids and positions, such as "d0 b1".
async fn list_page(store: &Store, filter: &Filter, order: Order, page: Page) -> String {
    let mut words = Vec::new();
    for listed in store.letters(filter, order, page).await.unwrap() {
        words.push(format!("{}{}", listed.entry.letter.id, listed.position));
    }
    words.join(" ")
}

async fn list(store: &Store, filter: &Filter) -> String {
    list_page(store, filter, Order::Oldest, PAGE).await
}

fn with_text(text: &str) -> Filter {
    Filter {
        text: Some(text.into()),
        ..Filter::all("q")
    }
}

async fn letters_keep_their_order_and_positions_under_any_filter(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let all = Filter::all("q");
    let entries = vec![
        entry("c", 2, "x", "\"ŻÓŁW 100%'; --\"".as_bytes()),
        entry("b", 2, "y", b"\0\xff"),
        entry("d", 1, "x", b"100 x"),
    ];
    store.add_letters("q", entries.clone(), 1).await.unwrap();
    let elsewhere = vec![entry("a", 0, "x\0", b"")];
    store.add_letters("other", elsewhere, 1).await.unwrap();

    assert_eq!(list(&store, &all).await, "d0 b1 c2");
    let second = Page {
        limit: 1,
        offset: 1,
    };
    assert_eq!(list_page(&store, &all, Order::Newest, second).await, "b1");
    let late_x = Filter {
        category: Some("x".into()),
        since: Some(2),
        ..all.clone()
    };
    assert_eq!(list(&store, &late_x).await, "c2");
    let of_partner = Filter {
        partner: Some("B".into()),
        ..all.clone()
    };
    assert_eq!(list(&store, &of_partner).await, "b1");
    for (text, expected) in [
        ("żółw", "c2"),
        ("100%", "c2"),
        ("100_", ""),
        ("'; --", "c2"),
    ] {
        assert_eq!(list(&store, &with_text(text)).await, expected, "{text}");
    }

    let newest_first = store.letters(&all, Order::Newest, PAGE).await.unwrap();
    let read_back: Vec<_> = newest_first.into_iter().map(|found| found.entry).collect();
    assert_eq!(read_back, entries);
    assert_eq!(
        store.categories(&all).await.unwrap(),
        [("x".into(), 2), ("y".into(), 1)]
    );
    let ids = store.letters_with_header(&all, "n", "2", 10).await.unwrap();
    assert_eq!(ids, ["b", "c"]);
    let ids = store.letters_with_header(&all, "n", "2", 1).await.unwrap();
    assert_eq!(ids, ["b"]);

    let ids = ["b".to_owned(), "a".to_owned()];
    store.remove_letters("q", &ids).await.unwrap();
    assert_eq!(store.count_letters(&all).await.unwrap(), 2);
    assert_eq!(store.count_letters(&Filter::all("other")).await.unwrap(), 1);
}

/// The failure times are scattered, so that some letters share a span and others do not.
fn numbered_entry(n: i64) -> Entry {
    let body = [&b"\"an apple\""[..], b"\"a \\\"pear\\\"\"", b"apricot"][n as usize % 3];
    let failed_at = (n * 37 % 101).pow(3) / 4;
    let category = ["x", "y"][n as usize % 2];
    entry(&format!("{n:03}"), failed_at, category, body)
}

/// Checks several filters against `expected`, which is the whole queue in order.
async fn assert_catalogue_is(store: &Store, expected: &[Entry]) {
    for (category, text) in [
        (None, None),
        (Some("x"), None),
        (None, Some("apple")),
        (Some("y"), Some("\"pear")),
    ] {
        let mut matching = Vec::new();
        for (position, entry) in expected.iter().enumerate() {
            if category.is_none_or(|name| entry.letter.category == name)
                && entry.body.contains(text.unwrap_or(""))
            {
                matching.push(format!("{}{position}", entry.letter.id));
            }
        }
        let filter = Filter {
            category: category.map(Into::into),
            text: text.map(Into::into),
            ..Filter::all("q")
        };
        let page = Page {
            limit: 200,
            offset: 2,
        };
        let count = store.count_letters(&filter).await.unwrap();
        assert_eq!(count, matching.len() as i64);
        let listed = list_page(store, &filter, Order::Oldest, page).await;
        assert_eq!(listed, matching[2..].join(" "));
    }
}

async fn counts_positions_and_searches_stay_true_as_letters_come_and_go(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let mut expected = Vec::<Entry>::new();
    for (added, removed, is_indexed) in [
        (0..150, 0..0, true),
        (140..160, 100..160, true),
        (160..170, 5..20, false),
    ] {
        let added: Vec<_> = added.map(numbered_entry).collect();
        store.add_letters("q", added.clone(), 1).await.unwrap();
        while is_indexed && store.index_letters().await.unwrap() {}
        let removed: Vec<_> = removed.map(|n| format!("{n:03}")).collect();
        store.remove_letters("q", &removed).await.unwrap();

        expected.extend(added);
        expected.retain(|entry| !removed.contains(&entry.letter.id));
        expected.sort_by_key(|entry| (entry.letter.failed_at, entry.letter.id.clone()));
        expected.dedup();
        assert_catalogue_is(&store, &expected).await;
    }
}

fn unreported_before(time: i64) -> Filter {
    Filter {
        unreported_before: Some(time),
        ..Filter::all("q")
    }
}

async fn a_scan_removes_only_what_is_older_than_itself_and_keeps_what_was_reported(
    url: DatabaseUrl,
) {
    let store = Store::new(&url).unwrap();
    let before = vec![entry("gone", 1, "x", b""), entry("kept", 2, "x", b"")];
    store.add_letters("q", before, 10).await.unwrap();
    store.set_reported(&unreported_before(11)).await.unwrap();
    let scanned = vec![entry("kept", 2, "x", b""), entry("new", 3, "x", b"")];
    store.add_letters("q", scanned, 20).await.unwrap();

    store.remove_unseen("q", 20).await.unwrap();

    assert_eq!(list(&store, &Filter::all("q")).await, "kept0 new1");
    assert_eq!(list(&store, &unreported_before(21)).await, "new1");
}

/// `SUM`, `MIN` and `MAX` of no rows are NULL.
async fn an_empty_catalogue_counts_zero(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    for filter in [Filter::all("q"), with_text("apple")] {
        let found = store.page_of_letters(filter, Order::Oldest, PAGE).await;
        let (total, letters) = found.unwrap();
        assert_eq!(total, 0);
        assert!(letters.is_empty());
    }
}
