//! The host's RabbitMQ client. This is the only module that names lapin.
//!
//! Consuming, publishing and administering each have connections of their own, because a memory or
//! disk alarm blocks every connection that publishes, and with it that connection's
//! acknowledgements.

mod acks;
mod adopt;
mod applied;
mod assembler;
mod connect;
mod consume;
mod declare;
pub mod drift;
mod error;
mod frames;
mod inbox;
mod lock;
pub mod plan;
mod publish;
mod scan;
mod stream;
pub mod topology;
mod window;
mod wire;

use std::{collections::HashSet, sync::Arc};

use connect::{Connector, LazySession, Session};
pub use consume::{Delivery, Receipt, Subscription};
pub use declare::Depth;
pub use error::{BrokerError, PublishError};
pub use lock::Lock;
use publish::Publisher;
pub use scan::{QueueScan, Tag};

use crate::config;

/// The `admin` connection carries this many requests at once. Each request needs a channel.
const MAX_ADMIN_REQUESTS: usize = 16;

/// A client for one RabbitMQ broker or cluster. It connects when it is first used, and again
/// whenever a connection has been lost.
pub struct Broker {
    connector: Arc<Connector>,
    /// Whether this client creates queues. If not, it uses those that an admin has applied.
    may_declare: bool,
    /// The connection that declares, inspects and deletes queues.
    admin: LazySession,
    /// Idle channels of `admin`, which no refusal has closed. Later requests reuse them.
    spare_channels: parking_lot::Mutex<Vec<(Arc<Session>, lapin::Channel)>>,
    request_permits: tokio::sync::Semaphore,
    publisher: Publisher,
    /// The names of the lock queues that did not answer, and whose nodes may be down. See [`Lock`].
    orphaned_locks: parking_lot::Mutex<HashSet<String>>,
}

impl Broker {
    /// Checks the URLs and the TLS files. It does not connect yet.
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let connector = Arc::new(Connector::new(config)?);
        Ok(Self {
            admin: LazySession::new(connector.clone(), "administer"),
            publisher: Publisher::new(LazySession::new(connector.clone(), "publish")),
            spare_channels: Default::default(),
            request_permits: tokio::sync::Semaphore::new(MAX_ADMIN_REQUESTS),
            orphaned_locks: Default::default(),
            may_declare: config.declare,
            connector,
        })
    }

    /// Makes later connections use the credentials and TLS files of `config`.
    pub fn reconfigure(&self, config: &config::Broker) -> Result<(), BrokerError> {
        self.connector.reconfigure(config)
    }

    /// Returns whether the broker has blocked the publishing connection, as it does during an
    /// alarm.
    pub fn is_blocked(&self) -> bool {
        self.publisher
            .session
            .current()
            .is_some_and(|session| session.is_open() && session.connection.status().blocked())
    }

    /// Closes the connections cleanly, so that the broker does not log a lost client.
    pub async fn close(&self) {
        tokio::join!(self.admin.close(), self.publisher.session.close());
    }
}
