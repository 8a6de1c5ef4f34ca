//! What `process` does with a dead letter.

use crate::{
    config::{Categories, OnProcess},
    model::millis,
};

/// A letter whose age is unknown is outside every window.
pub fn decide(categories: &Categories, category: &str, failed_at: i64, now: i64) -> OnProcess {
    let category = categories.get(category);
    let is_too_old = category
        .retry_window
        .is_some_and(|window| now - failed_at >= millis(window));
    match category.on_process {
        OnProcess::Retry | OnProcess::RetryLater if is_too_old => OnProcess::Keep,
        action => action,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn each_category_has_its_action_and_transient_letters_grow_too_old() {
        use OnProcess::*;
        let config = config(
            "queues.q = {}\ncategories.quota = { on_process = 'retry', retry_window = '1h' }",
        );
        let after = |minutes: i64| {
            [
                "transient",
                "validation",
                "processing",
                "infrastructure",
                "partner_api",
                "unknown",
                "made-up",
                "quota",
            ]
            .map(|category| decide(&config.categories, category, 1000, 1000 + minutes * 60_000))
        };
        assert_eq!(
            after(59),
            [Retry, Archive, Keep, Keep, RetryLater, Keep, Keep, Retry]
        );
        assert_eq!(
            after(119),
            [Retry, Archive, Keep, Keep, RetryLater, Keep, Keep, Keep]
        );
        assert_eq!(
            after(120),
            [Keep, Archive, Keep, Keep, RetryLater, Keep, Keep, Keep]
        );
    }
}
