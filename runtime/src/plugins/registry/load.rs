//! Loading a plugin's file, and checking that it exports what its routes need.

use std::sync::Arc;

use crate::{
    config::{self, Config, PluginUse, Problem},
    plugins::sandbox::{Code, Export, Sandbox},
};

const EXPORTS: [Export; 2] = [Export::Handler, Export::Classifier];

/// Compiles a plugin's file, unless it is the same as `previous`. This blocks.
pub fn load_code(
    sandbox: &Sandbox,
    config: &Config,
    plugin: &config::Plugin,
    previous: Option<&Arc<Code>>,
) -> Result<Arc<Code>, Vec<Problem>> {
    // A missing path has been reported already, when the configuration was read.
    let path = plugin.path.as_ref().ok_or_else(Vec::new)?;
    let name = &plugin.name;
    let cannot_load = |cause: String, hint: &str| {
        let path = path.display();
        let message = format!("plugin {name} cannot be loaded from {path}: {cause}");
        vec![Problem::error(plugin.span.clone(), message).hint(hint)]
    };

    let hint =
        "run `wharfage plugin build`, or mend the path, which starts from this file's folder";
    let bytes =
        Code::read(path, config.limits.plugin_file).map_err(|cause| cannot_load(cause, hint))?;

    let pinned = plugin.sha256.as_deref();
    let hint = match pinned {
        Some(_) => "put the pinned file there, or pin the digest of a plugin that loads",
        None => "a plugin is a WebAssembly component or wasm32 module built against plugin.wit",
    };
    let code = Code::load(sandbox, &bytes, pinned, plugin.concurrency, previous)
        .map_err(|cause| cannot_load(cause, hint))?;

    let mut problems = Vec::new();
    for (export, used) in missing_exports(config, name, &code) {
        let hint = match EXPORTS.into_iter().find(|other| code.exports(*other)) {
            Some(other) => format!("it is a {other}: name it as a route's `{other}`"),
            None => format!("in Rust, add wharfage_sdk::{export}!(your_function)"),
        };
        let message = format!("plugin {name} does not export wharfage:plugin/{export}");
        problems.push(Problem::error(used.span.clone(), message).hint(hint));
    }
    if problems.is_empty() {
        Ok(code)
    } else {
        Err(problems)
    }
}

/// Returns each export that a route needs from `plugin` and that `code` lacks.
pub fn missing_exports<'a>(
    config: &'a Config,
    plugin: &str,
    code: &Code,
) -> Vec<(Export, &'a PluginUse)> {
    let routes = config.routes.iter();
    routes
        .flat_map(|route| EXPORTS.into_iter().zip(route.plugins()))
        .filter(|(export, used)| used.plugin.name == plugin && !code.exports(*export))
        .collect()
}
