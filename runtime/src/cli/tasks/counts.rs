//! `wharfage tasks waiting` and `wharfage tasks counts` print tables of counts.

use anyhow::Result;

use super::warn_of_gaps;
use crate::{
    admin::types::{
        CountsQuery, CountsReply, MinuteReply, PartnerQuery, WaitingGroupReply, WaitingReply,
    },
    cli::{
        client::{Client, Reply, optional_cell},
        output,
        selection::one_of,
    },
    storage::store::CountGrouping,
};

/// The arguments of `wharfage tasks counts`.
#[derive(clap::Args)]
pub struct Args {
    queue: String,
    /// A time, a date, or how long ago [default: an hour before --until]
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    #[arg(long)]
    partner: Option<String>,
    #[arg(long)]
    route: Option<String>,
    /// Give each partner or each route its own rows
    #[arg(long, value_parser = one_of::<CountGrouping>())]
    by: Option<CountGrouping>,
}

pub async fn waiting(client: &Client, queue: &str, partner: Option<String>) -> Result<()> {
    let path = ["queues", queue, "waiting"];
    let reply: Reply<WaitingReply> = client
        .get_with_query(&path, &PartnerQuery { partner })
        .await?;
    client.print(&reply, |waiting| {
        warn_of_gaps(&waiting.gaps);
        let things = match waiting.record.as_str() {
            "none" => "counts, because this queue keeps no history",
            _ => "waiting tasks",
        };
        output::page(
            [
                "PARTNER",
                "STATE",
                "REASON",
                "TASKS",
                "OVERDUE",
                "SINCE (UTC)",
                "NEXT RUN (UTC)",
            ],
            waiting.waiting.iter().map(group_row).collect(),
            output::Extent::Whole,
            things,
        )
    })
}

fn group_row(group: &WaitingGroupReply) -> [String; 7] {
    [
        optional_cell(group.partner.as_ref()),
        group.state.to_string(),
        group.wait_reason.to_string(),
        group.count.to_string(),
        group.overdue.to_string(),
        output::brief_time(&group.since),
        output::brief_time(group.next_run_at.as_deref().unwrap_or_default()),
    ]
}

pub async fn by_minute(client: &Client, args: Args) -> Result<()> {
    let query = CountsQuery {
        since: args.since,
        until: args.until,
        partner: args.partner,
        route: args.route,
        by: args.by,
    };
    let path = ["queues", &args.queue, "counts"];
    let reply: Reply<CountsReply> = client.get_with_query(&path, &query).await?;
    let split_by = match args.by {
        Some(CountGrouping::Partner) => "PARTNER",
        Some(CountGrouping::Route) => "ROUTE",
        None => "",
    };
    client.print(&reply, |counts| {
        warn_of_gaps(&counts.gaps);
        output::page(
            [
                "MINUTE (UTC)",
                split_by,
                "DONE",
                "SKIPPED",
                "DUPLICATE",
                "FORWARDED",
                "HELD",
                "RETRIED",
                "DEAD",
                "ARCHIVED",
            ],
            counts.minutes.iter().map(minute_row).collect(),
            output::Extent::Whole,
            "deliveries in that period",
        )
    })
}

fn minute_row(minute: &MinuteReply) -> [String; 10] {
    [
        output::brief_time(&minute.at),
        optional_cell(minute.partner.as_ref().or(minute.route.as_ref())),
        minute.done.to_string(),
        minute.skipped.to_string(),
        minute.duplicate.to_string(),
        minute.forwarded.to_string(),
        minute.held.to_string(),
        minute.retried.to_string(),
        minute.dead_lettered.to_string(),
        minute.archived.to_string(),
    ]
}
