//! The dead-letter queues: their catalogue, and what an operator can do to them.

mod act;
mod catalogue;
mod edit;
mod redrive;
mod requests;

use std::{collections::HashMap, sync::Arc};

pub use catalogue::Rescan;
pub use redrive::Plan;
pub use requests::{Actor, Deeds, Outcome, Request};

use crate::{
    archive::WriteError,
    broker::{BrokerError, Lock, PublishError},
    config::Queue,
    policy::drift::Found,
    services::Services,
    store::StoreError,
};

pub struct Dlq {
    services: Arc<Services>,
    /// Has every configured queue, by its name.
    catalogues: HashMap<String, catalogue::Freshness>,
    has_new_redrive: tokio::sync::Notify,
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
    #[error("{0} has a delivery limit, so reading it would discard letters; run `wharfage topology migrate`")]
    Unreadable(String),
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
        let catalogues =
            services.config().queues.iter().map(|queue| (queue.name.clone(), Default::default())).collect();
        Arc::new(Self { services, catalogues, has_new_redrive: Default::default() })
    }

    /// The lock on a dead-letter queue that is known to be safe to read.
    async fn lock_to_read(&self, queue: &Queue) -> Result<Lock, DlqError> {
        let Services { topology, broker, .. } = &*self.services;
        let config = &self.services.config();
        if !topology.holds(&queue.dead_letter_queue, Found::is_safe_to_read) {
            topology.declare(config, queue).await?;
            if !topology.holds(&queue.dead_letter_queue, Found::is_safe_to_read) {
                return Err(DlqError::Unreadable(queue.dead_letter_queue.clone()));
            }
        }
        Ok(broker.lock(&queue.dead_letter_queue).await?)
    }
}
