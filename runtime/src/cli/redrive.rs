//! `wharfage redrive` starts, watches and cancels redrive jobs through a running host.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{
    client::{Client, Reply, optional_cell, print_message},
    output,
    selection::{SelectionArgs, parse_percent},
};
use crate::{
    admin::types::{EmptyRequest, RedriveReply, RedrivesReply, StartRedriveRequest},
    model::text,
    storage::store::JobState,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The subcommands of `wharfage redrive`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Send back the letters that match now: a few at first, and more for as long as they succeed
    Start(StartArgs),
    /// List the latest jobs
    List { queue: String },
    /// Show how a job stands
    Show {
        queue: String,
        id: String,
        /// Show progress until it ends, and fail if it stops or any letter fails again
        #[arg(long)]
        wait: bool,
    },
    /// Send no further batch
    Cancel { queue: String, id: String },
}

/// The arguments of `wharfage redrive start`.
#[derive(clap::Args)]
pub struct StartArgs {
    queue: String,
    /// [default: 50/s]
    #[arg(long)]
    rate: Option<String>,
    /// Stop when more than this share of the latest fail again [default: 20%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_failures: Option<u32>,
    /// Only so many of the oldest
    #[arg(long, value_name = "N")]
    max: Option<u32>,
    /// Show progress until it ends, and fail if it stops or any letter fails again
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    selection: Box<SelectionArgs>,
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Start(args) => start(client, args).await,
        Command::List { queue } => {
            let reply: Reply<RedrivesReply> = client.get(&["dlq", &queue, "redrives"]).await?;
            client.print(&reply, print_jobs)
        }
        Command::Show { queue, id, wait } => {
            let job = get_job(client, &queue, &id).await?;
            report(client, &queue, job, wait).await
        }
        Command::Cancel { queue, id } => {
            let path = ["dlq", &queue, "redrives", &id, "cancel"];
            let job: Reply<RedriveReply> = client.post(&path, &EmptyRequest {}).await?;
            client.print(&job, print_job)
        }
    }
}

async fn start(client: &Client, args: StartArgs) -> Result<()> {
    let request = StartRedriveRequest {
        filter: args.selection.into_selection()?,
        preview: None,
        rate: args.rate,
        max_failure_percent: args.max_failures,
        max_messages: args.max,
    };
    let path = ["dlq", &args.queue, "redrives"];
    let job = client.post(&path, &request).await?;
    report(client, &args.queue, job, args.wait).await
}

async fn get_job(client: &Client, queue: &str, id: &str) -> Result<Reply<RedriveReply>> {
    client.get(&["dlq", queue, "redrives", id]).await
}

/// Prints a job. With `wait`, it first waits for the job to end, and fails unless the job finished
/// with no failure.
async fn report(client: &Client, queue: &str, job: Reply<RedriveReply>, wait: bool) -> Result<()> {
    if !wait {
        return client.print(&job, print_job);
    }
    let job = wait_until_ended(client, queue, job).await?;
    client.print(&job, print_job)?;
    ensure!(
        job.body.state == JobState::Finished,
        "the redrive did not finish"
    );
    ensure!(job.body.counts.failed == 0, "not every letter succeeded");
    Ok(())
}

/// Shows a progress bar while the job runs. The job continues if the command is interrupted.
async fn wait_until_ended(
    client: &Client,
    queue: &str,
    mut job: Reply<RedriveReply>,
) -> Result<Reply<RedriveReply>> {
    let id = job.body.id.clone();
    let label = format!("redrive {}", text::printable(&id));
    let bar = output::progress(Some(job.body.total), &label);
    while job.body.state == JobState::Running {
        let counts = job.body.counts;
        bar.set_position(counts.succeeded + counts.failed + counts.skipped);
        tokio::time::sleep(POLL_INTERVAL).await;
        job = get_job(client, queue, &id).await?;
    }
    Ok(job)
}

fn print_job(job: &RedriveReply) -> Result<()> {
    print_message(&format!("redrive {} {}", job.id, job.message))
}

fn print_jobs(jobs: &RedrivesReply) -> Result<()> {
    output::page(
        [
            "ID",
            "STARTED (UTC)",
            "BY",
            "STATE",
            "TOTAL",
            "SUCCEEDED",
            "FAILED",
            "LETTERS",
            "NOTE",
        ],
        jobs.redrives.iter().map(job_row).collect(),
        output::Extent::Whole,
        "redrives",
    )
}

fn job_row(job: &RedriveReply) -> [String; 9] {
    [
        job.id.clone(),
        output::brief_time(&job.started_at),
        job.started_by.clone(),
        job.state.to_string(),
        job.total.to_string(),
        job.counts.succeeded.to_string(),
        job.counts.failed.to_string(),
        job.selection.clone(),
        optional_cell(job.note.as_ref()),
    ]
}
