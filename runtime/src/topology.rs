//! Keeping the topology declared, and remembering what the broker turned out to have.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use crate::{
    broker::{Broker, BrokerError},
    config::{Config, Queue},
    policy::topology::{Found, Plan},
};

/// Hundreds of publishes fail together when a queue is deleted. One declare serves them all.
const FRESH_FOR: Duration = Duration::from_millis(500);

pub struct Topology {
    broker: Arc<Broker>,
    /// When each work queue's plan was last applied.
    applied: tokio::sync::Mutex<HashMap<String, Instant>>,
    found: RwLock<BTreeMap<String, Found>>,
}

impl Topology {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, applied: Default::default(), found: Default::default() }
    }

    /// Declares all that `queue` needs, and logs each difference the first time that it is seen.
    pub async fn declare(&self, config: &Config, queue: &Queue) -> Result<(), BrokerError> {
        let mut applied = self.applied.lock().await;
        if applied.get(&queue.name).is_some_and(|when| when.elapsed() < FRESH_FOR) {
            return Ok(());
        }
        for found in self.broker.apply(&Plan::of(config, queue)).await? {
            let warnings = found.warnings();
            let known = self
                .found
                .write()
                .insert(found.plan.name.clone(), found)
                .map(|known| known.warnings())
                .unwrap_or_default();
            for drift in warnings.iter().filter(|drift| !known.contains(drift)) {
                tracing::warn!(
                    queue = drift.queue,
                    argument = drift.argument,
                    "{}",
                    crate::message::text::printable(&drift.to_string())
                );
            }
        }
        applied.insert(queue.name.clone(), Instant::now());
        Ok(())
    }

    /// Whether `queue` has been declared, and passes `test`.
    pub fn holds(&self, queue: &str, test: impl FnOnce(&Found) -> bool) -> bool {
        self.found.read().get(queue).is_some_and(test)
    }
}
