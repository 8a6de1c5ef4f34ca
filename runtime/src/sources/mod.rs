//! The sources, which put messages from elsewhere into work queues.
//!
//! A source acknowledges its own side only after RabbitMQ has confirmed a message. Retries, dead
//! letters and ordering then work as they do for any other message.
//!
//! - `kafka/` copies records from Kafka and from Azure Event Hubs.
//! - `schedule.rs` publishes at set times.
//!
//! The third source is a route of the API, in `admin/publish.rs`.

pub mod kafka;
pub mod schedule;

use std::sync::Arc;

use crate::{
    config::LiveConfig,
    rabbitmq::{Broker, topology::Topology},
    storage::{archive, store::Store},
};

/// The places that a source can put a message, with the configuration and the store that it needs.
#[derive(Clone)]
pub struct Destinations {
    pub config: LiveConfig,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub archive: Arc<archive::Writer>,
    pub store: Arc<Store>,
}
