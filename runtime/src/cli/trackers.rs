//! `wharfage trackers`, through the API.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json, value::RawValue};

use super::{
    client::{Answer, Client, cell, items},
    input, output,
};
use crate::model::text;

/// Well under `limits.api_request`.
const REQUEST_BYTES: usize = 256 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List trackers, the latest change first
    List {
        queue: Option<String>,
        /// processing, processed, failed, archived, stuck, or a stage
        #[arg(long)]
        status: Option<String>,
        /// One of the key's values
        #[arg(long)]
        key: Option<String>,
        #[arg(long)]
        task_type: Option<String>,
        #[arg(long)]
        partner: Option<String>,
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[arg(long)]
        offset: Option<u32>,
    },
    /// Write every tracker as JSON Lines
    Export { queue: Option<String> },
    /// Add trackers from JSON Lines or a JSON array. If any row is wrong, none is added
    Import {
        /// Standard input if left out, or -
        file: Option<PathBuf>,
    },
    /// Forget trackers, so that their tasks can run again
    Reset {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List {
            queue,
            status,
            key,
            task_type,
            partner,
            limit,
            offset,
        } => {
            let [limit, offset] =
                [Some(limit), offset].map(|number| number.map(|number| number.to_string()));
            let query = [
                ("queue", queue),
                ("status", status),
                ("key", key),
                ("taskType", task_type),
                ("partner", partner),
                ("limit", limit),
                ("offset", offset),
            ];
            let header = [
                "ID",
                "TASK TYPE",
                "PARTNER",
                "KEY",
                "STATUS",
                "ATTEMPTS",
                "CHANGED (UTC)",
                "LAST ERROR",
            ];
            client.print(&client.get(&["trackers"], &query).await?, |page| {
                output::page(
                    header,
                    items(&page["trackers"]).map(row).collect(),
                    output::Extent::Of(page["total"].as_u64().unwrap_or(0)),
                    "trackers",
                )
            })
        }
        Command::Export { queue } => {
            let mut after = Some(String::new());
            while after.is_some() {
                let page = client
                    .get(
                        &["trackers", "export"],
                        &[("queue", queue.clone()), ("after", after)],
                    )
                    .await?
                    .json;
                items(&page["trackers"]).try_for_each(output::line)?;
                after = page["next"].as_str().map(str::to_owned);
            }
            Ok(())
        }
        Command::Import { file } => import(client, file).await,
        Command::Reset { ids } => {
            let answer = client
                .change(Method::POST, &["trackers", "reset"], &json!({"ids": ids}))
                .await?;
            let count = answer.json["resetCount"].as_u64().unwrap_or(0);
            client.print(&answer, |_| {
                output::line(format!(
                    "reset {}",
                    text::count(count, "tracker", "trackers")
                ))
            })?;
            ensure!(
                count == ids.len() as u64,
                "{} of the ids name no tracker; `wharfage trackers list --key VALUE` shows them",
                ids.len() as u64 - count
            );
            Ok(())
        }
    }
}

fn row(tracker: &Value) -> [String; 8] {
    let [id, task_type, partner, status, attempts, changed, error] = [
        "id",
        "taskType",
        "partner",
        "status",
        "attempts",
        "updatedAt",
        "lastError",
    ]
    .map(|name| cell(&tracker[name]));
    let key = items(&tracker["key"])
        .map(cell)
        .collect::<Vec<_>>()
        .join(", ");
    let status = if tracker["stuck"] == true {
        format!("{status} (stuck)")
    } else {
        status
    };
    [
        id,
        task_type,
        partner,
        text::shorten(&key, 60),
        status,
        attempts,
        output::brief_time(&changed),
        output::first_line(&error),
    ]
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Import<'a> {
    trackers: &'a [&'a RawValue],
    dry_run: bool,
    first_row: usize,
}

async fn import(client: &Client, file: Option<PathBuf>) -> Result<()> {
    let (source, bytes) = input::read(file)?;
    let nothing = || format!("nothing was imported from {source}");
    let rows = input::json_values(&bytes, true).with_context(nothing)?;
    let rows: Vec<&RawValue> = rows
        .iter()
        .map(|row| serde_json::from_slice(row))
        .collect::<Result<_, _>>()?;
    let largest = rows.iter().map(|row| row.get().len()).max().unwrap_or(1);
    let per_request = (REQUEST_BYTES / largest).max(1);
    let (mut imported, mut skipped) = (0, 0);
    for dry_run in [true, false] {
        for (number, trackers) in rows.chunks(per_request).enumerate() {
            let answer = client
                .change(
                    Method::POST,
                    &["trackers", "import"],
                    &Import {
                        trackers,
                        dry_run,
                        first_row: number * per_request + 1,
                    },
                )
                .await;
            let reply = answer
                .with_context(|| {
                    if dry_run {
                        nothing()
                    } else {
                        format!("the import stopped after {imported} rows, and can be run again")
                    }
                })?
                .json;
            imported += reply["importedCount"].as_u64().unwrap_or(0);
            skipped += reply["skippedCount"].as_u64().unwrap_or(0);
        }
    }
    let json = json!({"success": true, "importedCount": imported, "skippedCount": skipped});
    client.print(
        &Answer {
            text: json.to_string(),
            json,
        },
        |_| {
            output::line(format!(
                "imported {imported}; {skipped} were already processed or running"
            ))
        },
    )
}
