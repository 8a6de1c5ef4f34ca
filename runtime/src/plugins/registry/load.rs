//! Loading plugins' files, and checking that they export what their routes need.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::Snapshot;
use crate::{
    config::{self, Config, Draft, PluginUse, Problem, Route, Standing},
    plugins::sandbox::{Code, Export, FileError, PluginFile, Sandbox},
};

const EXPORTS: [Export; 2] = [Export::Handler, Export::Classifier];
/// A reload waits this long for the plugins of included files to compile. It then goes on without
/// them, so that one partner's large plugin does not hold up another partner's change.
const MAX_COMPILE_WAIT: Duration = Duration::from_millis(500);

/// The code of each plugin, by the plugin's name.
pub(super) type Codes = HashMap<String, Arc<Code>>;

/// Loads the plugins of a draft, one file after another.
pub(super) struct Loader<'a> {
    pub sandbox: &'a Arc<Sandbox>,
    /// The snapshot that is serving, if this is a reload.
    pub previous: Option<&'a Snapshot>,
}

/// Why a file's plugins were not loaded. It is empty if they are only being compiled.
type Problems = Vec<Problem>;

impl Loader<'_> {
    /// Returns the code of the main file's plugins.
    ///
    /// If only plugins' files have changed, a bad file does not hold up the others. That plugin
    /// keeps its old version, and the draft's report gets the error.
    pub fn load_main(&self, draft: &mut Draft) -> Result<Codes, Problems> {
        let config = draft.config.clone();
        let own_routes = draft.main().config.routes.clone();
        let mut codes = Codes::new();
        let mut problems = Vec::new();
        for plugin in draft.main().config.plugins.clone().values() {
            let old_code = self.old_code(plugin);
            let loaded = match old_code {
                Some(old_code) if draft.standing == Standing::LastGood => Ok(old_code.clone()),
                _ => self.load_shared(&config, &own_routes, plugin),
            };
            match (loaded, old_code) {
                (Ok(code), _) => drop(codes.insert(plugin.name.clone(), code)),
                (Err(found), Some(old_code)) if draft.is_main_unchanged() => {
                    draft.report.extend(found);
                    codes.insert(plugin.name.clone(), old_code.clone());
                }
                (Err(found), _) => problems.extend(found),
            }
        }
        if problems.is_empty() {
            Ok(codes)
        } else {
            Err(problems)
        }
    }

    /// Loads a plugin of the main file, which the routes of any file can use.
    fn load_shared(
        &self,
        config: &Config,
        own_routes: &[Arc<Route>],
        plugin: &config::Plugin,
    ) -> Result<Arc<Code>, Problems> {
        let old_code = self.old_code(plugin);
        let code = load_file(self.sandbox, config, plugin, old_code, None)?;
        let mut problems =
            export_problems(own_routes, |name| (name == plugin.name).then_some(&code));
        // A version that has lost an export must not put out the included files that need it.
        for (export, _) in missing_exports(config, &plugin.name, &code) {
            if problems.is_empty() && old_code.is_some_and(|old_code| old_code.exports(export)) {
                let message = format!(
                    "plugin {} no longer exports wharfage:plugin/{export}",
                    plugin.name
                );
                let hint = "a route of an included file needs it";
                problems.push(Problem::error(plugin.span.clone(), message).hint(hint));
            }
        }
        if problems.is_empty() {
            Ok(code)
        } else {
            Err(problems)
        }
    }

    /// Returns the code of every plugin. It rejects each included file whose plugins do not load.
    pub fn load_included(&self, draft: &mut Draft, main_codes: &Codes) -> Codes {
        let give_up_at = self.previous.map(|_| Instant::now() + MAX_COMPILE_WAIT);
        loop {
            let config = draft.config.clone();
            let mut codes = main_codes.clone();
            let mut rejected = Vec::new();
            for (position, file) in config.files.included.iter().enumerate() {
                let Some(contents) = file.serving() else {
                    continue;
                };
                let loaded = self.load_own(&config, &contents.plugins, file.standing, give_up_at);
                match loaded.and_then(|own| with_exports(own, main_codes, &contents.routes)) {
                    Ok(own) => codes.extend(own),
                    Err(problems) => rejected.push((position, problems)),
                }
            }
            if rejected.is_empty() {
                return codes;
            }
            draft.reject_included(rejected);
        }
    }

    fn load_own(
        &self,
        config: &Config,
        plugins: &BTreeMap<String, Arc<config::Plugin>>,
        standing: Standing,
        give_up_at: Option<Instant>,
    ) -> Result<Codes, Problems> {
        let mut codes = Codes::new();
        let mut problems = Vec::new();
        for plugin in plugins.values() {
            let loaded = match self.old_code(plugin) {
                // The plugin's file may be the very thing that is broken.
                Some(old_code) if standing == Standing::LastGood => Ok(old_code.clone()),
                old_code => load_file(self.sandbox, config, plugin, old_code, give_up_at),
            };
            match loaded {
                Ok(code) => drop(codes.insert(plugin.name.clone(), code)),
                Err(found) => problems.extend(found),
            }
        }
        if codes.len() == plugins.len() {
            Ok(codes)
        } else {
            Err(problems)
        }
    }

    fn old_code(&self, plugin: &config::Plugin) -> Option<&Arc<Code>> {
        let previous = self.previous?;
        let old = previous.config.plugins.get(&plugin.name)?;
        Some(&previous.file(old).code)
    }
}

/// Returns `own`, if those plugins and the main file's export all that `routes` need.
fn with_exports(own: Codes, main_codes: &Codes, routes: &[Arc<Route>]) -> Result<Codes, Problems> {
    let problems = export_problems(routes, |name| own.get(name).or(main_codes.get(name)));
    if problems.is_empty() {
        Ok(own)
    } else {
        Err(problems)
    }
}

/// Compiles one plugin's file, and checks it against the routes that use it. This blocks.
pub fn load_code(
    sandbox: &Arc<Sandbox>,
    config: &Config,
    plugin: &config::Plugin,
) -> Result<Arc<Code>, Problems> {
    let code = load_file(sandbox, config, plugin, None, None)?;
    sandbox.prune_cache();
    let problems = export_problems(&config.routes, |name| {
        (name == plugin.name).then_some(&code)
    });
    if problems.is_empty() {
        Ok(code)
    } else {
        Err(problems)
    }
}

fn load_file(
    sandbox: &Arc<Sandbox>,
    config: &Config,
    plugin: &config::Plugin,
    previous: Option<&Arc<Code>>,
    give_up_at: Option<Instant>,
) -> Result<Arc<Code>, Problems> {
    let file = PluginFile {
        path: plugin.path.clone().unwrap_or_default(),
        pinned: plugin.sha256.clone(),
        max_bytes: config.limits.plugin_file,
    };
    let (cause, hint) = match sandbox.load_file(&file, give_up_at) {
        Ok(compiled) => return Ok(Code::new(sandbox, compiled, plugin.concurrency, previous)),
        Err(FileError::Compiling) => return Err(Vec::new()),
        Err(FileError::Unreadable(cause)) => (
            cause,
            "run `wharfage plugin build`, or mend the path, which starts from this file's folder",
        ),
        Err(FileError::Invalid(cause)) if file.pinned.is_some() => (
            cause,
            "put the pinned file there, or pin the digest of a plugin that loads",
        ),
        Err(FileError::Invalid(cause)) => (
            cause,
            "a plugin is a WebAssembly component or wasm32 module built against plugin.wit",
        ),
    };
    let message = format!(
        "plugin {} cannot be loaded from {}: {cause}",
        plugin.name,
        file.path.display()
    );
    Err(vec![
        Problem::error(plugin.span.clone(), message).hint(hint),
    ])
}

/// Returns an error for each export that `routes` need, and that a plugin's code lacks. A plugin
/// for which `code_of` has no code is not checked.
fn export_problems<'a>(
    routes: &[Arc<Route>],
    code_of: impl Fn(&str) -> Option<&'a Arc<Code>>,
) -> Problems {
    let mut problems = Vec::new();
    for (export, used) in uses(routes) {
        let name = &used.plugin.name;
        let Some(code) = code_of(name).filter(|code| !code.exports(export)) else {
            continue;
        };
        let hint = match EXPORTS.into_iter().find(|other| code.exports(*other)) {
            Some(other) => format!("it is a {other}: name it as a route's `{other}`"),
            None => format!("in Rust, add wharfage_sdk::{export}!(your_function)"),
        };
        let message = format!("plugin {name} does not export wharfage:plugin/{export}");
        problems.push(Problem::error(used.span.clone(), message).hint(hint));
    }
    problems
}

/// Returns each export that a route needs from `plugin` and that `code` lacks.
pub fn missing_exports<'a>(
    config: &'a Config,
    plugin: &str,
    code: &Code,
) -> Vec<(Export, &'a PluginUse)> {
    uses(&config.routes)
        .filter(|(export, used)| !code.exports(*export) && used.plugin.name == plugin)
        .collect()
}

fn uses(routes: &[Arc<Route>]) -> impl Iterator<Item = (Export, &PluginUse)> {
    routes
        .iter()
        .flat_map(|route| EXPORTS.into_iter().zip(route.plugins()))
}
