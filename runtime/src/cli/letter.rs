//! Printing one dead letter.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, value::RawValue};

use super::{
    client::{Answer, cell, entries, items},
    output,
};
use crate::model::text;

pub fn show(answer: &Answer) -> Result<()> {
    let letter = &answer.json;
    let facts = [
        "id",
        "position",
        "group",
        "enqueuedAt",
        "taskType",
        "partner",
        "category",
        "severity",
        "code",
        "route",
        "plugin",
        "retryCount",
        "bodySize",
    ];
    output::facts(facts.map(|name| (name, cell(&letter[name]))))?;
    output::block("Reason", &cell(&letter["errorMessage"]))?;
    let history = &letter["headers"][crate::model::headers::HISTORY];
    if items(history).next().is_some() {
        let row = |run: &Value| {
            let took = text::duration(Duration::from_millis(
                run["duration-ms"].as_u64().unwrap_or(0),
            ));
            [
                cell(&run["attempt"]),
                run["at"].as_i64().map(text::time).unwrap_or_default(),
                took,
                cell(&run["category"]),
                output::first_line(&cell(&run["reason"])),
            ]
        };
        output::line("")?;
        output::table(
            ["ATTEMPT", "ENDED", "TOOK", "CATEGORY", "REASON"],
            items(history).map(row),
        )?;
    }
    output::line("")?;
    let fields = entries(&letter["properties"])
        .chain(entries(&letter["headers"]))
        .filter(|(_, value)| *value != history || history.is_null());
    output::facts(fields.map(|(name, value)| (name.as_str(), text::shorten(&cell(value), 200))))?;
    let notes = [
        ("bodyBase64", " (Base64)"),
        ("bodyTruncated", " (its start)"),
    ]
    .into_iter()
    .filter(|(name, _)| !letter[name].is_null() && letter[name] != false);
    output::block(
        &format!("Body{}", notes.map(|(_, note)| note).collect::<String>()),
        &body(answer)?,
    )
}

pub fn write_body(answer: &Answer) -> Result<()> {
    let letter = &answer.json;
    ensure!(
        letter["bodyTruncated"] != true,
        "the body has {} bytes, and only its start is on show",
        letter["bodySize"]
    );
    let body = body(answer)?;
    output::bytes(&if letter["bodyBase64"].is_null() {
        body.into_bytes()
    } else {
        BASE64_STANDARD.decode(body)?
    })
}

/// JSON comes from the reply's own text, so that numbers keep their digits.
fn body(Answer { text, json }: &Answer) -> Result<String> {
    let raw: HashMap<String, &RawValue> = serde_json::from_str(text)?;
    let body = json["bodyText"]
        .as_str()
        .or(json["bodyBase64"].as_str())
        .or(raw.get("taskInfo").map(|json| json.get()));
    Ok(body.unwrap_or_default().to_owned())
}
