//! `wharfage logs`, through the API.

use anyhow::Result;

use super::{
    client::{Client, cell, items},
    output,
};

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

pub async fn logs(
    client: &Client,
    Args {
        partner,
        plugin,
        task,
        limit,
    }: Args,
) -> Result<()> {
    let query = [
        ("partner", partner),
        ("plugin", plugin),
        ("task", task),
        ("limit", Some(limit.to_string())),
    ];
    client.print(&client.get(&["logs"], &query).await?, |reply| {
        let mut rows: Vec<_> = items(&reply["lines"])
            .map(|line| {
                ["at", "level", "plugin", "partner", "task", "text"].map(|name| cell(&line[name]))
            })
            .collect();
        rows.reverse();
        output::page(
            ["TIME", "LEVEL", "PLUGIN", "PARTNER", "TASK", "TEXT"],
            rows,
            output::Extent::UpTo(limit),
            "lines",
        )
    })
}
