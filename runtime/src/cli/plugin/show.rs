//! Printing the test harness's report as text, for `plugin run` and `plugin test`.

use anyhow::Result;
use serde_json::Value;

use super::output;
use crate::{
    cli::client::{cell, entries, items},
    model::text,
};

/// A body or a value that is longer than this is shortened.
const MAX_TEXT_LENGTH: usize = 2000;

/// Prints a whole report: first a summary, and then a section for each kind of effect.
pub fn report(report: &Value) -> Result<()> {
    let reason = cell(&report["reason"]);
    let mut reason_lines = reason.lines().map(str::to_owned);
    let attempt = cell(&report["attempt"]);
    let max_attempts = cell(&report["maxAttempts"]);
    let time = report["timeMs"].as_f64().map(|ms| format!("{ms:.1} ms"));
    let memory = report["memoryBytes"]
        .as_u64()
        .map(|bytes| text::size(bytes as usize));
    output::facts([
        ("outcome", cell(&report["outcome"])),
        ("reason", reason_lines.next().unwrap_or_default()),
        ("category", format_category(report)),
        ("code", cell(&report["code"])),
        ("details", format_pairs(&report["details"]).join(", ")),
        ("next", format_next_step(report)),
        ("route", format_route(report)),
        ("attempt", format!("{attempt} of {max_attempts}")),
        ("stage", cell(&report["stage"])),
        (
            "annotations",
            format_pairs(&report["annotations"]).join(", "),
        ),
        ("time", time.unwrap_or_default()),
        ("memory", memory.unwrap_or_default()),
    ])?;

    section("The rest of the reason", reason_lines)?;
    logs(report)?;
    section(
        "HTTP requests",
        items(&report["requests"]).map(format_request),
    )?;
    section("SQL, not kept", items(&report["sql"]).map(format_statement))?;
    section("Keys, not kept", format_pairs(&report["keys"]))?;
    section(
        "Keys swapped, which outlive a failure",
        format_pairs(&report["swapped"]),
    )?;
    section(
        "Messages, not sent",
        items(&report["publish"]).map(format_message),
    )?;
    section(
        "Replies, not sent",
        items(&report["replies"]).map(format_message),
    )?;
    section("Mail, not sent", items(&report["mail"]).map(format_mail))
}

/// Prints a test case's verdict. A failed case also gets its differences, its reason and its logs.
pub fn case(name: &str, differences: &[String], report: &Value) -> Result<()> {
    let passed = differences.is_empty();
    let verdict = if passed { "ok" } else { "FAILED" };
    output::line(format!("  {verdict:6}  {}", text::printable(name)))?;
    if passed {
        return Ok(());
    }

    let mut details = differences.to_vec();
    if let Some(reason) = report["reason"].as_str()
        && !differences
            .iter()
            .any(|difference| difference.contains(reason))
    {
        details.push(format!("reason: {reason}"));
    }
    details.extend(items(&report["logs"]).map(format_log));
    for line in details.iter().flat_map(|detail| detail.lines()) {
        output::line(format!("            {}", text::printable(line)))?;
    }
    Ok(())
}

pub fn logs(report: &Value) -> Result<()> {
    section("Logs", items(&report["logs"]).map(format_log))
}

/// Prints lines under a heading, or nothing if there are no lines.
pub fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> Result<()> {
    let lines: Vec<_> = lines.into_iter().collect();
    if lines.is_empty() {
        return Ok(());
    }
    output::block(heading, &lines.join("\n"))
}

/// Says what the host would do next with the message.
fn format_next_step(report: &Value) -> String {
    let wait = cell(&report["wait"]);
    match cell(&report["next"]).as_str() {
        "retry" => format!("retry in {wait}"),
        "hold" => format!("run it again in {wait}, with no attempt spent"),
        "forward" => format!("forward it to {}", cell(&report["target"])),
        "acknowledge" => "commit its effects, and acknowledge".to_owned(),
        other => other.to_owned(),
    }
}

fn format_category(report: &Value) -> String {
    if report["category"].is_null() {
        return String::new();
    }
    let category = cell(&report["category"]);
    let severity = cell(&report["severity"]);
    let classified_by = cell(&report["classifiedBy"]);
    format!("{category}, {severity} severity, by {classified_by}")
}

fn format_route(report: &Value) -> String {
    if report["route"].is_null() {
        return String::new();
    }
    let route = cell(&report["route"]);
    let queue = cell(&report["queue"]);
    let plugin = cell(&report["plugin"]);
    format!("{route} on {queue}, to {plugin}")
}

/// Formats each entry of a table. An entry without text is a key that the plugin deleted.
fn format_pairs(table: &Value) -> Vec<String> {
    let mut pairs = Vec::new();
    for (name, value) in entries(table) {
        pairs.push(match value.as_str() {
            Some(value) => format!("{name} = {}", text::shorten(value, MAX_TEXT_LENGTH)),
            None => format!("{name} is deleted"),
        });
    }
    pairs
}

fn format_log(line: &Value) -> String {
    format!("{:5} {}", cell(&line["level"]), cell(&line["text"]))
}

fn format_request(request: &Value) -> String {
    let method = cell(&request["method"]);
    let url = cell(&request["url"]);
    let status = cell(&request["status"]);
    let error = cell(&request["error"]);
    let heading = format!("{method} {url} -> {status}{error}");
    with_body(heading, &cell(&request["text"]))
}

fn format_statement(executed: &Value) -> String {
    let statement = cell(&executed["statement"]);
    let words: Vec<_> = statement.split_whitespace().collect();
    let heading = format!("{}: {}", cell(&executed["database"]), words.join(" "));
    let result = match executed["changed"].as_u64() {
        Some(rows) => format!("{rows} changed"),
        None => cell(&executed["error"]),
    };
    with_body(heading, &format!("{} -> {result}", executed["params"]))
}

fn format_message(message: &Value) -> String {
    let exchange = cell(&message["exchange"]);
    let routing_key = cell(&message["routingKey"]);
    let heading = if let Some(delay) = message["delay"].as_str() {
        format!("to the queue {routing_key}, to start in {delay}")
    } else if exchange.is_empty() {
        format!("to the queue {routing_key}")
    } else {
        format!("to the exchange {exchange}, with the routing key {routing_key}")
    };
    with_body(heading, &cell(&message["text"]))
}

fn format_mail(mail: &Value) -> String {
    let recipients: Vec<_> = items(&mail["to"]).map(cell).collect();
    let subject = cell(&mail["subject"]);
    let attachments: String = items(&mail["attachments"])
        .map(|file| format!(" [{}]", cell(&file["name"])))
        .collect();
    let heading = format!("to {}: {subject}{attachments}", recipients.join(", "));
    with_body(heading, &cell(&mail["text"]))
}

/// Returns the heading, followed by the body on indented lines.
fn with_body(heading: String, body: &str) -> String {
    let mut entry = heading;
    for line in text::shorten(body, MAX_TEXT_LENGTH).lines() {
        entry.push_str("\n  ");
        entry.push_str(line);
    }
    entry
}
