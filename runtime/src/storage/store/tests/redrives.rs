//! Tests of how a redrive chooses its letters.

use super::*;

on_both_engines!(a_search_chooses_the_oldest_matching_letters_once);

async fn a_search_chooses_the_oldest_matching_letters_once(url: DatabaseUrl) {
    let store = Store::new(&url).unwrap();
    let mut entries = vec![entry("pear", 1, "x", b"a pear")];
    for number in 2..700 {
        entries.push(entry(&number.to_string(), number, "x", b"an apple"));
    }
    store.add_letters("q", entries, 1).await.unwrap();
    let apples = Filter {
        text: Some("apple".into()),
        ..Filter::all("q")
    };
    let mut first = redrive("first", "q");
    first.next_batch = 1000;
    let second = redrive("second", "q");

    assert!(store.add_redrive(&first, &apples, 600).await.unwrap());
    assert!(!store.add_redrive(&second, &apples, 600).await.unwrap());

    let oldest: Vec<_> = (2..602).map(|number| number.to_string()).collect();
    assert_eq!(store.pending_letters(&first).await.unwrap(), oldest);
    assert!(store.pending_letters(&second).await.unwrap().is_empty());
}
