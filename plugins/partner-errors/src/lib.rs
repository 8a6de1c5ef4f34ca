//! A classifier that maps a partner's own error codes to verdicts. The map is the setting `codes`:
//!
//! ```toml
//! [plugins.partner-errors.settings.codes]
//! E1042 = "validation"
//! E2001 = { category = "partner_api", retry_after = "10m", severity = "low", action = "retry" }
//! ```

use std::{collections::BTreeMap, fmt::Display};

use serde::Deserialize;
use serde_json::Value;
use wharfage_sdk::{Action, Failure, Result, Severity, Task, Verdict, context};

/// The names of the failure details in which handlers pass on a partner's error code.
const CODE_DETAILS: [&str; 3] = ["partner_code", "code", "status"];

/// The setting `codes`. It maps each error code to a category's name, or to a [`Rule`].
type Codes = BTreeMap<String, Value>;

/// The verdict to give for one error code.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    category: String,
    severity: Option<Severity>,
    action: Option<Action>,
    /// A duration such as "10m".
    retry_after: Option<String>,
}

wharfage_sdk::classifier!(classify);

/// Returns the verdict that the setting `codes` gives. A mistake in that setting is logged, and
/// leaves the decision to the host.
fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    match try_classify(failure) {
        Ok(verdict) => verdict,
        Err(setting_error) => {
            context::error(setting_error);
            None
        }
    }
}

fn try_classify(failure: &Failure) -> Result<Option<Verdict>> {
    let codes: Codes = context::setting_as("codes")?.unwrap_or_default();
    find_verdict(&codes, failure)
}

/// Returns the verdict for the first error code in the failure that `codes` lists.
fn find_verdict(codes: &Codes, failure: &Failure) -> Result<Option<Verdict>> {
    for candidate in candidate_codes(failure) {
        if let Some(entry) = codes.get(candidate) {
            return parse_entry(candidate, entry).map(Some);
        }
    }
    Ok(None)
}

/// Lists everything in the failure that could be a partner's error code, in order of preference:
/// the failure's own code, then its details, and then the words of its reason.
fn candidate_codes(failure: &Failure) -> impl Iterator<Item = &str> {
    let code = failure.code.as_deref();
    let details = CODE_DETAILS
        .into_iter()
        .filter_map(move |name| failure.detail(name));
    // The reason of one of the host's own failures quotes limits and backtraces, not a partner.
    let is_from_host = code.is_some_and(|code| code.starts_with("host."));
    let reason = if is_from_host { "" } else { &failure.reason };
    code.into_iter().chain(details).chain(words(reason))
}

/// Splits text into words. A word can contain `.` and `-`, but cannot start or end with them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '-' | '.')))
        .map(|word| word.trim_matches(['.', '-']))
}

/// Turns the setting's entry for `code` into a verdict.
fn parse_entry(code: &str, entry: &Value) -> Result<Verdict> {
    let rule = match entry {
        Value::String(category) => Rule {
            category: category.clone(),
            severity: None,
            action: None,
            retry_after: None,
        },
        table => Rule::deserialize(table).map_err(|error| bad_entry(code, error))?,
    };
    let retry_after = rule
        .retry_after
        .as_deref()
        .map(humantime::parse_duration)
        .transpose()
        .map_err(|error| bad_entry(code, format_args!("retry_after: {error}")))?;
    Ok(Verdict {
        category: rule.category,
        code: Some(code.to_owned()),
        severity: rule.severity,
        action: rule.action,
        retry_after,
    })
}

fn bad_entry(code: &str, reason: impl Display) -> Failure {
    Failure::processing(format!("the setting codes.{code} is wrong: {reason}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const CODES: &str = r#"{
        "E1": "validation",
        "429": {"category": "transient", "retry_after": "2m", "action": "dead-letter"},
        "E3": {"categry": "x"}
    }"#;

    fn verdict(failure: Failure) -> Result<Option<Verdict>> {
        find_verdict(&serde_json::from_str(CODES).unwrap(), &failure)
    }

    fn matched_code(failure: Failure) -> Option<String> {
        verdict(failure).unwrap()?.code
    }

    #[test]
    fn a_code_is_found_in_the_code_then_the_details_then_whole_words() {
        let in_code = Failure::new("429")
            .with_code("E1")
            .with_detail("status", 429);
        assert_eq!(matched_code(in_code).as_deref(), Some("E1"));

        let in_detail = Failure::new("E1")
            .with_code("other")
            .with_detail("status", 429);
        assert_eq!(matched_code(in_detail).as_deref(), Some("429"));

        let in_reason = Failure::new("refused [E1].");
        assert_eq!(matched_code(in_reason).as_deref(), Some("E1"));

        let inside_words = Failure::new("E10 in log_429 of E1.igc");
        assert_eq!(matched_code(inside_words), None);

        let from_host = Failure::new("panicked at lib.rs:429:1").with_code("host.panic");
        assert_eq!(matched_code(from_host), None);
    }

    #[test]
    fn a_rule_sets_the_whole_verdict_and_a_wrong_rule_is_named_in_the_error() {
        let found = verdict(Failure::new("HTTP 429")).unwrap().unwrap();
        assert_eq!(found.category, "transient");
        assert_eq!(found.action, Some(Action::DeadLetter));
        assert_eq!(found.retry_after, Some(Duration::from_secs(120)));

        let reason = verdict(Failure::new("E3")).unwrap_err().reason;
        assert!(reason.starts_with("the setting codes.E3 is wrong: unknown field `categry`"));
    }
}
