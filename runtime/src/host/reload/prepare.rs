//! Makes the databases and the broker ready for a new configuration, before any task uses it.

use std::{collections::HashSet, sync::Arc};

use super::Host;
use crate::{
    config::{Config, Draft, Problem, Queue, QueueChanges, Route, Span, Standing},
    plugins::registry::Snapshot,
    rabbitmq::plan::Plan,
};

/// Whether a reload may run changed database migrations. A migration cannot be undone, so one that
/// an editor has only half saved must not run by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Migrations {
    Run,
    WaitForSighup,
}

/// What stands in the way of a configuration whose files are sound.
#[derive(thiserror::Error, Debug)]
pub enum Obstacle {
    #[error("{0}")]
    Database(String),
    #[error("the migrations of database {0} have changed; send SIGHUP to apply them")]
    MigrationsChanged(String),
    #[error("the queues of {} cannot be declared: {cause}", .queue.name)]
    Topology {
        queue: Arc<Queue>,
        /// The names of the queues that the running configuration does not have.
        new_queues: HashSet<String>,
        cause: String,
    },
}

impl Obstacle {
    /// Returns whether the obstacle may go away with no change to the files.
    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::MigrationsChanged(_))
    }

    /// Rejects the included files that have met the obstacle, or else the main file. Returns false if
    /// no changed file is left to reject.
    pub fn reject_its_files(&self, draft: &mut Draft, running: &Config) -> bool {
        let problem = || vec![Problem::error(Span::File, self.to_string())];
        let mut rejected = Vec::new();
        for (position, file) in draft.config.files.included.iter().enumerate() {
            let is_new = !running.files.included.iter().any(|old| {
                old.file == file.file
                    && old
                        .serving()
                        .is_some_and(|old| old.is_same_version(&file.contents))
            });
            if is_new
                && file.standing == Standing::Current
                && file
                    .contents
                    .routes
                    .iter()
                    .any(|route| self.is_met_by(route))
            {
                rejected.push((position, problem()));
            }
        }
        if !rejected.is_empty() {
            draft.reject_included(rejected);
        } else if !draft.is_main_unchanged() {
            draft.reject_main(problem());
        } else {
            return false;
        }
        true
    }

    /// Returns whether `route` needs a wait queue or an output queue that could not be declared.
    fn is_met_by(&self, route: &Route) -> bool {
        let Self::Topology {
            queue, new_queues, ..
        } = self
        else {
            return false;
        };
        let mut wait_queues = route
            .retry
            .delays
            .iter()
            .map(|delay| queue.wait_queue(*delay));
        let mut outputs = route
            .handler
            .plugin
            .allow
            .publish
            .iter()
            .filter_map(|grant| grant.queue());
        route.queue == queue.key
            && (wait_queues.any(|name| new_queues.contains(&name))
                || outputs.any(|name| new_queues.contains(name)))
    }
}

/// Connects to each new or changed database, and migrates it.
pub async fn prepare_databases(
    new: &Snapshot,
    old: &Snapshot,
    migrations: Migrations,
) -> Result<(), Obstacle> {
    for (name, database) in &new.config.databases {
        let before = old.config.databases.get(name);
        let has_changed = before.is_some_and(|old| !old.migrations().eq(database.migrations()));
        if has_changed && migrations == Migrations::WaitForSighup {
            return Err(Obstacle::MigrationsChanged(name.clone()));
        }
    }
    for database in &new.databases {
        if !old.databases.iter().any(|old| Arc::ptr_eq(old, database)) {
            let prepared = database.prepare().await;
            prepared.map_err(|error| Obstacle::Database(error.to_string()))?;
        }
    }
    Ok(())
}

/// Declares what the new configuration needs on the broker, before any task can publish to it.
pub async fn declare_topology(
    host: &Host,
    config: &Config,
    old_config: &Config,
) -> Result<(), Obstacle> {
    let changes = QueueChanges::between(old_config, config);
    for queue in &config.queues {
        let plan = Plan::of(config, queue);
        let old_queue = old_config.queue_named(&queue.name);
        let old_plan = old_queue.map(|old_queue| Plan::of(old_config, old_queue));
        if old_plan
            .as_ref()
            .is_some_and(|old_plan| old_plan.covers(&plan))
        {
            continue;
        }
        let declared = host.topology.declare(config, queue).await;
        // A queue that is about to start keeps trying by itself, and shows in health meanwhile.
        // A queue that goes on running would send its next retry to a wait queue that is missing.
        if let Err(error) = declared
            && !changes.to_start.contains(&queue.name)
        {
            let mut new_queues: HashSet<_> =
                plan.queues.into_iter().map(|queue| queue.name).collect();
            for old in old_plan.iter().flat_map(|old_plan| &old_plan.queues) {
                new_queues.remove(&old.name);
            }
            return Err(Obstacle::Topology {
                queue: queue.clone(),
                new_queues,
                cause: error.to_string(),
            });
        }
        if let Some(old_plan) = &old_plan {
            warn_of_leftover_bindings(queue, &plan, old_plan);
        }
    }
    Ok(())
}

fn warn_of_leftover_bindings(queue: &Queue, plan: &Plan, old_plan: &Plan) {
    for binding in &old_plan.bindings {
        if !plan.bindings.contains(binding) {
            tracing::warn!(
                queue = queue.name,
                exchange = binding.exchange,
                routing_key = binding.routing_key,
                "a binding that is no longer configured stays on the broker"
            );
        }
    }
}
