//! Keeping the topology declared, and remembering what the broker turned out to have.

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
    plan::{Plan, QueuePlan, Role, staging_name},
};
use crate::{
    config::{Config, Queue},
    model::{Message, text},
};

/// Creating a quorum queue is slow, so only a few plans are declared at once.
const DECLARES_AT_ONCE: usize = 4;

/// When the latest declare of a work queue's plan began. It is locked during a declare.
type Applied = Arc<tokio::sync::Mutex<Option<Instant>>>;

pub struct Topology {
    broker: Arc<Broker>,
    applied: Mutex<HashMap<String, Applied>>,
    declares: Semaphore,
    /// Each queue as the broker has it, with what is wrong with it.
    found: RwLock<BTreeMap<String, Known>>,
}

/// What the latest declare found out about one queue.
struct Known {
    queue: DeclaredQueue,
    drift: Vec<Drift>,
    /// The work queue whose plan it was declared for.
    declared_for: String,
}

impl Topology {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self {
            broker,
            applied: Default::default(),
            declares: Semaphore::new(DECLARES_AT_ONCE),
            found: Default::default(),
        }
    }

    /// Declares all that `queue` needs, and logs each difference the first time that it is seen.
    pub async fn declare(&self, config: &Config, queue: &Queue) -> Result<(), BrokerError> {
        self.declare_since(config, queue, None).await
    }

    /// Hundreds of publishes fail together when a queue is deleted. One declare that began after them serves them all.
    async fn declare_since(
        &self,
        config: &Config,
        queue: &Queue,
        since: Option<Instant>,
    ) -> Result<(), BrokerError> {
        let applied = self
            .applied
            .lock()
            .entry(queue.name.clone())
            .or_default()
            .clone();
        let mut applied = applied.lock().await;
        if applied
            .zip(since)
            .is_some_and(|(began, since)| began >= since)
        {
            return Ok(());
        }
        let _permit = self.declares.acquire().await;
        let began = Instant::now();
        for found in self.broker.apply(&Plan::of(config, queue)).await? {
            let (name, mut warnings) = (found.plan.name.clone(), found.warnings());
            if matches!(
                found.plan.role,
                Role::Wait | Role::DeadLetter | Role::Archive
            ) && let Some(staged) = self.broker.depth(&staging_name(&name)).await?
            {
                warnings.push(Drift::unfinished_migration(&name, staged.messages));
            }
            let known = Known {
                queue: found,
                drift: warnings.clone(),
                declared_for: queue.name.clone(),
            };
            let before = self.found.write().insert(name, known);
            let logged = before.map(|known| known.drift).unwrap_or_default();
            for drift in warnings.iter().filter(|drift| !logged.contains(drift)) {
                log(drift);
            }
        }
        *applied = Some(began);
        Ok(())
    }

    /// Whether `queue` has been declared, and passes `test`.
    pub fn holds(&self, queue: &str, test: impl FnOnce(&DeclaredQueue) -> bool) -> bool {
        self.found
            .read()
            .get(queue)
            .is_some_and(|known| test(&known.queue))
    }

    /// A queue as the broker had it at the latest declare.
    pub fn found(&self, queue: &str) -> Option<DeclaredQueue> {
        self.found
            .read()
            .get(queue)
            .map(|known| known.queue.clone())
    }

    /// Forgets the queues that were declared for `work_queue` and that `config` no longer needs.
    /// Returns their plans.
    pub fn forget(&self, work_queue: &str, config: &Config) -> Vec<QueuePlan> {
        let plans = config
            .queues
            .iter()
            .flat_map(|queue| Plan::of(config, queue).queues);
        let needed: HashSet<String> = plans.map(|plan| plan.name).collect();
        let is_obsolete = |name: &String, known: &mut Known| {
            known.declared_for == work_queue && !needed.contains(name)
        };
        let mut found = self.found.write();
        let obsolete = found.extract_if(.., is_obsolete);
        obsolete.map(|(_, known)| known.queue.plan).collect()
    }

    pub fn drift(&self) -> Vec<Drift> {
        self.found
            .read()
            .values()
            .flat_map(|known| known.drift.clone())
            .collect()
    }

    /// Publishes to one of the queues around `queue`. If no queue takes the message, declares them and tries once more.
    pub async fn publish(
        &self,
        config: &Config,
        queue: &Queue,
        message: &Message,
    ) -> Result<(), PublishError> {
        let began = Instant::now();
        match self.broker.publish(message).await {
            Err(PublishError::Unroutable) => {
                Box::pin(self.declare_since(config, queue, Some(began))).await?
            }
            outcome => return outcome,
        }
        self.broker.publish(message).await
    }
}

pub fn log(drift: &Drift) {
    tracing::warn!(
        queue = drift.queue,
        argument = drift.argument,
        "{}",
        text::printable(&drift.to_string())
    );
}
