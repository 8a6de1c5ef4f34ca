//! `wharfage archive`, on the files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::json;

use super::{Common, audit_locally, output};
use crate::{
    config::{Config, Queue},
    letters::{redriven, relocated},
    model::{Message, headers, millis, now_ms, text},
    rabbitmq::{Broker, topology::Topology},
    storage::archive::{Record, files},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List archive files, newest first
    List(List),
    /// Print an archive file
    Show {
        /// A path, a file's name, or a letter's id
        file: String,
    },
    /// Publish archived messages to their work queue again, with their attempts reset. The files stay
    Restore {
        /// Paths, folders, files' names, or letters' ids
        #[arg(required = true)]
        files: Vec<String>,
        /// Another configured queue than the one that each came from
        #[arg(long)]
        queue: Option<String>,
        /// Put them back as dead letters instead
        #[arg(long)]
        to_dlq: bool,
    },
    /// Delete old archive files
    Prune {
        /// Such as 730d, or a date. By default, archive.keep
        #[arg(long, value_name = "WHEN")]
        older_than: Option<String>,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct List {
    #[arg(long)]
    queue: Option<String>,
    #[arg(long)]
    task_type: Option<String>,
    #[arg(long)]
    category: Option<String>,
    /// Text to find anywhere in the file
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// A time, a date, or how long ago, such as 7d
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, default_value_t = 50)]
    limit: u32,
}

pub async fn execute(common: &Common, command: Command) -> Result<()> {
    let config = common.load()?;
    let folder = &config.archive.path;
    match command {
        Command::List(args) => list(common, &config, &args),
        Command::Show { file } => match &find(folder, &file)?[..] {
            [path] => {
                files::read(path).map_err(Error::msg)?;
                // JSON escapes the ASCII controls, but not the others that a terminal acts on.
                output::line(text::printable_json(
                    files::read_text(path).map_err(Error::msg)?.trim_end(),
                ))
            }
            several => bail!("{file} matches {} files; give one's path", several.len()),
        },
        Command::Restore {
            files,
            queue,
            to_dlq,
        } => {
            let mut paths = files
                .iter()
                .map(|name| find(folder, name))
                .collect::<Result<Vec<_>>>()?
                .concat();
            let mut seen = std::collections::HashSet::new();
            paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
            restore(common, &config, &paths, queue.as_deref(), to_dlq).await
        }
        Command::Prune {
            older_than,
            dry_run,
        } => {
            let given = older_than
                .map(|when| text::parse_time(&when, now_ms()))
                .transpose()
                .map_err(Error::msg)?;
            let cutoff = given
                .or(config.archive.keep.map(|keep| now_ms() - millis(keep)))
                .context("give --older-than, or set archive.keep")?;
            let count = files::prune(folder, cutoff, dry_run)?;
            let before = format!("from before {}", text::time(cutoff));
            if !dry_run {
                audit_locally(&config, "prune", None, count, before.clone()).await;
            }
            let done = format!(
                "{} {} {before}",
                if dry_run { "would delete" } else { "deleted" },
                text::count(count, "file", "files")
            );
            if common.json {
                output::json(&json!({"dryRun": dry_run, "prunedCount": count}))
            } else {
                output::line(done)
            }
        }
    }
}

/// The files that `name` stands for: a path from here or from the archive, or the end of a file's name.
fn find(folder: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let given = [PathBuf::from(name), folder.join(name)]
        .into_iter()
        .find(|path| !name.is_empty() && path.exists());
    if let Some(file) = given.as_ref().filter(|path| path.is_file()) {
        return Ok(vec![file.clone()]);
    }
    let is_named = |path: &PathBuf| {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        given.is_some()
            || file == name
            || file
                .trim_end_matches(".gz")
                .trim_end_matches(".json")
                .ends_with(&format!("_{name}"))
    };
    let all = files::all(given.as_deref().unwrap_or(folder))
        .map(|found| Ok(found?.path))
        .collect::<Result<Vec<_>>>()?;
    let mut found: Vec<_> = all.into_iter().filter(is_named).collect();
    // A letter that was restored and archived again has several files, and the latest stands for it.
    if given.is_none() {
        found.drain(..found.len().saturating_sub(1));
    }
    ensure!(
        !found.is_empty(),
        "no archive file matches \"{name}\" here or in {}",
        folder.display()
    );
    Ok(found)
}

fn list(common: &Common, config: &Config, args: &List) -> Result<()> {
    let folder = &config.archive.path;
    let since = args
        .since
        .as_ref()
        .map(|when| text::parse_time(when, now_ms()))
        .transpose()
        .map_err(Error::msg)?;
    let queue = args
        .queue
        .as_ref()
        .map(|name| config.queue(name).map_or(name, |queue| &queue.name).clone());
    let search = args.search.as_ref().map(|text| text.to_lowercase());
    let mut rows = Vec::new();
    for found in files::all(folder)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .rev()
        .filter(|found| found.archived_at.is_none() || found.archived_at >= since)
    {
        if rows.len() == args.limit as usize {
            break;
        }
        let file = found
            .path
            .strip_prefix(folder)
            .unwrap_or(&found.path)
            .display()
            .to_string();
        let read = files::read_text(&found.path).and_then(|text| {
            Ok((
                Record::parse(&text)?,
                search
                    .as_ref()
                    .is_none_or(|wanted| text.to_lowercase().contains(wanted)),
            ))
        });
        let Ok((record, has_text)) = read.inspect_err(|why| {
            eprintln!("warning: {}", text::printable(&format!("{file}: {why}")))
        }) else {
            continue;
        };
        let wanted = [
            (&queue, &record.queue_name),
            (&args.task_type, &record.task_type),
            (&args.category, &record.error_category),
        ];
        let of_record = || text::parse_time(record.archived_at.as_str()?, now_ms()).ok();
        if has_text
            && found.archived_at.or_else(of_record) >= since
            && wanted
                .iter()
                .all(|(wanted, actual)| wanted.is_none() || wanted == actual)
        {
            rows.push(json!({
                "file": file, "archivedAt": record.archived_at, "queue": record.queue_name, "taskType": record.task_type,
                "category": record.error_category, "reason": record.header(headers::REASON),
            }));
        }
    }
    if common.json {
        return output::json(&json!({"files": rows}));
    }
    let row = |row: &serde_json::Value| {
        ["file", "queue", "category", "reason"].map(|name| super::client::cell(&row[name]))
    };
    let rows = rows.iter().map(row).map(|[file, queue, category, reason]| {
        [file, queue, category, output::first_line(&reason)]
    });
    output::page(
        ["FILE", "QUEUE", "CATEGORY", "REASON"],
        rows.collect(),
        output::Extent::UpTo(args.limit),
        "archive files",
    )
}

async fn restore(
    common: &Common,
    config: &Config,
    paths: &[PathBuf],
    queue: Option<&str>,
    to_dlq: bool,
) -> Result<()> {
    let broker = std::sync::Arc::new(Broker::new(&config.broker)?);
    let topology = Topology::new(broker.clone());
    let read = |path: &PathBuf| -> Result<(&Queue, Message)> {
        let record = files::read(path).map_err(Error::msg)?;
        let name = (queue.or(record.queue_name.as_deref())).with_context(|| {
            format!("{} names no queue; choose one with --queue", path.display())
        })?;
        let queue = config.queue(name).with_context(|| {
            format!(
                "{}: the queue \"{name}\" is not configured; choose one with --queue",
                path.display()
            )
        })?;
        let letter = record
            .to_message()
            .map_err(Error::msg)
            .with_context(|| path.display().to_string())?;
        Ok((
            queue,
            if to_dlq {
                relocated(queue, &letter, &queue.dead_letter_queue)
            } else {
                redriven(queue, &letter, &queue.name)
            },
        ))
    };
    paths
        .iter()
        .try_for_each(|path| read(path).map(drop))
        .context("nothing was restored")?;

    let (bar, mut restored) = (
        output::progress(Some(paths.len() as u64), "restoring"),
        std::collections::BTreeMap::new(),
    );
    let publish_all = async {
        for path in bar.wrap_iter(paths.iter()) {
            let (queue, message) = read(path)?;
            let published = topology.publish(config, queue, &message).await;
            published.with_context(|| {
                format!("{} was not restored, nor any after it", path.display())
            })?;
            *restored.entry(&queue.name).or_insert(0) += 1;
        }
        anyhow::Ok(())
    };
    let outcome = publish_all.await;
    bar.finish_and_clear();
    broker.close().await;
    for (queue, count) in &restored {
        audit_locally(
            config,
            "restore",
            Some(queue),
            *count,
            if to_dlq { "as dead letters" } else { "" }.to_owned(),
        )
        .await;
    }
    outcome?;
    let count = paths.len() as u64;
    if common.json {
        output::json(&json!({"restoredCount": count}))
    } else {
        output::line(format!(
            "restored {}",
            text::count(count, "message", "messages")
        ))
    }
}
