//! The log, the metrics and traces. The log goes to standard error, as text or as one JSON object to a line.

pub mod events;
pub mod metrics;
pub mod recent;
pub mod trace;

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `filter` is a level, or tracing's list of directives. The libraries that report every closed
/// channel and compiled function stay quiet unless it names them.
pub fn start(format: Format, filter: &str) -> Result<(), String> {
    let filter = EnvFilter::builder()
        .parse(format!("lapin=off,cranelift=warn,wasmtime=warn,{filter}"))
        .map_err(|error| format!("the log filter is wrong: {error}"))?;
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let in_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let started = match format {
        Format::Text => log.with_target(false).with_ansi(in_colour).try_init(),
        Format::Json => log.json().flatten_event(true).try_init(),
    };
    started.map_err(|error| error.to_string())
}
