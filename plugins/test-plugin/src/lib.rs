//! A plugin for the end-to-end tests. The body of each message is a [`Script`], which tells the
//! plugin what to do.
//!
//! The tests look for this file's name, and for the names of the functions that crash, in
//! backtraces.

mod calls;

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use wharfage_sdk::{Failure, Outcome, Raw, Result, Task, Verdict, context, files, outbox};

/// The steps of one run. The plugin takes each step that is set, in the order of these fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    /// `[line, times]` logs a line repeatedly. `{secret}` in the line stands for the secret.
    log: Option<(String, u32)>,
    /// Names the stage that the task has reached.
    stage: Option<String>,
    /// `[name, value]` annotates the task's row.
    annotate: Option<(String, String)>,
    /// Stays busy until this file exists in the mount `files`.
    wait_for: Option<String>,
    /// `[mount, path]` reads a file, and puts its contents into the report.
    read: Option<(String, String)>,
    /// Makes these calls, and puts their answers into the report.
    calls: Vec<calls::Call>,
    /// Publishes a report of what this run saw to this queue.
    report: Option<String>,
    publish: Vec<Publish>,
    /// Sends this to the task's caller.
    reply: Option<Value>,
    crash: Option<Crash>,
    /// `[delay_ms, until_ms]` defers the task by the delay, until that time since the Unix epoch.
    defer: Option<(u64, u64)>,
    /// Skips the task with this reason, unless `fail` applies.
    skip: Option<String>,
    fail: Option<Fail>,
}

/// A message to publish.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Publish {
    exchange: String,
    /// The routing key.
    to: String,
    headers: Vec<(String, String)>,
    /// Makes the body this many zero bytes. By default, the body is a copy of the task's body.
    zeros: Option<usize>,
    /// Makes the body this JSON.
    json: Option<Value>,
    delay_ms: Option<u64>,
    reply_to: Option<String>,
}

/// A way to crash.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Crash {
    /// Loops until the run times out.
    Spin,
    /// Allocates until the memory runs out.
    Allocate,
    /// Overflows the stack in linear memory.
    Recurse,
    /// Overflows the engine's own stack.
    RecurseLightly,
    Panic,
}

/// A failure to return, and the conditions under which to return it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fail {
    /// The failure's reason, in which `{secret}` stands for the secret.
    reason: String,
    /// Repeats the reason this many times, to make it long.
    repeat: Option<usize>,
    category: Option<String>,
    code: Option<String>,
    retry_after_ms: Option<u64>,
    /// Fails only this many attempts, and lets later attempts succeed.
    times: Option<u32>,
    /// Fails only while this file is missing from the mount `files`.
    unless: Option<String>,
    /// Fails only in these versions of the plugin.
    versions: Option<Vec<u32>>,
}

/// Tests make other versions of this plugin by changing these bytes in its `.wasm` file. Read them
/// through `black_box`, so that the compiler does not build their value into the code.
static VERSION: [u8; 12] = *b"version:0000";
/// The number of scripts that this instance has run. It shows whether the host reuses instances.
static SCRIPTS_RUN: AtomicU32 = AtomicU32::new(0);

/// An echo includes at most this much of the task's body.
const MAX_ECHO_BYTES: usize = 1024;

wharfage_sdk::handler!(handle);
wharfage_sdk::classifier!(classify);

/// Runs the script in the body. If the setting `echo` names a queue, the body can be anything, and
/// the plugin only describes the task to that queue.
fn handle(task: &Task, _: Raw) -> Result<Outcome> {
    match context::setting("echo") {
        Some(queue) => echo(task, &queue),
        None => run_script(task, task.json()?),
    }
}

fn echo(task: &Task, queue: &str) -> Result<Outcome> {
    let start = task.body[..task.body.len().min(MAX_ECHO_BYTES)]
        .escape_ascii()
        .to_string()
        .replace("\\\"", "\"");
    let description = json!({
        "id": task.id,
        "type": task.task_type,
        "size": task.body.len(),
        "start": start,
        "headers": to_object(&task.headers),
        "properties": to_object(&task.properties),
    });
    outbox::send(queue, &description)?;
    Ok(Outcome::Done)
}

fn run_script(task: &Task, script: Script) -> Result<Outcome> {
    let scripts_run = SCRIPTS_RUN.fetch_add(1, Ordering::Relaxed) + 1;
    context::info(format!("run {}", task.attempt));
    if let Some((line, times)) = &script.log {
        for _ in 0..*times {
            context::warn(with_secret(line));
        }
    }
    if let Some(name) = &script.stage {
        context::stage(name);
    }
    if let Some((name, value)) = &script.annotate {
        context::annotate(name, value);
    }
    if let Some(name) = &script.wait_for {
        while !file_exists(name) {}
    }
    let file_contents = match &script.read {
        Some((mount, path)) => Some(files::read(mount, path)?),
        None => None,
    };
    let mut answers = Vec::new();
    for call in script.calls {
        answers.push(call.run()?);
    }
    if let Some(queue) = &script.report {
        let report = json!({
            "id": task.id,
            "type": task.task_type,
            "partner": task.partner,
            "attempt": task.attempt,
            "calls": scripts_run,
            "is_last": task.is_last_attempt(),
            "properties": to_object(&task.properties),
            "headers": to_object(&task.headers),
            "body": task.json::<Value>()?,
            "region": context::setting("region"),
            "read": file_contents.map(String::from_utf8).transpose()?,
            "answers": answers,
            "version": black_box(&VERSION).escape_ascii().to_string(),
        });
        outbox::send(queue, &report)?;
    }
    for publish in script.publish {
        match publish.delay_ms.map(Duration::from_millis) {
            Some(delay) => publish.into_message(task).publish_after(delay)?,
            None => publish.into_message(task).publish()?,
        }
    }
    if let Some(value) = &script.reply {
        outbox::reply(value)?;
    }
    if let Some(how) = script.crash {
        crash(how);
    }
    if let Some((delay_ms, until_ms)) = script.defer
        && context::now_ms() < until_ms
    {
        return Ok(Outcome::Deferred(Duration::from_millis(delay_ms)));
    }
    if let Some(fail) = script.fail
        && fail.applies_to(task)
    {
        return Err(fail.into_failure(task));
    }
    Ok(script.skip.map_or(Outcome::Done, Outcome::Skipped))
}

impl Publish {
    fn into_message(self, task: &Task) -> outbox::Message {
        let mut message = outbox::Message::to_exchange(&self.exchange, &self.to);
        message.headers = self.headers;
        message.body = match (self.zeros, self.json) {
            (Some(size), _) => vec![0; size],
            (None, Some(json)) => json.to_string().into_bytes(),
            (None, None) => task.body.clone(),
        };
        match self.reply_to {
            Some(queue) => message.property("reply-to", queue),
            None => message,
        }
    }
}

impl Fail {
    /// Returns whether this run meets all of the conditions for failing.
    fn applies_to(&self, task: &Task) -> bool {
        if self.times.is_some_and(|times| task.attempt > times) {
            return false;
        }
        if self.unless.as_deref().is_some_and(file_exists) {
            return false;
        }
        match &self.versions {
            Some(versions) => versions.iter().copied().any(is_this_version),
            None => true,
        }
    }

    fn into_failure(self, task: &Task) -> Failure {
        Failure {
            reason: with_secret(&self.reason).repeat(self.repeat.unwrap_or(1)),
            category: self.category,
            code: self.code,
            retry_after: self.retry_after_ms.map(Duration::from_millis),
            details: vec![("attempt".to_owned(), task.attempt.to_string())],
        }
    }
}

/// Takes the failure's code as a command, so that a script can make the classifier misbehave.
fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
    match failure.code.as_deref()? {
        "break the classifier" => {
            crash(Crash::Panic);
            None
        }
        // A classifier may not read files. The verdict's code shows the test how the host refused.
        "read a file" => Some(Verdict {
            code: Some(files::read("files", "a").err()?.message),
            ..Verdict::new("validation")
        }),
        _ => None,
    }
}

fn to_object(fields: &[(String, String)]) -> Value {
    fields.iter().cloned().collect()
}

fn is_this_version(version: u32) -> bool {
    black_box(&VERSION).ends_with(format!("{version:04}").as_bytes())
}

fn file_exists(name: &str) -> bool {
    files::open("files", name).is_ok()
}

/// Replaces `{secret}` with the value of the setting or secret that is named `secret`.
fn with_secret(text: &str) -> String {
    text.replace("{secret}", &context::setting("secret").unwrap_or_default())
}

#[inline(never)]
fn crash(how: Crash) {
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
}

/// Recurses with a large array in each frame. Arrays live on the stack in linear memory.
fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 512]);
    if depth == 0 {
        0
    } else {
        recurse(depth - 1) ^ black_box(frame)[1]
    }
}

/// Recurses without using linear memory. The two calls stop the compiler from making it a loop.
#[inline(never)]
fn recurse_lightly(depth: u64) -> u64 {
    if depth < 2 {
        depth
    } else {
        recurse_lightly(depth - 1).rotate_left(1) ^ recurse_lightly(depth - 2)
    }
}
