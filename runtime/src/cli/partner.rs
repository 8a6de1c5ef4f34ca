//! `wharfage partner add`, which writes an included file for a new partner.

use std::{
    fs,
    io::Write,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;

use super::{GlobalArgs, output, plugin::quote_for_shell, warn_of_unusable_files};
use crate::{
    config::{Config, Draft, IncludedPath, Limits, Queue, escape_references},
    model::text,
    plugins::sandbox::Code,
};

const MAX_NAME_BYTES: usize = 100;
const WASM_MAGIC: &[u8] = b"\0asm";

/// The subcommands of `wharfage partner`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Write an included file with a partner's plugin and route. A running host takes it up
    Add(AddArgs),
}

/// The arguments of `wharfage partner add`.
#[derive(clap::Args)]
pub struct AddArgs {
    /// The partner's name, exactly as its messages have it
    name: String,
    /// The partner's .wasm file [default: NAME.wasm, beside the new file]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// The queue of the partner's tasks. The default is the only queue that has partner_from
    #[arg(long)]
    queue: Option<String>,
    /// The task types that the plugin handles, as a pattern
    #[arg(long, default_value = "*", value_name = "PATTERN")]
    task_type: String,
}

pub fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    let Command::Add(args) = command;
    let draft = Draft::load(&global.location())?;
    let config = draft.accept()?;
    warn_of_unusable_files(&config);
    let stem = file_stem(&args.name)?;
    let file = choose_file(global, &config, &stem)?;
    let queue = choose_queue(&config, args.queue.as_deref())?;
    let folder = file.path.with_file_name("");
    let plugin = match &args.plugin {
        Some(plugin) => relative_path(&folder, plugin)?,
        None => format!("{stem}.wasm").into(),
    };
    let source = contents(&args, &stem, queue, &plugin);

    // A running host must never see a file that is wrong or half written.
    ensure!(!file.path.exists(), "{} exists already", file.name);
    if let Some(errors) = draft.errors_if_added(&file, &source) {
        bail!("nothing was written, because the file would have errors: {errors}");
    }
    write_new(&file.path, &source).with_context(|| format!("cannot write {}", file.name))?;

    if global.json {
        return output::json(&json!({"file": file.path, "plugin": stem, "queue": queue.key}));
    }
    output::line(text::printable(&format!("wrote {}", file.name)))?;
    let mut steps = Vec::new();
    if !folder.join(&plugin).is_file() {
        let path = Path::new(&file.name).with_file_name(&plugin);
        steps.push(format!(
            "# Put the plugin at {}. Until then, its tasks are held.",
            path.display()
        ));
    }
    steps.push("wharfage check".to_owned());
    steps.push(format!(
        "wharfage token create {stem} --partner {}",
        quote_for_shell(&args.name)
    ));
    output::block("Next:", &steps.join("\n"))
}

/// Returns the name of the partner's file and of its plugin.
fn file_stem(name: &str) -> Result<String> {
    ensure!(
        name == name.trim() && name.len() <= MAX_NAME_BYTES && text::printable(name) == name,
        "a partner's name has at most {MAX_NAME_BYTES} bytes, no \
         control characters, and no space at either end"
    );
    let lower_case = name.to_lowercase();
    let words = lower_case.split(|c: char| !c.is_alphanumeric() && c != '_');
    let stem = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    ensure!(
        !stem.is_empty(),
        "a partner's name needs a letter or a digit"
    );
    Ok(stem)
}

fn choose_file(global: &GlobalArgs, config: &Config, stem: &str) -> Result<IncludedPath> {
    config
        .include
        .iter()
        .find_map(|pattern| pattern.path_for(stem))
        .ok_or_else(|| {
            anyhow!(
                "{} has no place for partners' files; add include = \
             [\"partners/*.toml\"] as its first line",
                global.file().display()
            )
        })
}

fn choose_queue<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Queue> {
    if let Some(name) = name {
        return Ok(config
            .queue(name)
            .with_context(|| format!("there is no queue \"{name}\""))?);
    }
    let queues = config.queues.iter();
    let suitable: Vec<_> = queues
        .filter(|queue| queue.consume && queue.partner_from.is_some())
        .collect();
    match suitable[..] {
        [only] => Ok(only),
        [] => bail!("no consumed queue has partner_from, which says whose a message is"),
        _ => {
            let keys: Vec<_> = suitable.iter().map(|queue| queue.key.as_str()).collect();
            bail!("choose a queue with --queue: {}", keys.join(", "))
        }
    }
}

/// Returns the way from `folder` to `file`, so that the two can be moved together.
fn relative_path(folder: &Path, file: &Path) -> Result<PathBuf> {
    let bytes = Code::read(file, Limits::PLUGIN_FILE)
        .map_err(|cause| anyhow!("cannot read {}: {cause}", file.display()))?;
    ensure!(
        bytes.starts_with(WASM_MAGIC),
        "{} is not WebAssembly",
        file.display()
    );
    let file = std::path::absolute(file)?;
    let shared = folder
        .components()
        .zip(file.components())
        .take_while(|(a, b)| a == b)
        .count();
    let mut way_up = folder.components().skip(shared);
    if shared <= 1 || way_up.any(|part| part == Component::ParentDir) {
        return Ok(file);
    }
    let up = folder
        .components()
        .skip(shared)
        .map(|_| Component::ParentDir);
    Ok(up.chain(file.components().skip(shared)).collect())
}

fn contents(args: &AddArgs, stem: &str, queue: &Queue, plugin: &Path) -> String {
    let quote = |value: &str| toml::Value::from(escape_references(value)).to_string();
    let key = if stem.is_ascii() {
        stem.to_owned()
    } else {
        quote(stem)
    };
    let name = quote(&args.name);
    let path = quote(&plugin.to_string_lossy());
    let queue = quote(&queue.key);
    let task_type = quote(&args.task_type);
    format!(
        r#"# Paths start from this file's folder. `owner` keeps the plugin to this partner's tasks.

[plugins.{key}]
path = {path}
owner = {name}
# secrets.api_key = "${{file:secrets/{stem}-api-key}}"
# allow.http = ["https://api.example.com"]

[[routes]]
queue = {queue}
task_type = {task_type}
handler = "{stem}"
"#
    )
}

fn write_new(path: &Path, contents: &str) -> std::io::Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    // Unlike a temporary file's own mode, this one lets a host that runs as another user read it.
    let mut draft = tempfile::Builder::new().make_in(&folder, |path| fs::File::create_new(path))?;
    draft.write_all(contents.as_bytes())?;
    draft.persist_noclobber(path)?;
    Ok(())
}
