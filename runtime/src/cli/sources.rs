//! `wharfage sources` shows the Kafka sources and the schedules of a running host.

use anyhow::Result;

use super::{
    client::{Client, Reply},
    output::{self, Extent},
};
use crate::admin::types::{ScheduleReply, SourceReply, SourcesReply};

pub async fn sources(client: &Client) -> Result<()> {
    let reply: Reply<SourcesReply> = client.get(&["sources"]).await?;
    client.print(&reply, |all| {
        let header = [
            "SOURCE",
            "TOPICS",
            "GROUP",
            "QUEUE",
            "LAG",
            "PARTITIONS HERE",
            "STATE",
        ];
        let rows = all.sources.iter().map(source_row).collect();
        output::page(header, rows, Extent::Whole, "sources")?;
        output::line("")?;
        let header = [
            "SCHEDULE",
            "CRON",
            "TIME ZONE",
            "QUEUE",
            "NEXT (UTC)",
            "STATE",
        ];
        let rows = all.schedules.iter().map(schedule_row).collect();
        output::page(header, rows, Extent::Whole, "schedules")
    })
}

fn source_row(source: &SourceReply) -> [String; 7] {
    let (lag, partitions) = match source.lag {
        Some(lag) => (lag.to_string(), source.partitions.len().to_string()),
        None => ("unknown".to_owned(), "unknown".to_owned()),
    };
    [
        source.name.clone(),
        source.topics.join(", "),
        source.group.clone(),
        source.queue.clone(),
        lag,
        format!("{} of {partitions}", source.assigned_here),
        state(&source.problems),
    ]
}

fn schedule_row(schedule: &ScheduleReply) -> [String; 6] {
    [
        schedule.name.clone(),
        schedule.cron.clone(),
        schedule.time_zone.clone(),
        schedule.queue.clone(),
        schedule
            .next_at
            .as_deref()
            .map_or("unknown".to_owned(), output::brief_time),
        state(&schedule.problems),
    ]
}

fn state(problems: &[String]) -> String {
    if problems.is_empty() {
        return "healthy".to_owned();
    }
    problems.join("; ")
}
