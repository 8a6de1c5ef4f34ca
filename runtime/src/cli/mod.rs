//! The command line.

mod check;
mod output;
mod publish;
mod run;
mod topology;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::{Config, Draft, Report},
    message::text,
};

/// Runs RabbitMQ messages through sandboxed WebAssembly plugins, with retries and dead letters.
#[derive(Parser)]
#[command(name = "wharfage", version)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Common {
    /// The configuration file
    #[arg(long, short, global = true, env = "WHARFAGE_CONFIG", default_value = "wharfage.toml", value_name = "FILE")]
    config: PathBuf,
    /// Write JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the host. SIGTERM lets running tasks finish, then exits
    Run(run::Args),
    /// Report every error in the configuration and its plugins. Needs no broker
    Check,
    /// Show or declare the queues, exchanges and bindings
    #[command(subcommand)]
    Topology(topology::Command),
    /// Publish JSON or JSON Lines to a queue, and wait for the broker's confirms
    Publish(publish::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Common {
    /// The configuration, for commands that do not need its plugins.
    fn load(&self) -> Result<Config> {
        Ok(Draft::load(&self.config)?.accept()?.0)
    }
}

pub fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse()) else { return ExitCode::SUCCESS };
    match error.downcast_ref::<Report>() {
        Some(report) => eprintln!("{report}"),
        None => eprintln!("error: {}", text::printable(&text::causes(&*error))),
    }
    ExitCode::FAILURE
}

fn execute(Cli { common, command }: Cli) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(&common, args).await,
            Command::Check => check::check(&common),
            Command::Topology(command) => topology::execute(&common, command).await,
            Command::Publish(args) => publish::publish(&common, args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "wharfage", &mut script);
                output::line(String::from_utf8_lossy(&script).trim_end())
            }
        }
    });
    // Waiting would hang on a compile, or on a read from a dead disk.
    runtime.shutdown_background();
    outcome
}
