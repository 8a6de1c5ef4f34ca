//! The command line. This file parses it, and passes each command to the module that runs it.
//!
//! The doc comments on clap's types are the text of `--help`.

mod alerts;
mod archive;
mod audit;
mod check;
mod client;
mod dlq;
mod health;
mod holds;
mod input;
mod keys;
mod letter;
mod logs;
mod mermaid;
mod output;
mod partner;
mod plugin;
mod probe;
mod publish;
mod redrive;
mod run;
mod selection;
mod sources;
mod tasks;
mod tokens;
mod topology;
mod trackers;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::{Config, Draft, Location, Report},
    model::text,
    storage::store::{Change, Store},
};

/// Runs RabbitMQ messages through sandboxed WebAssembly plugins, with retries and dead letters.
#[derive(Parser)]
#[command(name = "wharfage", version)]
struct Cli {
    #[command(flatten)]
    global: GlobalArgs,
    #[command(subcommand)]
    command: Command,
}

/// The options that every command takes.
#[derive(clap::Args)]
struct GlobalArgs {
    /// The configuration file [default: wharfage.toml]
    #[arg(
        long,
        short,
        global = true,
        env = "WHARFAGE_CONFIG",
        value_name = "FILE"
    )]
    config: Option<PathBuf>,
    /// Take variables from this file, in place of the .env beside the configuration. A later file
    /// overrides an earlier one
    #[arg(long, global = true, env = "WHARFAGE_ENV_FILE", value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Write JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the host. It reloads on a change and on SIGHUP. On SIGTERM it lets running tasks
    /// finish, and then exits
    Run(run::Args),
    /// Report every error in the configuration and its plugins. Needs no broker
    Check,
    /// Write a configuration and a starter plugin
    Init(plugin::InitArgs),
    /// Write, build and test plugins without a broker, and release them to a running host
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Take on a partner
    #[command(subcommand)]
    Partner(partner::Command),
    /// Show, declare, rebuild or test the queues, exchanges and bindings
    #[command(subcommand)]
    Topology(topology::Command),
    /// Publish JSON or JSON Lines to a queue, and wait for the broker's confirms
    Publish(publish::Args),
    /// Find tasks, see what happened to one, and run waiting tasks now, through a running host
    Tasks {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: tasks::Command,
    },
    /// Inspect and clear dead letters, through a running host
    Dlq {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: dlq::Command,
    },
    /// Send dead letters back at a safe pace, through a running host
    Redrive {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: redrive::Command,
    },
    #[command(flatten)]
    Holds(holds::Command),
    /// Show and release the blocked keys of an ordered queue, through a running host
    Keys {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: keys::Command,
    },
    /// Show each Kafka source's lag and each schedule's next time, through a running host
    Sources(client::Remote),
    /// Show what plugins have recently logged on a running host
    Logs {
        #[command(flatten)]
        args: logs::Args,
        #[command(flatten)]
        remote: client::Remote,
    },
    /// Show each component of a running host, and fail if one is unhealthy
    Health(client::Remote),
    /// Look up, move and reset the rows that suppress duplicates, through a running host
    Trackers {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: trackers::Command,
    },
    /// Create, list and revoke API tokens, through a running host
    Token {
        #[command(flatten)]
        remote: client::Remote,
        #[command(subcommand)]
        command: tokens::Command,
    },
    /// List who changed what, through a running host
    Audit {
        #[command(flatten)]
        remote: client::Remote,
        #[command(flatten)]
        args: audit::Args,
    },
    /// List, restore and prune archive files
    #[command(subcommand)]
    Archive(archive::Command),
    /// Test the delivery of alerts by mail
    #[command(subcommand)]
    Alerts(alerts::Command),
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Compile an uploaded plugin. The host runs this command in a child process
    #[command(hide = true)]
    Compile { cache: PathBuf },
}

impl GlobalArgs {
    const CONFIG: &str = "wharfage.toml";

    /// Returns the path of the configuration file.
    fn file(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(Self::CONFIG))
    }

    fn location(&self) -> Location {
        Location {
            file: self.file().to_owned(),
            env_files: self.env_file.clone(),
        }
    }

    /// Loads the configuration without its plugins. It warns only of included files that it leaves
    /// out.
    fn load(&self) -> Result<Arc<Config>> {
        let config = Draft::load(&self.location())?.accept()?;
        warn_of_unusable_files(&config);
        Ok(config)
    }
}

fn warn_of_unusable_files(config: &Config) {
    let mut errors = config
        .files
        .included
        .iter()
        .filter_map(|file| file.report.errors());
    if let Some(first) = errors.next() {
        eprintln!("warning: an included file is left out: {first}");
    }
    let others = errors.count() as u64;
    if others > 0 {
        eprintln!(
            "warning: {} left out too; see `wharfage check`",
            text::count(others, "other file is", "other files are")
        );
    }
}

/// Runs the command that the process was started with, and prints its error if it fails.
pub fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse()) else {
        return ExitCode::SUCCESS;
    };
    print_error(&error);
    ExitCode::FAILURE
}

fn print_error(error: &anyhow::Error) {
    match error.downcast_ref::<Report>() {
        Some(report) => eprintln!("{report}"),
        None => eprintln!("error: {}", text::printable(&text::causes(&**error))),
    }
}

fn execute(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(dispatch(&cli.global, cli.command));
    // A normal shutdown waits for blocking tasks, so it would hang on a compile, or on a read from
    // a dead disk.
    runtime.shutdown_background();
    result
}

async fn dispatch(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(global, args).await,
        Command::Check => check::check(global),
        Command::Init(args) => plugin::init(global, args),
        Command::Plugin(command) => plugin::execute(global, command).await,
        Command::Partner(command) => partner::execute(global, command),
        Command::Token { remote, command } => {
            tokens::execute(&remote.connect(global)?, command).await
        }
        Command::Topology(command) => topology::execute(global, command).await,
        Command::Publish(args) => publish::publish(global, args).await,
        Command::Tasks { remote, command } => {
            tasks::execute(&remote.connect(global)?, command).await
        }
        Command::Dlq { remote, command } => dlq::execute(&remote.connect(global)?, command).await,
        Command::Redrive { remote, command } => {
            redrive::execute(&remote.connect(global)?, command).await
        }
        Command::Holds(command) => holds::execute(global, command).await,
        Command::Keys { remote, command } => keys::execute(&remote.connect(global)?, command).await,
        Command::Sources(remote) => sources::sources(&remote.connect(global)?).await,
        Command::Logs { remote, args } => logs::logs(&remote.connect(global)?, args).await,
        Command::Health(remote) => health::health(&remote.connect(global)?).await,
        Command::Trackers { remote, command } => {
            trackers::execute(&remote.connect(global)?, command).await
        }
        Command::Audit { remote, args } => audit::audit(&remote.connect(global)?, args).await,
        Command::Archive(command) => archive::execute(global, command).await,
        Command::Alerts(command) => alerts::execute(global, command).await,
        Command::Schema => output::line(crate::config::json_schema().trim_end()),
        Command::Completions { shell } => print_completions(shell),
        Command::Compile { cache } => crate::releases::compile_stdin(&cache),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wharfage", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}

/// Adds a change that a command made without the API to the audit log.
///
/// Anyone who can read the configuration can make such a change. There is no token to name, so the
/// entry names the operating system's user.
async fn audit_locally(
    config: &Config,
    action: &str,
    queue: Option<&String>,
    count: u64,
    detail: String,
) {
    let user = std::env::var("USER").unwrap_or_else(|_| "unknown user".to_owned());
    let change = Change {
        actor: format!("command line ({user})"),
        action: action.to_owned(),
        queue: queue.cloned(),
        count,
        detail,
        ..Change::default()
    };
    let is_stored = match Store::new(&config.store) {
        Ok(store) => store.audit(change).await,
        Err(_) => false,
    };
    if !is_stored {
        eprintln!("warning: the store is unavailable, so this is not in the audit log");
    }
}

/// Parses an argument of the form `NAME=VALUE`.
fn parse_name_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_arguments_clash() {
        Cli::command().debug_assert();
    }
}
