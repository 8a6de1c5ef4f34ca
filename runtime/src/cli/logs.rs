//! `wharfage logs` shows what plugins have recently logged on a running host.

use anyhow::Result;

use super::{
    client::{Client, Reply, optional_cell, print_warning},
    output,
};
use crate::admin::types::{LogLine, LogsQuery, LogsReply};

/// The arguments of `wharfage logs`.
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    partner: Option<String>,
    #[arg(long)]
    plugin: Option<String>,
    /// A task's id
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    #[arg(long, default_value_t = 50, value_parser = output::page_size())]
    limit: u32,
}

/// Prints the latest lines, with the newest last.
pub async fn logs(client: &Client, args: Args) -> Result<()> {
    let query = LogsQuery {
        partner: args.partner,
        plugin: args.plugin,
        task: args.task,
        limit: Some(args.limit),
        ..LogsQuery::default()
    };
    let reply: Reply<LogsReply> = client.get_with_query(&["logs"], &query).await?;
    client.print(&reply, |logs| {
        print_warning(logs.warning.as_deref());
        output::page(
            ["TIME", "LEVEL", "PLUGIN", "PARTNER", "TASK", "TEXT"],
            logs.lines.iter().rev().map(line_row).collect(),
            output::Extent::UpTo(args.limit),
            "lines",
        )
    })
}

fn line_row(line: &LogLine) -> [String; 6] {
    [
        line.at.clone(),
        line.level.clone(),
        line.plugin.clone(),
        optional_cell(line.partner.as_ref()),
        line.task.clone(),
        line.text.clone(),
    ]
}
