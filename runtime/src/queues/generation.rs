//! Routes, grants and compiled plugins that belong together.

use std::{collections::HashMap, sync::Arc};

use super::{Canary, Released, load_code, unexported};
use crate::{
    config,
    config::{Config, Draft, Place, Problem, Report, Route},
    engine::retry::Schedule,
    plugins::sandbox::{Backends, Plugin, Sandbox},
    storage::{
        databases::Database,
        store::{Basis, Store},
    },
    telemetry::metrics::Meters,
};

#[derive(Clone)]
pub struct Generation {
    pub config: Arc<Config>,
    pub sandbox: Arc<Sandbox>,
    store: Arc<Store>,
    pub databases: Vec<Arc<Database>>,
    /// Has every plugin of `config`, as its file has it.
    plugins: HashMap<String, Plugin>,
    released: HashMap<String, Released>,
    /// Has every queue of `config`, by its key.
    schedules: HashMap<String, Schedule>,
    /// By queue key, and then by route name. Messages that no route takes count under the empty name.
    meters: HashMap<String, HashMap<String, Meters>>,
}

impl Generation {
    /// Compiles each plugin, and adds what is wrong with any to the draft's report. This blocks.
    pub fn load(
        sandbox: Arc<Sandbox>,
        store: Arc<Store>,
        draft: Draft,
    ) -> Result<(Self, Report), Report> {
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
            match kept
                .cloned()
                .map_or_else(|| Database::new(wanted.clone(), &config.limits, old), Ok)
            {
                Ok(database) => databases.push(database),
                Err(why) => draft.report.extend([Problem::error(
                    Place::File,
                    format!("databases.{}: {why}", wanted.name),
                )]),
            }
        }
        for plugin in config.plugins.values() {
            let old = previous
                .and_then(|previous| previous.plugins.get(&plugin.name))
                .map(|old| &old.code);
            let code = match (load_code(&sandbox, &config, plugin, old), old) {
                (Ok(code), _) => code,
                (Err(problems), Some(old))
                    if previous.is_some_and(|previous| {
                        previous.config.fingerprint == config.fingerprint
                    }) =>
                {
                    excused.extend(problems);
                    old.clone()
                }
                (Err(problems), _) => {
                    draft.report.extend(problems);
                    continue;
                }
            };
            let granted = databases
                .iter()
                .filter(|database| plugin.allow.sql.contains(&database.config.name));
            let backends = Backends {
                store: store.clone(),
                databases: granted.cloned().collect(),
            };
            plugins.insert(
                plugin.name.clone(),
                Plugin::new(plugin.clone(), code, config.limits, backends),
            );
        }
        let (config, mut report) = draft.accept()?;
        report.extend(excused);
        let schedules = config
            .queues
            .iter()
            .map(|queue| (queue.key.clone(), Schedule::of(&config, queue)))
            .collect();
        let meters_of = |queue: &config::Queue| {
            let routed = config.routes_of(queue).map(|route| {
                (
                    route.name.clone(),
                    Meters::new(
                        &queue.name,
                        route.task_type.as_str(),
                        &route.handler.plugin.name,
                    ),
                )
            });
            routed
                .chain([(String::new(), Meters::new(&queue.name, "", ""))])
                .collect()
        };
        let meters = config
            .queues
            .iter()
            .map(|queue| (queue.key.clone(), meters_of(queue)))
            .collect();
        Ok((
            Self {
                config,
                sandbox,
                store,
                databases,
                plugins,
                released: HashMap::new(),
                schedules,
                meters,
            },
            report,
        ))
    }

    /// Its plugins whose code `other` does not have.
    pub fn newer_than<'a>(&'a self, other: Option<&'a Self>) -> impl Iterator<Item = &'a Plugin> {
        let is_known = move |plugin: &Plugin| {
            other
                .and_then(|other| other.plugins.get(&plugin.config.name))
                .is_some_and(|old| Arc::ptr_eq(&old.code, &plugin.code))
        };
        self.config
            .plugins
            .values()
            .map(|plugin| self.file(plugin))
            .filter(move |plugin| !is_known(plugin))
    }

    pub fn log_loaded(&self, since: Option<&Self>) {
        for Plugin { config, code, .. } in self.newer_than(since) {
            tracing::info!(
                plugin = config.name,
                sha256 = code.digest,
                cached = code.was_cached,
                "loaded"
            );
        }
    }

    /// The version that serves.
    pub fn plugin(&self, plugin: &config::Plugin) -> &Plugin {
        self.released(&plugin.name)
            .map_or_else(|| self.file(plugin), |released| &released.active)
    }

    pub fn file(&self, plugin: &config::Plugin) -> &Plugin {
        &self.plugins[&plugin.name]
    }

    pub fn basis(&self, plugin: &config::Plugin) -> Basis {
        Basis::of(plugin, &self.file(plugin).code.digest)
    }

    pub fn released(&self, plugin: &str) -> Option<&Released> {
        self.released.get(plugin)
    }

    pub(super) fn canary(&self, plugin: &config::Plugin) -> Option<&Canary> {
        self.released(&plugin.name)?.canary.as_ref()
    }

    /// A release is left out if its plugin has since been pinned, given another file or owner, or asked for more than it exports.
    pub fn set_released(&mut self, plugin: &str, released: Option<&Released>) {
        self.released.remove(plugin);
        if let Some((file, released)) = self.plugins.get(plugin).zip(released)
            && file.config.sha256.is_none()
            && self.basis(&file.config) == released.basis
            && released
                .codes()
                .all(|code| unexported(&self.config, plugin, code).next().is_none())
        {
            self.released
                .insert(plugin.to_owned(), released.under(file));
        }
    }

    pub fn with_releases_of(mut self, other: &Self) -> Self {
        other
            .released
            .iter()
            .for_each(|(plugin, released)| self.set_released(plugin, Some(released)));
        self
    }

    pub fn meters(&self, queue: &config::Queue, route: Option<&Route>) -> &Meters {
        &self.meters[&queue.key][route.map_or("", |route| &route.name)]
    }

    pub fn schedule(&self, queue: &config::Queue) -> &Schedule {
        &self.schedules[&queue.key]
    }
}
