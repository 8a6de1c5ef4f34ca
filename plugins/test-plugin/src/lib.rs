//! A plugin for the end-to-end tests. Its message is a script: it does each thing that is set, in
//! the order of the fields of [`Script`].

mod calls;

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use wharfage_sdk::{Failure, Outcome, Raw, Result, Task, Verdict, context, files, outbox::Message};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    /// Logged this many times, with `{secret}` replaced.
    log: Option<(String, u32)>,
    stage: Option<String>,
    annotate: Option<(String, String)>,
    /// Stays busy until this file is in the mount `files`.
    wait_for: Option<String>,
    /// A mount and a path, whose contents go into the report.
    read: Option<(String, String)>,
    /// Their answers go into the report.
    calls: Vec<calls::Call>,
    /// Where to publish what this run saw.
    report: Option<String>,
    publish: Vec<Publish>,
    crash: Option<Crash>,
    /// Defers by this many milliseconds until that time since the epoch.
    defer: Option<(u64, u64)>,
    skip: Option<String>,
    fail: Option<Fail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Publish {
    exchange: String,
    to: String,
    headers: Vec<(String, String)>,
    /// If unset, the task's own body.
    zeros: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Crash {
    Spin,
    Allocate,
    /// Overflows the stack in linear memory.
    Recurse,
    /// Overflows the engine's own stack.
    RecurseLightly,
    Panic,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fail {
    /// With `{secret}` replaced.
    reason: String,
    repeat: Option<usize>,
    category: Option<String>,
    code: Option<String>,
    retry_after_ms: Option<u64>,
    /// Fails only the first so many attempts.
    times: Option<u32>,
    /// Fails only while this file is missing from the mount `files`.
    unless: Option<String>,
    /// Fails only in these versions.
    versions: Option<Vec<u32>>,
}

/// Tests make other versions of this plugin by changing these bytes in its file.
static VERSION: [u8; 12] = *b"version:0000";
static CALLS: AtomicU32 = AtomicU32::new(0);

wharfage_sdk::handler!(handle);
wharfage_sdk::classifier!(classify);

/// With the setting `echo` the body is no script, and the task's type, size and first bytes go to that queue.
fn handle(task: &Task, _: Raw) -> Result<Outcome> {
    let Some(queue) = context::setting("echo") else {
        return follow(task, task.json()?);
    };
    let start = task.body[..task.body.len().min(1024)]
        .escape_ascii()
        .to_string()
        .replace("\\\"", "\"");
    let echo = json!({"id": task.id, "type": task.task_type, "size": task.body.len(), "start": start,
        "headers": task.headers.iter().cloned().collect::<Value>(), "properties": task.properties.iter().cloned().collect::<Value>()});
    wharfage_sdk::outbox::send(&queue, &echo).map(Into::into)
}

fn follow(task: &Task, script: Script) -> Result<Outcome> {
    let calls = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    context::info(format!("run {}", task.attempt));
    if let Some((line, times)) = &script.log {
        (0..*times).for_each(|_| context::warn(with_secret(line)));
    }
    script.stage.inspect(|name| context::stage(name));
    script
        .annotate
        .inspect(|(name, value)| context::annotate(name, value));
    while script.wait_for.as_ref().is_some_and(|name| !exists(name)) {}
    let read = script
        .read
        .map(|(mount, path)| files::read(&mount, &path))
        .transpose()?;
    let answers = script
        .calls
        .into_iter()
        .map(calls::Call::make)
        .collect::<Result<Vec<_>>>()?;
    if let Some(queue) = &script.report {
        let fields = |fields: &[(String, String)]| fields.iter().cloned().collect::<Value>();
        let report = json!({
            "id": task.id, "type": task.task_type, "partner": task.partner, "attempt": task.attempt, "calls": calls,
            "is_last": task.is_last_attempt(),
            "properties": fields(&task.properties), "headers": fields(&task.headers), "body": task.json::<Value>()?,
            "region": context::setting("region"), "read": read.map(String::from_utf8).transpose()?,
            "answers": answers, "version": black_box(&VERSION).escape_ascii().to_string(),
        });
        wharfage_sdk::outbox::send(queue, &report)?;
    }
    for Publish {
        exchange,
        to,
        headers,
        zeros,
    } in script.publish
    {
        let body = zeros.map_or_else(|| task.body.clone(), |size| vec![0; size]);
        Message {
            headers,
            body,
            ..Message::to_exchange(&exchange, &to)
        }
        .publish()?;
    }
    script.crash.map(crash);
    if let Some((ms, _)) = script.defer.filter(|(_, until)| context::now_ms() < *until) {
        return Ok(Outcome::Deferred(Duration::from_millis(ms)));
    }
    match script.fail.filter(|fail| {
        let is_this =
            |version: &u32| black_box(&VERSION).ends_with(format!("{version:04}").as_bytes());
        fail.times.is_none_or(|times| task.attempt <= times)
            && !fail.unless.as_deref().is_some_and(exists)
            && fail
                .versions
                .as_ref()
                .is_none_or(|versions| versions.iter().any(is_this))
    }) {
        Some(Fail {
            reason,
            repeat,
            category,
            code,
            retry_after_ms,
            ..
        }) => {
            let details = vec![("attempt".to_owned(), task.attempt.to_string())];
            let failure = Failure {
                category,
                code,
                details,
                ..Failure::new(with_secret(&reason).repeat(repeat.unwrap_or(1)))
            };
            Err(retry_after_ms
                .map(Duration::from_millis)
                .into_iter()
                .fold(failure, Failure::with_retry_after))
        }
        None => Ok(script.skip.map_or(Outcome::Done, Outcome::Skipped)),
    }
}

/// Obeys the failure's code.
fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    match failure.code.as_deref()? {
        "break the classifier" => crash(Crash::Panic),
        "read a file" => Some(Verdict {
            code: Some(files::read("files", "a").err()?.message),
            ..Verdict::new("validation")
        }),
        _ => None,
    }
}

fn exists(name: &str) -> bool {
    files::open("files", name).is_ok()
}

fn with_secret(text: &str) -> String {
    text.replace("{secret}", &context::setting("secret").unwrap_or_default())
}

#[inline(never)]
fn crash(how: Crash) -> Option<Verdict> {
    match how {
        Crash::Spin => loop {
            black_box(());
        },
        Crash::Allocate => loop {
            black_box(vec![1_u8; 1 << 20].leak());
        },
        Crash::Recurse => drop(black_box(recurse(black_box(u64::MAX)))),
        Crash::RecurseLightly => drop(black_box(recurse_lightly(context::now_ms()))),
        Crash::Panic => panic!("the {} is on fire", black_box("wharf")),
    }
    None
}

fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 512]);
    if depth == 0 {
        0
    } else {
        recurse(depth - 1) ^ black_box(frame)[1]
    }
}

#[inline(never)]
fn recurse_lightly(depth: u64) -> u64 {
    if depth < 2 {
        depth
    } else {
        recurse_lightly(depth - 1).rotate_left(1) ^ recurse_lightly(depth - 2)
    }
}
