//! Keeps the topology declared, and remembers what the broker turned out to have.

pub mod migrate;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use super::{
    Broker, BrokerError, PublishError,
    drift::{DeclaredQueue, Drift},
    plan::{Plan, Role, staging_name},
};
use crate::{
    config::{Config, Queue},
    model::{Message, text},
};

/// Creating a quorum queue is slow, so only a few plans are declared at once.
const MAX_CONCURRENT_DECLARES: usize = 4;
/// This starts the address of a caller that uses RabbitMQ's direct reply-to, and has no queue.
const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The lock that is held while a work queue's plan is declared. It guards the time at which the
/// latest successful declare began.
type DeclareLock = Arc<tokio::sync::Mutex<Option<Instant>>>;

/// Declares the queues that the configuration needs, and remembers how the broker has each of them.
pub struct Topology {
    broker: Arc<Broker>,
    /// The key is the name of the work queue.
    declare_locks: Mutex<HashMap<String, DeclareLock>>,
    declare_permits: Semaphore,
    /// Every queue that has been declared, by its own name.
    queues: RwLock<BTreeMap<String, KnownQueue>>,
}

/// What the latest declare found out about one queue.
struct KnownQueue {
    declared: DeclaredQueue,
    drift: Vec<Drift>,
    /// The name of the work queue whose plan includes this queue.
    declared_for: String,
}

impl Topology {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self {
            broker,
            declare_locks: Default::default(),
            declare_permits: Semaphore::new(MAX_CONCURRENT_DECLARES),
            queues: Default::default(),
        }
    }

    /// Declares all that `queue` needs, and logs each difference the first time that it is seen.
    pub async fn declare(&self, config: &Config, queue: &Queue) -> Result<(), BrokerError> {
        self.declare_unless_done_since(config, queue, None).await
    }

    /// Does what [`Self::declare`] does, but skips the output queues that are known already. There
    /// can be one for each of a thousand partners.
    pub async fn declare_additions(
        &self,
        config: &Config,
        queue: &Queue,
    ) -> Result<(), BrokerError> {
        let mut plan = Plan::of(config, queue);
        plan.queues
            .retain(|queue| queue.role != Role::Output || !self.is_declared(&queue.name));
        let lock = self.declare_lock(queue);
        let _one_at_a_time = lock.lock().await;
        self.apply(queue, &plan).await
    }

    /// Declares the queue's plan, unless a declare that began at or after `since` has succeeded.
    /// Hundreds of publishes fail together when a queue is deleted, and one declare serves them
    /// all.
    async fn declare_unless_done_since(
        &self,
        config: &Config,
        queue: &Queue,
        since: Option<Instant>,
    ) -> Result<(), BrokerError> {
        let lock = self.declare_lock(queue);
        let mut last_began = lock.lock().await;
        if let Some(since) = since
            && last_began.is_some_and(|began| began >= since)
        {
            return Ok(());
        }
        let _permit = self.declare_permits.acquire().await;
        let began = Instant::now();
        self.apply(queue, &Plan::of(config, queue)).await?;
        *last_began = Some(began);
        Ok(())
    }

    async fn apply(&self, queue: &Queue, plan: &Plan) -> Result<(), BrokerError> {
        for declared in self.broker.apply(plan).await? {
            let name = declared.plan.name.clone();
            let mut warnings = declared.warnings();
            let can_be_migrated = matches!(
                declared.plan.role,
                Role::Wait | Role::DeadLetter | Role::Archive
            );
            if can_be_migrated && let Some(staged) = self.broker.depth(&staging_name(&name)).await?
            {
                warnings.push(Drift::unfinished_migration(&name, staged.messages));
            }
            let known = KnownQueue {
                declared,
                drift: warnings.clone(),
                declared_for: queue.name.clone(),
            };
            let previous = self.queues.write().insert(name, known);
            let already_logged = previous.map(|known| known.drift).unwrap_or_default();
            for drift in &warnings {
                if !already_logged.contains(drift) {
                    log_drift(drift);
                }
            }
        }
        Ok(())
    }

    fn declare_lock(&self, queue: &Queue) -> DeclareLock {
        let mut locks = self.declare_locks.lock();
        locks.entry(queue.name.clone()).or_default().clone()
    }

    /// Returns whether any queue of this work queue's plan is waiting for an admin to apply it.
    pub fn has_unconfirmed(&self, work_queue: &str) -> bool {
        let queues = self.queues.read();
        queues
            .values()
            .any(|known| known.declared.is_unconfirmed && known.declared_for == work_queue)
    }

    /// Returns whether this host has declared `queue`. It does not ask the broker.
    pub fn is_declared(&self, queue: &str) -> bool {
        self.queues.read().contains_key(queue)
    }

    /// Returns whether `queue` has been declared, and satisfies `predicate`.
    pub fn is_declared_and(
        &self,
        queue: &str,
        predicate: impl FnOnce(&DeclaredQueue) -> bool,
    ) -> bool {
        self.queues
            .read()
            .get(queue)
            .is_some_and(|known| predicate(&known.declared))
    }

    /// Returns a queue as the broker had it at the latest declare.
    pub fn declared_queue(&self, queue: &str) -> Option<DeclaredQueue> {
        self.queues
            .read()
            .get(queue)
            .map(|known| known.declared.clone())
    }

    /// Forgets the queues that were declared for `work_queue` and that `config` no longer needs.
    pub fn forget(&self, work_queue: &str, config: &Config) {
        let needed: HashSet<String> = config
            .queues
            .iter()
            .flat_map(|queue| Plan::of(config, queue).queues)
            .map(|plan| plan.name)
            .collect();
        let mut queues = self.queues.write();
        queues.retain(|name, known| known.declared_for != work_queue || needed.contains(name));
    }

    /// Returns every difference between the plans and the broker that the latest declares found.
    pub fn drift(&self) -> Vec<Drift> {
        self.queues
            .read()
            .values()
            .flat_map(|known| known.drift.clone())
            .collect()
    }

    /// Publishes to one of the queues in the plan of `queue`. If no queue takes the message, this
    /// declares the plan and tries once more.
    pub async fn publish(
        &self,
        config: &Config,
        queue: &Queue,
        message: &Message,
    ) -> Result<(), PublishError> {
        let began = Instant::now();
        match self.broker.publish(message).await {
            Err(PublishError::Unroutable) => {
                Box::pin(self.declare_unless_done_since(config, queue, Some(began))).await?
            }
            outcome => return outcome,
        }
        self.broker.publish(message).await
    }

    /// Publishes a reply to its caller's own queue, which is never declared here. Returns false if
    /// the broker says that the queue has gone.
    pub async fn reply(&self, message: &Message) -> Result<bool, PublishError> {
        match self.broker.publish(message).await {
            Ok(()) => Ok(true),
            // RabbitMQ before 4.2 returns a direct reply even when it has delivered it.
            Err(PublishError::Unroutable) => Ok(message.routing_key.starts_with(DIRECT_REPLY_TO)),
            Err(error) => Err(error),
        }
    }
}

/// Logs a difference as a warning.
pub fn log_drift(drift: &Drift) {
    tracing::warn!(
        queue = drift.queue,
        argument = drift.argument,
        "{}",
        text::printable(&drift.to_string())
    );
}
