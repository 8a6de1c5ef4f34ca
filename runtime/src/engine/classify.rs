//! Which category a failure belongs to. The first answer wins: the classifier plugin, the
//! failure's own category, the patterns.

use std::time::Duration;

use crate::{
    config::{Categories, Category, Pattern},
    model::{Action, Failure, Severity, Verdict, category},
};

#[derive(Debug)]
pub struct Classified<'a> {
    pub category: &'a Category,
    pub severity: Severity,
    pub action: Action,
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    /// `classifier:NAME`, `host`, `handler`, `pattern` or `default`.
    pub by: String,
}

/// `verdict` comes with the name of the plugin that gave it.
pub fn classify<'a>(
    categories: &'a Categories,
    failure: &Failure,
    verdict: Option<(&str, Verdict)>,
) -> Classified<'a> {
    let (category, by) = match (&verdict, &failure.category) {
        (Some((plugin, verdict)), _) => (
            categories.get(&verdict.category),
            format!("classifier:{plugin}"),
        ),
        (None, Some(name)) => (
            categories.get(name),
            if failure.is_from_host() {
                "host"
            } else {
                "handler"
            }
            .to_owned(),
        ),
        (None, None) => match by_pattern(categories, &failure.reason) {
            Some(category) => (category, "pattern".to_owned()),
            None => (categories.get(category::UNKNOWN), "default".to_owned()),
        },
    };
    let verdict = verdict.map(|(_, verdict)| verdict).unwrap_or_default();
    Classified {
        category,
        severity: verdict.severity.unwrap_or(category.severity),
        action: verdict.action.unwrap_or(category.action),
        code: verdict.code.or_else(|| failure.code.clone()),
        retry_after: verdict.retry_after.or(failure.retry_after),
        by,
    }
}

pub fn by_pattern<'a>(categories: &'a Categories, reason: &str) -> Option<&'a Category> {
    let reason = reason.to_lowercase();
    let matches = |pattern: &Pattern| match pattern {
        Pattern::Text(text) => reason.contains(text),
        Pattern::Numbers(range) => whole_numbers(&reason).any(|number| range.contains(&number)),
    };
    categories
        .iter()
        .find(|category| category.patterns.iter().any(matches))
}

/// Numbers that stand as words. Those inside `log_400`, `500ms`, `1.503` or an id do not.
fn whole_numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | ',')));
    let words = words.flat_map(|word| {
        word.trim_end_matches(['.', ',', '-'])
            .split(|c| c == ',' && !is_figure(word))
    });
    words
        .filter(|word| !word.starts_with('0'))
        .filter_map(|word| word.parse().ok())
}

/// Whether a word is one number with thousands separators, such as `1,500`.
fn is_figure(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_digit() || matches!(c, ',' | '.'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    fn failure(reason: &str, category: Option<&str>) -> Failure {
        Failure {
            reason: reason.into(),
            category: category.map(Into::into),
            ..Failure::default()
        }
    }

    #[test]
    fn patterns_are_tried_in_order_in_any_case_with_whole_numbers() {
        let config = config("queues.q = {}\ncategories.quota.patterns = ['Quota exceeded', 429]");
        for (reason, expected) in [
            ("connect ECONNREFUSED", "transient"),
            ("Database connection lost", "transient"),
            ("Missing Required field", "validation"),
            ("HTTP 400.", "validation"),
            (r#"{"status":400,"a":1}"#, "validation"),
            ("status=400,retry=no", "validation"),
            ("cannot parse line 3", "processing"),
            ("disk full", "infrastructure"),
            ("got (503)", "partner_api"),
            ("got 599, sorry", "partner_api"),
            ("invalid: QUOTA EXCEEDED", "quota"),
            ("429 slow down", "quota"),
            (
                "log_14001 log_400 500ms 1.503 1,500 0400 ab-503-cd 600 402",
                "unknown",
            ),
        ] {
            assert_eq!(
                classify(&config.categories, &failure(reason, None), None)
                    .category
                    .name,
                expected,
                "{reason}"
            );
        }
    }

    #[test]
    fn the_classifier_outranks_the_handler_which_outranks_the_patterns() {
        let config = config("queues.q = {}");
        let answer = |category, verdict: Option<Verdict>| {
            let classified = classify(
                &config.categories,
                &failure("timeout", category),
                verdict.map(|verdict| ("errors", verdict)),
            );
            format!(
                "{} {} {} by {}",
                classified.category.name, classified.severity, classified.action, classified.by
            )
        };
        let verdict = Verdict {
            category: "partner_api".into(),
            action: Some(Action::Archive),
            ..Verdict::default()
        };
        assert_eq!(
            answer(Some("validation"), Some(verdict)),
            "partner_api high archive by classifier:errors"
        );
        assert_eq!(
            answer(Some("validation"), None),
            "validation low dead-letter by handler"
        );
        assert_eq!(
            answer(Some("made-up"), None),
            "unknown high retry by handler"
        );
        assert_eq!(answer(None, None), "transient medium retry by pattern");
    }
}
