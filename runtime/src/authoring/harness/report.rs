//! What a rehearsal saw, as the JSON that `plugin run` prints and that a test's `expect` is held against.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value as Json, json};

use crate::{
    config::{Config, Plugin, Secret},
    engine::routed::{Diagnosis, Disposition, Routed},
    mail::Mail,
    model,
    model::{Message, Progress, text},
    plugins::sandbox::{Effects, Observer, Request, redact},
    storage::databases::{Answer, Value},
};

/// These headers can hold a secret in an encoding of their own.
const CREDENTIALS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];

pub struct Report {
    /// With secrets in it. Every field is there, even if it is null or empty.
    pub(super) facts: Json,
    /// What fails a test whatever it expects.
    pub faults: Vec<String>,
    plugins: Vec<Arc<Plugin>>,
}

impl Report {
    pub(super) fn new(config: &Config, routed: &Routed) -> Self {
        let task = routed.task();
        let facts = json!({
            "outcome": null, "next": null, "wait": null, "target": null,
            "reason": null, "category": null, "code": null, "severity": null, "classifiedBy": null, "details": {},
            "queue": task.queue, "taskType": routed.identity.task_type, "partner": task.partner,
            "route": routed.route.map(|route| &route.name),
            "plugin": routed.route.map(|route| &route.handler.plugin.name),
            "attempt": task.attempt, "maxAttempts": task.max_attempts,
            "stage": null, "annotations": {}, "logs": [], "requests": [], "sql": [],
            "publish": [], "mail": [], "keys": {}, "swapped": {}, "queries": [], "timeMs": null, "memoryBytes": null,
        });
        Self {
            facts,
            faults: Vec::new(),
            plugins: config.plugins.values().cloned().collect(),
        }
    }

    pub(super) fn ran(&mut self, took: Duration, progress: &Progress, effects: &Effects) {
        let keys = (effects.keys.writes.iter()).map(|(name, stored)| {
            (
                name.clone(),
                json!(stored.as_ref().map(|stored| readable(&stored.value))),
            )
        });
        self.set(json!({
            "timeMs": took.as_micros() as f64 / 1000.0, "stage": progress.stage, "annotations": progress.annotations,
            "publish": effects.messages.iter().map(of_message).collect::<Json>(),
            "mail": effects.mails.iter().map(of_mail).collect::<Json>(),
            "keys": keys.collect::<Map<_, _>>(),
        }));
    }

    pub(super) fn end(&mut self, ending: &Disposition, observer: &Observer) {
        let failed = |next: &str,
                      Diagnosis {
                          failure,
                          classified,
                          ..
                      }: &Diagnosis| {
            json!({
                "outcome": "failed", "next": next, "reason": failure.reason, "category": classified.category.name,
                "code": classified.code, "severity": classified.severity.to_string(), "classifiedBy": classified.by,
                "details": failure.details.iter().cloned().collect::<Json>(),
            })
        };
        self.set(match ending {
            Disposition::Duplicate => json!({"outcome": "duplicate", "next": "acknowledge"}),
            Disposition::Done(_) | Disposition::Requeue => {
                json!({"outcome": "done", "next": "acknowledge"})
            }
            Disposition::Skipped(why) => {
                json!({"outcome": "skipped", "next": "acknowledge", "reason": why})
            }
            Disposition::Forward(target) => {
                json!({"outcome": "unrouted", "next": "forward", "target": target})
            }
            Disposition::Hold(..) => json!({"outcome": "deferred", "next": "hold"}),
            Disposition::Retry(_, diagnosis) => failed("retry", diagnosis),
            Disposition::DeadLetter(diagnosis) => failed("dead-letter", diagnosis),
            Disposition::Archive(diagnosis) => failed("archive", diagnosis),
        });
        if let Disposition::Retry(_, diagnosis)
        | Disposition::DeadLetter(diagnosis)
        | Disposition::Archive(diagnosis) = ending
            && let Some(given) = diagnosis
                .failure
                .category
                .as_ref()
                .filter(|_| diagnosis.classified.by == "handler")
            && *given != diagnosis.classified.category.name
        {
            self.faults.push(format!(
                "the category \"{given}\" is not defined, and counts as unknown"
            ));
        }
        if let Disposition::Hold(wait, _) | Disposition::Retry(wait, _) = ending {
            self.set(json!({"wait": text::duration(wait.total())}));
        }

        let transcript = observer.transcript.lock();
        let statements = transcript.statements.iter().map(|executed| {
            json!({
                "database": executed.database, "statement": executed.sql,
                "params": executed.params.iter().map(of_value).collect::<Json>(),
                "changed": executed.changed.as_ref().ok(), "error": executed.changed.as_ref().err(),
            })
        });
        self.set(json!({
            "logs": transcript.logs.iter().map(|(level, text)| json!({"level": level, "text": text})).collect::<Json>(),
            "requests": transcript.requests.iter().map(|(request, answer)| of_request(request, answer)).collect::<Json>(),
            "sql": statements.collect::<Json>(),
            "memoryBytes": Some(transcript.memory).filter(|bytes| *bytes > 0),
        }));
        self.faults.extend(
            transcript
                .unanswered
                .iter()
                .map(|request| format!("there is no reply for {request}")),
        );
        for (name, value) in &transcript.swapped {
            self.facts["swapped"][name] = readable(value).into();
        }
    }

    pub(super) fn add_rows(&mut self, Answer { columns, rows, .. }: Answer) {
        let row = |row: &Vec<Value>| {
            columns
                .iter()
                .cloned()
                .zip(row.iter().map(of_value))
                .collect::<Json>()
        };
        if let Some(queries) = self.facts["queries"].as_array_mut() {
            queries.push(json!({"rows": rows.iter().map(row).collect::<Json>()}));
        }
    }

    pub fn succeeded(&self) -> bool {
        self.facts["next"] == "acknowledge"
    }

    pub fn failed(&self) -> bool {
        self.facts["outcome"] == "failed"
    }

    /// The outcome, and its reason if it has one.
    pub(super) fn summary(&self) -> String {
        let parts = ["outcome", "reason"]
            .into_iter()
            .filter_map(|name| self.facts[name].as_str());
        self.redact(&parts.collect::<Vec<_>>().join(": "))
    }

    /// Without the secrets.
    pub fn to_json(&self) -> Json {
        self.redacted(&self.facts)
    }

    pub fn redact(&self, text: &str) -> String {
        self.plugins.iter().fold(text.to_owned(), |text, plugin| {
            redact(plugin, &text).into_owned()
        })
    }

    pub(super) fn redacted(&self, json: &Json) -> Json {
        match json {
            Json::String(text) => self.redact(text).into(),
            Json::Array(items) => items.iter().map(|item| self.redacted(item)).collect(),
            Json::Object(fields) => {
                let field = |(name, value): (&String, &Json)| match CREDENTIALS.contains(&&**name) {
                    true => (name.clone(), Secret::REDACTED.into()),
                    false => (self.redact(name), self.redacted(value)),
                };
                fields.iter().map(field).collect()
            }
            other => other.clone(),
        }
    }

    fn set(&mut self, facts: Json) {
        if let (Json::Object(all), Json::Object(facts)) = (&mut self.facts, facts) {
            all.extend(facts);
        }
    }
}

fn readable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn parsed(bytes: &[u8]) -> Json {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn of_message(
    Message {
        exchange,
        routing_key,
        properties,
        headers,
        body,
    }: &Message,
) -> Json {
    let mut properties = json!(properties);
    properties
        .as_object_mut()
        .into_iter()
        .for_each(|all| all.retain(|_, value| !value.is_null()));
    json!({
        "exchange": exchange, "routingKey": routing_key, "properties": properties,
        "headers": model::Value::table_to_json(headers), "body": parsed(body), "text": readable(body),
    })
}

fn of_mail(mail: &Mail) -> Json {
    let attachments = mail
        .attachments
        .iter()
        .map(|file| json!({"name": file.name, "size": file.body.len(), "text": str::from_utf8(&file.body).ok()}));
    json!({
        "to": mail.to.iter().map(|mailbox| mailbox.email.to_string()).collect::<Json>(),
        "replyTo": mail.reply_to.as_ref().map(|mailbox| mailbox.email.to_string()),
        "subject": mail.subject, "text": mail.text, "html": mail.html, "attachments": attachments.collect::<Json>(),
    })
}

fn of_request(request: &Request, answer: &Result<u16, String>) -> Json {
    let headers = request
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), readable(value.as_bytes())));
    json!({
        "method": request.method.as_str(), "url": request.url.as_str(), "headers": headers.collect::<Json>(),
        "body": parsed(&request.body), "text": readable(&request.body),
        "status": answer.as_ref().ok(), "error": answer.as_ref().err(),
    })
}

/// A decimal is a number, as it is on SQLite.
fn of_value(value: &Value) -> Json {
    match value {
        Value::Boolean(flag) => json!(flag),
        Value::Integer(number) => json!(number),
        Value::Real(number) => json!(number),
        Value::Decimal(text) => serde_json::from_str(text).unwrap_or_else(|_| json!(text)),
        other => json!(other.to_text()),
    }
}
