//! What all of the host's services share.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{archive, broker::Broker, config::Config, dlq::Recorder, store::Store, topology::Topology};

/// Nothing in here connects until it is first used.
pub struct Services {
    pub config: Arc<Config>,
    pub broker: Arc<Broker>,
    pub topology: Topology,
    pub store: Arc<Store>,
    pub recorder: Recorder,
    pub archive: archive::Writer,
    pub stop: CancellationToken,
}

impl Services {
    pub fn new(config: Arc<Config>) -> anyhow::Result<Arc<Self>> {
        let (broker, store) = (Arc::new(Broker::new(&config.broker)?), Arc::new(Store::new(&config.store)?));
        Ok(Arc::new(Self {
            topology: Topology::new(broker.clone()),
            recorder: Recorder::new(store.clone()),
            archive: archive::Writer::new(config.archive.clone(), config.limits),
            stop: CancellationToken::new(),
            config,
            broker,
            store,
        }))
    }

    /// Runs `round` now, and again after each `pause`, until the host stops.
    pub async fn repeat<F: Future>(&self, pause: Duration, mut round: impl FnMut() -> F) {
        let for_ever = async {
            loop {
                round().await;
                tokio::time::sleep(pause).await;
            }
        };
        self.stop.run_until_cancelled(for_ever).await;
    }
}
