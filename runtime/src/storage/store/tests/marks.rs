//! Tests of marks.

use super::*;

on_both_engines!(a_mark_is_claimed_once_and_a_failure_does_not_count);

async fn a_mark_is_claimed_once_and_a_failure_does_not_count(url: DatabaseUrl) {
    let one = Store::new(&url).unwrap();
    let other = Store::new(&url).unwrap();
    assert!(one.claim_mark("m", 900, 1000).await.unwrap());
    assert!(!other.claim_mark("m", 900, 1000).await.unwrap());

    one.set_marks(["m".to_owned()], 0).await.unwrap();
    assert!(other.claim_mark("m", 900, 1001).await.unwrap());

    other.set_marks(["m".to_owned()], 1001).await.unwrap();
    assert!(!one.claim_mark("m", 1000, 1100).await.unwrap());
    assert!(one.claim_mark("m", 1001, 1101).await.unwrap());

    one.set_marks(["m".to_owned()], 0).await.unwrap();
    assert_eq!(one.mark("m").await.unwrap(), 1001);
    assert_eq!(one.mark("never").await.unwrap(), 0);
}
