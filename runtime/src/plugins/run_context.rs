//! What every capability can know about the run that is calling it.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

use super::{
    Backends, Invocation, Observer, Plugin, Simulation,
    recording::{Playback, Tape},
    sandbox::{
        Deadline, Export,
        wit::{ErrorKind, HostError},
    },
};
use crate::{
    config::{self, Config, Limits, Settings},
    model::{Fields, HoldReason, Progress},
    telemetry::metrics,
};

/// The facts of one call into a plugin. A reused instance gets a new context for each task.
pub struct RunContext {
    pub plugin: Arc<config::Plugin>,
    pub config: Arc<Config>,
    pub limits: Limits,
    pub backends: Arc<Backends>,
    /// Whether the plugin runs as a handler or as a classifier.
    pub role: Export,
    /// Whether the plugin was compiled for version 1.0 of the contract.
    pub has_first_contract: bool,
    pub task_id: String,
    pub task_type: String,
    pub queue: String,
    pub partner: Option<String>,
    pub id_is_partner_scoped: bool,
    /// The task's properties of these names, which say where a reply goes.
    pub reply_to: Option<String>,
    pub correlation_id: Option<String>,
    pub hops: u32,
    pub trace: Fields,
    /// Where stages and annotations go. It is `None` if nothing would read them.
    pub progress: Option<watch::Sender<Progress>>,
    pub route_settings: Arc<Settings>,
    pub observer: Option<Arc<Observer>>,
    pub connections: Arc<dyn ConnectionBudget>,
    pub deadline: Deadline,
    pub tape: Tape,
    /// Is set if the run had to give up a wait. The task is then held, whatever the plugin returns.
    pub hold: OnceLock<HoldReason>,
}

/// Hands out turns on database connections. The engine's scheduler implements it.
pub trait ConnectionBudget: Send + Sync {
    /// Returns when the run must stop waiting for a connection, and be held.
    fn deadline(&self) -> Instant;

    /// Returns whether the run has a connection to any database now.
    fn has_connection(&self) -> bool {
        false
    }

    /// Waits until the run may use one of the database's connections.
    fn acquire<'a>(
        &'a self,
        database: &'a config::Database,
    ) -> BoxFuture<'a, Result<ConnectionPermit, HoldReason>>;
}

/// A run's turn on a database connection, which ends when the permit is dropped.
pub type ConnectionPermit = Box<dyn Send + Sync>;

impl RunContext {
    pub fn new(plugin: &Plugin, role: Export, invocation: &Invocation) -> Self {
        let task = invocation.task;
        let observer = invocation.observer.clone();
        let progress_for_report = || observer.as_ref().map(|_| watch::Sender::default());
        let is_recorded = plugin.config.record && role == Export::Handler && observer.is_none();
        let property = |name: &str| {
            let found = task.properties.iter().find(|(other, _)| other == name);
            found.map(|(_, value)| value.clone())
        };
        Self {
            tape: Tape::new(is_recorded, &plugin.limits),
            plugin: plugin.config.clone(),
            config: invocation.config.clone(),
            limits: plugin.limits,
            backends: plugin.backends.clone(),
            role,
            has_first_contract: plugin.code.compiled.has_first_contract,
            task_id: task.id.clone(),
            task_type: task.task_type.clone(),
            queue: task.queue.clone(),
            partner: task.partner.clone(),
            id_is_partner_scoped: task.id_is_partner_scoped,
            reply_to: property("reply-to"),
            correlation_id: property("correlation-id"),
            hops: task.hops,
            trace: task.trace.clone(),
            progress: task.progress.clone().or_else(progress_for_report),
            route_settings: invocation.settings.clone(),
            observer,
            connections: invocation.connections.clone(),
            deadline: Deadline::after(plugin.config.timeout),
            hold: OnceLock::new(),
        }
    }

    pub fn is_handler(&self) -> bool {
        self.role == Export::Handler
    }

    /// Returns the recording that answers this run's calls, if there is one.
    pub fn playback(&self) -> Option<&Playback> {
        let playback = self.observer.as_ref()?.playback.as_ref();
        playback.filter(|_| self.is_handler())
    }

    /// Returns whether the run is replayed without the configuration that has its grants.
    pub fn is_offline_replay(&self) -> bool {
        let observer = self.observer.as_ref();
        observer.is_some_and(|observer| matches!(observer.simulation, Some(Simulation::Replay(_))))
    }

    /// Fails unless `is_granted`, and counts the call in the metrics. A classifier is always
    /// refused, even if its plugin has grants as a handler.
    ///
    /// `key` is the key under `allow` that grants the call. `action` completes "it may not ...".
    pub fn require_grant(
        &self,
        key: &str,
        is_granted: bool,
        action: impl FnOnce() -> String,
    ) -> Result<(), HostError> {
        let plugin = &self.plugin.name;
        let is_allowed = (is_granted || self.is_offline_replay()) && self.is_handler();
        metrics::capability_called(plugin, key, is_allowed);
        if is_allowed {
            return Ok(());
        }
        let action = action();
        let message = match self.role {
            Export::Classifier => format!("a classifier may not {action}"),
            Export::Handler => format!(
                "plugin {plugin} may not {action}; grant it in plugins.{plugin}.allow.{key}"
            ),
        };
        Err(HostError::new(ErrorKind::Denied, message))
    }
}
