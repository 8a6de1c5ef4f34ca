//! `wharfage plugin run`, which runs one message through the test harness and prints the report.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{GlobalArgs, find_config, is_wasm, load_harness, output, show};
use crate::{
    authoring::harness::{
        Harness, TestCase,
        input::{MessageFile, set_property},
    },
    cli::{input, parse_name_value},
    model::{Failure, text},
};

/// The arguments of `wharfage plugin run`.
#[derive(clap::Args)]
pub struct Args {
    /// A JSON body, an archive file, or what `dlq show --json` prints; standard input if left out.
    /// Add a .wasm file to run it in place of the route's plugin, even with no configuration
    #[arg(num_args = 0..=2, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take the input as the body, byte for byte
    #[arg(long)]
    raw: bool,
    /// The queue. The default is the first that has a route for the message
    #[arg(long)]
    queue: Option<String>,
    /// Which run of the message this is
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    attempt: u32,
    /// Add a header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = parse_name_value)]
    headers: Vec<(String, String)>,
    /// Set an AMQP property, such as reply-to; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    properties: Vec<(String, String)>,
    /// Override a setting; may be repeated
    #[arg(long = "setting", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    settings: Vec<(String, String)>,
    /// Start with this key set; may be repeated
    #[arg(long = "key", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    keys: Vec<(String, String)>,
    /// Classify a failure with this reason, instead of running the handler
    #[arg(long, value_name = "REASON")]
    fail: Option<String>,
    /// Send no HTTP requests, and fail each one as unavailable
    #[arg(long)]
    offline: bool,
    /// Use the configured databases as they are, and roll back. By default each is an empty
    /// SQLite file
    #[arg(long)]
    live_databases: bool,
}

/// Runs `wharfage plugin run`. It fails if the task fails, unless --fail asked for the failure.
pub async fn run(global: &GlobalArgs, args: Args) -> Result<()> {
    let (mut wasm_files, mut message_files): (Vec<_>, Vec<_>) =
        args.files.into_iter().partition(|file| is_wasm(file));
    ensure!(
        wasm_files.len() <= 1 && message_files.len() <= 1,
        "give one message, and at most one .wasm file"
    );
    let mut harness = choose_harness(global, wasm_files.pop().as_deref())?;
    harness.live_databases = args.live_databases;

    let (source, bytes) = input::read(message_files.pop())?;
    let MessageFile { mut message, queue } = if args.raw {
        MessageFile::raw(bytes.into())
    } else {
        MessageFile::parse(&bytes).context(source)?
    };
    for (name, value) in args.headers {
        message.headers.insert(name, value.into());
    }
    for (name, value) in args.properties {
        set_property(&mut message, &name, value)?;
    }
    let original_queue = queue.filter(|name| harness.config.queue(name).is_some());
    let is_failure_given = args.fail.is_some();
    let test_case = TestCase {
        queue: args.queue.or(original_queue),
        message,
        attempt: Some(args.attempt),
        settings: args.settings.into_iter().collect(),
        keys: args.keys.into_iter().collect(),
        failure: args.fail.map(|reason| Failure {
            reason,
            ..Failure::default()
        }),
        // With an empty list of replies, no request is sent and none is answered.
        replies: args.offline.then(Vec::new),
        ..TestCase::default()
    };

    let report = harness.run(test_case).await?;
    if global.json {
        output::json(&report.to_json())?;
    } else {
        show::report(&report.to_json())?;
    }
    for fault in &report.faults {
        eprintln!("warning: {}", text::printable(&report.redact(fault)));
    }
    ensure!(is_failure_given || !report.failed(), "the task failed");
    Ok(())
}

/// Uses the nearest configuration. If there is none, `wasm_file` runs by itself.
fn choose_harness(global: &GlobalArgs, wasm_file: Option<&Path>) -> Result<Harness> {
    if let Some(config_file) = find_config(global, Path::new("")) {
        return load_harness(global, &config_file, BTreeMap::new(), wasm_file);
    }
    let Some(wasm_file) = wasm_file else {
        bail!("there is no wharfage.toml here or above; give --config, or a .wasm file");
    };
    Harness::for_file(wasm_file)
}
