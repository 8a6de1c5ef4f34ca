//! Loading a plugin's file, and checking it against the routes.

use std::sync::Arc;

use crate::{
    config,
    config::{Config, PluginUse, Problem},
    plugins::sandbox::{Code, Export, Sandbox},
};

/// A plugin's file, if it loads and exports all that the routes ask of it.
pub fn load_code(
    sandbox: &Sandbox,
    config: &Config,
    plugin: &config::Plugin,
    old: Option<&Arc<Code>>,
) -> Result<Arc<Code>, Vec<Problem>> {
    // The draft has an error for a missing path already.
    let path = plugin.path.as_ref().ok_or_else(Vec::new)?;
    let problem = |why: String, hint: &str| {
        let message = format!(
            "plugin {} cannot be loaded from {}: {why}",
            plugin.name,
            path.display()
        );
        vec![Problem::error(plugin.place.clone(), message).hint(hint)]
    };
    let bytes = Code::read(path, config.limits.plugin_file).map_err(|why| {
        problem(
            why,
            "run `wharfage plugin build`, or mend the path, which starts from this file's folder",
        )
    })?;
    let code = Code::load(
        sandbox,
        &bytes,
        plugin.sha256.as_deref(),
        plugin.concurrency,
        old,
    )
    .map_err(|why| match plugin.sha256 {
        Some(_) => problem(
            why,
            "put the pinned file there, or pin the digest of a plugin that loads",
        ),
        None => problem(
            why,
            "a plugin is a WebAssembly component or wasm32 module built against plugin.wit",
        ),
    })?;
    let missing = unexported(config, &plugin.name, &code).map(|(export, used)| {
        let hint = match [Export::Handler, Export::Classifier]
            .into_iter()
            .find(|other| code.exports(*other))
        {
            Some(other) => format!("it is a {other}: name it as a route's `{other}`"),
            None => format!("in Rust, add wharfage_sdk::{export}!(your_function)"),
        };
        Problem::error(
            used.place.clone(),
            format!(
                "plugin {} does not export wharfage:plugin/{export}",
                plugin.name
            ),
        )
        .hint(hint)
    });
    match missing.collect::<Vec<_>>() {
        none if none.is_empty() => Ok(code),
        problems => Err(problems),
    }
}

/// Each role that a route gives `plugin` and `code` cannot play.
pub fn unexported<'a>(
    config: &'a Config,
    plugin: &'a str,
    code: &'a Code,
) -> impl Iterator<Item = (Export, &'a PluginUse)> {
    let uses = config.routes.iter().flat_map(|route| {
        [Export::Handler, Export::Classifier]
            .into_iter()
            .zip(route.plugins())
    });
    uses.filter(move |(export, used)| used.plugin.name == plugin && !code.exports(*export))
}
