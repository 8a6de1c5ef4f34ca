//! `wharfage trackers` lists, exports, imports and resets trackers through a running host.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::{Value, value::RawValue};

use super::{
    client::{Client, Reply, optional_cell},
    input, output, parse_name_value,
};
use crate::{
    admin::types::{
        ExportQuery, ExportReply, IdsRequest, ImportReply, ImportRequest, ResetReply, TrackerReply,
        TrackersQuery, TrackersReply,
    },
    model::text,
};

/// An import is sent in batches of at most this size, which is well under `limits.api_request`.
const MAX_BATCH_BYTES: usize = 256 << 10;
const KEY_WIDTH: usize = 60;

/// The subcommands of `wharfage trackers`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List trackers, the latest change first
    List(Box<ListArgs>),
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

/// The arguments of `wharfage trackers list`.
#[derive(clap::Args)]
pub struct ListArgs {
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
    /// A tracker's id, as `tasks show` gives it
    #[arg(long)]
    id: Option<String>,
    /// One of the queue's labels; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    labels: Vec<(String, String)>,
    /// Only those that have changed since a time, a date, or how long ago, such as 2h
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only those that were created by then
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    #[arg(long, default_value_t = 50)]
    limit: u32,
    #[arg(long)]
    offset: Option<u32>,
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List(args) => list(client, *args).await,
        Command::Export { queue } => export(client, queue).await,
        Command::Import { file } => import(client, file).await,
        Command::Reset { ids } => reset(client, ids).await,
    }
}

async fn list(client: &Client, args: ListArgs) -> Result<()> {
    let query = TrackersQuery {
        queue: args.queue,
        task_type: args.task_type,
        partner: args.partner,
        status: args.status,
        key: args.key,
        id: args.id,
        since: args.since,
        until: args.until,
        limit: Some(args.limit),
        offset: args.offset,
    };
    let reply: Reply<TrackersReply> = client
        .get_with_selection(&["trackers"], &query, args.labels, &())
        .await?;
    client.print(&reply, print_trackers)
}

fn print_trackers(page: &TrackersReply) -> Result<()> {
    output::page(
        [
            "ID",
            "TASK TYPE",
            "PARTNER",
            "KEY",
            "STATUS",
            "ATTEMPTS",
            "CHANGED (UTC)",
            "LAST ERROR",
        ],
        page.trackers.iter().map(tracker_row).collect(),
        output::Extent::Of(u64::try_from(page.total).unwrap_or(0)),
        "trackers",
    )
}

fn tracker_row(tracker: &TrackerReply) -> [String; 8] {
    let status = if tracker.stuck {
        format!("{} (stuck)", tracker.status)
    } else {
        tracker.status.clone()
    };
    [
        tracker.id.clone(),
        tracker.task_type.clone(),
        optional_cell(tracker.partner.as_ref()),
        text::shorten(&tracker.key.join(", "), KEY_WIDTH),
        status,
        tracker.attempts.to_string(),
        output::brief_time(&tracker.updated_at),
        output::first_line(tracker.last_error.as_deref().unwrap_or_default()),
    ]
}

async fn export(client: &Client, queue: Option<String>) -> Result<()> {
    let path = ["trackers", "export"];
    let mut query = ExportQuery { queue, after: None };
    loop {
        let page: Reply<ExportReply> = client.get_with_query(&path, &query).await?;
        for row in &page.body.trackers {
            // Going through a `Value` puts the fields in alphabetical order.
            output::line(serde_json::from_str::<Value>(row.get())?)?;
        }
        if page.body.next.is_none() {
            return Ok(());
        }
        query.after = page.body.next;
    }
}

/// Imports a file in batches. The host checks every batch before it stores the first, so that a
/// wrong row stops the whole import.
async fn import(client: &Client, file: Option<PathBuf>) -> Result<()> {
    let (source, bytes) = input::read(file)?;
    let nothing_imported = format!("nothing was imported from {source}");
    let values = input::json_values(&bytes, true).with_context(|| nothing_imported.clone())?;
    let mut batches = split_into_batches(&values)?;

    for batch in &mut batches {
        batch.dry_run = Some(true);
        post_batch(client, batch)
            .await
            .with_context(|| nothing_imported.clone())?;
    }
    let mut imported: u64 = 0;
    let mut skipped: u64 = 0;
    for batch in &mut batches {
        batch.dry_run = Some(false);
        let stored = post_batch(client, batch).await.with_context(|| {
            format!("the import stopped after {imported} rows, and can be run again")
        })?;
        imported += stored.imported_count;
        skipped += stored.skipped_count;
    }

    let total = ImportReply {
        success: true,
        imported_count: imported,
        skipped_count: skipped,
    };
    let reply = Reply {
        // Going through a `Value` puts the fields in alphabetical order.
        json: serde_json::to_value(&total)?.to_string(),
        body: total,
    };
    client.print(&reply, |_| {
        output::line(format!(
            "imported {imported}; {skipped} were already processed or running"
        ))
    })
}

fn split_into_batches(values: &[Bytes]) -> Result<Vec<ImportRequest>> {
    let largest_row = values.iter().map(Bytes::len).max().unwrap_or(1);
    let rows_per_batch = (MAX_BATCH_BYTES / largest_row).max(1);
    let mut batches = Vec::new();
    for (index, rows) in values.chunks(rows_per_batch).enumerate() {
        let mut trackers = Vec::new();
        for row in rows {
            trackers.push(serde_json::from_slice::<Box<RawValue>>(row)?);
        }
        batches.push(ImportRequest {
            trackers,
            dry_run: None,
            first_row: Some(u32::try_from(index * rows_per_batch + 1)?),
        });
    }
    Ok(batches)
}

async fn post_batch(client: &Client, batch: &ImportRequest) -> Result<ImportReply> {
    let reply: Reply<ImportReply> = client.post(&["trackers", "import"], batch).await?;
    Ok(reply.body)
}

/// Resets trackers. It fails if an id names no tracker.
async fn reset(client: &Client, ids: Vec<String>) -> Result<()> {
    let requested = ids.len() as u64;
    let request = IdsRequest { ids };
    let reply: Reply<ResetReply> = client.post(&["trackers", "reset"], &request).await?;
    let count = reply.body.reset_count;
    client.print(&reply, |_| {
        let trackers = text::count(count, "tracker", "trackers");
        output::line(format!("reset {trackers}"))
    })?;
    ensure!(
        count == requested,
        "{} of the ids name no tracker; `wharfage trackers list --key VALUE` shows them",
        requested - count
    );
    Ok(())
}
