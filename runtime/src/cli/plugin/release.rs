//! `wharfage plugin push`, `trial`, `promote`, `rollback` and `versions`, through the API.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cli::{
        Common,
        client::{Answer, Remote, cell, items, message},
        output,
        selection::{Selection, percent},
    },
    model::text,
    releases::brief,
};

#[derive(clap::Args)]
pub struct On {
    /// Its name in the host's configuration
    plugin: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upload a version to a running host. It serves once it is promoted
    Push {
        #[command(flatten)]
        on: On,
        /// A .wasm file, or a plugin's folder
        #[arg(default_value = ".")]
        file: PathBuf,
    },
    /// Run a version on dead letters, with every effect rolled back, and say how many would succeed
    Trial {
        #[command(flatten)]
        on: On,
        /// The start of its digest, or `file`. By default, the latest upload
        version: Option<String>,
        #[arg(long)]
        queue: Option<String>,
        /// Only so many of the oldest [default: 500]
        #[arg(long, value_name = "N")]
        max: Option<u32>,
        #[command(flatten)]
        selection: Box<Selection>,
        /// Only this letter. May be repeated
        #[arg(long)]
        id: Option<Vec<String>>,
    },
    /// Make a version serve on every replica
    Promote {
        #[command(flatten)]
        on: On,
        /// The start of its digest, or `file`. By default, the latest upload
        version: Option<String>,
        /// Give it only this share, and roll it back if it fails more than the active version
        #[arg(long, value_name = "PERCENT", value_parser = percent)]
        canary: Option<u32>,
    },
    /// End the canary, or else go back to the version that served before
    Rollback {
        #[command(flatten)]
        on: On,
        /// The version to end: the start of its digest, or `file`. Nothing changes if a rollback would end another
        version: Option<String>,
    },
    /// List a plugin's versions, or those of every plugin, and say which serve
    Versions {
        plugin: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
}

pub async fn execute(common: &Common, command: Command) -> Result<()> {
    match command {
        Command::Push { on, file } => {
            ensure!(
                !on.plugin.ends_with(".wasm"),
                "name the plugin first: wharfage plugin push NAME {}",
                on.plugin
            );
            let (client, file) = (on.remote.connect(common)?, super::built_file(&file)?);
            let bytes =
                std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            client.print(
                &client
                    .upload(&["plugins", &on.plugin, "versions"], bytes)
                    .await?,
                message,
            )
        }
        Command::Trial {
            on,
            version,
            queue,
            max,
            selection,
            id,
        } => {
            let (client, body) = (
                on.remote.connect(common)?,
                json!({"version": version, "queue": queue, "filter": selection, "ids": id, "maxMessages": max}),
            );
            client.print(
                &client
                    .change(Method::POST, &["plugins", &on.plugin, "trial"], &body)
                    .await?,
                trial,
            )
        }
        Command::Promote {
            on,
            version,
            canary,
        } => {
            let body = json!({"version": version, "canaryPercent": canary});
            on.remote
                .connect(common)?
                .tell(&["plugins", &on.plugin, "promote"], &body)
                .await
        }
        Command::Rollback { on, version } => {
            on.remote
                .connect(common)?
                .tell(
                    &["plugins", &on.plugin, "rollback"],
                    &json!({"version": version}),
                )
                .await
        }
        Command::Versions { plugin, remote } => {
            let client = remote.connect(common)?;
            let answer: Answer = client
                .get(
                    &["plugins"]
                        .into_iter()
                        .chain(plugin.as_deref())
                        .collect::<Vec<_>>(),
                    &[],
                )
                .await?;
            client.print(&answer, |reply| {
                versions(&if plugin.is_some() {
                    vec![reply]
                } else {
                    items(&reply["plugins"]).collect()
                })
            })
        }
    }
}

fn trial(reply: &Value) -> Result<()> {
    let row = |group: &Value| {
        let [count, code, example, pattern] =
            ["count", "code", "exampleId", "pattern"].map(|name| cell(&group[name]));
        [
            count,
            group["category"]
                .as_str()
                .unwrap_or("(inconclusive)")
                .to_owned(),
            code,
            example,
            output::first_line(&pattern),
        ]
    };
    message(reply)?;
    match items(&reply["groups"]).map(row).collect::<Vec<_>>() {
        none if none.is_empty() => Ok(()),
        rows => output::table(["COUNT", "CATEGORY", "CODE", "EXAMPLE", "REASON"], rows),
    }
}

fn versions(plugins: &[&Value]) -> Result<()> {
    let row = |plugin: &Value, version: &Value| {
        let [name, role, by, at] =
            ["version", "role", "uploadedBy", "uploadedAt"].map(|name| cell(&version[name]));
        let size = version["size"]
            .as_u64()
            .map(|size| text::size(size as usize))
            .unwrap_or_default();
        [
            cell(&plugin["name"]),
            brief(&name).to_owned(),
            role,
            size,
            by,
            output::brief_time(&at),
        ]
    };
    let rows = plugins
        .iter()
        .flat_map(|plugin| items(&plugin["versions"]).map(move |version| row(plugin, version)));
    output::page(
        ["PLUGIN", "VERSION", "ROLE", "SIZE", "BY", "UPLOADED (UTC)"],
        rows.collect(),
        output::Extent::Whole,
        "plugins",
    )?;
    for plugin in plugins.iter().filter(|plugin| plugin["message"] != "") {
        let canary = &plugin["canary"];
        let score = |runs: &Value| format!("{} of {}", runs["failures"], runs["runs"]);
        let scores = format!(
            "; it has failed {} runs, and the active version {}",
            score(canary),
            score(&canary["active"])
        );
        let scores = if canary.is_null() { "" } else { &scores };
        output::line(text::printable(&format!(
            "{}: {}{scores}",
            cell(&plugin["name"]),
            cell(&plugin["message"])
        )))?;
    }
    Ok(())
}
