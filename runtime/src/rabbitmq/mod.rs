//! RabbitMQ. This is the only module that names lapin.
//!
//! Consuming, publishing and administering each have connections of their own, because a memory or
//! disk alarm blocks every connection that publishes, with its acknowledgements.

mod acks;
mod adopt;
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

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use connect::{Connector, Link, Session};
pub use consume::{Delivery, Receipt, Subscription};
pub use declare::Depth;
pub use error::{BrokerError, PublishError};
pub use lock::Lock;
use publish::Publisher;
pub use scan::{QueueScan, Tag};

use crate::config;

/// How many requests the `admin` connection carries at once. Each needs a channel.
const ADMIN_REQUESTS: usize = 16;

/// Connects when it is first used, and again whenever a connection has been lost.
pub struct Broker {
    connector: Arc<Connector>,
    admin: Link,
    /// Channels of `admin` that no refusal has closed.
    spare_channels: parking_lot::Mutex<Vec<(Arc<Session>, lapin::Channel)>>,
    requests: tokio::sync::Semaphore,
    publisher: Publisher,
    orphaned_locks: parking_lot::Mutex<HashSet<String>>,
}

impl Broker {
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let connector = Arc::new(Connector::new(config)?);
        Ok(Self {
            admin: Link::new(connector.clone(), "administer"),
            publisher: Publisher::new(Link::new(connector.clone(), "publish")),
            spare_channels: Default::default(),
            requests: tokio::sync::Semaphore::new(ADMIN_REQUESTS),
            orphaned_locks: Default::default(),
            connector,
        })
    }

    /// Whether the broker has told the publishing connection to wait.
    pub fn is_blocked(&self) -> bool {
        self.publisher
            .link
            .current()
            .is_some_and(|session| session.is_open() && session.connection.status().blocked())
    }

    /// Says goodbye, so that the broker does not log a lost client.
    pub async fn close(&self) {
        tokio::join!(self.admin.close(), self.publisher.link.close());
    }
}

/// Jittered pauses for trying something again, from a tenth of a second up to ten.
pub struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5));
        Self(builder.with_jitter().without_max_times().build())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
