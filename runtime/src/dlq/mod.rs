//! The dead-letter queues: their catalogue, and what an operator can do to them.
//!
//! The letters themselves stay in RabbitMQ. The store has a *catalogue* of them, from which they
//! are listed and chosen. Acting on a letter takes a scan of its queue.
//!
//! | Subject | File |
//! | --- | --- |
//! | Keep the catalogue in step with the queue | `catalogue.rs`, `sync_state.rs` |
//! | Find the letters that a request means | `requests.rs`, `process.rs` |
//! | Retry, edit and archive letters | `act.rs`, `edit.rs` |
//! | Act on exactly the letters that a user was shown | `preview.rs` |
//! | Describe a request for the audit log | `audit.rs` |
//! | Delete letters | `purge.rs` |
//! | Publish archived messages again | `restore.rs` |
//! | Read the whole body of a letter | `body.rs` |
//! | Send letters back in growing batches | `redrive/` |
//! | Scan without losing letters to a delivery limit | `reader.rs`, `policy_limits.rs` |
//! | Move letters from an archive queue into files | `archiver.rs` |

mod act;
pub mod archiver;
mod audit;
mod body;
mod catalogue;
mod edit;
pub mod policy_limits;
mod preview;
mod process;
mod purge;
mod reader;
mod redrive;
mod requests;
mod restore;
mod sync_state;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use policy_limits::PolicyLimits;
pub use preview::Preview;
pub use redrive::Plan;
pub use requests::{ActionCounts, Actor, MatchingLetters, Outcome, Request};
pub use restore::{Restored, restored_copy};
pub use sync_state::ScanCondition;
use sync_state::SyncState;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{LiveConfig, Queue},
    history::History,
    model::Message,
    rabbitmq::{Broker, BrokerError, PublishError, topology::Topology},
    storage::{
        archive::{self, WriteError},
        store::{Recorder, Store, StoreError},
    },
};

/// A publish fails after this long. A broker that blocks publishers must not keep a queue's lock
/// from a purge or an archive, which would relieve that broker.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(20);
/// The periodic checks scan at most this many queues at once. Each scan has a connection and
/// buffers of its own.
const MAX_AUTOMATIC_SCANS: usize = 4;

/// The entry point for all operations on the dead-letter queues. Its methods take the work queue
/// that a dead-letter queue belongs to.
pub struct Dlq {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    policy_limits: Arc<PolicyLimits>,
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    history: Arc<History>,
    archive: Arc<archive::Writer>,
    stop: CancellationToken,
    /// What is known about each queue's catalogue, by the name of the work queue.
    sync_states: Mutex<HashMap<String, Arc<SyncState>>>,
    has_new_redrive: Notify,
    automatic_scan_permits: Semaphore,
    body_scan_permits: Arc<Semaphore>,
}

/// The arguments of [`Dlq::new`].
pub struct DlqParts {
    pub config: LiveConfig,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub policy_limits: Arc<PolicyLimits>,
    pub store: Arc<Store>,
    pub recorder: Arc<Recorder>,
    pub history: Arc<History>,
    pub archive: Arc<archive::Writer>,
    /// This token is cancelled when the host shuts down.
    pub stop: CancellationToken,
}

/// The reason why an operation on a dead-letter queue failed.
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
        "{0} has a delivery limit, so reading it would discard letters; set `kind = \"quorum\"`, \
         and run `wharfage topology migrate`"
    )]
    Unreadable(String),
    #[error(
        "a policy gives {dead_letter_queue} a delivery limit, so reading it would discard \
         letters; take `delivery-limit` out of the policy, and run `wharfage dlq rescan {queue}`"
    )]
    PolicyLimit {
        queue: String,
        dead_letter_queue: String,
    },
    #[error("the letters at those positions are no longer the ones given; list them again")]
    PositionsChanged,
    #[error("the edited message would no longer be one of partner {0}")]
    WrongPartner(String),
    #[error("the letter was left as it is, since the edited one would fail at once: {0}")]
    BadEdit(String),
    #[error("the letters are no longer the ones that were shown, so nothing was done; look again")]
    LettersChanged,
    #[error("{0} is under way, and only one runs at a time; wait for it, or cancel it")]
    RedriveUnderWay(String),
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
            history: parts.history,
            archive: parts.archive,
            stop: parts.stop,
            sync_states: Mutex::default(),
            has_new_redrive: Notify::new(),
            automatic_scan_permits: Semaphore::new(MAX_AUTOMATIC_SCANS),
            body_scan_permits: Arc::new(Semaphore::new(body::MAX_SCANS)),
        })
    }

    /// Forgets what is known about a stopped queue. If the queue starts again, its catalogue is
    /// checked anew.
    pub fn forget_queue(&self, work_queue: &str) {
        self.sync_states.lock().remove(work_queue);
    }

    fn sync_state(&self, queue: &Queue) -> Arc<SyncState> {
        let mut states = self.sync_states.lock();
        states.entry(queue.name.clone()).or_default().clone()
    }

    async fn publish(&self, queue: &Queue, copy: &Message) -> Result<(), DlqError> {
        let config = self.config.get();
        let publish = self.topology.publish(&config, queue, copy);
        let published = match tokio::time::timeout(PUBLISH_TIMEOUT, publish).await {
            Ok(published) => published,
            Err(_) => Err(BrokerError::Timeout(PUBLISH_TIMEOUT).into()),
        };
        published.map_err(|error| DlqError::Publish(copy.routing_key.clone(), error))
    }
}
