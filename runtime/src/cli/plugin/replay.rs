//! `wharfage plugin replay`, which runs a dead letter again with the answers that it got then.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde_json::{Value, json};

use super::{
    GlobalArgs, built_file, is_wasm, output, show, test::CASES_FILE, warn_of_stale_builds,
};
use crate::{
    admin::types::TasksReply,
    authoring::harness::{Difference, Harness, Incident, Overrides, Replay, SavedCase},
    cli::client::{Client, Remote, Reply, cell, print_message, print_warning},
    model::text,
    plugins::recording::{Answer, PlayedCall, Recording, Source},
    releases::short_version,
};

/// A call or an answer is shortened to this length. `--json` has the whole of each question.
const MAX_SHOWN_BYTES: usize = 300;

/// The arguments of `wharfage plugin replay`.
#[derive(clap::Args)]
pub struct Args {
    queue: String,
    /// The id of a dead letter, as `dlq list` shows it, or of its task
    letter: String,
    /// A .wasm file, or a plugin's folder [default: .]
    file: Option<PathBuf>,
    /// Add the letter to a file of test cases [default: tests.toml beside the plugin]
    #[arg(long, value_name = "CASES", num_args = 0..=1)]
    save_case: Option<Option<PathBuf>>,
    #[command(flatten)]
    remote: Remote,
}

/// Runs `wharfage plugin replay`. It fails if the task fails, unless it is to save a case.
pub async fn replay(global: &GlobalArgs, mut args: Args) -> Result<()> {
    // In `--save-case fixed.wasm`, the file is the plugin.
    if let Some(value) = &mut args.save_case
        && args.file.is_none()
    {
        args.file = value.take_if(|file| is_wasm(file) || file.is_dir());
    }
    let file = built_file(args.file.as_deref().unwrap_or(Path::new(".")))
        .context("name the plugin to run, as a .wasm file or a plugin's folder")?;
    warn_of_stale_builds([file.as_path()].into_iter());
    let client = args.remote.connect(global)?;
    let incident = match fetch(&client, &args.queue, &args.letter).await {
        Ok(incident) => incident,
        Err(error) => {
            args.letter = letter_of_task(&client, &args.queue, &args.letter)
                .await
                .ok_or(error)?;
            fetch(&client, &args.queue, &args.letter).await?
        }
    };
    let code = tokio::task::block_in_place(|| Harness::compile(&file))?;
    let version = code.digest.clone();
    let replay = incident.replay(code, Overrides::default()).await?;

    let recording = &incident.recording;
    let difference = replay.first_difference(recording);
    let report = replay.report.to_json();
    let saved = match args.save_case {
        Some(cases_file) => {
            let cases_file = cases_file.unwrap_or_else(|| file.with_file_name(CASES_FILE));
            // A case is for the day when the task no longer fails.
            let outcome = report["outcome"]
                .as_str()
                .filter(|_| !replay.report.failed());
            let saved =
                incident.save_as_case(&cases_file, &args.letter, outcome.unwrap_or("done"))?;
            Some((cases_file, saved))
        }
        None => None,
    };

    if global.json {
        let mut json = report;
        json["version"] = version.as_str().into();
        json["calls"] = replay.calls.iter().map(call_json).collect();
        json["recorded"] = json!({
            "at": text::time(recording.ended_at),
            "version": recording.plugin.sha256,
            "cutShort": recording.cut_short,
            "failure": recording.failure,
        });
        json["difference"] = json!(difference);
        json["savedCase"] = json!(saved.as_ref().map(|(_, case)| &case.name));
        output::json(&json)?;
    } else {
        print_replay(recording, &version, &replay, &report)?;
        print_difference(difference.as_ref())?;
        if let Some((cases_file, case)) = &saved {
            print_saved(cases_file, case, replay.report.failed())?;
        }
    }
    warn(recording, &version, &replay, difference.is_some());
    ensure!(
        saved.is_some() || !replay.report.failed(),
        "the task failed"
    );
    Ok(())
}

async fn fetch(client: &Client, queue: &str, letter: &str) -> Result<Incident> {
    let part = async |name| {
        client
            .download(&["dlq", queue, "messages", letter, name])
            .await
    };
    let recording = Recording::parse(&part("recording").await?)
        .map_err(Error::msg)
        .context("the recording cannot be read")?;
    let body = part("body").await?.into();
    Ok(Incident { recording, body })
}

/// Returns the id of a dead task's letter, unless several partners have such a task.
async fn letter_of_task(client: &Client, queue: &str, id: &str) -> Option<String> {
    let path = ["queues", queue, "tasks"];
    let query = [("id", id), ("state", "dead")];
    let reply: Reply<TasksReply> = client.get_with_query(&path, &query).await.ok()?;
    match &reply.body.tasks[..] {
        [task] => task.letter_id.clone(),
        _ => None,
    }
}

fn print_replay(
    recording: &Recording,
    version: &str,
    replay: &Replay,
    report: &Value,
) -> Result<()> {
    let task = &recording.task;
    let recorded_version = short_version(&recording.plugin.sha256);
    let when = output::brief_time(&text::time(recording.ended_at));
    let same = if version == recording.plugin.sha256 {
        "the same version"
    } else {
        "another version"
    };
    output::facts([
        (
            "task",
            format!("{} {}", task.task_type, task.id).trim().to_owned(),
        ),
        (
            "attempt",
            format!("{} of {}", task.attempt, task.max_attempts),
        ),
        (
            "recorded",
            format!(
                "{when} UTC, with version {recorded_version} of {}",
                recording.plugin.name
            ),
        ),
        (
            "replayed",
            format!("with {}, which is {same}", short_version(version)),
        ),
    ])?;
    let calls = (1..).zip(&replay.calls);
    show::section(
        "Calls",
        calls.map(|(number, call)| format_call(number, call)),
    )?;
    show::logs(report)?;
    let mut outcome = [
        cell(&report["outcome"]),
        cell(&report["category"]),
        cell(&report["code"]),
    ]
    .to_vec();
    outcome.retain(|part| !part.is_empty());
    output::block(
        "Outcome",
        &format!("{}\n{}", outcome.join(", "), cell(&report["reason"])),
    )
}

fn format_call(number: u32, (call, answer): &(PlayedCall, Option<Answer>)) -> String {
    let answer = answer.as_ref().map(one_line).unwrap_or_default();
    let result = match call.source {
        Source::Recorded(_) if answer.is_empty() => "no answer came, then or now".to_owned(),
        Source::Recorded(_) | Source::TestCase => answer,
        Source::Repeated(_) => format!("{answer} (the recorded answer, again)"),
        Source::OtherBody(_) => format!("{answer} (the answer to a request with another body)"),
        Source::NewEffect => "accepted, and not sent (this call is new)".to_owned(),
        Source::Assumed => "assumed to succeed (this call is new)".to_owned(),
        Source::Unanswered(_) | Source::Missing => "NO RECORDED ANSWER; it was not sent".to_owned(),
    };
    format!("{number}. {}\n   -> {result}", one_line(&call.question))
}

fn one_line(value: &impl ToString) -> String {
    text::shorten(&text::printable(&value.to_string()), MAX_SHOWN_BYTES)
}

fn call_json((call, answer): &(PlayedCall, Option<Answer>)) -> Value {
    let source = match call.source {
        Source::Recorded(_) => "recorded",
        Source::Repeated(_) => "repeated",
        Source::OtherBody(_) => "other-body",
        Source::NewEffect => "new-effect",
        Source::Assumed => "assumed",
        Source::TestCase => "test-case",
        Source::Unanswered(_) | Source::Missing => "missing",
    };
    json!({"ask": call.question, "answer": answer, "source": source})
}

fn print_difference(difference: Option<&Difference>) -> Result<()> {
    let Some(difference) = difference else {
        return output::line(
            "\nThe run is the same as the recorded one, and fails in the same way.",
        );
    };
    let side = |what: &Option<String>| what.as_ref().map_or("(nothing)".to_owned(), one_line);
    output::block(
        &format!("The run first differs at {}", difference.at),
        &format!(
            "then: {}\nnow:  {}",
            side(&difference.recorded),
            side(&difference.replayed)
        ),
    )
}

fn print_saved(cases_file: &Path, case: &SavedCase, still_fails: bool) -> Result<()> {
    let cases_file = cases_file.display();
    let name = &case.name;
    output::line("")?;
    if !case.is_new {
        return print_message(&format!(
            "{cases_file} has this letter already, as \"{name}\"."
        ));
    }
    print_message(&format!("Added the case \"{name}\" to {cases_file}."))?;
    if still_fails {
        output::line("It expects the task to succeed, so it fails until the plugin is corrected.")?;
    }
    print_message(&format!(
        "{} holds production data. Read it before you commit it.",
        case.recording_file.display()
    ))
}

fn warn(recording: &Recording, version: &str, replay: &Replay, differs: bool) {
    if recording.cut_short {
        print_warning(Some(
            "the recording was cut short, so the run's later calls have no answers (limits.recording)",
        ));
    }
    if differs && recording.plugin.reused && version == recording.plugin.sha256 {
        print_warning(Some(
            "the plugin's instances are reused, and what one remembered from earlier messages is \
             not in the recording",
        ));
    }
    for fault in &replay.report.faults {
        print_warning(Some(fault));
    }
}
