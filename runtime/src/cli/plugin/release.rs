//! `wharfage plugin push`, `trial`, `promote`, `rollback` and `versions` release a plugin to a
//! running host.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::canary;
use crate::{
    admin::types::{
        PluginReply, PluginsReply, PromoteRequest, PushQuery, PushReply, RollbackRequest,
        TrialRequest, VersionReply,
    },
    cli::{
        GlobalArgs,
        client::{Client, Remote, Reply, optional_cell, print_message},
        output,
        selection::{SelectionArgs, parse_percent},
    },
    model::text,
    releases::{AnswerSource, Trial, short_version},
};

/// The arguments that name a plugin, and the host that runs it.
#[derive(clap::Args)]
pub struct Target {
    /// Its name in the host's configuration
    pub plugin: String,
    #[command(flatten)]
    pub remote: Remote,
}

/// The subcommands of `wharfage plugin` that call a running host.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Upload a version to a running host. It serves once it is promoted
    Push {
        #[command(flatten)]
        target: Target,
        /// A .wasm file, or a plugin's folder
        #[arg(default_value = ".")]
        file: PathBuf,
        /// Text for the version's name, such as a release number
        #[arg(long)]
        label: Option<String>,
    },
    /// Run a version on dead letters, with every effect rolled back, and say how many would succeed
    Trial(TrialArgs),
    /// Make a version serve on every replica
    Promote {
        #[command(flatten)]
        target: Target,
        /// A name such as v3, the start of a digest, or `file`. By default, the latest upload
        version: Option<String>,
        /// Give it only this share, and roll it back if it fails more than the active version
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
        canary: Option<u32>,
        #[command(flatten)]
        wait: canary::WaitArgs,
    },
    /// End the canary, or else go back to the version that served before
    Rollback {
        #[command(flatten)]
        target: Target,
        /// The version to end: a name such as v3, the start of a digest, or `file`. Nothing changes
        /// if a rollback would end another
        version: Option<String>,
    },
    /// List a plugin's versions, or those of every plugin, and say which serve
    Versions {
        plugin: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
}

/// The arguments of `wharfage plugin trial`.
#[derive(clap::Args)]
pub struct TrialArgs {
    #[command(flatten)]
    target: Target,
    /// A name such as v3, the start of a digest, or `file`. By default, the latest upload
    version: Option<String>,
    #[arg(long)]
    queue: Option<String>,
    /// Only so many of the oldest [default: 500]
    #[arg(long, value_name = "N")]
    max: Option<u32>,
    /// Ignore the letters' recordings, and read everything afresh
    #[arg(long)]
    live: bool,
    /// Fail unless every chosen letter was tried and would succeed
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    selection: Box<SelectionArgs>,
    /// Only this letter. May be repeated
    #[arg(long)]
    id: Option<Vec<String>>,
}

pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::Push {
            target,
            file,
            label,
        } => push(global, target, &file, label).await,
        Command::Trial(args) => trial(global, args).await,
        Command::Promote {
            target,
            version,
            canary,
            wait,
        } => {
            let request = PromoteRequest {
                version,
                canary_percent: canary,
                revision: None,
            };
            if wait.wait {
                let client = target.remote.connect(global)?;
                return canary::promote_and_wait(&client, &target.plugin, &request, &wait).await;
            }
            change_release(global, target, "promote", &request).await
        }
        Command::Rollback { target, version } => {
            change_release(
                global,
                target,
                "rollback",
                &RollbackRequest {
                    version,
                    revision: None,
                },
            )
            .await
        }
        Command::Versions { plugin, remote } => {
            versions(&remote.connect(global)?, plugin.as_deref()).await
        }
    }
}

async fn push(
    global: &GlobalArgs,
    target: Target,
    file_or_folder: &Path,
    label: Option<String>,
) -> Result<()> {
    ensure!(
        !target.plugin.ends_with(".wasm"),
        "name the plugin first: wharfage plugin push NAME {}",
        target.plugin
    );
    let client = target.remote.connect(global)?;
    let file = super::built_file(file_or_folder)?;
    super::warn_of_stale_builds(std::iter::once(&*file));
    let wasm = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let path = ["plugins", &target.plugin, "versions"];
    let reply: Reply<PushReply> = client.upload(&path, &PushQuery { label }, wasm).await?;
    client.print(&reply, |pushed| print_message(&pushed.message))
}

async fn trial(global: &GlobalArgs, args: TrialArgs) -> Result<()> {
    let client = args.target.remote.connect(global)?;
    let named: BTreeSet<_> = args.id.iter().flatten().cloned().collect();
    let request = TrialRequest {
        version: args.version,
        queue: args.queue,
        filter: args.selection.into_selection()?,
        ids: args.id,
        max_messages: args.max,
        live: args.live,
    };
    let path = ["plugins", &args.target.plugin, "trial"];
    let reply: Reply<Trial> = client.post(&path, &request).await?;
    client.print(&reply, print_trial)?;
    if args.strict {
        let trial = reply.body;
        ensure!(trial.tried > 0, "no letter was tried");
        ensure!(
            trial.would_succeed == trial.tried,
            "not every letter would succeed"
        );
        ensure!(!trial.incomplete, "not every letter was tried; see --max");
        ensure!(
            trial.tried as usize >= named.len(),
            "not every letter was tried; an id names no letter of this plugin"
        );
    }
    Ok(())
}

fn print_trial(trial: &Trial) -> Result<()> {
    print_message(&trial.message)?;
    let mut rows = Vec::new();
    for group in &trial.successes {
        rows.push([
            group.count.to_string(),
            "(succeeds)".to_owned(),
            String::new(),
            group.source.to_string(),
            group.example_id.clone(),
            String::new(),
        ]);
    }
    for group in &trial.groups {
        let category = group.category.as_deref().unwrap_or("(inconclusive)");
        rows.push([
            group.count.to_string(),
            category.to_owned(),
            optional_cell(group.code.as_ref()),
            group.source.to_string(),
            group.example_id.clone(),
            output::first_line(&group.pattern),
        ]);
    }
    if rows.is_empty() {
        return Ok(());
    }
    output::table(
        ["COUNT", "CATEGORY", "CODE", "ANSWERS", "EXAMPLE", "REASON"],
        rows,
    )?;
    if trial
        .groups
        .iter()
        .any(|group| group.source != AnswerSource::Live)
    {
        output::line("A recording has the answers of the time of the failure. --live asks again.")?;
    }
    Ok(())
}

/// Calls the route `promote` or `rollback`, and prints what changed.
async fn change_release(
    global: &GlobalArgs,
    target: Target,
    action: &str,
    request: &impl serde::Serialize,
) -> Result<()> {
    let client = target.remote.connect(global)?;
    let path = ["plugins", &target.plugin, action];
    let reply: Reply<PluginReply> = client.post(&path, request).await?;
    client.print(&reply, |plugin| print_message(&plugin.message))
}

async fn versions(client: &Client, plugin: Option<&str>) -> Result<()> {
    if let Some(name) = plugin {
        let reply: Reply<PluginReply> = client.get(&["plugins", name]).await?;
        return client.print(&reply, |plugin| {
            print_versions(std::slice::from_ref(plugin))
        });
    }
    let reply: Reply<PluginsReply> = client.get(&["plugins"]).await?;
    client.print(&reply, |all| print_versions(&all.plugins))
}

/// Prints a table of the plugins' versions, and then each plugin's last change.
fn print_versions(plugins: &[PluginReply]) -> Result<()> {
    let mut rows = Vec::new();
    for plugin in plugins {
        for version in &plugin.versions {
            rows.push(version_row(&plugin.name, version));
        }
    }
    output::page(
        [
            "PLUGIN",
            "VERSION",
            "ROLE",
            "SIZE",
            "BY",
            "UPLOADED (UTC)",
            "NAME",
            "FAILED LATELY",
        ],
        rows,
        output::Extent::Whole,
        "plugins",
    )?;
    for plugin in plugins {
        if !plugin.message.is_empty() {
            print_message(&describe_last_change(plugin))?;
        }
    }
    Ok(())
}

fn version_row(plugin: &str, version: &VersionReply) -> [String; 8] {
    [
        plugin.to_owned(),
        short_version(&version.version).to_owned(),
        optional_cell(version.role.as_ref()),
        optional_cell(version.size.map(|size| text::size(size as usize))),
        optional_cell(version.uploaded_by.as_ref()),
        output::brief_time(version.uploaded_at.as_deref().unwrap_or_default()),
        version.name.clone(),
        match version.recent.runs {
            0 => String::new(),
            runs => format!("{} of {runs}", version.recent.failures),
        },
    ]
}

fn describe_last_change(plugin: &PluginReply) -> String {
    let change = format!("{}: {}", plugin.name, plugin.message);
    let Some(canary) = &plugin.canary else {
        return change;
    };
    format!(
        "{change}; it has failed {} of {} runs, and the active version {} of {}",
        canary.own.failures, canary.own.runs, canary.active.failures, canary.active.runs
    )
}
