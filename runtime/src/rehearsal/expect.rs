//! Holding a report against what a case expects.
//!
//! A table must match in the fields that it names, and an array item by item. Inside `body` all is
//! exact. Outside it, names match in any letter case and style, and long texts match by a part.

use serde_json::{Map, Value as Json};

use super::Report;
use crate::message::text;

/// TOML has no null.
pub const NULL: &str = "<null>";
/// A case that names none of these expects success.
const ENDINGS: [&str; 7] = ["outcome", "next", "category", "code", "severity", "wait", "classifiedby"];
const MATCHED_BY_A_PART: [&str; 5] = ["reason", "text", "html", "statement", "error"];
/// These hold the plugin's own names, so none of theirs is special.
const OPEN_TABLES: [&str; 7] = ["details", "annotations", "keys", "headers", "properties", "rows", "params"];

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Report,
    Part,
    Open,
    Exact,
}

struct Comparison<'a> {
    report: &'a Report,
    differences: Vec<String>,
}

/// Each way in which the report is not what was expected.
pub fn differences(report: &Report, expected: &Map<String, Json>) -> Vec<String> {
    let mut comparison = Comparison { report, differences: Vec::new() };
    if !report.succeeded() && !expected.keys().any(|name| ENDINGS.contains(&&*plain(name))) {
        comparison.differences.push(format!("expected success, found {}", report.summary()));
    } else {
        comparison.table("", expected, &report.facts, Manner::Report);
    }
    comparison.differences.extend(report.faults.iter().map(|fault| report.redact(fault)));
    comparison.differences
}

fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

impl Comparison<'_> {
    fn value(&mut self, path: &str, expected: &Json, found: &Json, manner: Manner) {
        let matches = match (expected, found) {
            (Json::Object(expected), Json::Object(_)) => return self.table(path, expected, found, manner),
            (Json::Array(expected), Json::Array(found)) if expected.len() == found.len() => {
                for (index, (expected, found)) in expected.iter().zip(found).enumerate() {
                    self.value(&format!("{path}[{index}]"), expected, found, manner);
                }
                true
            }
            (Json::String(part), Json::String(whole)) if manner == Manner::Part => whole.contains(part),
            (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
            _ => expected == found,
        };
        if !matches {
            let wanted = match (expected, found) {
                (Json::Array(expected), Json::Array(_)) => text::count(expected.len() as u64, "item", "items"),
                _ if manner == Manner::Part => format!("text with {}", self.show(expected)),
                _ => self.show(expected),
            };
            self.differences.push(format!("{path}: expected {wanted}, found {}", self.show(found)));
        }
    }

    fn table(&mut self, path: &str, expected: &Map<String, Json>, found: &Json, manner: Manner) {
        let Some(fields) = found.as_object() else { return };
        // An empty table would match anything.
        if expected.is_empty() && !fields.is_empty() && manner != Manner::Report {
            return self.differences.push(format!("{path}: expected nothing in it, found {}", self.show(found)));
        }
        for (name, expected) in expected {
            let inner = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let alike = || fields.iter().find(|(other, _)| manner != Manner::Exact && plain(other) == plain(name));
            match fields.get_key_value(name).or_else(alike) {
                Some((name, found)) if manner == Manner::Report => self.field(&inner, name, expected, found),
                Some((_, found)) => self.value(&inner, expected, found, manner),
                None if expected.is_null() && manner != Manner::Report => {}
                None => {
                    let names = self.report.redact(&fields.keys().map(|name| &**name).collect::<Vec<_>>().join(", "));
                    self.differences.push(format!("{inner}: there is no such field among [{names}]"));
                }
            }
        }
    }

    fn field(&mut self, path: &str, name: &str, expected: &Json, found: &Json) {
        match (name, expected, found) {
            ("logs", Json::Array(parts), Json::Array(lines)) if !parts.is_empty() => {
                let is_logged =
                    |part: &str| lines.iter().any(|line| line["text"].as_str().is_some_and(|text| text.contains(part)));
                for part in parts.iter().filter(|part| !part.as_str().is_some_and(is_logged)) {
                    self.differences.push(format!("logs: no line has {}", self.show(part)));
                }
            }
            ("wait", Json::String(wait), _) if let Ok(wait) = humantime::parse_duration(wait) => {
                self.value(path, &text::duration(wait).into(), found, Manner::Exact);
            }
            ("body", ..) => self.value(path, expected, found, Manner::Exact),
            _ if MATCHED_BY_A_PART.contains(&name) => self.value(path, expected, found, Manner::Part),
            _ if OPEN_TABLES.contains(&name) => self.value(path, expected, found, Manner::Open),
            _ => self.value(path, expected, found, Manner::Report),
        }
    }

    fn show(&self, json: &Json) -> String {
        text::shorten(&self.report.redacted(json).to_string(), 600)
    }
}
