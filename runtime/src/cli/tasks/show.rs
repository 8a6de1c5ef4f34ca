//! `wharfage tasks show` prints one task's timeline.

use std::time::Duration;

use anyhow::Result;

use super::warn_of_gaps;
use crate::{
    admin::types::{EventReply, LogLine, PartnerQuery, TaskReply, TimelineReply},
    cli::{
        client::{Client, Reply, optional_cell},
        output,
    },
    model::text,
    releases::short_version,
};

pub async fn show(client: &Client, queue: &str, id: &str, partner: Option<String>) -> Result<()> {
    let path = ["queues", queue, "tasks", id];
    let reply: Reply<TimelineReply> = client
        .get_with_query(&path, &PartnerQuery { partner })
        .await?;
    client.print(&reply, print_timeline)
}

fn print_timeline(timeline: &TimelineReply) -> Result<()> {
    warn_of_gaps(&timeline.gaps);
    print_facts(&timeline.task)?;
    if let Some(reason) = &timeline.task.reason {
        output::block("Reason", reason)?;
    }
    output::line("")?;
    output::page(
        [
            "TIME (UTC)",
            "EVENT",
            "ATTEMPT",
            "VERSION",
            "TOOK",
            "DETAIL",
        ],
        timeline.events.iter().map(event_row).collect(),
        output::Extent::Whole,
        "events",
    )?;
    if timeline.logs.is_empty() {
        return Ok(());
    }
    output::line("\nWhat its failed runs logged")?;
    output::table(
        ["TIME (UTC)", "ATTEMPT", "VERSION", "LEVEL", "TEXT"],
        timeline.logs.iter().map(line_row),
    )
}

fn print_facts(task: &TaskReply) -> Result<()> {
    let facts = [
        ("id", task.id.clone()),
        ("state", task.state.to_string()),
        ("waitReason", optional_cell(task.wait_reason)),
        ("nextRunAt", optional_cell(task.next_run_at.as_ref())),
        ("attempts", task.attempts.to_string()),
        ("taskType", optional_cell(task.task_type.as_ref())),
        ("partner", optional_cell(task.partner.as_ref())),
        ("route", optional_cell(task.route.as_ref())),
        ("plugin", optional_cell(task.plugin.as_ref())),
        ("version", version_cell(&task.plugin_digest)),
        ("letter", optional_cell(task.letter_id.as_ref())),
        ("tracker", optional_cell(task.tracker_id.as_ref())),
        ("archiveFile", optional_cell(task.archive_file.as_ref())),
    ];
    let labels = task
        .labels
        .iter()
        .map(|(name, value)| (name.as_str(), value.clone()));
    output::facts(facts.into_iter().chain(labels))
}

fn event_row(event: &EventReply) -> [String; 6] {
    let took = event
        .duration_ms
        .map(|ms| Duration::from_millis(ms.unsigned_abs()));
    [
        output::brief_time(&event.at),
        event.kind.to_string(),
        optional_cell(event.attempt),
        version_cell(&event.plugin_digest),
        optional_cell(took.map(text::duration)),
        describe(event),
    ]
}

fn describe(event: &EventReply) -> String {
    let reason = event.reason.as_deref().map(output::first_line);
    let reason = match (&event.category, reason) {
        (Some(category), Some(reason)) => Some(format!("{category}: {reason}")),
        (_, reason) => reason,
    };
    let repeats = (event.times > 1).then(|| {
        let last_at = output::brief_time(&event.last_at);
        format!("{} times, last at {last_at}", event.times)
    });
    let next_run = event.next_run_at.as_deref().map(output::brief_time);
    let parts = [
        event.by.as_ref().map(|actor| format!("by {actor}")),
        reason,
        repeats,
        next_run.map(|time| format!("to run at {time}")),
        event.letter_id.as_ref().map(|id| format!("letter {id}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    parts.join("; ")
}

fn line_row(line: &LogLine) -> [String; 5] {
    [
        output::brief_time(&line.at),
        optional_cell(line.attempt),
        version_cell(&line.plugin_digest),
        line.level.clone(),
        line.text.clone(),
    ]
}

fn version_cell(digest: &Option<String>) -> String {
    optional_cell(digest.as_deref().map(short_version))
}
