//! What all of the host's services share.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Config, Queue},
    dlq::policy_limits::PolicyLimits,
    mail::Mailer,
    model::{Message, headers, now_ms},
    rabbitmq::{Broker, topology::Topology},
    storage::{
        archive,
        store::{Recorder, State, Store},
    },
    telemetry::metrics,
};

/// Nothing in here connects until it is first used.
pub struct Services {
    config: RwLock<Arc<Config>>,
    pub broker: Arc<Broker>,
    pub topology: Topology,
    pub policy_limits: PolicyLimits,
    pub store: Arc<Store>,
    pub recorder: Recorder,
    pub archive: archive::Writer,
    pub mailer: Mailer,
    pub stop: CancellationToken,
}

impl Services {
    pub fn new(config: Arc<Config>) -> anyhow::Result<Arc<Self>> {
        let (broker, store) = (
            Arc::new(Broker::new(&config.broker)?),
            Arc::new(Store::new(&config.store)?),
        );
        Ok(Arc::new(Self {
            topology: Topology::new(broker.clone()),
            policy_limits: PolicyLimits::new(store.clone()),
            recorder: Recorder::new(store.clone()),
            archive: archive::Writer::new(config.archive.clone(), config.limits),
            stop: CancellationToken::new(),
            mailer: Mailer::new(&config.mail).map_err(anyhow::Error::msg)?,
            config: RwLock::new(config),
            broker,
            store,
        }))
    }

    /// As of the latest reload.
    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// It must agree with the last in all that needs a restart.
    pub fn set_config(&self, config: Arc<Config>) {
        *self.config.write() = config;
    }

    /// Counts letters that have become files, and tells their trackers if the store is up.
    pub async fn note_archived(&self, queue: &Queue, letters: &[Message]) {
        metrics::archived(&queue.name, letters.len());
        let trackers: Vec<_> = letters
            .iter()
            .filter_map(|letter| letter.header_text(headers::TRACKER))
            .collect();
        let _ = self
            .store
            .set_states(&trackers, State::Archived, now_ms())
            .await;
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

    /// Runs `round` for each queue now, and again after each `pause`, until the host stops.
    /// A queue that is slow delays no other.
    pub async fn repeat_for_each_queue<F: Future>(
        &self,
        pause: Duration,
        round: impl Fn(Arc<Queue>) -> F,
    ) {
        let round = &round;
        let places = 0..self.config().queues.len();
        join_all(
            places.map(|place| {
                self.repeat(pause, move || round(self.config().queues[place].clone()))
            }),
        )
        .await;
    }
}
