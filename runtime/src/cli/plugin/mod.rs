//! `wharfage plugin` and `wharfage init`, the commands with which an author makes a plugin.
//!
//! None of them needs a broker. Only those in `release.rs`, `pull.rs` and `replay.rs` need a
//! running host.

mod build;
mod canary;
mod pull;
mod release;
mod replay;
mod run;
mod scaffold;
mod show;
mod test;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
pub use scaffold::{init, quote_for_shell};

use super::{GlobalArgs, output};
use crate::{
    authoring::{
        harness::Harness,
        project::{Language, Project, RustTarget},
    },
    config::{Draft, Location},
    model::text,
    plugins::sandbox::Export,
};

/// The subcommands of `wharfage plugin`.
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
        /// The plugin's name. The default is the folder's name
        #[arg(long)]
        name: Option<String>,
    },
    /// Compile a plugin to NAME.wasm, in its folder
    Build {
        /// A plugin's folder, or one with plugins under plugins/
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// What to compile Rust for. The default is `target` in plugin.toml, or else
        /// wasm32-unknown-unknown
        #[arg(long)]
        target: Option<RustTarget>,
    },
    /// Replace a plugin's copy of the SDK with this program's
    Upgrade {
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
    /// Run one message, and show what the plugin did and what the host would do next. Only HTTP
    /// requests are real
    Run(run::Args),
    /// Run the cases in tests.toml, with canned replies, files and settings
    Test(test::Args),
    /// Run a dead letter again on this machine, with the answers that it got when it failed
    Replay(replay::Args),
    /// Write a running host's grants, limits and routes for a plugin, as a configuration to test with
    Pull(pull::Args),
    #[command(flatten)]
    Release(release::Command),
}

/// The arguments of `wharfage init`.
#[derive(clap::Args)]
pub struct InitArgs {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The starter plugin's language
    #[arg(long, default_value_t = Language::Rust)]
    lang: Language,
}

/// Runs a subcommand of `wharfage plugin`.
pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::New {
            folder,
            lang,
            kind,
            name,
        } => scaffold::new_plugin(global, &folder, name, lang, kind),
        Command::Build { folder, target } => build::build_all(global, &folder, target),
        Command::Upgrade { folder } => scaffold::upgrade(global, &folder),
        Command::Inspect { plugin } => build::inspect(global, &plugin),
        Command::Run(args) => run::run(global, args).await,
        Command::Test(args) if args.watch => watch::watch(global, &args).await,
        Command::Test(args) => test::test(global, &args).await,
        Command::Pull(args) => pull::pull(global, args).await,
        Command::Replay(args) => replay::replay(global, args).await,
        Command::Release(command) => release::execute(global, command).await,
    }
}

/// Returns the plugin projects in `folder`. It is an error if there are none.
fn projects_in(folder: &Path) -> Result<Vec<Project>> {
    let projects = Project::all_in(folder)?;
    ensure!(
        !projects.is_empty(),
        "there is no plugin.toml in {}; `wharfage plugin new` writes a plugin",
        folder.display()
    );
    Ok(projects)
}

fn is_wasm(file: &Path) -> bool {
    file.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("wasm"))
}

/// Returns the `.wasm` file that a plugin's folder builds, or `plugin` itself if it is no folder.
fn built_file(plugin: &Path) -> Result<PathBuf> {
    if !plugin.is_dir() {
        return Ok(plugin.to_owned());
    }
    match &projects_in(plugin)?[..] {
        [only] => Ok(only.output()),
        _ => bail!(
            "there are several plugins in {}; name one",
            plugin.display()
        ),
    }
}

/// Returns the configuration file that --config names, or else the nearest in or above `folder`.
fn find_config(global: &GlobalArgs, folder: &Path) -> Option<PathBuf> {
    if global.config.is_some() {
        return global.config.clone();
    }
    // The search goes up by appending `..`, so that a relative path stays relative.
    let depth = Path::new(".")
        .join(folder)
        .canonicalize()
        .map_or(1, |absolute| absolute.components().count());
    let mut folder = folder.to_owned();
    for _ in 0..depth {
        let file = folder.join(GlobalArgs::CONFIG);
        if file.is_file() {
            return Some(file);
        }
        folder.push("..");
    }
    None
}

/// Loads a configuration for `plugin run` or `plugin test`.
///
/// `variables` take precedence over the environment. `override_plugin` is a `.wasm` file that runs
/// in place of the routes' plugin.
fn load_harness(
    global: &GlobalArgs,
    config_file: &Path,
    variables: BTreeMap<String, String>,
    override_plugin: Option<&Path>,
) -> Result<Harness> {
    let location = Location {
        file: config_file.to_owned(),
        ..global.location()
    };
    let draft = Draft::load_with(&location, variables)?;
    super::warn_of_unusable_files(&draft.config);
    let harness = Harness::new(draft)?;
    let plugins = harness.config.plugins.values();
    let configured_files = plugins.filter_map(|plugin| plugin.path.as_deref());
    warn_of_stale_builds(configured_files.chain(override_plugin));
    match override_plugin {
        Some(file) => harness.with_override(file),
        None => Ok(harness),
    }
}

/// Warns of each plugin whose source has changed since its `.wasm` file was built.
fn warn_of_stale_builds<'a>(wasm_files: impl Iterator<Item = &'a Path>) {
    let mut changed_sources: BTreeSet<PathBuf> = BTreeSet::new();
    for folder in wasm_files.filter_map(Path::parent) {
        for project in Project::all_in(folder).unwrap_or_default() {
            changed_sources.extend(project.changed_source());
        }
    }
    for source in changed_sources {
        eprintln!(
            "warning: {} has changed since `wharfage plugin build`",
            text::printable(&source.to_string_lossy())
        );
    }
}
