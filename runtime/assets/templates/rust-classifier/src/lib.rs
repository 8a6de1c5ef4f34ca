//! A Wharfage classifier. It decides what happens to a message after its handler has failed.

use std::time::Duration;

use wharfage_sdk::{Action, Failure, Task, Verdict};

wharfage_sdk::classifier!(classify);

/// Returns a verdict for the failures that this plugin knows. `None` leaves the decision to the
/// host.
fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    if failure.reason.contains("quota") {
        return Some(Verdict {
            code: Some("quota".into()),
            retry_after: Some(Duration::from_secs(600)),
            ..Verdict::new("partner_api")
        });
    }
    // HTTP 410 means that the resource is gone for good, so a retry cannot help.
    if failure.detail("status") == Some("410") {
        return Some(Verdict {
            action: Some(Action::Archive),
            ..Verdict::new("validation")
        });
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wharfage_sdk::testing::{FakeHost, task};

    use super::*;

    #[test]
    fn a_used_up_quota_waits_ten_minutes() {
        let failure = Failure::new("the daily quota is used up");

        let verdict = FakeHost::new().call(|| classify(&task(&json!({})), &failure));

        assert_eq!(verdict.unwrap().retry_after, Some(Duration::from_secs(600)));
    }
}
