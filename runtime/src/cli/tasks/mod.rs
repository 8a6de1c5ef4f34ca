//! `wharfage tasks` finds, shows, counts and hurries tasks through a running host.

mod counts;
mod show;

use anyhow::{Result, ensure};

use super::{
    client::{Client, Reply, optional_cell, print_message, print_warning},
    output, parse_name_value,
    selection::{distinct_labels, one_of},
};
use crate::{
    admin::types::{
        GapReply, HurryReply, HurryRequest, TaskReply, TaskSelection, TasksQuery, TasksReply,
    },
    model::{TaskState, WaitReason, text},
    storage::store::GapCause,
};

const NAME_WIDTH: usize = 32;
/// A command warns of this many gaps, and counts the rest.
const MAX_SHOWN_GAPS: usize = 3;

/// The subcommands of `wharfage tasks`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tasks in a queue's history, the latest change first
    List {
        queue: String,
        #[arg(long, default_value_t = 50, value_parser = output::page_size())]
        limit: u32,
        #[arg(long)]
        offset: Option<u32>,
        #[command(flatten)]
        selection: SelectionArgs,
    },
    /// Show all that has happened to one task, and what its failed runs logged
    Show {
        queue: String,
        id: String,
        /// Needed if several partners have a task with this id
        #[arg(long)]
        partner: Option<String>,
    },
    /// Count the tasks that are scheduled, retrying or held, by partner and reason
    Waiting {
        queue: String,
        #[arg(long)]
        partner: Option<String>,
    },
    /// Count deliveries by minute and outcome, over all replicas
    Counts(counts::Args),
    /// Run waiting tasks now. A scheduled task must be chosen by --id or --state
    Hurry {
        queue: String,
        /// Every task that is retrying or held
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        selection: SelectionArgs,
    },
}

/// The flags that become a [`TaskSelection`].
#[derive(clap::Args)]
#[command(next_help_heading = "Which tasks")]
pub struct SelectionArgs {
    #[arg(long)]
    id: Option<String>,
    #[arg(long, value_parser = one_of::<TaskState>())]
    state: Option<TaskState>,
    /// Why they wait
    #[arg(long, value_name = "REASON", value_parser = one_of::<WaitReason>())]
    wait_reason: Option<WaitReason>,
    #[arg(long)]
    partner: Option<String>,
    #[arg(long)]
    task_type: Option<String>,
    #[arg(long)]
    route: Option<String>,
    /// One of the queue's labels; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    labels: Vec<(String, String)>,
    /// A time, a date, or how long ago, such as 2h
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl SelectionArgs {
    fn into_selection(self) -> Result<TaskSelection> {
        let labels = distinct_labels(self.labels)?;
        Ok(TaskSelection {
            id: self.id,
            state: self.state,
            wait_reason: self.wait_reason,
            partner: self.partner,
            task_type: self.task_type,
            route: self.route,
            labels,
            since: self.since,
            until: self.until,
        })
    }
}

pub async fn execute(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List {
            queue,
            limit,
            offset,
            selection,
        } => list(client, &queue, selection.into_selection()?, limit, offset).await,
        Command::Show { queue, id, partner } => show::show(client, &queue, &id, partner).await,
        Command::Waiting { queue, partner } => counts::waiting(client, &queue, partner).await,
        Command::Counts(args) => counts::by_minute(client, args).await,
        Command::Hurry {
            queue,
            all,
            selection,
        } => hurry(client, &queue, selection.into_selection()?, all).await,
    }
}

async fn list(
    client: &Client,
    queue: &str,
    mut selection: TaskSelection,
    limit: u32,
    offset: Option<u32>,
) -> Result<()> {
    let labels = std::mem::take(&mut selection.labels);
    let query = TasksQuery {
        limit: Some(limit),
        offset,
        ..TasksQuery::default()
    };
    let path = ["queues", queue, "tasks"];
    let reply: Reply<TasksReply> = client
        .get_with_selection(&path, &selection, labels, &query)
        .await?;
    let may_have_succeeded = selection.wait_reason.is_none()
        && selection
            .state
            .is_none_or(|state| state == TaskState::Succeeded);
    client.print(&reply, |page| print_tasks(page, may_have_succeeded))
}

fn print_tasks(page: &TasksReply, may_have_succeeded: bool) -> Result<()> {
    warn_of_gaps(&page.gaps);
    let things = match (page.total, page.record.as_str()) {
        (0, "unusual") if may_have_succeeded => {
            "tasks; history leaves out those that succeed at their first run"
        }
        (0, "none") => "tasks; this queue keeps no history",
        _ => "tasks",
    };
    output::page(
        [
            "ID",
            "STATE",
            "CHANGED (UTC)",
            "TASK TYPE",
            "PARTNER",
            "ATTEMPTS",
            "NEXT RUN (UTC)",
            "REASON",
        ],
        page.tasks.iter().map(task_row).collect(),
        output::Extent::Of(page.total),
        things,
    )
}

fn task_row(task: &TaskReply) -> [String; 8] {
    let name = |name: &Option<String>| text::shorten(&optional_cell(name.as_ref()), NAME_WIDTH);
    [
        task.id.clone(),
        task.state.to_string(),
        output::brief_time(&task.updated_at),
        name(&task.task_type),
        name(&task.partner),
        task.attempts.to_string(),
        output::brief_time(task.next_run_at.as_deref().unwrap_or_default()),
        output::first_line(task.reason.as_deref().unwrap_or_default()),
    ]
}

/// Hurries tasks. It fails if `--id` names no waiting task.
async fn hurry(client: &Client, queue: &str, filter: TaskSelection, all: bool) -> Result<()> {
    ensure!(
        all || filter != TaskSelection::default(),
        "say which tasks to hurry, as with --id or --partner, or give --all"
    );
    let request = HurryRequest { filter };
    let reply: Reply<HurryReply> = client.post(&["queues", queue, "hurry"], &request).await?;
    client.print(&reply, |hurried| print_message(&hurried.message))?;
    if let Some(id) = request.filter.id {
        ensure!(
            reply.body.hurried_count > 0,
            "no wait queue has such a task \"{id}\"; `wharfage tasks show` says where it is"
        );
    }
    Ok(())
}

fn warn_of_gaps(gaps: &[GapReply]) {
    for gap in gaps.iter().take(MAX_SHOWN_GAPS) {
        let cause = match gap.cause {
            GapCause::StoreUnavailable => "the store was unavailable",
            GapCause::StoreTooSlow => "the store could not keep up",
            GapCause::HostStopped => "a host stopped, or lost the store, without writing it all",
        };
        let dropped = gap
            .dropped
            .map(|count| text::count(count, "event is", "events are"));
        print_warning(Some(&format!(
            "history has a gap from {} to {} UTC, because {cause}{}",
            output::brief_time(&gap.since),
            output::brief_time(&gap.until),
            dropped
                .map(|count| format!("; {count} missing"))
                .unwrap_or_default(),
        )));
    }
    if gaps.len() > MAX_SHOWN_GAPS {
        print_warning(Some("it has earlier gaps too, which --json lists"));
    }
}
