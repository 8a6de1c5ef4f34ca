//! The worker: each delivery is decoded, routed, admitted, run, judged and settled.

mod admit;
mod consume;
mod decode;
mod generation;
mod job;
mod letter;
mod run;
mod settle;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use generation::Generation;

use crate::{archive, broker::Broker, topology::Topology};
use decode::Decoder;

pub struct Worker {
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    archive: archive::Writer,
    /// Each delivery keeps the generation that was current when it arrived.
    generation: watch::Receiver<Arc<Generation>>,
    /// For each consumed queue, the bytes of deliveries that it may hold.
    budget: usize,
    decoder: Decoder,
    stop: CancellationToken,
    /// The queues that have no consumer now, and why.
    detached: Mutex<BTreeMap<String, String>>,
}

impl Worker {
    pub fn new(
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        generation: watch::Receiver<Arc<Generation>>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let config = generation.borrow().config.clone();
        let detached = config.queues.iter().map(|queue| (queue.name.clone(), "connecting".to_owned())).collect();
        Arc::new(Self {
            broker,
            topology,
            archive: archive::Writer::new(config.archive.clone(), config.limits),
            generation,
            budget: config.limits.in_flight / 2 / config.queues.iter().filter(|queue| queue.consume).count().max(1),
            decoder: Decoder::new(config.limits),
            stop,
            detached: Mutex::new(detached),
        })
    }

    /// Consumes every queue until told to stop, and then drains.
    pub async fn run(self: Arc<Self>) {
        let queues = self.generation().config.queues.clone();
        let supervisors: tokio::task::JoinSet<_> =
            queues.into_iter().map(|queue| self.clone().supervise(queue)).collect();
        supervisors.join_all().await;
    }

    /// Why a queue is not being consumed, if one is not.
    pub fn unready(&self) -> Option<String> {
        self.detached.lock().iter().next().map(|(queue, why)| format!("{queue}: {why}"))
    }

    fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}
