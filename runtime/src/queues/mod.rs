//! The worker, which connects RabbitMQ's work queues to the engine.
//!
//! - `consumer.rs` keeps a subscription on one queue, and passes each delivery to the engine.
//! - `election.rs` makes one replica the only consumer of an ordered queue.
//! - `delivery.rs` executes one delivery, and gives the engine its ports.
//! - `settle.rs` carries out the engine's disposition, so that the delivery can be acknowledged.
//! - `settle_history.rs` tells task history about it.
//! - `ordering/` makes the tasks of a key run one at a time, if their queue has `order_by`.
//! - `hurry/` moves waiting tasks to their work queue before their waits are over.
//! - `monitor.rs` reads the queues' depths for the metrics and the dashboard.

mod consumer;
mod copies;
mod delivery;
mod election;
pub mod hurry;
pub mod monitor;
mod ordering;
mod settle;
mod settle_history;
mod shared_holds;
pub mod stall;
mod task_set;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
pub use settle::Settler;
pub use shared_holds::SharedHolds;

use crate::{
    engine::Scheduler, mail::Mailer, model::HoldReason, plugins::registry::Registry,
    rabbitmq::Broker, supervisor::PanicLog,
};

/// A shortage of the host's resources shows in health for this long after it last held a task.
const REPORT_SHORTAGE_FOR: Duration = Duration::from_secs(60);

/// What the consumers of all queues share.
pub struct Worker {
    pub registry: Arc<Registry>,
    pub scheduler: Arc<Scheduler>,
    pub holds: SharedHolds,
    broker: Arc<Broker>,
    mailer: Arc<Mailer>,
    settler: Settler,
    panics: Arc<PanicLog>,
    /// The state of each queue's consumer, by the queue's name.
    consumers: Mutex<BTreeMap<String, ConsumerState>>,
    /// What the host last ran short of, and when.
    shortage: Mutex<Option<(HoldReason, Instant)>>,
}

#[derive(PartialEq)]
enum ConsumerState {
    /// The topology is declared, and the queue is being consumed if the host is to consume it.
    Ready,
    /// The queue is ordered, and has another consumer. This one takes over when that one ends.
    StandingBy,
    /// The consumer is trying to connect, and this was its latest error.
    Failing(String),
}

impl Worker {
    pub fn new(
        registry: Registry,
        broker: Arc<Broker>,
        mailer: Arc<Mailer>,
        settler: Settler,
        panics: Arc<PanicLog>,
    ) -> Self {
        let scheduler = Scheduler::new(&registry.current().config);
        Self {
            registry: Arc::new(registry),
            holds: SharedHolds::new(
                scheduler.clone(),
                settler.store.clone(),
                settler.recorder.clone(),
            ),
            scheduler,
            broker,
            mailer,
            settler,
            panics,
            consumers: Mutex::default(),
            shortage: Mutex::default(),
        }
    }

    /// Names a configured queue that is not being consumed and says why, if there is one.
    pub fn unready(&self) -> Option<String> {
        let snapshot = self.registry.current();
        let consumers = self.consumers.lock();
        snapshot.config.queues.iter().find_map(|queue| {
            let cause = match consumers.get(&queue.name) {
                Some(ConsumerState::Ready | ConsumerState::StandingBy) => return None,
                Some(ConsumerState::Failing(error)) => error,
                None => "connecting",
            };
            Some(format!("{}: {cause}", queue.name))
        })
    }

    /// Returns whether this replica leaves an ordered queue to another consumer.
    pub fn is_standing_by(&self, queue: &str) -> bool {
        self.consumers.lock().get(queue) == Some(&ConsumerState::StandingBy)
    }

    /// Returns what the host lacks, if it has lately held tasks for want of its own resources.
    pub fn shortage(&self) -> Option<HoldReason> {
        let (reason, at) = (*self.shortage.lock())?;
        (at.elapsed() < REPORT_SHORTAGE_FOR).then_some(reason)
    }

    fn record_shortage(&self, reason: HoldReason, error: &str) {
        if self.shortage() != Some(reason) {
            tracing::warn!(why = reason.to_string(), error, "holding tasks");
        }
        *self.shortage.lock() = Some((reason, Instant::now()));
    }
}
