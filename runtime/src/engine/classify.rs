//! Choosing the category of a failure. The category decides whether and when the task is retried.

use std::{fmt, time::Duration};

use crate::{
    config::Categories,
    model::{Action, Failure, Severity, Verdict, category},
};

/// A failure's category, and what follows from it.
#[derive(Clone, Debug)]
pub struct Classification {
    /// The name of a configured category.
    pub category: String,
    pub severity: Severity,
    pub action: Action,
    pub code: Option<String>,
    /// The least time to wait before a retry, if the handler or the classifier asked for one.
    pub retry_after: Option<Duration>,
    pub by: ClassifiedBy,
}

/// Who chose a failure's category. The cases are in the order in which they are asked.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassifiedBy {
    /// The route's classifier plugin, which has this name.
    Classifier(String),
    /// The host saw the failure itself, as it does a timeout or a crash.
    Host,
    /// The handler named a category when it failed.
    Handler,
    /// The failure's reason matched one of a category's patterns.
    Pattern,
    /// Nothing applied, so the category is `unknown`.
    Default,
}

/// A classifier plugin's answer.
pub struct ClassifierAnswer {
    pub plugin: String,
    pub verdict: Verdict,
}

pub fn classify(
    categories: &Categories,
    failure: &Failure,
    answer: Option<ClassifierAnswer>,
) -> Classification {
    let (category, by) = if let Some(answer) = &answer {
        let by = ClassifiedBy::Classifier(answer.plugin.clone());
        (categories.get(&answer.verdict.category), by)
    } else if let Some(name) = &failure.category {
        let by = if failure.is_from_host() {
            ClassifiedBy::Host
        } else {
            ClassifiedBy::Handler
        };
        (categories.get(name), by)
    } else if let Some(category) = categories.matching(&failure.reason) {
        (category, ClassifiedBy::Pattern)
    } else {
        (categories.get(category::UNKNOWN), ClassifiedBy::Default)
    };

    // A classifier can override each of the category's own settings.
    let verdict = answer.map(|answer| answer.verdict).unwrap_or_default();
    Classification {
        category: category.name.clone(),
        severity: verdict.severity.unwrap_or(category.severity),
        action: verdict.action.unwrap_or(category.action),
        code: verdict.code.or_else(|| failure.code.clone()),
        retry_after: verdict.retry_after.or(failure.retry_after),
        by,
    }
}

/// This text is stored in a header of each dead letter.
impl fmt::Display for ClassifiedBy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Classifier(plugin) => write!(f, "classifier:{plugin}"),
            Self::Host => f.write_str("host"),
            Self::Handler => f.write_str("handler"),
            Self::Pattern => f.write_str("pattern"),
            Self::Default => f.write_str("default"),
        }
    }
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
                classify(&config.categories, &failure(reason, None), None).category,
                expected,
                "{reason}"
            );
        }
    }

    #[test]
    fn the_classifier_outranks_the_handler_which_outranks_the_patterns() {
        let config = config("queues.q = {}");
        let answer = |category, verdict: Option<Verdict>| {
            let classification = classify(
                &config.categories,
                &failure("timeout", category),
                verdict.map(|verdict| ClassifierAnswer {
                    plugin: "errors".into(),
                    verdict,
                }),
            );
            format!(
                "{} {} {} by {}",
                classification.category,
                classification.severity,
                classification.action,
                classification.by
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
