//! `wharfage dlq`, through the API.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Answer, Client, cell, entries, items, message},
    input, letter, output,
    selection::Selection,
};
use crate::model::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Depths, categories and trackers: of one queue, or in brief of all
    Stats { queue: Option<String> },
    /// List dead letters, oldest first. Consumes nothing
    List(List),
    /// List the ways in which letters have failed, the commonest first
    Groups {
        queue: String,
        #[arg(long, default_value_t = 50, value_parser = output::page_size())]
        limit: u32,
        #[command(flatten)]
        selection: Selection,
    },
    /// Show one letter's failure, attempts, headers and body
    Show {
        queue: String,
        id: String,
        /// Only the body, as `edit` takes it
        #[arg(long, conflicts_with = "json")]
        body: bool,
    },
    /// Send letters back to their queue, with their attempts reset
    Retry(Retry),
    /// Retry one letter with another body, and archive the original
    Edit {
        queue: String,
        id: String,
        /// The new body, as JSON. By default, standard input
        file: Option<PathBuf>,
        /// Send the bytes as they are, JSON or not
        #[arg(long)]
        raw: bool,
    },
    /// Write letters to archive files, and take them out of the queue
    Archive {
        queue: String,
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Retry, archive or keep each letter, as its category says
    Process {
        queue: String,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
        /// Only so many of the oldest
        #[arg(long, value_name = "N")]
        max: Option<u32>,
    },
    /// Delete every letter, for good
    Purge {
        queue: String,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// Resume the scans that a policy's delivery limit stopped. Remove the limit first, or this can cost letters
    Rescan { queue: String },
}

#[derive(clap::Args)]
pub struct List {
    queue: String,
    #[arg(long, default_value_t = 50)]
    limit: u32,
    #[arg(long)]
    offset: Option<u32>,
    /// Newest first
    #[arg(long)]
    newest: bool,
    /// Scan the queue first
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("which").required(true),
    override_usage = "wharfage dlq retry [OPTIONS] <QUEUE> <IDS|--all|--position <FIRST[-LAST]>|--header <NAME=VALUE>>"
)]
pub struct Retry {
    queue: String,
    #[arg(group = "which")]
    ids: Vec<String>,
    /// Every letter
    #[arg(long, group = "which")]
    all: bool,
    /// Positions as `list` shows them, inclusive
    #[arg(long, group = "which", value_name = "FIRST[-LAST]", value_parser = positions)]
    position: Option<(u32, u32)>,
    /// Letters with this header
    #[arg(long, group = "which", value_name = "NAME=VALUE", value_parser = super::name_and_value)]
    header: Option<(String, String)>,
    /// With --all or --header, only so many of the oldest
    #[arg(long, value_name = "N", conflicts_with_all = ["ids", "position"])]
    max: Option<u32>,
}

fn positions(text: &str) -> Result<(u32, u32), std::num::ParseIntError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Ok((first.parse()?, last.parse()?))
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    let (method, queue, route, body) = match command {
        Command::Stats { queue: Some(queue) } => {
            return client.print(&client.get(&["dlq", &queue, "stats"], &[]).await?, stats);
        }
        Command::Stats { queue: None } => return all_stats(client).await,
        Command::List(args) => return list(client, args).await,
        Command::Groups {
            queue,
            limit,
            selection,
        } => {
            let query = [("limit", Some(limit.to_string()))];
            let answer = client
                .get_chosen(&["dlq", &queue, "groups"], &selection, &query)
                .await?;
            return client.print(&answer, |reply| groups(reply, limit, &selection));
        }
        Command::Edit {
            queue,
            id,
            file,
            raw,
        } => {
            let body = json!({"bodyBase64": BASE64_STANDARD.encode(new_body(file, raw)?)});
            return client
                .tell(&["dlq", &queue, "messages", &id, "edit"], &body)
                .await;
        }
        Command::Show { queue, id, body } => {
            let answer = client.get(&["dlq", &queue, "messages", &id], &[]).await?;
            return if body {
                letter::write_body(&answer)
            } else {
                client.print(&answer, |_| letter::show(&answer))
            };
        }
        Command::Retry(Retry {
            queue,
            all: true,
            max,
            ..
        }) => (Method::POST, queue, "retryAll", json!({"maxMessages": max})),
        Command::Retry(Retry {
            queue,
            position: Some((first, last)),
            ..
        }) => (
            Method::POST,
            queue,
            "retryByPosition",
            json!({"startPosition": first, "endPosition": last}),
        ),
        Command::Retry(Retry {
            queue,
            header: Some((name, value)),
            max,
            ..
        }) => (
            Method::POST,
            queue,
            "retryByHeader",
            json!({"headerName": name, "headerValue": value, "maxMessages": max}),
        ),
        Command::Retry(Retry { queue, ids, .. }) => {
            (Method::POST, queue, "retry", json!({"ids": ids}))
        }
        Command::Archive { queue, ids } => (Method::POST, queue, "archive", json!({"ids": ids})),
        Command::Process {
            queue,
            dry_run,
            max,
        } => (
            Method::POST,
            queue,
            "process",
            json!({"dryRun": dry_run, "maxMessages": max}),
        ),
        Command::Purge { queue, yes } => {
            ensure!(
                yes || confirmed(&queue)?,
                "nothing was purged; type the queue's name when asked, or give --yes"
            );
            (Method::DELETE, queue, "purge", json!({"confirm": true}))
        }
        Command::Rescan { queue } => (Method::POST, queue, "rescan", json!({})),
    };
    let answer = client
        .change(method, &["dlq", &queue, route], &body)
        .await?;
    client.print(&answer, |reply| {
        if entries(&reply["categories"]).next().is_some() {
            counts("CATEGORY", &reply["categories"])?;
        }
        message(reply)
    })?;
    let missing: Vec<_> = items(&answer.json["missing"]).map(cell).collect();
    ensure!(
        body.get("ids").is_none() || missing.is_empty(),
        "the queue has no letter {}",
        missing.join(", ")
    );
    ensure!(
        route != "retryByPosition" || answer.json["retriedCount"] != 0,
        "the queue has no letter there"
    );
    Ok(())
}

fn new_body(file: Option<PathBuf>, is_raw: bool) -> Result<Vec<u8>> {
    let (name, bytes) = input::read(file)?;
    if is_raw {
        return Ok(bytes);
    }
    let values = input::json_values(&bytes, false)
        .with_context(|| format!("nothing was sent from {name} (--raw sends any bytes)"))?;
    ensure!(
        values.len() == 1,
        "{name} has {} JSON values, and a body is one",
        values.len()
    );
    Ok(values.concat())
}

fn groups(reply: &Value, limit: u32, selection: &Selection) -> Result<()> {
    let row = |group: &Value| {
        let [
            id,
            count,
            trend,
            first,
            last,
            task_type,
            partner,
            plugin,
            category,
            code,
            pattern,
        ] = [
            "id",
            "count",
            "trend",
            "firstSeen",
            "lastSeen",
            "taskType",
            "partner",
            "plugin",
            "category",
            "code",
            "pattern",
        ]
        .map(|name| cell(&group[name]));
        let [first, last] = [first, last].map(|time| output::brief_time(&time));
        [
            id,
            count,
            trend,
            first,
            last,
            text::shorten(&task_type, 32),
            text::shorten(&partner, 16),
            plugin,
            category,
            output::first_line(&if code.is_empty() {
                pattern
            } else {
                format!("{code}: {pattern}")
            }),
        ]
    };
    let heads = [
        "GROUP",
        "COUNT",
        "TREND",
        "FIRST (UTC)",
        "LAST (UTC)",
        "TASK TYPE",
        "PARTNER",
        "PLUGIN",
        "CATEGORY",
        "REASON",
    ];
    output::page(
        heads,
        items(&reply["groups"]).map(row).collect(),
        output::Extent::UpTo(limit),
        selection.letters(reply),
    )
}

fn confirmed(queue: &str) -> Result<bool> {
    let mut typed = String::new();
    if std::io::stdin().is_terminal() {
        eprint!(
            "This deletes every dead letter of {queue} for good. Type the queue's name to go on: "
        );
        std::io::stdin().read_line(&mut typed)?;
    }
    Ok(typed.trim() == queue)
}

fn counts(heading: &str, counts: &Value) -> Result<()> {
    output::table(
        [heading, "COUNT"],
        entries(counts).map(|(name, count)| [name.clone(), cell(count)]),
    )?;
    output::line("")
}

fn stats(stats: &Value) -> Result<()> {
    let row = |queue: &Value| {
        [
            cell(&queue["queueName"]),
            cell(&queue["messageCount"]),
            cell(&queue["consumerCount"]),
        ]
    };
    output::table(
        ["QUEUE", "MESSAGES", "CONSUMERS"],
        [&stats["work"]]
            .into_iter()
            .chain(items(&stats["waiting"]))
            .chain([&stats["dlq"]])
            .filter(|queue| !queue.is_null())
            .map(row),
    )?;
    output::line("")?;
    let used = [
        ("CATEGORY", &stats["categories"]),
        ("TRACKERS", &stats["trackers"]),
    ]
    .into_iter()
    .filter(|(_, all)| entries(all).any(|(_, count)| count != 0));
    used.into_iter()
        .try_for_each(|(heading, all)| counts(heading, all))
}

async fn all_stats(client: &Client) -> Result<()> {
    let queues = client.get(&["queues"], &[]).await?.json;
    let (names, mut all): (Vec<_>, _) = (
        items(&queues["queues"])
            .map(|queue| cell(&queue["name"]))
            .collect(),
        Vec::new(),
    );
    for name in &names {
        all.push(client.get(&["dlq", name, "stats"], &[]).await?);
    }
    let text = format!(
        "[{}]",
        all.iter()
            .map(|one| &*one.text)
            .collect::<Vec<_>>()
            .join(",")
    );
    let row = |(name, stats): (String, &Value)| {
        let waiting: u64 = items(&stats["waiting"])
            .filter_map(|tier| tier["messageCount"].as_u64())
            .sum();
        [
            name,
            cell(&stats["work"]["messageCount"]),
            if stats["work"].is_null() {
                String::new()
            } else {
                waiting.to_string()
            },
            cell(&stats["dlq"]["messageCount"]),
        ]
    };
    client.print(
        &Answer {
            text,
            json: all.into_iter().map(|one| one.json).collect(),
        },
        |all| {
            output::table(
                ["QUEUE", "READY", "WAITING", "DEAD LETTERS"],
                names.into_iter().zip(items(all)).map(row),
            )
        },
    )
}

async fn list(client: &Client, args: List) -> Result<()> {
    let query = [
        ("limit", Some(args.limit.to_string())),
        ("offset", args.offset.map(|offset| offset.to_string())),
        ("order", args.newest.then(|| "newest".to_owned())),
        ("refresh", args.refresh.then(|| "true".to_owned())),
    ];
    let row = |letter: &Value| {
        let [position, id, time, task_type, partner, category, reason] = [
            "position",
            "id",
            "enqueuedAt",
            "taskType",
            "partner",
            "category",
            "errorMessage",
        ]
        .map(|name| cell(&letter[name]));
        [
            position,
            id,
            output::brief_time(&time),
            text::shorten(&task_type, 32),
            text::shorten(&partner, 16),
            category,
            output::first_line(&reason),
        ]
    };
    client.print(
        &client
            .get_chosen(&["dlq", &args.queue, "messages"], &args.selection, &query)
            .await?,
        |page| {
            output::page(
                [
                    "#",
                    "ID",
                    "FAILED (UTC)",
                    "TASK TYPE",
                    "PARTNER",
                    "CATEGORY",
                    "REASON",
                ],
                items(&page["messages"]).map(row).collect(),
                output::Extent::Of(page["total"].as_u64().unwrap_or(0)),
                args.selection.letters(page),
            )
        },
    )
}
