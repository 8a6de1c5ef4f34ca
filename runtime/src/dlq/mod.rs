//! The dead-letter queues: their catalogue, and what an operator can do to them.

mod act;
pub mod archiver;
mod catalogue;
mod edit;
pub mod policy_limits;
pub mod process;
mod reader;
mod redrive;
pub mod redrive_step;
mod requests;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use catalogue::Rescan;
use parking_lot::Mutex;
use policy_limits::PolicyLimits;
pub use redrive::Plan;
pub use requests::{ActionCounts, Actor, Outcome, Request};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{LiveConfig, Queue},
    model::Message,
    rabbitmq::{Broker, BrokerError, PublishError, topology::Topology},
    storage::{
        archive::{self, WriteError},
        store::{Recorder, Store, StoreError},
    },
};

/// A broker that blocks publishers must not keep the lock from a purge or an archive, which would relieve it.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(20);
/// How many queues are scanned unasked at once. Each scan has a connection and buffers of its own.
const AUTOMATIC_SCANS: usize = 4;

/// Everything that can be done with the dead-letter queues.
pub struct Dlq {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    policy_limits: Arc<PolicyLimits>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    archive: Arc<archive::Writer>,
    stop: CancellationToken,
    /// How well each queue's catalogue is known to match it, by the work queue's name.
    freshness: Mutex<HashMap<String, Arc<catalogue::Freshness>>>,
    has_new_redrive: tokio::sync::Notify,
    automatic_scans: tokio::sync::Semaphore,
}

/// The arguments of [`Dlq::new`].
pub struct DlqParts {
    pub config: LiveConfig,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub policy_limits: Arc<PolicyLimits>,
    pub store: Arc<Store>,
    pub recorder: Arc<Recorder>,
    pub archive: Arc<archive::Writer>,
    /// Is cancelled when the host shuts down.
    pub stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum DlqError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Archive(#[from] WriteError),
    #[error("a letter cannot be sent to {0}: {1}")]
    Publish(String, PublishError),
    #[error(
        "{0} has a delivery limit, so reading it would discard letters; set `kind = \"quorum\"`, and run \
         `wharfage topology migrate`"
    )]
    Unreadable(String),
    #[error(
        "a policy gives {dead_letter_queue} a delivery limit, so reading it would discard letters; take `delivery-limit` out of the \
         policy, and run `wharfage dlq rescan {queue}`"
    )]
    PolicyLimit {
        queue: String,
        dead_letter_queue: String,
    },
    #[error("the letters at those positions are no longer the ones given; list them again")]
    Moved,
    #[error("the edited message would no longer be one of partner {0}")]
    NotOwn(String),
    #[error("the letter was left as it is, since the edited one would fail at once: {0}")]
    BadEdit(String),
    #[error("a redrive of these letters is under way; wait for it, or cancel it")]
    Redriving,
    #[error("no dead letter matches")]
    NoneMatch,
    #[error("the host is shutting down")]
    Stopping,
}

impl Dlq {
    pub fn new(parts: DlqParts) -> Arc<Self> {
        Arc::new(Self {
            config: parts.config,
            broker: parts.broker,
            topology: parts.topology,
            policy_limits: parts.policy_limits,
            store: parts.store,
            recorder: parts.recorder,
            archive: parts.archive,
            stop: parts.stop,
            freshness: Mutex::default(),
            has_new_redrive: Default::default(),
            automatic_scans: tokio::sync::Semaphore::new(AUTOMATIC_SCANS),
        })
    }

    /// Forgets what is known of a stopped queue. If it starts again, its catalogue is checked anew.
    pub fn forget_queue(&self, work_queue: &str) {
        self.freshness.lock().remove(work_queue);
    }

    fn freshness(&self, queue: &Queue) -> Arc<catalogue::Freshness> {
        let mut all = self.freshness.lock();
        all.entry(queue.name.clone()).or_default().clone()
    }

    async fn publish(&self, queue: &Queue, copy: &Message) -> Result<(), DlqError> {
        let config = self.config.get();
        let sent = tokio::time::timeout(
            PUBLISH_PATIENCE,
            self.topology.publish(&config, queue, copy),
        )
        .await;
        sent.unwrap_or_else(|_| Err(BrokerError::Timeout(PUBLISH_PATIENCE).into()))
            .map_err(|error| DlqError::Publish(copy.routing_key.clone(), error))
    }
}
