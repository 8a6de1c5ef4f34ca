//! `wharfage dlq show` prints one dead letter.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, value::RawValue};

use super::{
    client::{Client, Reply, cell, entries, items, optional_cell},
    output,
};
use crate::{
    admin::types::LetterReply,
    model::{
        headers::{HISTORY, TASK_ID},
        text,
    },
};

/// A header or property is shortened to this many bytes.
const MAX_FIELD_BYTES: usize = 200;
/// How many levels of the headers are taken apart when they do not parse as a whole.
const LENIENT_LEVELS: u8 = 2;

/// Prints a letter's failure, attempts, headers and body.
pub async fn show(client: &Client, queue: &str, id: &str) -> Result<()> {
    let reply = get_letter(client, queue, id).await?;
    client.print(&reply, print_letter)
}

/// Writes only a letter's body, byte for byte.
pub async fn write_body(client: &Client, queue: &str, id: &str) -> Result<()> {
    let letter = get_letter(client, queue, id).await?.body;
    if letter.body_truncated {
        return output::bytes(
            &client
                .download(&["dlq", queue, "messages", id, "body"])
                .await?,
        );
    }
    match &letter.body_base64 {
        Some(encoded) => output::bytes(&BASE64_STANDARD.decode(encoded)?),
        None => output::bytes(body_as_text(&letter).as_bytes()),
    }
}

async fn get_letter(client: &Client, queue: &str, id: &str) -> Result<Reply<LetterReply>> {
    client.get(&["dlq", queue, "messages", id]).await
}

fn print_letter(letter: &LetterReply) -> Result<()> {
    let headers = parse_fields(letter.headers.as_deref());
    output::facts([
        ("id", letter.id.clone()),
        ("position", optional_cell(letter.position)),
        ("group", letter.group.clone()),
        ("task", cell(&headers[TASK_ID])),
        ("enqueuedAt", optional_cell(letter.enqueued_at.as_ref())),
        ("taskType", optional_cell(letter.task_type.as_ref())),
        ("partner", optional_cell(letter.partner.as_ref())),
        ("category", letter.category.clone()),
        ("severity", letter.severity.clone()),
        ("code", optional_cell(letter.code.as_ref())),
        ("route", optional_cell(letter.route.as_ref())),
        ("plugin", optional_cell(letter.plugin.as_ref())),
        ("retryCount", letter.retry_count.to_string()),
        ("bodySize", letter.body_size.to_string()),
    ])?;
    output::block("Reason", &letter.error_message)?;

    let properties = parse_fields(letter.properties.as_deref());
    let history = &headers[HISTORY];
    print_attempts(history)?;
    output::line("")?;
    // The history has a table of its own, so it is left out of the headers.
    let fields = entries(&properties)
        .chain(entries(&headers))
        .filter(|(_, value)| *value != history || history.is_null())
        .map(|(name, value)| (name.as_str(), text::shorten(&cell(value), MAX_FIELD_BYTES)));
    output::facts(fields)?;

    let mut heading = "Body".to_owned();
    if letter.body_base64.is_some() {
        heading += " (Base64)";
    }
    if letter.body_truncated {
        heading += " (its start)";
    }
    output::block(&heading, body_as_text(letter))
}

/// Prints the history header as a table. Any producer can write that header, so it has no type, and
/// a field that is missing or wrong is no error.
fn print_attempts(history: &Value) -> Result<()> {
    let rows: Vec<_> = items(history).map(attempt_row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table(["ATTEMPT", "ENDED", "TOOK", "CATEGORY", "REASON"], rows)
}

fn attempt_row(attempt: &Value) -> [String; 5] {
    let duration_ms = attempt["duration-ms"].as_u64().unwrap_or(0);
    [
        cell(&attempt["attempt"]),
        attempt["at"].as_i64().map(text::time).unwrap_or_default(),
        text::duration(Duration::from_millis(duration_ms)),
        cell(&attempt["category"]),
        output::first_line(&cell(&attempt["reason"])),
    ]
}

/// Returns the body as the host sent it. JSON is not parsed, so its numbers keep their digits.
fn body_as_text(letter: &LetterReply) -> &str {
    if let Some(body) = letter.body_text.as_ref().or(letter.body_base64.as_ref()) {
        return body;
    }
    match &letter.task_info {
        Some(json) => json.get(),
        // serde reads a body that is the JSON `null` as `None`.
        None => "null",
    }
}

/// Parses a letter's headers or properties.
fn parse_fields(json: Option<&RawValue>) -> Value {
    match json {
        Some(json) => parse_leniently(json.get(), LENIENT_LEVELS),
        None => Value::Null,
    }
}

/// Parses valid JSON that a `Value` may be unable to hold, such as `1e999` or very deep nesting.
/// The part that does not parse becomes text, so that it does not hide the rest.
fn parse_leniently(json: &str, levels: u8) -> Value {
    if let Ok(value) = serde_json::from_str::<Value>(json) {
        return value;
    }
    if levels == 0 {
        return json.into();
    }
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        return fields
            .into_iter()
            .map(|(name, field)| (name, parse_leniently(field.get(), levels - 1)))
            .collect();
    }
    if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return elements
            .into_iter()
            .map(|element| parse_leniently(element.get(), levels - 1))
            .collect();
    }
    json.into()
}
