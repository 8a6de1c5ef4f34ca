//! The running host: its services, started together and stopped together.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Broker, BrokerError},
    config::Config,
    topology::Topology,
    worker::{Generation, Worker},
};

pub struct Host {
    pub stop: CancellationToken,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    /// Set once the plugins are loaded.
    worker: OnceLock<Arc<Worker>>,
}

impl Host {
    pub fn new(config: &Config) -> Result<Arc<Self>, BrokerError> {
        let broker = Arc::new(Broker::new(&config.broker)?);
        Ok(Arc::new(Self {
            stop: CancellationToken::new(),
            topology: Arc::new(Topology::new(broker.clone())),
            broker,
            worker: OnceLock::new(),
        }))
    }

    /// Returns once `stop` has fired and the worker has drained.
    pub async fn run(&self, generation: Generation) {
        let (_current, generation) = watch::channel(Arc::new(generation));
        let worker = self
            .worker
            .get_or_init(|| Worker::new(self.broker.clone(), self.topology.clone(), generation, self.stop.clone()));
        tokio::join!(worker.clone().run(), self.stop.cancelled());
        self.broker.close().await;
    }

    /// Why the host is not taking messages, if it is not.
    pub fn unready(&self) -> Option<String> {
        match self.worker.get() {
            _ if self.stop.is_cancelled() => Some("shutting down".to_owned()),
            None => Some("loading plugins".to_owned()),
            Some(worker) => worker.unready(),
        }
    }
}
