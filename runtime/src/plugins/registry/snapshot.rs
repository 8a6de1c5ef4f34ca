//! A configuration together with the plugins and databases that were loaded for it.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use super::{Canary, Released, load::Loader, missing_exports};
use crate::{
    config::{self, Config, Draft, Problem, Queue, Report, Route, Span, Standing},
    plugins::{Backends, Plugin, sandbox::Sandbox},
    resources,
    storage::{
        databases::Database,
        store::{Basis, Store},
    },
    telemetry::metrics::RouteMetrics,
};

/// This stands for the machine's memory if the system does not tell it.
const ASSUMED_MEMORY: usize = 4 << 30;

/// Routes, grants and compiled plugins that belong together. A snapshot never changes.
#[derive(Clone)]
pub struct Snapshot {
    pub config: Arc<Config>,
    pub sandbox: Arc<Sandbox>,
    store: Arc<Store>,
    pub databases: Vec<Arc<Database>>,
    /// Every plugin of `config`, with the code of its own file.
    files: HashMap<String, Plugin>,
    /// The plugins for which an upload is serving or being tried.
    released: HashMap<String, Released>,
    /// Every queue of `config`, by its key.
    meters: HashMap<String, QueueMetrics>,
}

#[derive(Clone)]
struct QueueMetrics {
    by_route: HashMap<String, RouteMetrics>,
    unrouted: RouteMetrics,
}

impl Snapshot {
    /// Compiles each plugin, and rejects each file of the draft whose plugins do not load. This
    /// fails if that leaves no version of the main file. It blocks.
    pub fn load(
        sandbox: Arc<Sandbox>,
        store: Arc<Store>,
        draft: &mut Draft,
    ) -> Result<Self, Report> {
        Self::build(sandbox, store, draft, None)
    }

    /// Does what [`Self::load`] does, and reuses whatever has not changed.
    pub fn reload(&self, draft: &mut Draft) -> Result<Self, Report> {
        Self::build(self.sandbox.clone(), self.store.clone(), draft, Some(self))
    }

    fn build(
        sandbox: Arc<Sandbox>,
        store: Arc<Store>,
        draft: &mut Draft,
        previous: Option<&Self>,
    ) -> Result<Self, Report> {
        draft.accept()?;
        let loader = Loader {
            sandbox: &sandbox,
            previous,
        };
        let previous_databases = previous.map_or(&[][..], |previous| &previous.databases);
        let (databases, main_codes) = loop {
            let databases = open_databases(&draft.config, previous_databases);
            match databases.and_then(|databases| Ok((databases, loader.load_main(draft)?))) {
                Ok(loaded) => break loaded,
                Err(problems) => draft.reject_main(problems),
            }
            if draft.standing == Standing::Unusable {
                return Err(draft.full_report());
            }
        };
        let codes = loader.load_included(draft, &main_codes);
        sandbox.keep_only_files(&draft.inputs().map(PathBuf::as_path).collect());
        sandbox.prune_cache();

        let config = draft.config.clone();
        let mut files = HashMap::new();
        for plugin in config.plugins.values() {
            let mut granted = databases.clone();
            granted.retain(|database| plugin.allow.sql.contains(&database.config.name));
            let backends = Backends {
                store: store.clone(),
                databases: granted,
            };
            let file = Plugin::new(
                plugin.clone(),
                codes[&plugin.name].clone(),
                config.limits,
                backends,
            );
            files.insert(plugin.name.clone(), file);
        }
        let queues = config.queues.iter();
        let meters = queues
            .map(|queue| (queue.key.clone(), QueueMetrics::new(&config, queue)))
            .collect();
        Ok(Self {
            config,
            sandbox,
            store,
            databases,
            files,
            released: HashMap::new(),
            meters,
        })
    }

    /// Fits the pool of memory to this snapshot's plugins.
    pub(super) fn configure_memory(&self) {
        static MEMORY: LazyLock<usize> =
            LazyLock::new(|| resources::memory_limit().unwrap_or(ASSUMED_MEMORY));
        let plugins = self.config.plugins.values();
        let largest = plugins
            .map(|plugin| plugin.memory)
            .max()
            .unwrap_or_default();
        // The default makes room for one instance of the largest plugin, as far as that is safe.
        let default = || largest.clamp(*MEMORY / 2, *MEMORY / 4 * 3);
        let capacity = self.config.limits.plugin_memory.unwrap_or_else(default);
        self.sandbox.memory.configure(capacity, largest);
    }

    /// Returns the plugins whose file was not loaded in `previous`.
    pub fn files_loaded_since(&self, previous: Option<&Self>) -> Vec<&Plugin> {
        let is_new = |file: &&Plugin| {
            let old = previous.and_then(|previous| previous.files.get(&file.config.name));
            old.is_none_or(|old| !Arc::ptr_eq(&old.code, &file.code))
        };
        let plugins = self.config.plugins.values();
        let files = plugins.map(|plugin| self.file(plugin));
        files.filter(is_new).collect()
    }

    pub fn log_loaded(&self, previous: Option<&Self>) {
        for file in self.files_loaded_since(previous) {
            tracing::info!(
                plugin = file.config.name,
                sha256 = file.code.digest,
                cached = file.code.compiled.was_cached,
                "loaded"
            );
        }
    }

    /// Returns the version of a plugin that serves: its active release, or else its file.
    pub fn plugin(&self, plugin: &config::Plugin) -> &Plugin {
        match self.released(&plugin.name) {
            Some(released) => &released.active,
            None => self.file(plugin),
        }
    }

    /// Returns the version of a plugin that its configured file holds.
    pub fn file(&self, plugin: &config::Plugin) -> &Plugin {
        &self.files[&plugin.name]
    }

    pub fn basis(&self, plugin: &config::Plugin) -> Basis {
        Basis::of(plugin, &self.file(plugin).code.digest)
    }

    pub fn released(&self, plugin: &str) -> Option<&Released> {
        self.released.get(plugin)
    }

    pub fn canary(&self, plugin: &config::Plugin) -> Option<&Canary> {
        self.released(&plugin.name)?.canary.as_ref()
    }

    pub fn meters(&self, queue: &Queue, route: Option<&Route>) -> &RouteMetrics {
        let meters = &self.meters[&queue.key];
        match route {
            Some(route) => &meters.by_route[&route.name],
            None => &meters.unrouted,
        }
    }

    /// Sets or removes a plugin's release. A release is left out if its plugin has since been
    /// pinned, has another file or owner, or is used for something that the release does not
    /// export.
    pub fn set_released(&mut self, plugin: &str, released: Option<&Released>) {
        self.released.remove(plugin);
        let Some((file, released)) = self.files.get(plugin).zip(released) else {
            return;
        };
        let mut codes = released.codes();
        let still_applies = file.config.sha256.is_none()
            && self.basis(&file.config) == released.basis
            && codes.all(|code| missing_exports(&self.config, plugin, code).is_empty());
        if still_applies {
            let released = released.with_config_of(file);
            self.released.insert(plugin.to_owned(), released);
        }
    }

    pub(super) fn with_releases_of(mut self, other: &Self) -> Self {
        for (plugin, released) in &other.released {
            self.set_released(plugin, Some(released));
        }
        self
    }
}

impl QueueMetrics {
    fn new(config: &Config, queue: &Queue) -> Self {
        let mut by_route = HashMap::new();
        for route in config.routes_of(queue) {
            let plugin = &route.handler.plugin.name;
            let meters = RouteMetrics::new(&queue.name, route.task_type.as_str(), plugin);
            by_route.insert(route.name.clone(), meters);
        }
        Self {
            by_route,
            unrouted: RouteMetrics::new(&queue.name, "", ""),
        }
    }
}

/// Returns a handle for each configured database. An unchanged database keeps its connections.
fn open_databases(
    config: &Config,
    previous: &[Arc<Database>],
) -> Result<Vec<Arc<Database>>, Vec<Problem>> {
    let mut problems = Vec::new();
    let mut databases = Vec::new();
    for wanted in config.databases.values() {
        if let Some(unchanged) = previous.iter().find(|old| old.config == *wanted) {
            databases.push(unchanged.clone());
            continue;
        }
        match Database::new(wanted.clone(), &config.limits, previous) {
            Ok(database) => databases.push(database),
            Err(cause) => {
                let message = format!("databases.{}: {cause}", wanted.name);
                problems.push(Problem::error(Span::File, message));
            }
        }
    }
    if problems.is_empty() {
        Ok(databases)
    } else {
        Err(problems)
    }
}
