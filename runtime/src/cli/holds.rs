//! `wharfage pause`, `resume` and `holds`, through the API.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    client::{Remote, cell, items},
    output,
};

#[derive(clap::Args)]
pub struct Target {
    queue: String,
    /// Only this route, by its name
    #[arg(long)]
    route: Option<String>,
    /// Only this partner
    #[arg(long)]
    partner: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Hold a queue's, route's or partner's messages on every replica, through a running host
    Pause {
        #[command(flatten)]
        target: Target,
        /// The partner sees this
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// End a pause
    Resume {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show a queue's pauses, open breakers, and what each partner has in flight
    Holds {
        queue: String,
        #[command(flatten)]
        remote: Remote,
    },
}

pub async fn execute(common: &super::Common, command: Command) -> Result<()> {
    match command {
        Command::Pause {
            target:
                Target {
                    queue,
                    route,
                    partner,
                },
            reason,
            remote,
        } => {
            let body = json!({"route": route, "partner": partner, "reason": reason});
            remote
                .connect(common)?
                .tell(&["queues", &queue, "pause"], &body)
                .await
        }
        Command::Resume {
            target:
                Target {
                    queue,
                    route,
                    partner,
                },
            remote,
        } => {
            remote
                .connect(common)?
                .tell(
                    &["queues", &queue, "resume"],
                    &json!({"route": route, "partner": partner}),
                )
                .await
        }
        Command::Holds { queue, remote } => {
            let client = remote.connect(common)?;
            client.print(&client.get(&["queues", &queue, "holds"], &[]).await?, holds)
        }
    }
}

fn holds(reply: &Value) -> Result<()> {
    let row = |(kind, hold): (&str, &Value)| {
        let [route, partner, since, reason] =
            ["route", "partner", "since", "reason"].map(|name| cell(&hold[name]));
        let or_all = |name: String| {
            if name.is_empty() && kind == "paused" {
                "(all)".to_owned()
            } else {
                name
            }
        };
        [
            kind.to_owned(),
            or_all(route),
            or_all(partner),
            output::brief_time(&since),
            output::first_line(&reason),
        ]
    };
    let all = [("paused", "pauses"), ("breaker open", "breakers")];
    let rows = all
        .into_iter()
        .flat_map(|(kind, name)| items(&reply[name]).map(move |hold| (kind, hold)))
        .map(row);
    output::page(
        ["HOLD", "ROUTE", "PARTNER", "SINCE (UTC)", "REASON"],
        rows.collect(),
        output::Extent::Whole,
        "pauses, and no open breakers",
    )?;
    output::line("")?;
    let loads = items(&reply["loads"]).map(|load| {
        ["route", "partner", "running", "waiting", "slow"].map(|name| cell(&load[name]))
    });
    output::page(
        ["ROUTE", "PARTNER", "RUNNING", "WAITING", "SLOW"],
        loads.collect(),
        output::Extent::Whole,
        "messages in flight on this replica",
    )
}
