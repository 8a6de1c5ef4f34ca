//! `wharfage redrive`, through the API.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Answer, Client, cell, items},
    output,
    selection::{Selection, percent},
};
use crate::model::text;

const WATCH_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send back the letters that match now: a few at first, and more for as long as they succeed
    Start {
        queue: String,
        /// [default: 50/s]
        #[arg(long)]
        rate: Option<String>,
        /// Stop when more than this share of the latest fail again [default: 20%]
        #[arg(long, value_name = "PERCENT", value_parser = percent)]
        max_failures: Option<u32>,
        /// Only so many of the oldest
        #[arg(long, value_name = "N")]
        max: Option<u32>,
        /// Show progress until it ends, and fail if it stops or any letter fails again
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        selection: Box<Selection>,
    },
    /// List the latest jobs
    List { queue: String },
    /// Show how a job stands
    Show {
        queue: String,
        id: String,
        /// Show progress until it ends, and fail if it stops or any letter fails again
        #[arg(long)]
        wait: bool,
    },
    /// Send no further batch
    Cancel { queue: String, id: String },
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    let (answer, queue, wait) = match command {
        Command::Start {
            queue,
            rate,
            max_failures,
            max,
            wait,
            selection,
        } => {
            let body = json!({"filter": selection, "rate": rate, "maxFailurePercent": max_failures, "maxMessages": max});
            (
                client
                    .change(Method::POST, &["dlq", &queue, "redrives"], &body)
                    .await?,
                queue,
                wait,
            )
        }
        Command::List { queue } => {
            return client.print(&client.get(&["dlq", &queue, "redrives"], &[]).await?, list);
        }
        Command::Show { queue, id, wait } => (
            client.get(&["dlq", &queue, "redrives", &id], &[]).await?,
            queue,
            wait,
        ),
        Command::Cancel { queue, id } => (
            client
                .change(
                    Method::POST,
                    &["dlq", &queue, "redrives", &id, "cancel"],
                    &json!({}),
                )
                .await?,
            queue,
            false,
        ),
    };
    let answer = if wait {
        watch(client, &queue, answer).await?
    } else {
        answer
    };
    client.print(&answer, |job| {
        output::line(text::printable(&format!(
            "redrive {} {}",
            cell(&job["id"]),
            cell(&job["message"])
        )))
    })?;
    ensure!(
        !wait || answer.json["state"] == "finished",
        "the redrive did not finish"
    );
    ensure!(
        !wait || answer.json["failed"] == 0,
        "not every letter succeeded"
    );
    Ok(())
}

/// The job goes on if this is interrupted.
async fn watch(client: &Client, queue: &str, mut answer: Answer) -> Result<Answer> {
    let id = cell(&answer.json["id"]);
    let bar = output::progress(
        answer.json["total"].as_u64(),
        &format!("redrive {}", text::printable(&id)),
    );
    while answer.json["state"] == "running" {
        bar.set_position(
            ["succeeded", "failed", "skipped"]
                .iter()
                .filter_map(|name| answer.json[name].as_u64())
                .sum(),
        );
        tokio::time::sleep(WATCH_EVERY).await;
        answer = client.get(&["dlq", queue, "redrives", &id], &[]).await?;
    }
    Ok(answer)
}

fn list(reply: &Value) -> Result<()> {
    let row = |job: &Value| {
        let mut row = [
            "id",
            "startedAt",
            "startedBy",
            "state",
            "total",
            "succeeded",
            "failed",
            "selection",
            "note",
        ]
        .map(|name| cell(&job[name]));
        row[1] = output::brief_time(&row[1]);
        row
    };
    let heads = [
        "ID",
        "STARTED (UTC)",
        "BY",
        "STATE",
        "TOTAL",
        "SUCCEEDED",
        "FAILED",
        "LETTERS",
        "NOTE",
    ];
    output::page(
        heads,
        items(&reply["redrives"]).map(row).collect(),
        output::Extent::Whole,
        "redrives",
    )
}
