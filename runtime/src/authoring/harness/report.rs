//! What happened in a test case, as the JSON that `plugin run` prints and that `expect` is checked
//! against.

use std::{sync::Arc, time::Duration};

use serde_json::{Value as Json, json};

use crate::{
    config::{Config, Secret},
    engine::{ClassifiedBy, Diagnosis, Disposition, RoutedMessage},
    model::text,
    plugins::{
        Record, Transcript,
        capabilities::{self, sql::value_to_json},
        recording::Recording,
        redact,
    },
    storage::databases::QueryResult,
};

/// These headers can hold a secret in an encoding of their own, so their whole value is hidden.
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];

/// The result of running one message.
pub struct Report {
    /// The report with its secrets still in it. Every field is there, even if it is null or empty.
    pub(super) facts: Json,
    /// Problems that fail a test whatever it expects.
    pub faults: Vec<String>,
    config: Arc<Config>,
}

impl Report {
    pub(super) fn new(routed: &RoutedMessage) -> Self {
        let route = routed.route();
        let max_attempts = routed.max_attempts();
        let mut facts = json!({
            "outcome": null, "next": null, "wait": null, "target": null,
            "reason": null, "category": null, "code": null, "severity": null,
            "classifiedBy": null, "details": {},
            "queue": routed.queue.name,
            "taskType": routed.task_type(),
            "partner": routed.partner(),
            "route": route.map(|route| &route.name),
            "plugin": route.map(|route| &route.handler.plugin.name),
            "attempt": routed.attempt().min(max_attempts),
            "maxAttempts": max_attempts,
            "queries": [], "timeMs": null, "memoryBytes": null,
        });
        for (field, empty) in capabilities::empty_report()
            .as_object()
            .into_iter()
            .flatten()
        {
            facts[field] = empty.clone();
        }
        Self {
            facts,
            faults: Vec::new(),
            config: routed.config.clone(),
        }
    }

    pub(super) fn set_run_time(&mut self, took: Duration) {
        self.facts["timeMs"] = json!(took.as_micros() as f64 / 1000.0);
    }

    pub(super) fn add_disposition(&mut self, disposition: &Disposition) {
        let (outcome, next) = match disposition {
            Disposition::Done(_) => ("done", "acknowledge"),
            Disposition::Skipped(_) => ("skipped", "acknowledge"),
            Disposition::Duplicate => ("duplicate", "acknowledge"),
            Disposition::Forward(_) => ("unrouted", "forward"),
            Disposition::Retry(..) => ("failed", "retry"),
            Disposition::DeadLetter(_) => ("failed", "dead-letter"),
            Disposition::Archive(_) => ("failed", "archive"),
            // The harness never stops or reloads, so the last two do not happen here.
            Disposition::Hold(..) | Disposition::Requeue | Disposition::Reroute => {
                ("deferred", "hold")
            }
        };
        self.facts["outcome"] = outcome.into();
        self.facts["next"] = next.into();
        match disposition {
            Disposition::Skipped(reason) => self.facts["reason"] = json!(reason),
            Disposition::Forward(target) => self.facts["target"] = json!(target),
            Disposition::Hold(wait, _) | Disposition::Retry(wait, _) => {
                self.facts["wait"] = text::duration(wait.total()).into();
            }
            _ => {}
        }
        if let Some(diagnosis) = disposition.diagnosis() {
            self.add_diagnosis(diagnosis);
        }
    }

    /// Adds the result of a replay. That has no configuration and no classifier, so the report has
    /// the failure as the handler gave it, and does not say what the host would do next.
    pub(super) fn add_replayed(&mut self, recording: &Recording, disposition: &Disposition) {
        self.add_disposition(disposition);
        if let Some(diagnosis) = disposition.diagnosis() {
            self.faults.clear();
            self.facts["category"] = json!(diagnosis.failure.category);
            for field in ["next", "wait", "severity", "classifiedBy"] {
                self.facts[field] = Json::Null;
            }
        }
        let task = &recording.task;
        self.facts["queue"] = json!(task.queue);
        self.facts["taskType"] = json!(task.task_type);
        self.facts["partner"] = json!(task.partner);
        self.facts["attempt"] = json!(task.attempt);
        self.facts["maxAttempts"] = json!(task.max_attempts);
        self.facts["route"] = json!(recording.route);
        self.facts["plugin"] = json!(recording.plugin.name);
    }

    pub(super) fn log_texts(&self) -> impl Iterator<Item = &str> {
        let lines = self.facts["logs"].as_array().into_iter().flatten();
        lines.filter_map(|line| line["text"].as_str())
    }

    fn add_diagnosis(&mut self, diagnosis: &Diagnosis) {
        let failure = &diagnosis.failure;
        let classification = &diagnosis.classification;
        self.facts["reason"] = json!(failure.reason);
        self.facts["category"] = json!(classification.category);
        self.facts["code"] = json!(classification.code);
        self.facts["severity"] = classification.severity.to_string().into();
        self.facts["classifiedBy"] = classification.by.to_string().into();
        self.facts["details"] = failure.details.iter().cloned().collect();

        if classification.by == ClassifiedBy::Handler
            && let Some(named) = &failure.category
            && *named != classification.category
        {
            let fault = format!("the category \"{named}\" is not defined, and counts as unknown");
            self.faults.push(fault);
        }
    }

    pub(super) fn add_transcript(&mut self, transcript: Transcript) {
        for record in transcript.records {
            match record {
                Record::Value { field, value } => self.facts[field] = value,
                Record::Item { field, value } => self.append(field, value),
                Record::Entry { field, key, value } => self.facts[field][key] = value,
            }
        }
        if transcript.peak_memory > 0 {
            self.facts["memoryBytes"] = transcript.peak_memory.into();
        }
        for request in transcript.unanswered {
            self.faults.push(format!("there is no reply for {request}"));
        }
    }

    /// Adds the rows of one of the case's queries.
    pub(super) fn add_rows(&mut self, answer: QueryResult) {
        let mut rows = Vec::new();
        for row in &answer.rows {
            let values = row.iter().map(value_to_json);
            rows.push(answer.columns.iter().cloned().zip(values).collect::<Json>());
        }
        self.append("queries", json!({"rows": rows}));
    }

    fn append(&mut self, field: &str, item: Json) {
        match &mut self.facts[field] {
            Json::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.facts["next"] == "acknowledge"
    }

    pub fn failed(&self) -> bool {
        self.facts["outcome"] == "failed"
    }

    /// Returns the outcome, followed by its reason if it has one.
    pub(super) fn summary(&self) -> String {
        let parts = ["outcome", "reason"].map(|field| self.facts[field].as_str());
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        self.redact(&parts.join(": "))
    }

    /// Returns the report without its secrets.
    pub fn to_json(&self) -> Json {
        self.redacted(&self.facts)
    }

    /// Removes the secrets of every configured plugin from a text.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for plugin in self.config.plugins.values() {
            text = redact(plugin, &text).into_owned();
        }
        text
    }

    pub(super) fn redacted(&self, json: &Json) -> Json {
        match json {
            Json::String(text) => self.redact(text).into(),
            Json::Array(items) => items.iter().map(|item| self.redacted(item)).collect(),
            Json::Object(fields) => {
                let redact_field = |(name, value): (&String, &Json)| {
                    if CREDENTIAL_HEADERS.contains(&name.as_str()) {
                        (name.clone(), Secret::REDACTED.into())
                    } else {
                        (self.redact(name), self.redacted(value))
                    }
                };
                fields.iter().map(redact_field).collect()
            }
            other => other.clone(),
        }
    }
}
