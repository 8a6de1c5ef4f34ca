//! The `wharfage dlq` commands that change a dead-letter queue.

use std::{io::IsTerminal, num::ParseIntError, path::PathBuf};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{follow::wait_for_outcomes, print_counts};
use crate::{
    admin::types::{
        ArchiveAllRequest, ArchiveReply, EditRequest, EmptyRequest, IdsRequest, ProcessReply,
        ProcessRequest, PurgeReply, PurgeRequest, RescanReply, RetryAllRequest,
        RetryByHeaderRequest, RetryByPositionRequest, RetryReply,
    },
    cli::{
        client::{Client, Reply, print_message},
        input, parse_name_value,
        selection::SelectionArgs,
    },
};

const NONE_MATCH: &str = "no dead letter matches";

/// The arguments of `wharfage dlq retry`. It takes filters, or one of the group `which`.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("which"),
    override_usage = "wharfage dlq retry [OPTIONS] <QUEUE> \
                      <IDS|--all|FILTERS|--position <FIRST[-LAST]>|--header <NAME=VALUE>>"
)]
pub struct RetryArgs {
    queue: String,
    #[arg(group = "which")]
    ids: Vec<String>,
    /// Every letter
    #[arg(long, group = "which")]
    all: bool,
    /// Positions as `list` shows them, inclusive
    #[arg(long, group = "which", value_name = "FIRST[-LAST]", value_parser = parse_positions)]
    position: Option<(u32, u32)>,
    /// Letters with this header
    #[arg(long, group = "which", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    header: Option<(String, String)>,
    /// With --all, --header or filters, only so many of the oldest
    #[arg(long, value_name = "N", conflicts_with_all = ["ids", "position"])]
    max: Option<u32>,
    /// Follow each task to its outcome, and fail unless all succeed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    selection: Box<SelectionArgs>,
}

/// The arguments of `wharfage dlq archive`.
#[derive(clap::Args)]
#[command(override_usage = "wharfage dlq archive [OPTIONS] <QUEUE> <IDS|--all|FILTERS>")]
pub struct ArchiveArgs {
    queue: String,
    ids: Vec<String>,
    /// Every letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// With --all or filters, only so many of the oldest
    #[arg(long, value_name = "N", conflicts_with = "ids")]
    max: Option<u32>,
    #[command(flatten)]
    selection: Box<SelectionArgs>,
}

fn parse_positions(text: &str) -> Result<(u32, u32), ParseIntError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Ok((first.parse()?, last.parse()?))
}

/// Retries letters. It fails if an id, a whole range of positions or a filter names no letter.
pub async fn retry(client: &Client, args: RetryArgs) -> Result<()> {
    let queue = args.queue.as_str();
    let filter = args.selection.into_selection()?;
    let has_filter = !filter.is_everything();
    let is_chosen_otherwise =
        !args.ids.is_empty() || args.position.is_some() || args.header.is_some();
    ensure!(
        !has_filter || !is_chosen_otherwise,
        "filters such as --group cannot be combined with ids, --position or --header"
    );
    ensure!(
        has_filter || is_chosen_otherwise || args.all,
        "say which letters to retry: give ids, --all, --position, --header, or a filter such as --group"
    );
    let retried = if let Some((first, last)) = args.position {
        let request = RetryByPositionRequest {
            start_position: first,
            end_position: last,
            ids: None,
        };
        let retried = post_retry(client, &["dlq", queue, "retryByPosition"], &request).await?;
        ensure!(retried.retried_count != 0, "the queue has no letter there");
        retried
    } else if let Some((name, value)) = args.header {
        let request = RetryByHeaderRequest {
            header_name: name,
            header_value: value.into(),
            max_messages: args.max,
        };
        post_retry(client, &["dlq", queue, "retryByHeader"], &request).await?
    } else if args.ids.is_empty() {
        let request = RetryAllRequest {
            max_messages: args.max,
            filter,
            preview: None,
        };
        let retried = post_retry(client, &["dlq", queue, "retryAll"], &request).await?;
        ensure!(!has_filter || retried.retried_count != 0, NONE_MATCH);
        retried
    } else {
        let request = IdsRequest { ids: args.ids };
        let retried = post_retry(client, &["dlq", queue, "retry"], &request).await?;
        ensure_none_missing(&retried.missing)?;
        retried
    };
    if args.wait {
        wait_for_outcomes(client, queue, &retried).await?;
    }
    Ok(())
}

/// Posts a request that retries letters, and prints the reply.
async fn post_retry(
    client: &Client,
    path: &[&str],
    request: &impl serde::Serialize,
) -> Result<RetryReply> {
    let reply: Reply<RetryReply> = client.post(path, request).await?;
    client.print(&reply, |retried| print_message(&retried.message))?;
    Ok(reply.body)
}

fn ensure_none_missing(missing: &[String]) -> Result<()> {
    ensure!(
        missing.is_empty(),
        "the queue has no letter {}",
        missing.join(", ")
    );
    Ok(())
}

/// Retries a letter with the body in `file`, or else on standard input.
pub async fn edit(
    client: &Client,
    queue: &str,
    id: &str,
    file: Option<PathBuf>,
    is_raw: bool,
    wait: bool,
) -> Result<()> {
    let body = read_new_body(file, is_raw)?;
    let request = EditRequest {
        task_info: None,
        body_text: None,
        body_base64: Some(BASE64_STANDARD.encode(body)),
    };
    let retried = post_retry(client, &["dlq", queue, "messages", id, "edit"], &request).await?;
    if wait {
        wait_for_outcomes(client, queue, &retried).await?;
    }
    Ok(())
}

fn read_new_body(file: Option<PathBuf>, is_raw: bool) -> Result<Vec<u8>> {
    let (source, bytes) = input::read(file)?;
    if is_raw {
        return Ok(bytes);
    }
    let values = input::json_values(&bytes, false)
        .with_context(|| format!("nothing was sent from {source} (--raw sends any bytes)"))?;
    ensure!(
        values.len() == 1,
        "{source} has {} JSON values, and a body is one",
        values.len()
    );
    Ok(values.concat())
}

/// Archives letters. It fails if an id or a filter names no letter.
pub async fn archive(client: &Client, args: ArchiveArgs) -> Result<()> {
    let queue = args.queue.as_str();
    let filter = args.selection.into_selection()?;
    let has_filter = !filter.is_everything();
    let print = |reply: &Reply<ArchiveReply>| {
        client.print(reply, |archived| print_message(&archived.message))
    };
    if !args.ids.is_empty() {
        ensure!(
            !has_filter,
            "filters such as --group cannot be combined with ids"
        );
        let request = IdsRequest { ids: args.ids };
        let reply = client.post(&["dlq", queue, "archive"], &request).await?;
        print(&reply)?;
        return ensure_none_missing(&reply.body.missing);
    }
    ensure!(
        has_filter || args.all,
        "say which letters to archive: give ids, --all, or a filter such as --group"
    );
    let request = ArchiveAllRequest {
        filter,
        max_messages: args.max,
        preview: None,
    };
    let reply = client.post(&["dlq", queue, "archiveAll"], &request).await?;
    print(&reply)?;
    ensure!(!has_filter || reply.body.archived_count != 0, NONE_MATCH);
    Ok(())
}

/// Treats each letter as its category says, and prints how many letters each category had.
pub async fn process(client: &Client, queue: &str, dry_run: bool, max: Option<u32>) -> Result<()> {
    let request = ProcessRequest {
        dry_run: Some(dry_run),
        max_messages: max,
        preview: None,
    };
    let reply: Reply<ProcessReply> = client.post(&["dlq", queue, "process"], &request).await?;
    client.print(&reply, |processed| {
        if !processed.categories.is_empty() {
            print_counts("CATEGORY", &processed.categories)?;
        }
        print_message(&processed.message)
    })
}

/// Deletes every letter, once the user has confirmed it.
pub async fn purge(client: &Client, queue: &str, is_confirmed: bool) -> Result<()> {
    ensure!(
        is_confirmed || ask_to_confirm_purge(queue)?,
        "nothing was purged; type the queue's name when asked, or give --yes"
    );
    let request = PurgeRequest {
        confirm: Some(true),
        preview: None,
    };
    let reply: Reply<PurgeReply> = client.delete(&["dlq", queue, "purge"], &request).await?;
    client.print(&reply, |purged| print_message(&purged.message))
}

/// Asks the user to type the queue's name. Without a terminal, nobody is asked.
fn ask_to_confirm_purge(queue: &str) -> Result<bool> {
    let mut typed = String::new();
    if std::io::stdin().is_terminal() {
        eprint!(
            "This deletes every dead letter of {queue} for good. Type the queue's name to go on: "
        );
        std::io::stdin().read_line(&mut typed)?;
    }
    Ok(typed.trim() == queue)
}

/// Resumes the scans that a policy's delivery limit stopped.
pub async fn rescan(client: &Client, queue: &str) -> Result<()> {
    let path = ["dlq", queue, "rescan"];
    let reply: Reply<RescanReply> = client.post(&path, &EmptyRequest {}).await?;
    client.print(&reply, |rescanned| print_message(&rescanned.message))
}
