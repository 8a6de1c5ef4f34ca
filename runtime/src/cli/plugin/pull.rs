//! `wharfage plugin pull`, which writes a running host's view of a plugin as a local configuration.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{GlobalArgs, output, quote_for_shell, release::Target};
use crate::{
    admin::types::PluginConfigurationReply, authoring::project::Project, cli::client::Reply,
    model::text,
};

/// A file that starts like this was pulled before, so it may be replaced.
const HEADING: &str = "# `wharfage plugin pull` wrote this file, and replaces it at the next pull.";

/// The arguments of `wharfage plugin pull`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The file to write. Values of settings and secrets, folders and migrations are taken from a
    /// wharfage.toml beside it
    #[arg(
        long,
        short,
        value_name = "FILE",
        default_value = "wharfage.pulled.toml"
    )]
    output: PathBuf,
}

/// Runs `wharfage plugin pull`.
pub async fn pull(global: &GlobalArgs, args: Args) -> Result<()> {
    let file = &args.output;
    let name = &args.target.plugin;
    ensure!(
        !file.exists() || read_text(file)?.starts_with(HEADING),
        "{} exists, and was not pulled; choose another file with --output",
        file.display()
    );
    let client = args.target.remote.connect(global)?;
    let reply: Reply<PluginConfigurationReply> =
        client.get(&["plugins", name, "configuration"]).await?;
    let PluginConfigurationReply {
        mut configuration,
        mut notes,
    } = reply.body;
    ensure!(
        configuration["plugins"][name].is_object(),
        "the host's reply does not have the plugin"
    );

    let folder = file.parent().unwrap_or(Path::new(""));
    let projects = Project::all_in(folder)?;
    let own_name = match &projects[..] {
        [only] => &only.name,
        _ => name,
    };
    configuration["plugins"][name]["path"] = format!("{own_name}.wasm").into();
    let local = read_local(&folder.join(GlobalArgs::CONFIG))?;
    notes.extend(fill_in(&mut configuration, name, &local, own_name));

    let notes: Vec<_> = notes.iter().map(|note| text::printable(note)).collect();
    let comments: String = notes.iter().map(|note| format!("# {note}\n")).collect();
    let tables = toml::to_string(&configuration)?;
    fs::write(file, format!("{HEADING}\n{comments}\n{tables}"))
        .with_context(|| format!("cannot write {}", file.display()))?;

    let file = file.to_string_lossy();
    if global.json {
        return output::json(&json!({"file": file, "notes": notes}));
    }
    output::line(format!("wrote {}", text::printable(&file)))?;
    notes.iter().try_for_each(output::line)?;
    output::block(
        "Next:",
        &format!("wharfage plugin test --config {}", quote_for_shell(&file)),
    )
}

fn read_text(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let decoded = text::decode_file(&bytes).map_err(|why| anyhow!("{}: {why}", file.display()))?;
    Ok(text::with_line_feeds(&decoded))
}

/// Reads the author's own configuration as it is written, so that each `${NAME}` stays a reference.
fn read_local(file: &Path) -> Result<Value> {
    if !file.exists() {
        return Ok(Value::Null);
    }
    let parsed = toml::from_str(&read_text(file)?);
    parsed.map_err(|error| anyhow!("{}: {}", file.display(), error.message()))
}

/// Fills in what the host does not send, from the author's own configuration. Returns a note on
/// each thing that is still missing.
fn fill_in(pulled: &mut Value, name: &str, local: &Value, local_name: &str) -> Vec<String> {
    let plugins = &local["plugins"];
    let own = plugins.get(name).unwrap_or(&plugins[local_name]);
    let is_own = |plugin: &Value| plugin == name || plugin == local_name;
    let local_routes = local["routes"].as_array().into_iter().flatten();
    let own_routes: Vec<_> = local_routes
        .filter(|route| is_own(&route["handler"]) || is_own(&route["classifier"]))
        .collect();
    let mut values = vec![&own["settings"], &own["secrets"]];
    values.extend(own_routes.iter().map(|route| &route["settings"]));

    let plugin = &mut pulled["plugins"][name];
    if own["path"].is_string() {
        plugin["path"] = own["path"].clone();
    }
    fill_table(
        plugin.pointer_mut("/allow/files"),
        &[&own["allow"]["files"]],
    );
    let mut empty = fill_table(plugin.get_mut("settings"), &values);
    empty.extend(fill_table(plugin.get_mut("secrets"), &values));
    let routes = pulled.get_mut("routes").and_then(Value::as_array_mut);
    for route in routes.into_iter().flatten() {
        // A value comes first from a local route of the same task type, preferably one with the
        // same `when`. As on the host, the plugin's own settings come after the route's.
        let mut counterparts = own_routes.clone();
        counterparts.retain(|own| own["task_type"] == route["task_type"]);
        counterparts.sort_by_key(|own| conditions(own) != conditions(route));
        let mut sources: Vec<_> = counterparts.iter().map(|own| &own["settings"]).collect();
        sources.extend(&values);
        empty.extend(fill_table(route.get_mut("settings"), &sources));
    }
    empty.sort();
    empty.dedup();

    let mut notes = Vec::new();
    if !empty.is_empty() {
        notes.push(format!(
            "These settings and secrets are empty: {}. Give them values in each case's `settings`, \
             or in wharfage.toml before you pull.",
            empty.join(", ")
        ));
    }
    let databases = pulled.get_mut("databases").and_then(Value::as_object_mut);
    for (name, database) in databases.into_iter().flatten() {
        match (
            local["databases"][name].get("migrations"),
            database.as_object_mut(),
        ) {
            (Some(folder), Some(table)) => drop(table.insert("migrations".into(), folder.clone())),
            _ => notes.push(format!(
                "The database {name} has no tables. Set databases.{name}.migrations in \
                 wharfage.toml before you pull."
            )),
        }
    }
    notes
}

/// Returns a route's `when`, in which a single value counts as a list of one.
fn conditions(route: &Value) -> BTreeMap<&String, &[Value]> {
    let mut conditions = BTreeMap::new();
    for (selector, allowed) in route["when"].as_object().into_iter().flatten() {
        let values = allowed.as_array().map(Vec::as_slice);
        conditions.insert(selector, values.unwrap_or(std::slice::from_ref(allowed)));
    }
    conditions
}

/// Gives each entry of `table` the first value of its name in `sources`. Returns the names that no
/// source has.
fn fill_table(table: Option<&mut Value>, sources: &[&Value]) -> Vec<String> {
    let mut missing = Vec::new();
    for (name, value) in table.and_then(Value::as_object_mut).into_iter().flatten() {
        match sources.iter().find_map(|source| source.get(name)) {
            Some(found) => *value = found.clone(),
            None => missing.push(name.clone()),
        }
    }
    missing
}
