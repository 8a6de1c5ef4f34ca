//! `wharfage plugin` and `wharfage init`: the author's loop, which needs no broker.

mod release;
mod run;
mod show;
mod test;

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Common, output};
use crate::{
    authoring::{
        harness::Harness,
        project,
        project::{Language, Project},
    },
    config::Draft,
    model::text,
    plugins::sandbox::{Code, Export},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a new plugin, with tests and a configuration to try it in
    New {
        #[arg(default_value = ".")]
        folder: PathBuf,
        #[arg(long, default_value_t = Language::Rust)]
        lang: Language,
        #[arg(long, default_value_t = Export::Handler)]
        kind: Export,
        /// By default, the folder's
        #[arg(long)]
        name: Option<String>,
    },
    /// Compile a plugin to NAME.wasm, in its folder
    Build {
        /// A plugin's folder, or one with plugins under plugins/
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Show what a plugin exports, the capabilities that it needs, its digest and its size
    Inspect {
        /// A .wasm file, or a plugin's folder
        #[arg(default_value = ".")]
        plugin: PathBuf,
    },
    /// Run one message, and show what the plugin did and what the host would do next. Only HTTP requests are real
    Run(run::Args),
    /// Run the cases in tests.toml, with canned replies, files and settings
    Test(test::Args),
    #[command(flatten)]
    Release(release::Command),
}

#[derive(clap::Args)]
pub struct Init {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The starter plugin's language
    #[arg(long, default_value_t = Language::Rust)]
    lang: Language,
}

pub async fn execute(common: &Common, command: Command) -> Result<()> {
    match command {
        Command::New {
            folder,
            lang,
            kind,
            name,
        } => {
            let project = Project::create(&folder, name, lang, kind)?;
            let what = format!("the {kind} {} in {lang}", project.name);
            let run = format!(
                "plugin run message.json{}",
                if kind == Export::Classifier {
                    " --fail quota"
                } else {
                    ""
                }
            );
            tell_next(
                common,
                &folder,
                &what,
                &["plugin build", "plugin test", &run],
            )?;
            match find_config(common, &folder.join("..")).and_then(|site| site.canonicalize().ok())
            {
                Some(site) if !common.json => output::line(text::printable(&format!(
                    "Its tests use its own wharfage.toml. To serve it, copy its plugin and route into {}, and mend the path.",
                    site.display()
                ))),
                _ => Ok(()),
            }
        }
        Command::Build { folder } => {
            let built = projects(&folder)?
                .iter()
                .map(|project| build(common, project))
                .collect::<Result<Vec<_>>>()?;
            if common.json {
                output::json(&json!({"plugins": built}))
            } else {
                Ok(())
            }
        }
        Command::Inspect { plugin } => inspect(common, &plugin),
        Command::Run(args) => run::run(common, args).await,
        Command::Test(args) => test::test(common, args).await,
        Command::Release(command) => release::execute(common, command).await,
    }
}

pub fn init(common: &Common, Init { folder, lang }: Init) -> Result<()> {
    project::init(&folder, lang)?;
    let steps = [
        "plugin build",
        "plugin test",
        "run",
        "publish tasks plugins/starter/message.json",
    ];
    tell_next(
        common,
        &folder,
        &format!("wharfage.toml, and plugins/starter in {lang}"),
        &steps,
    )
}

fn tell_next(common: &Common, folder: &Path, what: &str, steps: &[&str]) -> Result<()> {
    if common.json {
        return output::json(&json!({"folder": folder.to_string_lossy()}));
    }
    let name = folder.to_string_lossy();
    let is_plain = name
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./".contains(c));
    let enter = if is_plain {
        format!("cd {name}")
    } else {
        format!("cd '{}'", name.replace('\'', "'\\''"))
    };
    let steps = (name != ".")
        .then_some(enter)
        .into_iter()
        .chain(steps.iter().map(|step| format!("wharfage {step}")));
    output::line(format!("wrote {what}"))?;
    output::block("Next:", &steps.collect::<Vec<_>>().join("\n"))
}

fn projects(folder: &Path) -> Result<Vec<Project>> {
    let found = Project::all_in(folder)?;
    ensure!(
        !found.is_empty(),
        "there is no plugin.toml in {}; `wharfage plugin new` writes a plugin",
        folder.display()
    );
    Ok(found)
}

/// The file is replaced in one step, and only by one that loads, since a running host may be watching it.
fn build(common: &Common, project: &Project) -> Result<Value> {
    let file = project.output();
    let build = || {
        let folder = Path::new(".").join(&project.folder).canonicalize()?;
        let partial = tempfile::Builder::new()
            .prefix(".building-")
            .suffix(".wasm")
            .tempfile_in(folder)?;
        project.build_to(partial.path())?;
        let spinner = output::progress(None, "checking that it loads");
        let code = Harness::compile(partial.path()).inspect(|_| spinner.finish_and_clear())?;
        for export in &project.exports {
            ensure!(
                code.exports(*export),
                "it exports no {export}, though plugin.toml says that it does"
            );
        }
        std::fs::set_permissions(partial.path(), PermissionsExt::from_mode(0o644))?;
        partial.persist(&file)?;
        Ok(code)
    };
    let code = build().with_context(|| format!("{} was not built", project.name))?;
    if !common.json {
        output::line(format!(
            "built {} ({})",
            text::printable(&file.to_string_lossy()),
            text::size(code.size)
        ))?;
    }
    Ok(describe(&file, &code))
}

/// A file as it is, or the one that a plugin's folder builds.
fn built_file(plugin: &Path) -> Result<PathBuf> {
    if !plugin.is_dir() {
        return Ok(plugin.to_owned());
    }
    match &projects(plugin)?[..] {
        [only] => Ok(only.output()),
        _ => anyhow::bail!(
            "there are several plugins in {}; name one",
            plugin.display()
        ),
    }
}

fn inspect(common: &Common, plugin: &Path) -> Result<()> {
    let file = built_file(plugin)?;
    let code = Harness::compile(&file)?;
    let facts = describe(&file, &code);
    if common.json {
        return output::json(&facts);
    }
    let list = |name: &str| {
        let items: Vec<_> = facts[name]
            .as_array()
            .into_iter()
            .flatten()
            .map(text::of_json)
            .collect();
        if items.is_empty() {
            "none".to_owned()
        } else {
            items.join(", ")
        }
    };
    output::facts([
        ("file", file.display().to_string()),
        ("exports", list("exports")),
        ("capabilities", list("capabilities")),
        ("sha256", code.digest.clone()),
        ("size", text::size(code.size)),
    ])
}

fn describe(file: &Path, code: &Code) -> Value {
    let exports: Vec<_> = [Export::Handler, Export::Classifier]
        .into_iter()
        .filter(|one| code.exports(*one))
        .collect();
    json!({
        "file": file.to_string_lossy(), "exports": exports, "capabilities": code.capabilities(),
        "sha256": code.digest, "size": code.size,
    })
}

/// The one that --config names, or else the nearest in or above `folder`.
fn find_config(common: &Common, folder: &Path) -> Option<PathBuf> {
    let depth = Path::new(".")
        .join(folder)
        .canonicalize()
        .map_or(1, |folder| folder.components().count());
    let folders = std::iter::successors(Some(folder.to_owned()), |folder| Some(folder.join("..")))
        .take(depth);
    common.config.clone().or_else(|| {
        folders
            .map(|folder| folder.join(Common::CONFIG))
            .find(|file| file.is_file())
    })
}

fn load_harness(
    config: &Path,
    variables: BTreeMap<String, String>,
    override_plugin: Option<&Path>,
) -> Result<Harness> {
    let harness = Harness::new(Draft::load_with(config, variables)?)?;
    let files = harness
        .config
        .plugins
        .values()
        .filter_map(|plugin| plugin.path.as_deref())
        .chain(override_plugin);
    let projects = files
        .filter_map(|file| Project::all_in(file.parent()?).ok())
        .flatten();
    for source in projects
        .filter_map(|project| project.changed_source())
        .collect::<std::collections::BTreeSet<_>>()
    {
        eprintln!(
            "warning: {} has changed since `wharfage plugin build`",
            text::printable(&source.to_string_lossy())
        );
    }
    override_plugin
        .into_iter()
        .try_fold(harness, Harness::with_override)
}
