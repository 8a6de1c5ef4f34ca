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
pub use redrive::Plan;
pub use requests::{ActionCounts, Actor, Outcome, Request};

use crate::{
    config::Queue,
    model::Message,
    rabbitmq::{BrokerError, PublishError},
    services::Services,
    storage::{archive::WriteError, store::StoreError},
};

/// A broker that blocks publishers must not keep the lock from a purge or an archive, which would relieve it.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(20);
/// How many queues are scanned unasked at once. Each scan has a connection and buffers of its own.
const AUTOMATIC_SCANS: usize = 4;

pub struct Dlq {
    services: Arc<Services>,
    /// Has every configured queue, by its name.
    catalogues: HashMap<String, catalogue::Freshness>,
    has_new_redrive: tokio::sync::Notify,
    automatic_scans: tokio::sync::Semaphore,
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
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        let catalogues = services
            .config()
            .queues
            .iter()
            .map(|queue| (queue.name.clone(), Default::default()))
            .collect();
        Arc::new(Self {
            services,
            catalogues,
            has_new_redrive: Default::default(),
            automatic_scans: tokio::sync::Semaphore::new(AUTOMATIC_SCANS),
        })
    }

    async fn publish(&self, queue: &Queue, copy: &Message) -> Result<(), DlqError> {
        let config = self.services.config();
        let sent = tokio::time::timeout(
            PUBLISH_PATIENCE,
            self.services.topology.publish(&config, queue, copy),
        )
        .await;
        sent.unwrap_or_else(|_| Err(BrokerError::Timeout(PUBLISH_PATIENCE).into()))
            .map_err(|error| DlqError::Publish(copy.routing_key.clone(), error))
    }
}
