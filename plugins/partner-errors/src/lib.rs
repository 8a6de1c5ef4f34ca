//! A classifier that maps a partner's own error codes to verdicts. The map is the setting `codes`:
//!
//! ```toml
//! [plugins.partner-errors.settings.codes]
//! E1042 = "validation"
//! E2001 = { category = "partner_api", retry_after = "10m", severity = "low", action = "retry" }
//! ```

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wharfage_sdk::{Action, Failure, Result, Severity, Task, Verdict, context};

/// The details in which handlers pass on a partner's code.
const CODE_DETAILS: [&str; 3] = ["partner_code", "code", "status"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    category: String,
    severity: Option<Severity>,
    action: Option<Action>,
    retry_after: Option<String>,
}

wharfage_sdk::classifier!(classify);

fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    let verdict =
        context::setting_as("codes").and_then(|codes| judge(&codes.unwrap_or_default(), failure));
    verdict
        .inspect_err(|failure| context::error(failure))
        .ok()?
}

/// Looks for a known code in the failure's code, then its details, then the words of its reason.
fn judge(codes: &BTreeMap<String, Value>, failure: &Failure) -> Result<Option<Verdict>> {
    // The host's reasons quote limits and backtraces, not partners.
    let is_from_host = failure
        .code
        .as_deref()
        .is_some_and(|code| code.starts_with("host."));
    let reason = if is_from_host { "" } else { &failure.reason };
    let words = reason
        .split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '-' | '.')))
        .map(|word| word.trim_matches(['.', '-']));
    let mut candidates = failure
        .code
        .as_deref()
        .into_iter()
        .chain(CODE_DETAILS.iter().filter_map(|name| failure.detail(name)))
        .chain(words);
    let Some((code, rule)) = candidates.find_map(|candidate| codes.get_key_value(candidate)) else {
        return Ok(None);
    };
    let wrong =
        |why: String| Failure::processing(format!("the setting codes.{code} is wrong: {why}"));
    let rule = match rule {
        Value::String(category) => Rule {
            category: category.clone(),
            severity: None,
            action: None,
            retry_after: None,
        },
        table => Rule::deserialize(table).map_err(|error| wrong(error.to_string()))?,
    };
    let retry_after = rule
        .retry_after
        .as_deref()
        .map(humantime::parse_duration)
        .transpose()
        .map_err(|error| wrong(format!("retry_after: {error}")))?;
    Ok(Some(Verdict {
        category: rule.category,
        code: Some(code.clone()),
        severity: rule.severity,
        action: rule.action,
        retry_after,
    }))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn verdict(failure: Failure) -> Result<Option<Verdict>> {
        let codes = r#"{"E1": "validation", "429": {"category": "transient", "retry_after": "2m", "action": "dead-letter"}, "E3": {"categry": "x"}}"#;
        judge(&serde_json::from_str(codes).unwrap(), &failure)
    }

    #[test]
    fn a_code_is_found_in_the_code_then_the_details_then_whole_words() {
        let code = |failure| verdict(failure).unwrap().and_then(|verdict| verdict.code);
        assert_eq!(
            code(
                Failure::new("429")
                    .with_code("E1")
                    .with_detail("status", 429)
            )
            .as_deref(),
            Some("E1")
        );
        assert_eq!(
            code(
                Failure::new("E1")
                    .with_code("other")
                    .with_detail("status", 429)
            )
            .as_deref(),
            Some("429")
        );
        assert_eq!(code(Failure::new("refused [E1].")).as_deref(), Some("E1"));
        assert_eq!(code(Failure::new("E10 in log_429 of E1.igc")), None);
        assert_eq!(
            code(Failure::new("panicked at lib.rs:429:1").with_code("host.panic")),
            None
        );
    }

    #[test]
    fn a_rule_sets_the_whole_verdict_and_a_wrong_one_is_named() {
        let found = verdict(Failure::new("HTTP 429")).unwrap().unwrap();
        assert_eq!(
            (&*found.category, found.action, found.retry_after),
            (
                "transient",
                Some(Action::DeadLetter),
                Some(Duration::from_secs(120))
            )
        );
        assert!(
            verdict(Failure::new("E3"))
                .unwrap_err()
                .reason
                .starts_with("the setting codes.E3 is wrong: unknown field `categry`")
        );
    }
}
