//! RabbitMQ. This is the only module that names lapin.
//!
//! Consuming, publishing and administering each have connections of their own, because a memory or
//! disk alarm blocks every connection that publishes, with its acknowledgements.

mod acks;
mod connect;
mod consume;
mod error;
mod frames;
mod inbox;
mod publish;
mod stream;
mod topology;
mod window;
mod wire;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

pub use consume::{Delivery, Receipt, Subscription};
pub use error::{BrokerError, PublishError};

use crate::config;
use connect::{Connector, Link};
use publish::Publisher;

/// Connects when it is first used, and again whenever a connection has been lost.
pub struct Broker {
    connector: Arc<Connector>,
    admin: Link,
    publisher: Publisher,
}

impl Broker {
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let connector = Arc::new(Connector::new(config)?);
        Ok(Self {
            admin: Link::new(connector.clone(), "administer"),
            publisher: Publisher::new(Link::new(connector.clone(), "publish")),
            connector,
        })
    }

    /// Says goodbye, so that the broker does not log a lost client.
    pub async fn close(&self) {
        tokio::join!(self.admin.close(), self.publisher.close());
    }
}

/// Jittered pauses for trying something again, from a tenth of a second up to ten.
pub struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(5));
        Self(builder.with_jitter().without_max_times().build())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
