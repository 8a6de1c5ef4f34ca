//! `wharfage init`, `plugin new` and `plugin upgrade`, which write files from the templates and say
//! what to do next.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::{GlobalArgs, InitArgs, find_config, output, projects_in};
use crate::{
    authoring::project::{self, Language, Project, Upgrade},
    model::text,
    plugins::sandbox::Export,
};

/// Runs `wharfage init`.
pub fn init(global: &GlobalArgs, args: InitArgs) -> Result<()> {
    project::init(&args.folder, args.lang)?;
    let written = format!("wharfage.toml, and plugins/starter in {}", args.lang);
    let steps = [
        "plugin build",
        "plugin test",
        "run",
        "publish tasks plugins/starter/message.json",
    ];
    print_next_steps(global, &args.folder, &written, &steps)
}

/// Runs `wharfage plugin new`.
pub fn new_plugin(
    global: &GlobalArgs,
    folder: &Path,
    name: Option<String>,
    language: Language,
    export: Export,
) -> Result<()> {
    let created = Project::create(folder, name, language, export)?;
    let written = format!("the {export} {} in {language}", created.name);
    let run_step = if export == Export::Classifier {
        "plugin run message.json --fail quota"
    } else {
        "plugin run message.json"
    };
    let steps = ["plugin build", "plugin test", run_step];
    print_next_steps(global, folder, &written, &steps)?;

    // A configuration in a folder above does not know of the new plugin yet.
    if !global.json
        && let Some(outer_config) = find_config(global, &folder.join(".."))
        && let Ok(outer_config) = outer_config.canonicalize()
    {
        let advice = format!(
            "Its tests use its own wharfage.toml. \
             To serve it, copy its plugin and route into {}, and mend the path.",
            outer_config.display()
        );
        output::line(text::printable(&advice))?;
    }
    Ok(())
}

/// Runs `wharfage plugin upgrade`.
pub fn upgrade(global: &GlobalArgs, folder: &Path) -> Result<()> {
    let mut upgrades = serde_json::Map::new();
    for project in projects_in(folder)? {
        let name = &project.name;
        let upgrade = project
            .upgrade()
            .with_context(|| format!("{name} was not upgraded"))?;
        if !global.json {
            print_upgrade(name, &upgrade)?;
        }
        upgrades.insert(name.clone(), json!(upgrade));
    }
    if global.json {
        output::json(&json!({"plugins": upgrades}))?;
    }
    Ok(())
}

fn print_upgrade(name: &str, upgrade: &Upgrade) -> Result<()> {
    if upgrade.changed {
        output::line(format!(
            "upgraded the SDK of {name}; run `wharfage plugin build`"
        ))?;
    } else {
        output::line(format!("the SDK of {name} is up to date"))?;
    }
    if let Some(backup) = &upgrade.backup {
        let folder = text::printable(&backup.to_string_lossy());
        output::line(format!(
            "The old copy is in {folder}. Delete it unless you had changed it."
        ))?;
    }
    upgrade.advice.iter().try_for_each(output::line)
}

/// Says what was written in `folder`, and lists the `wharfage` commands to run there next.
fn print_next_steps(
    global: &GlobalArgs,
    folder: &Path,
    written: &str,
    steps: &[&str],
) -> Result<()> {
    let folder = folder.to_string_lossy();
    if global.json {
        return output::json(&json!({"folder": folder}));
    }
    let mut commands = Vec::new();
    if folder != "." {
        commands.push(format!("cd {}", quote_for_shell(&folder)));
    }
    for step in steps {
        commands.push(format!("wharfage {step}"));
    }
    output::line(format!("wrote {written}"))?;
    output::block("Next:", &commands.join("\n"))
}

/// Puts a word in single quotes, unless a shell would read it correctly without them.
pub fn quote_for_shell(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', "'\\''"))
    }
}
