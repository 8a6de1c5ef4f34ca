//! Tests of estimating a search's total.

use std::ops::Range;

use super::*;
use crate::model::{fingerprint, search::SearchMode};

on_both_engines!(
    a_common_search_is_estimated_and_lists_the_same_letters,
    a_partners_estimate_does_not_depend_on_other_letters,
    identical_letters_are_counted_exactly,
);

/// Returns letters that failed at their numbers of milliseconds. Each has the text "is damaged".
/// Those from 900 have "burst", every second has "even", and every hundredth has "rare".
pub(super) fn numbered_entries(partner: &str, numbers: Range<i64>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for n in numbers {
        let id = fingerprint(&[&n.to_be_bytes()]);
        let mut entry = entry(&id, n, "x", b"is damaged");
        for (word, is_present) in [
            (" burst", n >= 900),
            (" even", n % 2 == 0),
            (" rare", n % 100 == 0),
        ] {
            if is_present {
                entry.body.push_str(word);
            }
        }
        entry.letter.partner = Some(partner.into());
        entry.group = partner.into();
        entries.push(entry);
    }
    entries
}

async fn add(store: &Store, queue: &str, partner: &str, numbers: Range<i64>) {
    let entries = numbered_entries(partner, numbers);
    store.add_letters(queue, entries, 1).await.unwrap();
}

pub(super) fn search(text: &str, partner: Option<&str>) -> Filter {
    Filter {
        text: Some(text.into()),
        partner: partner.map(Into::into),
        ..Filter::all("q")
    }
}

/// Asks for an estimate, and checks that the page is the same as with an exact count.
async fn total_of_page(store: &Store, filter: &Filter, order: Order, page: Page) -> Total {
    let estimated = store.page_with_estimate(filter.clone(), order, page).await;
    let (total, letters) = estimated.unwrap();
    let counted = store.page_of_letters(filter.clone(), order, page).await;
    let (_, expected) = counted.unwrap();
    let outline = |listed: &ListedLetter| (listed.position, listed.entry.letter.failed_at);
    assert_eq!(
        Vec::from_iter(letters.iter().map(outline)),
        Vec::from_iter(expected.iter().map(outline)),
        "{filter:?} {order:?} {page:?}"
    );
    total
}

async fn total(store: &Store, filter: &Filter) -> Total {
    total_of_page(store, filter, Order::Oldest, PAGE).await
}

#[track_caller]
fn assert_about(total: Total, expected: i64) {
    let is_near = matches!(total, Total::Estimate(n) if (n - expected).abs() <= expected / 5);
    assert!(is_near, "{total:?} is not an estimate of {expected}");
}

async fn a_common_search_is_estimated_and_lists_the_same_letters(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let everywhere = search("is damaged", None);
    add(&store, "q", "A", 0..1000).await;
    assert_eq!(total(&store, &everywhere).await, Total::Exact(1000));
    add(&store, "q", "A", 1000..1200).await;
    while store.index_letters().await.unwrap() {}

    assert_eq!(total(&store, &everywhere).await, Total::Estimate(1200));
    assert_eq!(total(&store, &Filter::all("q")).await, Total::Exact(1200));
    assert_eq!(total(&store, &search("rare", None)).await, Total::Exact(12));
    assert_eq!(total(&store, &search("none", None)).await, Total::Exact(0));
    let in_period = Filter {
        since: Some(300),
        until: Some(899),
        ..everywhere
    };
    for (filter, count) in [
        (search("even", None), 600),
        (search("burst", None), 300),
        (in_period, 600),
    ] {
        for order in [Order::Oldest, Order::Newest] {
            let total_at = async |offset: i64, limit: u32| {
                let offset = u32::try_from(offset).unwrap();
                total_of_page(&store, &filter, order, Page { limit, offset }).await
            };
            assert_about(total_at(0, 10).await, count);
            assert_about(total_at(0, 0).await, count);
            let before_last = total_at(count - 11, 10).await;
            assert!(matches!(before_last, Total::Estimate(n) if n >= count));
            assert_eq!(total_at(count - 10, 10).await, Total::Exact(count));
            assert_eq!(total_at(count + 10, 10).await, Total::Exact(count));
        }
    }

    // A phrase that the sample lacks can still be in a letter.
    let mut lone = numbered_entries("A", 1200..1201);
    lone[0].letter.id = "f".repeat(32);
    lone[0].body = "only here".into();
    store.add_letters("q", lone, 1).await.unwrap();
    for (text, mode) in [
        ("is damaged", SearchMode::Phrase),
        ("only here", SearchMode::Phrase),
        ("even damaged", SearchMode::Words),
    ] {
        let mut filter = search(text, None);
        store.choose_search_mode(&mut filter).await.unwrap();
        assert_eq!(filter.search_mode, mode, "{text}");
    }
}

async fn a_partners_estimate_does_not_depend_on_other_letters(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let even = search("even", Some("A"));
    add(&store, "q", "A", 0..1100).await;
    let alone = total(&store, &even).await;
    assert_about(alone, 550);

    add(&store, "q", "B", 2000..2400).await;
    add(&store, "other", "A", 3000..3100).await;

    assert_eq!(total(&store, &even).await, alone);
    let of_small_partner = search("damaged", Some("B"));
    assert_eq!(total(&store, &of_small_partner).await, Total::Exact(400));
}

async fn identical_letters_are_counted_exactly(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let mut entries = numbered_entries("A", 0..1100);
    for (n, copy) in entries.iter_mut().enumerate().take(550) {
        copy.letter.id = format!("{}.{n}", "f".repeat(32));
        copy.body = "a copy".into();
    }
    store.add_letters("q", entries, 1).await.unwrap();

    let damaged = search("damaged", None);
    assert_eq!(total(&store, &damaged).await, Total::Exact(550));
}
