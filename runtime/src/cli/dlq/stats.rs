//! `wharfage dlq stats` prints the figures of one queue, or a summary of every queue.

use anyhow::Result;

use super::print_counts;
use crate::{
    admin::types::{QueueCounts, QueuesReply, StatsReply},
    cli::{
        client::{Client, Reply, print_warning},
        output,
    },
};

/// Prints a queue's depths, and its counts of letters and trackers.
pub async fn of_queue(client: &Client, queue: &str) -> Result<()> {
    let reply = get_stats(client, queue).await?;
    client.print(&reply, print_stats)
}

async fn get_stats(client: &Client, queue: &str) -> Result<Reply<StatsReply>> {
    client.get(&["dlq", queue, "stats"]).await
}

fn print_stats(stats: &StatsReply) -> Result<()> {
    print_warning(stats.warning.as_deref());
    let mut rows = Vec::new();
    if let Some(work) = &stats.work {
        rows.push(depth_row(work));
    }
    for tier in &stats.waiting {
        // A wait queue has no consumers to count.
        rows.push([
            tier.queue_name.clone(),
            tier.message_count.to_string(),
            String::new(),
        ]);
    }
    rows.push(depth_row(&stats.dlq));
    output::table(["QUEUE", "MESSAGES", "CONSUMERS"], rows)?;
    output::line("")?;

    for (heading, counts) in [
        ("CATEGORY", &stats.categories),
        ("TRACKERS", &stats.trackers),
    ] {
        if counts.values().any(|count| *count != 0) {
            print_counts(heading, counts)?;
        }
    }
    Ok(())
}

fn depth_row(queue: &QueueCounts) -> [String; 3] {
    [
        queue.queue_name.clone(),
        queue.message_count.to_string(),
        queue.consumer_count.to_string(),
    ]
}

/// Prints one row for each queue. With `--json`, it prints an array of the queues' replies.
pub async fn of_all_queues(client: &Client) -> Result<()> {
    let list: Reply<QueuesReply> = client.get(&["queues"]).await?;
    let mut json_replies = Vec::new();
    let mut rows = Vec::new();
    for queue in list.body.queues {
        let reply = get_stats(client, &queue.name).await?;
        rows.push(summary_row(queue.name, &reply.body));
        json_replies.push(reply.json);
    }
    let combined = Reply {
        json: format!("[{}]", json_replies.join(",")),
        body: rows,
    };
    client.print(&combined, |rows| {
        output::table(["QUEUE", "READY", "WAITING", "DEAD LETTERS"], rows.clone())
    })
}

fn summary_row(name: String, stats: &StatsReply) -> [String; 4] {
    let dead_letters = stats.dlq.message_count.to_string();
    // A partner is not told the depths of the work queue and the wait queues.
    let Some(work) = &stats.work else {
        return [name, String::new(), String::new(), dead_letters];
    };
    let waiting: u64 = stats
        .waiting
        .iter()
        .map(|tier| u64::from(tier.message_count))
        .sum();
    [
        name,
        work.message_count.to_string(),
        waiting.to_string(),
        dead_letters,
    ]
}
