//! `wharfage audit` lists who changed what on a running host.

use anyhow::Result;

use super::{
    client::{Client, Reply, optional_cell},
    output,
};
use crate::admin::types::{AuditEntry, AuditQuery, AuditReply};

/// The arguments of `wharfage audit`.
#[derive(clap::Args)]
pub struct Args {
    queue: Option<String>,
    #[arg(long, default_value_t = 50, value_parser = output::page_size())]
    limit: u32,
    #[arg(long, default_value_t = 0)]
    offset: u32,
}

/// Prints a page of the audit log, newest first.
pub async fn audit(client: &Client, args: Args) -> Result<()> {
    let query = AuditQuery {
        queue: args.queue,
        limit: Some(args.limit),
        offset: Some(args.offset),
        ..AuditQuery::default()
    };
    let reply: Reply<AuditReply> = client.get_with_query(&["audit"], &query).await?;
    client.print(&reply, |log| {
        output::page(
            ["WHEN (UTC)", "WHO", "WHAT", "QUEUE", "COUNT", "DETAIL"],
            log.entries.iter().map(entry_row).collect(),
            output::Extent::UpTo(args.limit),
            "changes",
        )
    })
}

fn entry_row(entry: &AuditEntry) -> [String; 6] {
    [
        output::brief_time(&entry.at),
        entry.actor.clone(),
        entry.action.clone(),
        optional_cell(entry.queue.as_ref()),
        entry.count.to_string(),
        output::first_line(&entry.detail),
    ]
}
