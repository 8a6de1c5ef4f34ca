//! `wharfage pause`, `resume` and `holds` control and show the holds of a running host.

use anyhow::Result;

use super::{
    GlobalArgs,
    client::{Client, Remote, Reply, optional_cell, print_message},
    output,
};
use crate::{
    admin::types::{ChangedReply, HoldReply, HoldsReply, PauseRequest},
    engine::LaneLoad,
};

/// The arguments that say what to pause or resume.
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

/// The commands for holds, which are at the top level of the command line.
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

pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::Pause {
            target,
            reason,
            remote,
        } => change_pause(&remote.connect(global)?, "pause", target, reason).await,
        Command::Resume { target, remote } => {
            change_pause(&remote.connect(global)?, "resume", target, None).await
        }
        Command::Holds { queue, remote } => {
            let client = remote.connect(global)?;
            let reply: Reply<HoldsReply> = client.get(&["queues", &queue, "holds"]).await?;
            client.print(&reply, print_holds)
        }
    }
}

/// Calls the route `pause` or `resume`. Both take the same request.
async fn change_pause(
    client: &Client,
    action: &str,
    target: Target,
    reason: Option<String>,
) -> Result<()> {
    let request = PauseRequest {
        route: target.route,
        partner: target.partner,
        reason,
    };
    let path = ["queues", &target.queue, action];
    let reply: Reply<ChangedReply> = client.post(&path, &request).await?;
    client.print(&reply, |changed| print_message(&changed.message))
}

fn print_holds(holds: &HoldsReply) -> Result<()> {
    let mut rows = Vec::new();
    for pause in &holds.pauses {
        rows.push(hold_row("paused", pause, "(all)"));
    }
    for breaker in &holds.breakers {
        rows.push(hold_row("breaker open", breaker, ""));
    }
    output::page(
        ["HOLD", "ROUTE", "PARTNER", "SINCE (UTC)", "HELD", "REASON"],
        rows,
        output::Extent::Whole,
        "pauses, and no open breakers",
    )?;
    output::line("")?;
    output::page(
        ["ROUTE", "PARTNER", "RUNNING", "WAITING", "SLOW"],
        holds.loads.iter().map(load_row).collect(),
        output::Extent::Whole,
        "messages in flight on this replica",
    )
}

/// Builds a hold's row. `if_absent` is shown for a route or partner that the hold does not name.
fn hold_row(kind: &str, hold: &HoldReply, if_absent: &str) -> [String; 6] {
    [
        kind.to_owned(),
        hold.route.as_deref().unwrap_or(if_absent).to_owned(),
        hold.partner.as_deref().unwrap_or(if_absent).to_owned(),
        output::brief_time(&hold.since),
        optional_cell(hold.held),
        output::first_line(&hold.reason),
    ]
}

fn load_row(load: &LaneLoad) -> [String; 5] {
    [
        load.route.clone(),
        optional_cell(load.partner.as_ref()),
        load.running.to_string(),
        load.waiting.to_string(),
        load.is_congested.to_string(),
    ]
}
