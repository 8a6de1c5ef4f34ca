//! `wharfage archive`, which lists, shows, restores and prunes archive files.
//!
//! These commands read the files directly, so they need no running host.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::{Value, json};

use super::{GlobalArgs, audit_locally, client::cell, output};
use crate::{
    config::{Config, Queue},
    dlq::restored_copy,
    model::{
        Message, headers, millis, now_ms,
        search::{self, SearchMode, passes_filter},
        text,
    },
    rabbitmq::{Broker, topology::Topology},
    storage::archive::{Record, files},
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
    let folder = &config.archive.path;
    match command {
        Command::List(args) => list(global, &config, &args),
        Command::Show { file } => show(folder, &file),
        Command::Restore {
            files: names,
            queue,
            to_dlq,
        } => {
            let paths = find_all(folder, &names)?;
            let destination = Destination {
                queue: queue.as_deref(),
                to_dlq,
            };
            restore(global, &config, &paths, &destination).await
        }
        Command::Prune {
            older_than,
            dry_run,
        } => prune(global, &config, older_than.as_deref(), dry_run).await,
    }
}

fn list(global: &GlobalArgs, config: &Config, args: &ListArgs) -> Result<()> {
    let entries = list_entries(config, args)?;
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
fn list_entries(config: &Config, args: &ListArgs) -> Result<Vec<Value>> {
    let folder = &config.archive.path;
    // `None` compares as less than any time, so every file passes if there is no --since.
    let since = parse_time(args.since.as_deref())?;
    let queue = args
        .queue
        .as_ref()
        .map(|name| config.queue(name).map_or(name, |queue| &queue.name).clone());
    let search = args.search.as_deref();
    let terms = search.map_or(Vec::new(), |text| search::terms(text, SearchMode::Words));

    let oldest_first = files::all(folder).collect::<Result<Vec<_>, _>>()?;
    let mut entries = Vec::new();
    for file in oldest_first.into_iter().rev() {
        if entries.len() == args.limit as usize {
            break;
        }
        // A file whose name shows that it is too old need not be read.
        if file.archived_at.is_some() && file.archived_at < since {
            continue;
        }
        let relative_path = file.path.strip_prefix(folder).unwrap_or(&file.path);
        let name = relative_path.display().to_string();
        let (record, contents) = match read_record_and_text(&file.path) {
            Ok(read) => read,
            Err(cause) => {
                eprintln!("warning: {}", text::printable(&format!("{name}: {cause}")));
                continue;
            }
        };
        let archived_at = file.archived_at.or_else(|| record.time());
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

fn read_record_and_text(path: &Path) -> Result<(Record, String), String> {
    let contents = files::read_text(path)?;
    let record = Record::parse(&contents)?;
    Ok((record, contents))
}

/// Parses an optional `WHEN` argument into epoch milliseconds.
fn parse_time(when: Option<&str>) -> Result<Option<i64>> {
    when.map(|when| text::parse_time(when, now_ms()))
        .transpose()
        .map_err(Error::msg)
}

fn show(folder: &Path, name: &str) -> Result<()> {
    let paths = find(folder, name)?;
    let [path] = &paths[..] else {
        bail!("{name} matches {} files; give one's path", paths.len());
    };
    // Parsing the file checks that it is an archive file.
    files::read(path).map_err(Error::msg)?;
    let contents = files::read_text(path).map_err(Error::msg)?;
    // JSON escapes the ASCII control characters, but not the others that a terminal acts on.
    output::line(text::printable_json(contents.trim_end()))
}

/// Returns the files that any of `names` refers to, without duplicates.
fn find_all(folder: &Path, names: &[String]) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for name in names {
        paths.extend(find(folder, name)?);
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(paths)
}

/// Returns the files that `name` refers to.
///
/// `name` is the path of a file or a folder, relative to the current folder or to the archive.
/// If there is no such path, it is a file's name or a letter's id.
fn find(folder: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let existing_path = [PathBuf::from(name), folder.join(name)]
        .into_iter()
        .find(|path| !name.is_empty() && path.exists());
    let paths: Vec<PathBuf> = match existing_path {
        Some(file) if file.is_file() => vec![file],
        Some(subfolder) => paths_in(&subfolder)?,
        None => {
            // A letter that was restored and archived again has several files. The latest is used.
            let mut newest_first = paths_in(folder)?.into_iter().rev();
            let latest = newest_first.find(|path| has_name_or_id(path, name));
            latest.into_iter().collect()
        }
    };
    ensure!(
        !paths.is_empty(),
        "no archive file matches \"{name}\" here or in {}",
        folder.display()
    );
    Ok(paths)
}

fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for file in files::all(folder) {
        paths.push(file?.path);
    }
    Ok(paths)
}

/// Returns whether `name` is the file's whole name, or the letter's id that the name ends with.
fn has_name_or_id(path: &Path, name: &str) -> bool {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = file_name.trim_end_matches(".gz").trim_end_matches(".json");
    file_name == name || stem.ends_with(&format!("_{name}"))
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
    paths: &[PathBuf],
    destination: &Destination<'_>,
) -> Result<()> {
    let broker = Arc::new(Broker::new(&config.broker)?);
    let topology = Topology::new(broker.clone());
    // Every file is checked first, so that a bad one does not stop the restore halfway.
    for path in paths {
        message_to_restore(config, path, destination).context("nothing was restored")?;
    }

    let count = paths.len() as u64;
    let bar = output::progress(Some(count), "restoring");
    let mut restored_by_queue = BTreeMap::new();
    let publish_all = async {
        for path in bar.wrap_iter(paths.iter()) {
            let (queue, message) = message_to_restore(config, path, destination)?;
            let published = topology.publish(config, queue, &message).await;
            published.with_context(|| {
                format!("{} was not restored, nor any after it", path.display())
            })?;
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
fn message_to_restore<'a>(
    config: &'a Config,
    path: &Path,
    destination: &Destination<'_>,
) -> Result<(&'a Queue, Message)> {
    let file = path.display();
    let record = files::read(path).map_err(Error::msg)?;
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
    older_than: Option<&str>,
    dry_run: bool,
) -> Result<()> {
    let cutoff = parse_time(older_than)?
        .or(config.archive.keep.map(|keep| now_ms() - millis(keep)))
        .context("give --older-than, or set archive.keep")?;
    let count = files::prune(&config.archive.path, cutoff, dry_run)?;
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
