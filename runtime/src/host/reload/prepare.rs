//! Makes the databases and the broker ready for a new configuration, before any task uses it.

use std::{collections::HashSet, sync::Arc};

use super::Host;
use crate::{
    config::{Config, Draft, Included, Problem, Queue, QueueChanges, Route, Span, Standing},
    plugins::registry::Snapshot,
    rabbitmq::{BrokerError, plan::Plan},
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

    /// Rejects the included files that have met the obstacle, or else the main file. Returns false
    /// if no changed file is left to reject.
    pub fn reject_its_files(&self, draft: &mut Draft, running: &Config) -> bool {
        let running = running.files.included_by_path();
        let is_changed = |file: &Included| {
            let old = running
                .get(file.file.path.as_path())
                .and_then(|old| old.serving());
            old.is_none_or(|old| !old.is_same_version(&file.contents))
        };
        let rejected = self.problems_of_files(&draft.config, is_changed);
        if !rejected.is_empty() {
            draft.reject_included(rejected);
        } else if !draft.is_main_unchanged() {
            draft.reject_main(self.problems());
        } else {
            return false;
        }
        true
    }

    fn problems(&self) -> Vec<Problem> {
        vec![Problem::error(Span::File, self.to_string())]
    }

    /// Returns the position of each chosen file that has met the obstacle, with its error.
    fn problems_of_files(
        &self,
        config: &Config,
        is_chosen: impl Fn(&Included) -> bool,
    ) -> Vec<(usize, Vec<Problem>)> {
        let is_stopped = |file: &Included| {
            file.standing == Standing::Current
                && file
                    .contents
                    .routes
                    .iter()
                    .any(|route| self.is_met_by(route))
        };
        let files = config.files.included.iter().enumerate();
        files
            .filter(|(_, file)| is_stopped(file) && is_chosen(file))
            .map(|(position, _)| (position, self.problems()))
            .collect()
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
        let declared = host.topology.declare_additions(config, queue).await;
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
            if let BrokerError::NotApplied(missing) = &error {
                new_queues.retain(|name| name == missing);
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

/// At a start, rejects each included file that needs a wait queue which no admin has applied. Its
/// queue could otherwise not be consumed for any partner.
pub async fn reject_unapplied_files(host: &Host, draft: &mut Draft) {
    let config = draft.config.clone();
    let main = draft.main().config.clone();
    let mut rejected = Vec::new();
    for (queue, in_main) in config
        .queues
        .iter()
        .zip(&main.queues)
        .filter(|_| !config.broker.declare)
    {
        for delay in queue
            .wait_delays
            .iter()
            .filter(|delay| !in_main.wait_delays.contains(delay))
        {
            let name = queue.wait_queue(*delay);
            match host.broker.depth(&name).await {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                // The consumers report a broker that does not answer.
                Err(_) => return,
            }
            let obstacle = Obstacle::Topology {
                queue: queue.clone(),
                cause: BrokerError::NotApplied(name.clone()).to_string(),
                new_queues: [name].into(),
            };
            rejected.extend(obstacle.problems_of_files(&config, |_| true));
        }
    }
    let mut positions = HashSet::new();
    rejected.retain(|(position, _)| positions.insert(*position));
    if !rejected.is_empty() {
        draft.reject_included(rejected);
    }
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
