//! Following retried letters to their outcomes, for `--wait`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{
    admin::types::{RetriedTaskReply, RetryReply, TaskReply, TasksQuery, TasksReply},
    cli::{
        client::{Client, Reply, print_message, print_warning},
        output,
    },
    model::{TaskState, text},
};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Waits until each retried task has succeeded or has failed for good, and says which. It fails
/// unless all of them succeed.
pub async fn wait_for_outcomes(client: &Client, queue: &str, retried: &RetryReply) -> Result<()> {
    let followed = retried.tasks.len() as u64;
    ensure!(
        followed > 0 || retried.retried_count == 0,
        "the letters were retried, but {queue} keeps no history in which to follow them"
    );
    if followed < retried.retried_count {
        let warning =
            format!("only the first {followed} are followed; a redrive follows any number");
        print_warning(Some(&warning));
    }
    let mut failed = 0_u64;
    for one in &retried.tasks {
        let task = wait_for_outcome(client, queue, one).await;
        let task = task.context("the letters were retried, but their tasks cannot be followed")?;
        failed += u64::from(task.state != TaskState::Succeeded);
        if client.wants_json() {
            output::line(text::printable_json(&serde_json::to_string(&task)?))?;
        } else {
            print_message(&describe(&task))?;
        }
    }
    ensure!(failed == 0, "{failed} of {followed} failed again");
    Ok(())
}

async fn wait_for_outcome(
    client: &Client,
    queue: &str,
    retried: &RetriedTaskReply,
) -> Result<TaskReply> {
    let path = ["queues", queue, "tasks"];
    let query = TasksQuery {
        id: Some(retried.id.clone()),
        partner: retried.partner.clone(),
        ..TasksQuery::default()
    };
    let mut last_seen = retried.retried_at.clone();
    let mut has_warned = false;
    loop {
        let reply: Reply<TasksReply> = client.get_with_query(&path, &query).await?;
        let mut gaps = reply.body.gaps.iter();
        if !has_warned && gaps.any(|gap| gap.until >= retried.retried_at) {
            has_warned = true;
            print_warning(Some(
                "history has a gap since the retry, so the outcome may never show",
            ));
        }
        let mut tasks = reply.body.tasks.into_iter();
        // These times sort as text. An earlier state is from before the retry, or was shown
        // already.
        let is_news =
            |task: &TaskReply| task.partner == retried.partner && task.updated_at > last_seen;
        if let Some(task) = tasks.find(is_news) {
            if !task.state.is_waiting() {
                return Ok(task);
            }
            eprintln!("{}", text::printable(&describe(&task)));
            last_seen = task.updated_at;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe(task: &TaskReply) -> String {
    let mut line = match task.state {
        TaskState::Succeeded => format!("task {} succeeded", task.id),
        state => format!("task {} is {state}", task.id),
    };
    if let Some(time) = &task.next_run_at {
        line += &format!(" until {} UTC", output::brief_time(time));
    }
    if let Some(letter) = &task.letter_id {
        line += &format!(" again, as letter {letter}");
    }
    if let Some(reason) = &task.reason {
        line += &format!(": {}", output::first_line(reason));
    }
    line
}
