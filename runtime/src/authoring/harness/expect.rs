//! Holding a report against what a case expects.
//!
//! A table must match in the fields that it names, and an array item by item. The report's own names may be
//! written in snake case, and its long texts match by a part. The plugin's names and values match exactly.

use serde_json::{Map, Value as Json};

use super::Report;
use crate::model::{code, text};

/// TOML has no null.
pub const NULL: &str = "<null>";
/// A case that names none of these expects success.
const ENDINGS: [&str; 7] = [
    "outcome",
    "next",
    "category",
    "code",
    "severity",
    "wait",
    "classifiedby",
];
const MATCHED_BY_A_PART: [&str; 5] = ["reason", "text", "html", "statement", "error"];

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Report,
    Part,
    /// Null stands for absent too.
    Exact,
    /// The same, for values that are always text.
    Texts,
    /// The same, for HTTP headers, whose names have no letter case.
    Headers,
    /// Texts that must be there: null is a key that was deleted.
    Keys,
    /// Values that must be there, under names with no letter case.
    Columns,
}

struct Comparison<'a> {
    report: &'a Report,
    differences: Vec<String>,
}

/// Each way in which the report is not what was expected.
pub fn differences(report: &Report, expected: &Map<String, Json>) -> Vec<String> {
    let mut comparison = Comparison {
        report,
        differences: Vec::new(),
    };
    let names = |ending: &[&str]| {
        expected
            .iter()
            .any(|(name, value)| ending.contains(&&*plain(name)) && !value.is_null())
    };
    let never_ran = report.facts["code"] == code::NO_ROUTE && !names(&["code"]);
    if never_ran {
        comparison
            .differences
            .push(format!("no plugin ran: {}", report.summary()));
    } else if !report.succeeded() && !names(&ENDINGS) {
        comparison
            .differences
            .push(format!("expected success, found {}", report.summary()));
        // One of these may be a misspelt ending.
        let is_known = |name: &str| {
            report
                .facts
                .as_object()
                .into_iter()
                .flatten()
                .any(|(known, _)| plain(known) == plain(name))
        };
        let unknown = expected
            .clone()
            .into_iter()
            .filter(|(name, _)| !is_known(name));
        comparison.table("", &unknown.collect(), &report.facts, Manner::Report);
    } else {
        comparison.table("", expected, &report.facts, Manner::Report);
    }
    comparison
        .differences
        .extend(report.faults.iter().map(|fault| report.redact(fault)));
    comparison.differences
}

fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

impl Comparison<'_> {
    fn value(&mut self, path: &str, expected: &Json, found: &Json, manner: Manner) {
        let matches = match (expected, found) {
            (Json::Object(expected), Json::Object(_)) => {
                return self.table(path, expected, found, manner);
            }
            (Json::Array(expected), Json::Array(found)) if expected.len() == found.len() => {
                for (index, (expected, found)) in expected.iter().zip(found).enumerate() {
                    self.value(&format!("{path}[{index}]"), expected, found, manner);
                }
                true
            }
            (Json::String(part), Json::String(whole)) if manner == Manner::Part => {
                whole.contains(part)
            }
            (
                Json::Number(_) | Json::Bool(_) | Json::Object(_) | Json::Array(_),
                Json::String(found),
            ) if matches!(manner, Manner::Texts | Manner::Headers | Manner::Keys) => {
                serde_json::from_str::<Json>(found).is_ok_and(|found| found == *expected)
            }
            (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            _ => expected == found,
        };
        if !matches {
            let wanted = match (expected, found) {
                (Json::Array(expected), Json::Array(_)) => {
                    text::count(expected.len() as u64, "item", "items")
                }
                _ if manner == Manner::Part => format!("text with {}", self.show(expected)),
                _ => self.show(expected),
            };
            self.differences.push(format!(
                "{path}: expected {wanted}, found {}",
                self.show(found)
            ));
        }
    }

    fn table(&mut self, path: &str, expected: &Map<String, Json>, found: &Json, manner: Manner) {
        let Some(fields) = found.as_object() else {
            return;
        };
        // An empty table would match anything.
        if expected.is_empty() && !fields.is_empty() && manner != Manner::Report {
            return self.differences.push(format!(
                "{path}: expected nothing in it, found {}",
                self.show(found)
            ));
        }
        for (name, expected) in expected {
            let inner = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            let is_alike = |other: &str| match manner {
                Manner::Report => plain(other) == plain(name),
                Manner::Headers | Manner::Columns => other.eq_ignore_ascii_case(name),
                _ => false,
            };
            let alike = || fields.iter().find(|(other, _)| is_alike(other));
            match fields.get_key_value(name).or_else(alike) {
                Some((name, found)) if manner == Manner::Report => {
                    self.field(&inner, name, expected, found)
                }
                Some((_, found)) => self.value(&inner, expected, found, manner),
                None if expected.is_null()
                    && matches!(manner, Manner::Exact | Manner::Texts | Manner::Headers) => {}
                None => {
                    let names = self.report.redact(
                        &fields
                            .keys()
                            .map(|name| &**name)
                            .collect::<Vec<_>>()
                            .join(", "),
                    );
                    self.differences
                        .push(format!("{inner}: there is no such field among [{names}]"));
                }
            }
        }
    }

    fn field(&mut self, path: &str, name: &str, expected: &Json, found: &Json) {
        match (name, expected, found) {
            ("logs", Json::Array(parts), Json::Array(lines)) if !parts.is_empty() => {
                let is_logged = |part: &str| {
                    lines.iter().any(|line| {
                        line["text"]
                            .as_str()
                            .is_some_and(|text| text.contains(part))
                    })
                };
                for part in parts
                    .iter()
                    .filter(|part| !part.as_str().is_some_and(is_logged))
                {
                    self.differences
                        .push(format!("logs: no line has {}", self.show(part)));
                }
            }
            ("wait", Json::String(wait), _) if let Ok(wait) = humantime::parse_duration(wait) => {
                self.value(path, &text::duration(wait).into(), found, Manner::Exact);
            }
            ("body" | "params", ..) => self.value(path, expected, found, Manner::Exact),
            ("headers", ..) if path.starts_with("requests") => {
                self.value(path, expected, found, Manner::Headers)
            }
            ("headers" | "details" | "annotations", ..) => {
                self.value(path, expected, found, Manner::Texts)
            }
            ("keys" | "swapped", ..) => self.value(path, expected, found, Manner::Keys),
            ("rows", ..) => self.value(path, expected, found, Manner::Columns),
            _ if MATCHED_BY_A_PART.contains(&name) => {
                self.value(path, expected, found, Manner::Part)
            }
            _ => self.value(path, expected, found, Manner::Report),
        }
    }

    fn show(&self, json: &Json) -> String {
        text::shorten(&self.report.redacted(json).to_string(), 600)
    }
}
