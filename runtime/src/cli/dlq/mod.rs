//! `wharfage dlq` inspects and clears dead letters through a running host.

mod actions;
mod follow;
mod list;
mod stats;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;

use super::{client::Client, letter, output};

/// The subcommands of `wharfage dlq`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Depths, categories and trackers: of one queue, or in brief of all
    Stats { queue: Option<String> },
    /// List dead letters, oldest first. Consumes nothing
    List(list::ListArgs),
    /// List the ways in which letters have failed, the commonest first
    Groups(list::GroupsArgs),
    /// Show one letter's failure, attempts, headers and body
    Show {
        queue: String,
        id: String,
        /// Only the body, as `edit` takes it
        #[arg(long, conflicts_with = "json")]
        body: bool,
    },
    /// Send letters back to their queue, with their attempts reset
    Retry(actions::RetryArgs),
    /// Retry one letter with another body, and archive the original
    Edit {
        queue: String,
        id: String,
        /// The new body, as JSON. By default, standard input
        file: Option<PathBuf>,
        /// Send the bytes as they are, JSON or not
        #[arg(long)]
        raw: bool,
        /// Follow the task to its outcome, and fail unless it succeeds
        #[arg(long)]
        wait: bool,
    },
    /// Write letters to archive files, and take them out of the queue
    Archive(actions::ArchiveArgs),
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
    /// Resume the scans that a policy's delivery limit stopped. Remove the limit first, or this can
    /// cost letters
    Rescan { queue: String },
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Stats { queue: Some(queue) } => stats::of_queue(client, &queue).await,
        Command::Stats { queue: None } => stats::of_all_queues(client).await,
        Command::List(args) => list::letters(client, args).await,
        Command::Groups(args) => list::groups(client, args).await,
        Command::Show { queue, id, body } => {
            if body {
                letter::write_body(client, &queue, &id).await
            } else {
                letter::show(client, &queue, &id).await
            }
        }
        Command::Retry(args) => actions::retry(client, args).await,
        Command::Edit {
            queue,
            id,
            file,
            raw,
            wait,
        } => actions::edit(client, &queue, &id, file, raw, wait).await,
        Command::Archive(args) => actions::archive(client, args).await,
        Command::Process {
            queue,
            dry_run,
            max,
        } => actions::process(client, &queue, dry_run, max).await,
        Command::Purge { queue, yes } => actions::purge(client, &queue, yes).await,
        Command::Rescan { queue } => actions::rescan(client, &queue).await,
    }
}

/// Prints a table of names and their counts, and then an empty line.
fn print_counts(heading: &str, counts: &BTreeMap<String, impl ToString>) -> Result<()> {
    let rows = counts
        .iter()
        .map(|(name, count)| [name.clone(), count.to_string()]);
    output::table([heading, "COUNT"], rows)?;
    output::line("")
}
