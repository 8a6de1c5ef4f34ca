//! Routes, grants and compiled plugins that belong together.

use std::{collections::HashMap, io::Read, path::Path, sync::Arc};

use crate::{
    config::{self, Config, Draft, Limits, Problem, Report, Route},
    message::text,
    policy::retry::Schedule,
    sandbox::{Plugin, Sandbox},
    telemetry::metrics::Meters,
};

pub struct Generation {
    pub config: Arc<Config>,
    /// Has every plugin of `config`.
    plugins: HashMap<String, Plugin>,
    /// Has every queue of `config`, by its key.
    schedules: HashMap<String, Schedule>,
    /// By queue key, and then by route name. Messages that no route takes count under the empty name.
    meters: HashMap<String, HashMap<String, Meters>>,
}

impl Generation {
    /// A sandbox with room for every plugin at its full concurrency.
    pub fn sandbox_for(config: &Config) -> Result<Sandbox, String> {
        Sandbox::new(config.plugins.values().map(|plugin| plugin.concurrency).sum())
    }

    /// Compiles each plugin, and adds what is wrong with any to the draft's report. This blocks.
    pub fn load(sandbox: &Sandbox, mut draft: Draft) -> Result<(Self, Report), Report> {
        let (mut plugins, limits) = (HashMap::new(), draft.config.limits);
        for plugin in draft.config.plugins.values() {
            let Some(path) = &plugin.path else { continue };
            let problem = |why| {
                Problem::error(
                    plugin.place.clone(),
                    format!("plugin {} cannot be loaded from {}: {why}", plugin.name, path.display()),
                )
            };
            let loaded = read(path, &limits)
                .map_err(|why| problem(why).hint("build the plugin first; paths start from this file's folder"))
                .and_then(|bytes| {
                    let hint = match plugin.sha256 {
                        Some(_) => "put the pinned file there, or pin the digest of a plugin that loads",
                        None => "a plugin is a WebAssembly component or wasm32 module built against plugin.wit",
                    };
                    Plugin::load(sandbox, plugin.clone(), limits, &bytes).map_err(|why| problem(why).hint(hint))
                });
            match loaded {
                Ok(loaded) => drop(plugins.insert(plugin.name.clone(), loaded)),
                Err(problem) => draft.report.extend([problem]),
            }
        }
        draft.report.extend(draft.config.routes.iter().flat_map(|route| missing_exports(route, &plugins)));
        let (config, warnings) = draft.accept()?;
        let schedules = config.queues.iter().map(|queue| (queue.key.clone(), Schedule::of(&config, queue))).collect();
        let meters_of = |queue: &config::Queue| {
            let routed = config.routes_of(queue).map(|route| {
                (route.name.clone(), Meters::new(&queue.name, route.task_type.as_str(), &route.handler.plugin.name))
            });
            routed.chain([(String::new(), Meters::new(&queue.name, "", ""))]).collect()
        };
        let meters = config.queues.iter().map(|queue| (queue.key.clone(), meters_of(queue))).collect();
        Ok((Self { config, plugins, schedules, meters }, warnings))
    }

    pub fn plugin(&self, plugin: &config::Plugin) -> &Plugin {
        &self.plugins[&plugin.name]
    }

    pub fn meters(&self, queue: &config::Queue, route: Option<&Route>) -> &Meters {
        &self.meters[&queue.key][route.map_or("", |route| &route.name)]
    }

    pub fn schedule(&self, queue: &config::Queue) -> &Schedule {
        &self.schedules[&queue.key]
    }
}

fn read(path: &Path, limits: &Limits) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(limits.plugin_file as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|error| error.to_string())? {
        size if size > limits.plugin_file => {
            Err(format!("the file is over {} (limits.plugin_file)", text::size(limits.plugin_file)))
        }
        _ => Ok(bytes),
    }
}

fn missing_exports(route: &Route, plugins: &HashMap<String, Plugin>) -> Vec<Problem> {
    type Has = fn(&Plugin) -> bool;
    let uses: [(_, _, Has); 2] = [
        ("handler", Some(&route.handler), Plugin::is_handler),
        ("classifier", route.classifier.as_ref(), Plugin::is_classifier),
    ];
    let problem = |(export, used, has): (&str, Option<&config::PluginUse>, Has)| {
        let used = used?;
        let plugin = plugins.get(&used.plugin.name).filter(|plugin| !has(plugin))?;
        let hint = match (plugin.is_handler(), plugin.is_classifier()) {
            (true, _) => "it is a handler: name it as a route's `handler`".to_owned(),
            (_, true) => "it is a classifier: name it as a route's `classifier`".to_owned(),
            _ => format!("in Rust, add wharfage_sdk::{export}!(your_function)"),
        };
        Some(
            Problem::error(
                used.place.clone(),
                format!("plugin {} does not export wharfage:plugin/{export}", used.plugin.name),
            )
            .hint(hint),
        )
    };
    uses.into_iter().filter_map(problem).collect()
}
