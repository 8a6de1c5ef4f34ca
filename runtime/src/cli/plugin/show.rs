//! A rehearsal's report, for people.

use anyhow::Result;
use serde_json::Value;

use super::output;
use crate::{
    cli::client::{cell, entries, items},
    model::text,
};

const LONGEST_BODY: usize = 2000;

pub fn report(report: &Value) -> Result<()> {
    let of = |name: &str| cell(&report[name]);
    let (reason, wait) = (of("reason"), of("wait"));
    let next = match &*of("next") {
        "retry" => format!("retry in {wait}"),
        "hold" => format!("run it again in {wait}, with no attempt spent"),
        "forward" => format!("forward it to {}", of("target")),
        "acknowledge" => "commit its effects, and acknowledge".to_owned(),
        other => other.to_owned(),
    };
    let unless_null = |name: &str, text: String| {
        if report[name].is_null() {
            String::new()
        } else {
            text
        }
    };
    let memory = report["memoryBytes"]
        .as_u64()
        .map(|bytes| text::size(bytes as usize));
    output::facts([
        ("outcome", of("outcome")),
        (
            "reason",
            reason.lines().next().unwrap_or_default().to_owned(),
        ),
        (
            "category",
            unless_null(
                "category",
                format!(
                    "{}, {} severity, by {}",
                    of("category"),
                    of("severity"),
                    of("classifiedBy")
                ),
            ),
        ),
        ("code", of("code")),
        ("details", pairs(&report["details"]).join(", ")),
        ("next", next),
        (
            "route",
            unless_null(
                "route",
                format!("{} on {}, to {}", of("route"), of("queue"), of("plugin")),
            ),
        ),
        (
            "attempt",
            format!("{} of {}", of("attempt"), of("maxAttempts")),
        ),
        ("stage", of("stage")),
        ("annotations", pairs(&report["annotations"]).join(", ")),
        (
            "time",
            report["timeMs"]
                .as_f64()
                .map(|ms| format!("{ms:.1} ms"))
                .unwrap_or_default(),
        ),
        ("memory", memory.unwrap_or_default()),
    ])?;
    let section = |heading: &str, lines: Vec<String>| match lines.is_empty() {
        true => Ok(()),
        false => output::block(heading, &lines.join("\n")),
    };
    let each = |name: &str, line: fn(&Value) -> String| items(&report[name]).map(line).collect();
    section(
        "The rest of the reason",
        reason.lines().skip(1).map(str::to_owned).collect(),
    )?;
    section("Logs", each("logs", log))?;
    section("HTTP requests", each("requests", request))?;
    section("SQL, not kept", each("sql", statement))?;
    section("Keys, not kept", pairs(&report["keys"]))?;
    section(
        "Keys swapped, which outlive a failure",
        pairs(&report["swapped"]),
    )?;
    section("Messages, not sent", each("publish", message))?;
    section("Mail, not sent", each("mail", mail))
}

pub fn case(name: &str, differences: &[String], report: &Value) -> Result<()> {
    output::line(format!(
        "  {:6}  {}",
        if differences.is_empty() {
            "ok"
        } else {
            "FAILED"
        },
        text::printable(name)
    ))?;
    if differences.is_empty() {
        return Ok(());
    }
    let reason = report["reason"]
        .as_str()
        .filter(|reason| !differences.iter().any(|told| told.contains(reason)));
    let context = reason
        .map(|reason| format!("reason: {reason}"))
        .into_iter()
        .chain(items(&report["logs"]).map(log));
    for entry in differences.iter().cloned().chain(context) {
        entry
            .lines()
            .try_for_each(|line| output::line(format!("            {}", text::printable(line))))?;
    }
    Ok(())
}

fn pairs(table: &Value) -> Vec<String> {
    let pair = |(name, value): (&String, &Value)| match value.as_str() {
        Some(value) => format!("{name} = {}", text::shorten(value, LONGEST_BODY)),
        None => format!("{name} is deleted"),
    };
    entries(table).map(pair).collect()
}

fn with_body(head: String, body: &Value) -> String {
    let body = text::shorten(&cell(body), LONGEST_BODY);
    body.lines()
        .fold(head, |all, line| format!("{all}\n  {line}"))
}

fn log(line: &Value) -> String {
    format!("{:5} {}", cell(&line["level"]), cell(&line["text"]))
}

fn request(request: &Value) -> String {
    let [method, url, status, error] =
        ["method", "url", "status", "error"].map(|name| cell(&request[name]));
    with_body(
        format!("{method} {url} -> {status}{error}"),
        &request["text"],
    )
}

fn statement(executed: &Value) -> String {
    let sql = cell(&executed["statement"])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let result = executed["changed"].as_u64().map_or_else(
        || cell(&executed["error"]),
        |rows| format!("{rows} changed"),
    );
    with_body(
        format!("{}: {sql}", cell(&executed["database"])),
        &format!("{} -> {result}", executed["params"]).into(),
    )
}

fn message(message: &Value) -> String {
    let head = match (cell(&message["exchange"]), cell(&message["routingKey"])) {
        (exchange, queue) if exchange.is_empty() => format!("to the queue {queue}"),
        (exchange, key) => format!("to the exchange {exchange}, with the routing key {key}"),
    };
    with_body(head, &message["text"])
}

fn mail(mail: &Value) -> String {
    let to: Vec<_> = items(&mail["to"]).map(cell).collect();
    let attached: String = items(&mail["attachments"])
        .map(|file| format!(" [{}]", cell(&file["name"])))
        .collect();
    with_body(
        format!("to {}: {}{attached}", to.join(", "), cell(&mail["subject"])),
        &mail["text"],
    )
}
