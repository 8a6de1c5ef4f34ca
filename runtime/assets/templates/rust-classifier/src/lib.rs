use std::time::Duration;

use wharfage_sdk::{Action, Failure, Task, Verdict};

wharfage_sdk::classifier!(classify);

/// `None` leaves the decision to the host.
fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    if failure.reason.contains("quota") {
        let (code, retry_after) = (Some("quota".into()), Some(Duration::from_secs(600)));
        return Some(Verdict {
            code,
            retry_after,
            ..Verdict::new("partner_api")
        });
    }
    if failure.detail("status") == Some("410") {
        return Some(Verdict {
            action: Some(Action::Archive),
            ..Verdict::new("validation")
        });
    }
    None
}
