//! `wharfage keys` shows and releases the blocked keys of an ordered queue, through a running host.

use anyhow::Result;

use super::{
    client::{Client, Reply, optional_cell, print_message},
    output,
};
use crate::admin::types::{
    BlockedKeyReply, BlockedKeysReply, ChangedReply, KeysQuery, ReleaseKeyRequest,
};

/// The subcommands of `wharfage keys`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys whose tasks wait for an earlier task, oldest first
    List {
        queue: String,
        /// Only this partner's keys
        #[arg(long)]
        partner: Option<String>,
        /// Only this key
        #[arg(long)]
        key: Option<String>,
        #[arg(long, default_value_t = 50, value_parser = output::page_size())]
        limit: u32,
        #[arg(long, default_value_t = 0)]
        offset: u32,
    },
    /// Let a key's later tasks go on without its first one, which then runs out of order
    Release {
        queue: String,
        key: String,
        /// The partner whose key it is
        #[arg(long)]
        partner: Option<String>,
        /// Release the key only if this task is still its first
        #[arg(long, value_name = "ID")]
        task: Option<String>,
    },
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List {
            queue,
            partner,
            key,
            limit,
            offset,
        } => {
            let query = KeysQuery {
                partner,
                key,
                limit: Some(limit),
                offset: Some(offset),
                ..KeysQuery::default()
            };
            let path = ["queues", &queue, "keys"];
            let reply = client.get_with_query(&path, &query).await?;
            client.print(&reply, |keys| print_keys(&queue, keys))
        }
        Command::Release {
            queue,
            key,
            partner,
            task,
        } => {
            let request = ReleaseKeyRequest {
                key,
                partner,
                task_id: task,
            };
            let path = ["queues", &queue, "keys", "release"];
            let reply: Reply<ChangedReply> = client.post(&path, &request).await?;
            client.print(&reply, |released| print_message(&released.message))
        }
    }
}

fn print_keys(queue: &str, reply: &BlockedKeysReply) -> Result<()> {
    if reply.order_by.is_none() {
        return print_message(&format!("{queue} has no order_by, so it has no keys"));
    }
    output::page(
        [
            "KEY",
            "PARTNER",
            "TASKS",
            "SINCE (UTC)",
            "FIRST TASK",
            "DUE (UTC)",
            "REASON",
        ],
        reply.keys.iter().map(key_row).collect(),
        output::Extent::Of(reply.total),
        "blocked keys",
    )
}

fn key_row(key: &BlockedKeyReply) -> [String; 7] {
    [
        key.key.clone(),
        optional_cell(key.partner.as_ref()),
        key.tasks.to_string(),
        output::brief_time(&key.since),
        key.task_id.clone(),
        output::brief_time(&key.due_at),
        output::first_line(&key.reason),
    ]
}
