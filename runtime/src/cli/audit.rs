//! `wharfage audit`, through the API.

use anyhow::Result;
use serde_json::Value;

use super::{
    client::{Client, cell, items},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    queue: Option<String>,
    #[arg(long, default_value_t = 50, value_parser = output::page_size())]
    limit: u32,
    #[arg(long, default_value_t = 0)]
    offset: u32,
}

pub async fn audit(client: &Client, args: Args) -> Result<()> {
    let row = |entry: &Value| {
        let [at, actor, action, queue, count, detail] =
            ["at", "actor", "action", "queue", "count", "detail"].map(|name| cell(&entry[name]));
        [
            output::brief_time(&at),
            actor,
            action,
            queue,
            count,
            output::first_line(&detail),
        ]
    };
    let [limit, offset] = [args.limit, args.offset].map(|number| Some(number.to_string()));
    let answer = client
        .get(
            &["audit"],
            &[("queue", args.queue), ("limit", limit), ("offset", offset)],
        )
        .await?;
    client.print(&answer, |log| {
        output::page(
            ["WHEN (UTC)", "WHO", "WHAT", "QUEUE", "COUNT", "DETAIL"],
            items(&log["entries"]).map(row).collect(),
            output::Extent::UpTo(args.limit),
            "changes",
        )
    })
}
