//! `wharfage dlq`, through the API.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json, value::RawValue};

use super::{
    client::{Answer, Client, cell, entries, items, message},
    input, output,
    selection::Selection,
};
use crate::message::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Depths, categories and trackers: of one queue, or in brief of all
    Stats { queue: Option<String> },
    /// List dead letters, oldest first. Consumes nothing
    List(List),
    /// List the ways in which letters have failed, the commonest first
    Groups {
        queue: String,
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        selection: Selection,
    },
    /// Show one letter's failure, attempts, headers and body
    Show { queue: String, id: String },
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
#[command(group = clap::ArgGroup::new("which").required(true))]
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
        Command::Groups { queue, limit, selection } => {
            let query = [("limit", Some(limit.to_string()))];
            return client.print(&client.get_chosen(&["dlq", &queue, "groups"], &selection, &query).await?, groups);
        }
        Command::Edit { queue, id, file, raw } => {
            let body = json!({"bodyBase64": BASE64_STANDARD.encode(new_body(file, raw)?)});
            return client.tell(&["dlq", &queue, "messages", &id, "edit"], &body).await;
        }
        Command::Show { queue, id } => {
            let answer = client.get(&["dlq", &queue, "messages", &id], &[]).await?;
            return client.print(&answer, |letter| show(letter, &answer.text));
        }
        Command::Retry(Retry { queue, all: true, max, .. }) => {
            (Method::POST, queue, "retryAll", json!({"maxMessages": max}))
        }
        Command::Retry(Retry { queue, position: Some((first, last)), .. }) => {
            (Method::POST, queue, "retryByPosition", json!({"startPosition": first, "endPosition": last}))
        }
        Command::Retry(Retry { queue, header: Some((name, value)), max, .. }) => (
            Method::POST,
            queue,
            "retryByHeader",
            json!({"headerName": name, "headerValue": value, "maxMessages": max}),
        ),
        Command::Retry(Retry { queue, ids, .. }) => (Method::POST, queue, "retry", json!({"ids": ids})),
        Command::Archive { queue, ids } => (Method::POST, queue, "archive", json!({"ids": ids})),
        Command::Process { queue, dry_run, max } => {
            (Method::POST, queue, "process", json!({"dryRun": dry_run, "maxMessages": max}))
        }
        Command::Purge { queue, yes } => {
            ensure!(yes || confirmed(&queue)?, "nothing was purged; type the queue's name when asked, or give --yes");
            (Method::DELETE, queue, "purge", json!({"confirm": true}))
        }
    };
    let answer = client.change(method, &["dlq", &queue, route], &body).await?;
    client.print(&answer, |reply| {
        if entries(&reply["categories"]).next().is_some() {
            counts("CATEGORY", &reply["categories"])?;
        }
        message(reply)
    })?;
    let missing: Vec<_> = items(&answer.json["missing"]).map(cell).collect();
    ensure!(body.get("ids").is_none() || missing.is_empty(), "the queue has no letter {}", missing.join(", "));
    Ok(())
}

fn new_body(file: Option<PathBuf>, is_raw: bool) -> Result<Vec<u8>> {
    let (name, bytes) = input::read(file)?;
    if is_raw {
        return Ok(bytes);
    }
    let values =
        input::json_values(&bytes, false).with_context(|| format!("{name} is no new body, unless with --raw"))?;
    ensure!(values.len() == 1, "{name} has {} JSON values, and a body is one", values.len());
    Ok(values.concat())
}

fn groups(reply: &Value) -> Result<()> {
    let row = |group: &Value| {
        let [id, count, trend, first, last, task_type, partner, plugin, category, code, pattern] = [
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
            output::first_line(&if code.is_empty() { pattern } else { format!("{code}: {pattern}") }),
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
    output::page(heads, items(&reply["groups"]).map(row).collect(), None, "dead letters")
}

fn confirmed(queue: &str) -> Result<bool> {
    let mut typed = String::new();
    if std::io::stdin().is_terminal() {
        eprint!("This deletes every dead letter of {queue} for good. Type the queue's name to go on: ");
        std::io::stdin().read_line(&mut typed)?;
    }
    Ok(typed.trim() == queue)
}

fn counts(heading: &str, counts: &Value) -> Result<()> {
    output::table([heading, "COUNT"], entries(counts).map(|(name, count)| [name.clone(), cell(count)]))?;
    output::line("")
}

fn stats(stats: &Value) -> Result<()> {
    let row = |queue: &Value| [cell(&queue["queueName"]), cell(&queue["messageCount"]), cell(&queue["consumerCount"])];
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
    let used = [("CATEGORY", &stats["categories"]), ("TRACKERS", &stats["trackers"])]
        .into_iter()
        .filter(|(_, all)| entries(all).any(|(_, count)| count != 0));
    used.into_iter().try_for_each(|(heading, all)| counts(heading, all))
}

async fn all_stats(client: &Client) -> Result<()> {
    let mut all = Vec::new();
    for queue in items(&client.get(&["queues"], &[]).await?.json["queues"]) {
        all.push(client.get(&["dlq", &cell(&queue["name"]), "stats"], &[]).await?);
    }
    let text = format!("[{}]", all.iter().map(|one| &*one.text).collect::<Vec<_>>().join(","));
    let row = |stats: &Value| {
        let waiting: u64 = items(&stats["waiting"]).filter_map(|tier| tier["messageCount"].as_u64()).sum();
        [
            cell(&stats[if stats["work"].is_null() { "dlq" } else { "work" }]["queueName"]),
            cell(&stats["work"]["messageCount"]),
            if stats["work"].is_null() { String::new() } else { waiting.to_string() },
            cell(&stats["dlq"]["messageCount"]),
        ]
    };
    client.print(&Answer { text, json: all.into_iter().map(|one| one.json).collect() }, |all| {
        output::table(["QUEUE", "READY", "WAITING", "DEAD LETTERS"], items(all).map(row))
    })
}

async fn list(client: &Client, args: List) -> Result<()> {
    let query = [
        ("limit", Some(args.limit.to_string())),
        ("offset", args.offset.map(|offset| offset.to_string())),
        ("order", args.newest.then(|| "newest".to_owned())),
        ("refresh", args.refresh.then(|| "true".to_owned())),
    ];
    let row = |letter: &Value| {
        let [position, id, time, task_type, partner, category, reason] =
            ["position", "id", "enqueuedAt", "taskType", "partner", "category", "errorMessage"]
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
    client.print(&client.get_chosen(&["dlq", &args.queue, "messages"], &args.selection, &query).await?, |page| {
        output::page(
            ["#", "ID", "FAILED (UTC)", "TASK TYPE", "PARTNER", "CATEGORY", "REASON"],
            items(&page["messages"]).map(row).collect(),
            page["total"].as_u64(),
            "dead letters",
        )
    })
}

fn show(letter: &Value, text: &str) -> Result<()> {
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
    let history = &letter["headers"][crate::message::headers::HISTORY];
    if items(history).next().is_some() {
        let row = |run: &Value| {
            let took = text::duration(Duration::from_millis(run["duration-ms"].as_u64().unwrap_or(0)));
            [
                cell(&run["attempt"]),
                run["at"].as_i64().map(text::time).unwrap_or_default(),
                took,
                cell(&run["category"]),
                output::first_line(&cell(&run["reason"])),
            ]
        };
        output::line("")?;
        output::table(["ATTEMPT", "ENDED", "TOOK", "CATEGORY", "REASON"], items(history).map(row))?;
    }
    output::line("")?;
    let fields = entries(&letter["properties"])
        .chain(entries(&letter["headers"]))
        .filter(|(_, value)| *value != history || history.is_null());
    output::facts(fields.map(|(name, value)| (name.as_str(), text::shorten(&cell(value), 200))))?;
    // From the reply's own text, so that numbers keep their digits.
    let raw: std::collections::HashMap<String, &RawValue> = serde_json::from_str(text)?;
    let body =
        letter["bodyText"].as_str().or(letter["bodyBase64"].as_str()).or(raw.get("taskInfo").map(|json| json.get()));
    let notes = [("bodyBase64", " (Base64)"), ("bodyTruncated", " (its start)")]
        .into_iter()
        .filter(|(name, _)| !letter[name].is_null() && letter[name] != false);
    output::block(&format!("Body{}", notes.map(|(_, note)| note).collect::<String>()), body.unwrap_or_default())
}
