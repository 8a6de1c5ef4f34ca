//! The log, the metrics and the traces.
//!
//! This file sets up the log, which goes to standard error.

pub mod events;
pub mod metrics;
pub mod recent;
pub mod trace;

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// The format of the log: plain text, or one JSON object on each line.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Starts the log. `filter` is a level, or a list of tracing's directives.
///
/// Some libraries report every closed channel or compiled function. They stay quiet unless `filter`
/// names them.
pub fn start(format: Format, filter: &str) -> Result<(), String> {
    let filter = EnvFilter::builder()
        .parse(format!(
            "lapin=off,rdkafka=off,tiberius=off,cranelift=warn,wasmtime=warn,{filter}"
        ))
        .map_err(|error| format!("the log filter is wrong: {error}"))?;
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let use_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let started = match format {
        Format::Text => builder.with_target(false).with_ansi(use_colour).try_init(),
        Format::Json => builder.json().flatten_event(true).try_init(),
    };
    started.map_err(|error| error.to_string())
}
