//! Comparing a report with the `expect` table of a test case.
//!
//! An expected table must match in the fields that it names, and an expected array must match item
//! by item. The report's own field names may be written in snake case, and its long texts match by
//! a substring. Names and values that come from the plugin must match exactly.

use serde_json::{Map, Value as Json};

use super::Report;
use crate::model::{code, text};

/// The string that stands for null in a file of test cases, because TOML has no null.
pub const NULL: &str = "<null>";
/// The normalised names of the fields that describe the outcome. A case that expects nothing of
/// these fields expects success.
const OUTCOME_FIELDS: [&str; 7] = [
    "outcome",
    "next",
    "category",
    "code",
    "severity",
    "wait",
    "classifiedby",
];
const SUBSTRING_FIELDS: [&str; 5] = ["reason", "text", "html", "statement", "error"];
/// A value that is longer than this is shortened when a difference quotes it.
const MAX_QUOTED_LENGTH: usize = 600;

/// The rules by which one part of the report is compared.
#[derive(Clone, Copy, PartialEq)]
enum MatchMode {
    /// The report's own fields. Their names are normalised, and each field chooses its own mode.
    Report,
    /// A text, which must contain the expected text.
    Substring,
    /// JSON from the plugin. An expected null also matches a field that is absent.
    Exact,
    /// Like `Exact`, for values that are always text. An expected value of another type matches a
    /// text that parses to it as JSON.
    TextValues,
    /// Like `TextValues`, for HTTP headers, whose names ignore letter case.
    HttpHeaders,
    /// Like `TextValues`, but each key must be present. Null means that the key was deleted.
    Keys,
    /// SQL rows. Each column must be present, and its name ignores letter case.
    Columns,
}

impl MatchMode {
    fn has_only_text_values(self) -> bool {
        matches!(self, Self::TextValues | Self::HttpHeaders | Self::Keys)
    }

    fn null_matches_absent(self) -> bool {
        matches!(self, Self::Exact | Self::TextValues | Self::HttpHeaders)
    }

    /// Returns the field that a case means by `name`. An exact match of the name comes first.
    fn find_field<'a>(
        self,
        fields: &'a Map<String, Json>,
        name: &str,
    ) -> Option<(&'a String, &'a Json)> {
        if let Some(field) = fields.get_key_value(name) {
            return Some(field);
        }
        fields.iter().find(|(actual, _)| match self {
            Self::Report => normalise(actual) == normalise(name),
            Self::HttpHeaders | Self::Columns => actual.eq_ignore_ascii_case(name),
            _ => false,
        })
    }
}

/// Describes each way in which the report differs from what was expected.
pub fn differences(report: &Report, expected: &Map<String, Json>) -> Vec<String> {
    let mut comparison = Comparison {
        report,
        differences: Vec::new(),
    };
    if report.facts["code"] == code::NO_ROUTE && !expects_any(expected, &["code"]) {
        comparison.add(format!("no plugin ran: {}", report.summary()));
    } else if !report.succeeded() && !expects_any(expected, &OUTCOME_FIELDS) {
        comparison.add(format!("expected success, found {}", report.summary()));
        // An unknown field may be a misspelt outcome field, so it is reported too.
        let mut unknown = expected.clone();
        unknown.retain(|name, _| !has_field(report, name));
        comparison.compare_table("", &unknown, &report.facts, MatchMode::Report);
    } else {
        comparison.compare_table("", expected, &report.facts, MatchMode::Report);
    }
    for fault in &report.faults {
        comparison.add(report.redact(fault));
    }
    comparison.differences
}

/// Returns whether the case expects a value other than null in any of these fields.
fn expects_any(expected: &Map<String, Json>, fields: &[&str]) -> bool {
    expected
        .iter()
        .any(|(name, value)| fields.contains(&normalise(name).as_str()) && !value.is_null())
}

fn has_field(report: &Report, name: &str) -> bool {
    let fields = report.facts.as_object();
    fields.is_some_and(|fields| MatchMode::Report.find_field(fields, name).is_some())
}

/// Gives `classified_by`, `classified-by` and `classifiedBy` the same spelling.
fn normalise(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

/// A walk through the expected values, which collects the differences from the report.
///
/// Each method takes the `path` of its value, such as `requests[0].url`, for use in a difference.
struct Comparison<'a> {
    report: &'a Report,
    differences: Vec<String>,
}

impl Comparison<'_> {
    fn add(&mut self, difference: String) {
        self.differences.push(difference);
    }

    fn compare_value(&mut self, path: &str, expected: &Json, found: &Json, mode: MatchMode) {
        match (expected, found) {
            (Json::Object(expected), Json::Object(_)) => {
                self.compare_table(path, expected, found, mode);
            }
            (Json::Array(expected), Json::Array(found)) if expected.len() == found.len() => {
                for (index, (expected, found)) in expected.iter().zip(found).enumerate() {
                    self.compare_value(&format!("{path}[{index}]"), expected, found, mode);
                }
            }
            _ if is_match(expected, found, mode) => {}
            _ => self.add_mismatch(path, expected, found, mode),
        }
    }

    fn add_mismatch(&mut self, path: &str, expected: &Json, found: &Json, mode: MatchMode) {
        let wanted = match (expected, found) {
            (Json::Array(items), Json::Array(_)) => {
                text::count(items.len() as u64, "item", "items")
            }
            _ if mode == MatchMode::Substring => format!("text with {}", self.quote(expected)),
            _ => self.quote(expected),
        };
        let found = self.quote(found);
        self.add(format!("{path}: expected {wanted}, found {found}"));
    }

    fn compare_table(
        &mut self,
        path: &str,
        expected: &Map<String, Json>,
        found: &Json,
        mode: MatchMode,
    ) {
        let Some(fields) = found.as_object() else {
            return;
        };
        // An empty table would otherwise match anything, so it means that nothing is expected.
        if expected.is_empty() && !fields.is_empty() && mode != MatchMode::Report {
            let found = self.quote(found);
            self.add(format!("{path}: expected nothing in it, found {found}"));
            return;
        }
        for (name, expected) in expected {
            let field_path = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            match mode.find_field(fields, name) {
                Some((actual_name, found)) if mode == MatchMode::Report => {
                    self.compare_report_field(&field_path, actual_name, expected, found);
                }
                Some((_, found)) => self.compare_value(&field_path, expected, found, mode),
                None if expected.is_null() && mode.null_matches_absent() => {}
                None => self.add_missing_field(&field_path, fields),
            }
        }
    }

    fn add_missing_field(&mut self, path: &str, fields: &Map<String, Json>) {
        let names: Vec<_> = fields.keys().map(String::as_str).collect();
        let names = self.report.redact(&names.join(", "));
        self.add(format!("{path}: there is no such field among [{names}]"));
    }

    /// Compares one of the report's own fields, by the rules for that field.
    fn compare_report_field(&mut self, path: &str, name: &str, expected: &Json, found: &Json) {
        if name == "logs"
            && let (Json::Array(substrings), Json::Array(lines)) = (expected, found)
            && !substrings.is_empty()
        {
            self.compare_logs(substrings, lines);
            return;
        }
        // A duration can be written in several ways, so it is rewritten as the report writes it.
        if name == "wait"
            && let Json::String(written) = expected
            && let Ok(wait) = humantime::parse_duration(written)
        {
            self.compare_value(path, &text::duration(wait).into(), found, MatchMode::Exact);
            return;
        }
        let mode = match name {
            "body" | "params" => MatchMode::Exact,
            "headers" if path.starts_with("requests") => MatchMode::HttpHeaders,
            "headers" | "details" | "annotations" => MatchMode::TextValues,
            "keys" | "swapped" => MatchMode::Keys,
            "rows" => MatchMode::Columns,
            _ if SUBSTRING_FIELDS.contains(&name) => MatchMode::Substring,
            _ => MatchMode::Report,
        };
        self.compare_value(path, expected, found, mode);
    }

    /// Checks that each substring is in at least one log line, in any order.
    fn compare_logs(&mut self, substrings: &[Json], lines: &[Json]) {
        for substring in substrings {
            let is_logged = substring.as_str().is_some_and(|wanted| {
                let mut texts = lines.iter().filter_map(|line| line["text"].as_str());
                texts.any(|text| text.contains(wanted))
            });
            if !is_logged {
                let substring = self.quote(substring);
                self.add(format!("logs: no line has {substring}"));
            }
        }
    }

    /// Formats a value for a difference, without its secrets.
    fn quote(&self, json: &Json) -> String {
        text::shorten(&self.report.redacted(json).to_string(), MAX_QUOTED_LENGTH)
    }
}

/// Compares two values as wholes, without descending into them.
fn is_match(expected: &Json, found: &Json, mode: MatchMode) -> bool {
    match (expected, found) {
        (Json::String(part), Json::String(whole)) if mode == MatchMode::Substring => {
            whole.contains(part)
        }
        (
            Json::Number(_) | Json::Bool(_) | Json::Object(_) | Json::Array(_),
            Json::String(found),
        ) if mode.has_only_text_values() => {
            serde_json::from_str::<Json>(found).is_ok_and(|parsed| parsed == *expected)
        }
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => expected == found,
    }
}
