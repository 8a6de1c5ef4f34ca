//! The worker: each delivery is decoded, routed, admitted, run, judged and settled.

mod admit;
mod consume;
mod decode;
mod generation;
mod job;
mod jobs;
mod letter;
mod run;
mod settle;
mod track;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

pub use decode::Decoder;
pub use generation::{Generation, load_code};

use crate::services::Services;

pub struct Worker {
    services: Arc<Services>,
    /// A delivery keeps the generation that was current when its run began.
    generation: watch::Receiver<Arc<Generation>>,
    /// For each consumed queue, the bytes of deliveries that it may hold.
    budget: usize,
    decoder: Decoder,
    /// The queues that have no consumer now, and why.
    detached: Mutex<BTreeMap<String, String>>,
}

impl Worker {
    pub fn new(services: Arc<Services>, generation: watch::Receiver<Arc<Generation>>) -> Arc<Self> {
        let config = generation.borrow().config.clone();
        let detached = config.queues.iter().map(|queue| (queue.name.clone(), "connecting".to_owned())).collect();
        Arc::new(Self {
            services,
            generation,
            budget: config.limits.in_flight / 2 / config.queues.iter().filter(|queue| queue.consume).count().max(1),
            decoder: Decoder::new(config.limits),
            detached: Mutex::new(detached),
        })
    }

    /// Consumes every queue until told to stop, and then drains.
    pub async fn run(self: Arc<Self>) {
        let places = 0..self.generation().config.queues.len();
        let supervisors: tokio::task::JoinSet<_> = places.map(|place| self.clone().supervise(place)).collect();
        supervisors.join_all().await;
    }

    /// Why a queue is not being consumed, if one is not.
    pub fn unready(&self) -> Option<String> {
        self.detached.lock().iter().next().map(|(queue, why)| format!("{queue}: {why}"))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}
