//! Routes, grants and compiled plugins that belong together.

use std::{collections::HashMap, sync::Arc};

use crate::{
    config::{self, Config, Draft, Place, Problem, Report, Route},
    db::granted::Database,
    policy::retry::Schedule,
    sandbox::{Backends, Code, Export, Plugin, Sandbox},
    store::Store,
    telemetry::metrics::Meters,
};

pub struct Generation {
    pub config: Arc<Config>,
    sandbox: Arc<Sandbox>,
    store: Arc<Store>,
    pub databases: Vec<Arc<Database>>,
    /// Has every plugin of `config`.
    plugins: HashMap<String, Plugin>,
    /// Has every queue of `config`, by its key.
    schedules: HashMap<String, Schedule>,
    /// By queue key, and then by route name. Messages that no route takes count under the empty name.
    meters: HashMap<String, HashMap<String, Meters>>,
}

impl Generation {
    /// Compiles each plugin, and adds what is wrong with any to the draft's report. This blocks.
    pub fn load(sandbox: Arc<Sandbox>, store: Arc<Store>, draft: Draft) -> Result<(Self, Report), Report> {
        Self::build(sandbox, store, draft, None)
    }

    /// The same, keeping what has not changed. If only plugins' files have, a bad one does not hold up
    /// the others: its old version stays, and the report that comes with the result has the error.
    pub fn reload(&self, draft: Draft) -> Result<(Self, Report), Report> {
        Self::build(self.sandbox.clone(), self.store.clone(), draft, Some(self))
    }

    fn build(
        sandbox: Arc<Sandbox>,
        store: Arc<Store>,
        mut draft: Draft,
        previous: Option<&Self>,
    ) -> Result<(Self, Report), Report> {
        let (config, mut databases, mut plugins, mut excused) =
            (draft.config.clone(), Vec::new(), HashMap::new(), Vec::new());
        for wanted in config.databases.values() {
            let old = previous.map_or(&[][..], |previous| &previous.databases);
            let kept = old.iter().find(|database| database.config == *wanted);
            match kept.cloned().map_or_else(|| Database::new(wanted.clone(), &config.limits, old), Ok) {
                Ok(database) => databases.push(database),
                Err(why) => {
                    draft.report.extend([Problem::error(Place::File, format!("databases.{}: {why}", wanted.name))])
                }
            }
        }
        for plugin in config.plugins.values() {
            let old = previous.and_then(|previous| previous.plugins.get(&plugin.name)).map(|old| &old.code);
            let code = match (load_code(&sandbox, &config, plugin, old), old) {
                (Ok(code), _) => code,
                (Err(problems), Some(old))
                    if previous.is_some_and(|previous| previous.config.fingerprint == config.fingerprint) =>
                {
                    excused.extend(problems);
                    old.clone()
                }
                (Err(problems), _) => {
                    draft.report.extend(problems);
                    continue;
                }
            };
            let granted = databases.iter().filter(|database| plugin.allow.sql.contains(&database.config.name));
            let backends = Backends { store: store.clone(), databases: granted.cloned().collect() };
            plugins.insert(plugin.name.clone(), Plugin::new(plugin.clone(), code, config.limits, backends));
        }
        let (config, mut report) = draft.accept()?;
        report.extend(excused);
        let schedules = config.queues.iter().map(|queue| (queue.key.clone(), Schedule::of(&config, queue))).collect();
        let meters_of = |queue: &config::Queue| {
            let routed = config.routes_of(queue).map(|route| {
                (route.name.clone(), Meters::new(&queue.name, route.task_type.as_str(), &route.handler.plugin.name))
            });
            routed.chain([(String::new(), Meters::new(&queue.name, "", ""))]).collect()
        };
        let meters = config.queues.iter().map(|queue| (queue.key.clone(), meters_of(queue))).collect();
        Ok((Self { config, sandbox, store, databases, plugins, schedules, meters }, report))
    }

    /// Its plugins whose code `other` does not have.
    pub fn newer_than<'a>(&'a self, other: Option<&'a Self>) -> impl Iterator<Item = &'a Plugin> {
        let is_known = move |plugin: &Plugin| {
            other
                .and_then(|other| other.plugins.get(&plugin.config.name))
                .is_some_and(|old| Arc::ptr_eq(&old.code, &plugin.code))
        };
        self.config.plugins.values().map(|plugin| self.plugin(plugin)).filter(move |plugin| !is_known(plugin))
    }

    pub fn log_loaded(&self, since: Option<&Self>) {
        for Plugin { config, code, .. } in self.newer_than(since) {
            tracing::info!(plugin = config.name, sha256 = code.digest, cached = code.was_cached, "loaded");
        }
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
        let message = format!("plugin {} cannot be loaded from {}: {why}", plugin.name, path.display());
        vec![Problem::error(plugin.place.clone(), message).hint(hint)]
    };
    let bytes = Code::read(path, config.limits.plugin_file)
        .map_err(|why| problem(why, "build the plugin first; paths start from this file's folder"))?;
    let code = Code::load(sandbox, &bytes, plugin.sha256.as_deref(), plugin.concurrency, old).map_err(|why| {
        match plugin.sha256 {
            Some(_) => problem(why, "put the pinned file there, or pin the digest of a plugin that loads"),
            None => problem(why, "a plugin is a WebAssembly component or wasm32 module built against plugin.wit"),
        }
    })?;
    let uses =
        config.routes.iter().flat_map(|route| [Export::Handler, Export::Classifier].into_iter().zip(route.plugins()));
    let missing = uses.filter(|(export, used)| used.plugin.name == plugin.name && !code.exports(*export)).map(
        |(export, used)| {
            let hint = match [Export::Handler, Export::Classifier].into_iter().find(|other| code.exports(*other)) {
                Some(other) => format!("it is a {other}: name it as a route's `{other}`"),
                None => format!("in Rust, add wharfage_sdk::{export}!(your_function)"),
            };
            Problem::error(
                used.place.clone(),
                format!("plugin {} does not export wharfage:plugin/{export}", plugin.name),
            )
            .hint(hint)
        },
    );
    match missing.collect::<Vec<_>>() {
        none if none.is_empty() => Ok(code),
        problems => Err(problems),
    }
}
