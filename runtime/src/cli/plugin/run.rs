//! `wharfage plugin run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Common, find_config, output, show};
use crate::{
    authoring::{
        harness,
        harness::{Harness, TestCase},
    },
    cli::{input, name_and_value},
    model::Failure,
};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON body, an archive file, or what `dlq show --json` prints; standard input if left out.
    /// A .wasm file as well runs in place of the route's plugin, and needs no configuration
    #[arg(num_args = 0..=2, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take the input as the body, byte for byte
    #[arg(long)]
    raw: bool,
    /// By default, the first that has a route for the message
    #[arg(long)]
    queue: Option<String>,
    /// Which run of the message this is
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    attempt: u32,
    /// Add a header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,
    /// Override a setting; may be repeated
    #[arg(long = "setting", value_name = "NAME=VALUE", value_parser = name_and_value)]
    settings: Vec<(String, String)>,
    /// Start with this key set; may be repeated
    #[arg(long = "key", value_name = "NAME=VALUE", value_parser = name_and_value)]
    keys: Vec<(String, String)>,
    /// Classify a failure with this reason, instead of running the handler
    #[arg(long, value_name = "REASON")]
    fail: Option<String>,
    /// Let no HTTP request leave: each fails as unavailable
    #[arg(long)]
    offline: bool,
    /// Use the configured databases as they are, and roll back. By default each is an empty SQLite file
    #[arg(long)]
    live_databases: bool,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let is_plugin = |file: &PathBuf| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("wasm"))
    };
    let (mut plugins, mut inputs): (Vec<_>, Vec<_>) = args.files.into_iter().partition(is_plugin);
    ensure!(
        plugins.len() <= 1 && inputs.len() <= 1,
        "give one message, and at most one .wasm file"
    );
    let mut harness = match (find_config(common, Path::new("")), plugins.pop()) {
        (Some(config), plugin) => {
            super::load_harness(&config, Default::default(), plugin.as_deref())?
        }
        (None, Some(plugin)) => Harness::for_file(&plugin)?,
        (None, None) => {
            bail!("there is no wharfage.toml here or above; give --config, or a .wasm file")
        }
    };
    harness.live_databases = args.live_databases;

    let (source, bytes) = input::read(inputs.pop())?;
    let (mut message, came_from) = match args.raw {
        true => (harness::input::plain(bytes.into(), false), None),
        false => harness::input::message(&bytes).context(source)?,
    };
    message.headers.extend(
        args.headers
            .into_iter()
            .map(|(name, value)| (name, value.into())),
    );
    let test_case = TestCase {
        queue: args
            .queue
            .or(came_from.filter(|queue| harness.config.queue(queue).is_some())),
        message,
        attempt: Some(args.attempt),
        settings: args.settings.into_iter().collect(),
        keys: args.keys.into_iter().collect(),
        failure: args.fail.clone().map(|reason| Failure {
            reason,
            ..Failure::default()
        }),
        replies: args.offline.then(Vec::new),
        ..TestCase::default()
    };
    let report = harness.run(test_case).await?;
    if common.json {
        output::json(&report.to_json())
    } else {
        show::report(&report.to_json())
    }?;
    for fault in &report.faults {
        eprintln!(
            "warning: {}",
            crate::model::text::printable(&report.redact(fault))
        );
    }
    ensure!(args.fail.is_some() || !report.failed(), "the task failed");
    Ok(())
}
