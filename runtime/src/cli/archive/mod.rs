//! `wharfage archive`, which lists, shows, restores and prunes archive files.
//!
//! These commands read the files directly, so they need no running host.

mod find;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Error, Result, bail};
use find::{Found, find, find_all};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::{GlobalArgs, audit_locally, client::cell, output};
use crate::{
    config::{ArchivePath, Config, Queue},
    dlq::restored_copy,
    model::{
        Message, headers, millis, now_ms,
        search::{self, SearchMode, passes_filter},
        text,
    },
    rabbitmq::{Broker, topology::Topology},
    storage::archive::{Storage, files},
};

/// The subcommands of `wharfage archive`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List archive files, newest first
    List(ListArgs),
    /// Print an archive file
    Show {
        /// A path, a file's name, or a letter's id
        file: String,
    },
    /// Publish archived messages to their work queue again, with their attempts reset. The files
    /// are kept
    Restore {
        /// Paths, folders, files' names, or letters' ids
        #[arg(required = true)]
        files: Vec<String>,
        /// Restore to this configured queue, instead of the queue that each message came from
        #[arg(long)]
        queue: Option<String>,
        /// Put the messages back as dead letters instead
        #[arg(long)]
        to_dlq: bool,
    },
    /// Delete old archive files
    Prune {
        /// An age such as 730d, or a date. The default is archive.keep
        #[arg(long, value_name = "WHEN")]
        older_than: Option<String>,
        /// Count the files, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// The arguments of `wharfage archive list`.
#[derive(clap::Args)]
pub struct ListArgs {
    #[arg(long)]
    queue: Option<String>,
    #[arg(long)]
    task_type: Option<String>,
    #[arg(long)]
    category: Option<String>,
    /// Words that must each be somewhere in the file
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// A time, a date, or how long ago, such as 7d
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, default_value_t = 50)]
    limit: u32,
}

/// Runs a subcommand of `wharfage archive`.
pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    let config = global.load()?;
    let storage =
        Storage::open(&config.archive.path).with_context(|| cannot_read(&config.archive.path))?;
    match command {
        Command::List(args) => list(global, &config, &storage, &args).await,
        Command::Show { file } => show(&storage, &file).await,
        Command::Restore {
            files: names,
            queue,
            to_dlq,
        } => {
            let found = find_all(&storage, &names).await?;
            let destination = Destination {
                queue: queue.as_deref(),
                to_dlq,
            };
            restore(global, &config, &found, &destination).await
        }
        Command::Prune {
            older_than,
            dry_run,
        } => prune(global, &config, &storage, older_than.as_deref(), dry_run).await,
    }
}

fn cannot_read(path: &ArchivePath) -> String {
    format!("the archive at {path} cannot be read")
}

async fn list(
    global: &GlobalArgs,
    config: &Config,
    storage: &Storage,
    args: &ListArgs,
) -> Result<()> {
    let entries = list_entries(config, storage, args).await?;
    if global.json {
        return output::json(&json!({"files": entries}));
    }
    let rows = entries.iter().map(|entry| {
        [
            cell(&entry["file"]),
            cell(&entry["queue"]),
            cell(&entry["category"]),
            output::first_line(&cell(&entry["reason"])),
        ]
    });
    output::page(
        ["FILE", "QUEUE", "CATEGORY", "REASON"],
        rows.collect(),
        output::Extent::UpTo(args.limit),
        "archive files",
    )
}

/// Describes the newest files that pass the filters. A file that cannot be read is skipped, with a
/// warning.
async fn list_entries(config: &Config, storage: &Storage, args: &ListArgs) -> Result<Vec<Value>> {
    // `None` compares as less than any time, so every file passes if there is no --since.
    let since = parse_time(args.since.as_deref())?;
    let queue = args
        .queue
        .as_ref()
        .map(|name| config.queue(name).map_or(name, |queue| &queue.name).clone());
    let search = args.search.as_deref();
    let terms = search.map_or(Vec::new(), |text| search::terms(text, SearchMode::Words));

    // A file whose name shows that it is too old need not be read.
    let is_recent = |name: &String| {
        std::future::ready(files::time_in_name(name).is_none_or(|time| Some(time) >= since))
    };
    let read = async |name: String| match storage.read(&name).await {
        Err(error) if storage.fails_as_a_whole() => Err(error),
        read => Ok((files::parse(read), name)),
    };
    let recent = files::newest_first(storage, "", None).try_filter(is_recent);
    let mut recent = std::pin::pin!(recent.map_ok(&read).try_buffered(files::CONCURRENCY));
    let mut entries = Vec::new();
    while entries.len() < args.limit as usize
        && let Some((read, name)) = recent
            .try_next()
            .await
            .with_context(|| cannot_read(&storage.path))?
    {
        let (record, contents) = match read {
            Ok(read) => read,
            Err(cause) => {
                eprintln!("warning: {}", text::printable(&format!("{name}: {cause}")));
                continue;
            }
        };
        let archived_at = files::time_in_name(&name).or_else(|| record.time());
        let contents = contents.to_lowercase();
        let has_text = terms.iter().all(|term| term.is_in(&contents));
        if has_text
            && archived_at >= since
            && passes_filter(&queue, record.queue_name.as_deref())
            && passes_filter(&args.task_type, record.task_type.as_deref())
            && passes_filter(&args.category, record.error_category.as_deref())
        {
            entries.push(json!({
                "file": name,
                "archivedAt": record.archived_at,
                "queue": record.queue_name,
                "taskType": record.task_type,
                "category": record.error_category,
                "reason": record.header(headers::REASON),
            }));
        }
    }
    Ok(entries)
}

/// Parses an optional `WHEN` argument into epoch milliseconds.
fn parse_time(when: Option<&str>) -> Result<Option<i64>> {
    when.map(|when| text::parse_time(when, now_ms()))
        .transpose()
        .map_err(Error::msg)
}

async fn show(storage: &Storage, name: &str) -> Result<()> {
    let found = find(storage, name).await?;
    let [file] = &found[..] else {
        bail!("{name} matches {} files; give one's path", found.len());
    };
    let (_, contents) = file.read().await?;
    // JSON escapes the ASCII control characters, but not the others that a terminal acts on.
    output::line(text::printable_json(contents.trim_end()))
}

/// Where `restore` publishes the messages.
struct Destination<'a> {
    /// With `None`, each message returns to the queue that it came from.
    queue: Option<&'a str>,
    /// Whether to publish to the queue's dead-letter queue instead of the queue itself.
    to_dlq: bool,
}

async fn restore(
    global: &GlobalArgs,
    config: &Config,
    found: &[Found],
    destination: &Destination<'_>,
) -> Result<()> {
    let broker = Arc::new(Broker::new(&config.broker)?);
    let topology = Topology::new(broker.clone());
    // Every file is checked first, so that a bad one does not stop the restore halfway.
    for file in found {
        message_to_restore(config, file, destination)
            .await
            .context("nothing was restored")?;
    }

    let count = found.len() as u64;
    let bar = output::progress(Some(count), "restoring");
    let mut restored_by_queue = BTreeMap::new();
    let publish_all = async {
        for file in bar.wrap_iter(found.iter()) {
            let (queue, message) = message_to_restore(config, file, destination).await?;
            let published = topology.publish(config, queue, &message).await;
            published.with_context(|| format!("{file} was not restored, nor any after it"))?;
            *restored_by_queue.entry(&queue.name).or_insert(0) += 1;
        }
        anyhow::Ok(())
    };
    let result = publish_all.await;
    bar.finish_and_clear();
    broker.close().await;

    // The messages that were restored are audited even if a later one failed.
    let detail = if destination.to_dlq {
        "as dead letters"
    } else {
        ""
    };
    for (queue, restored) in restored_by_queue {
        audit_locally(config, "restore", Some(queue), restored, detail.to_owned()).await;
    }
    result?;

    if global.json {
        return output::json(&json!({"restoredCount": count}));
    }
    let messages = text::count(count, "message", "messages");
    output::line(format!("restored {messages}"))
}

/// Reads an archive file, and returns the message to publish and the queue that it belongs to.
async fn message_to_restore<'a>(
    config: &'a Config,
    file: &Found,
    destination: &Destination<'_>,
) -> Result<(&'a Queue, Message)> {
    let (record, _) = file.read().await?;
    let Some(name) = destination.queue.or(record.queue_name.as_deref()) else {
        bail!("{file} names no queue; choose one with --queue");
    };
    let Some(queue) = config.queue(name) else {
        bail!("{file}: the queue \"{name}\" is not configured; choose one with --queue");
    };
    let letter = record
        .to_message()
        .map_err(Error::msg)
        .with_context(|| file.to_string())?;
    let message = restored_copy(queue, &letter, destination.to_dlq);
    Ok((queue.as_ref(), message))
}

async fn prune(
    global: &GlobalArgs,
    config: &Config,
    storage: &Storage,
    older_than: Option<&str>,
    dry_run: bool,
) -> Result<()> {
    let cutoff = parse_time(older_than)?
        .or(config.archive.keep.map(|keep| now_ms() - millis(keep)))
        .context("give --older-than, or set archive.keep")?;
    let count = files::prune(storage, cutoff, dry_run)
        .await
        .with_context(|| format!("the archive at {} cannot be pruned", storage.path))?;
    let period = format!("from before {}", text::time(cutoff));
    if !dry_run {
        audit_locally(config, "prune", None, count, period.clone()).await;
    }

    if global.json {
        return output::json(&json!({"dryRun": dry_run, "prunedCount": count}));
    }
    let verb = if dry_run { "would delete" } else { "deleted" };
    let pruned = text::count(count, "file", "files");
    output::line(format!("{verb} {pruned} {period}"))
}
