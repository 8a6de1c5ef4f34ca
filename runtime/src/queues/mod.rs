//! The worker: each delivery is decoded, routed, admitted, run, judged and settled.

mod admit;
mod consume;
mod decode;
mod generation;
mod holds;
mod job;
mod jobs;
mod lane;
mod lanes;
mod letter;
mod load;
pub mod monitor;
mod released;
mod run;
mod settle;
mod track;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use decode::Decoder;
pub use generation::Generation;
pub use holds::Load;
pub use load::{load_code, unexported};
use parking_lot::{Mutex, RwLock};
pub use released::{Canary, Released};
use tokio::sync::watch;

use crate::{services::Services, storage::store::Pause};

/// A shortage of the host's resources counts against health for this long after it last held a task.
const SHORTAGE_STANDS_FOR: Duration = Duration::from_secs(60);

pub struct Worker {
    services: Arc<Services>,
    /// A delivery keeps the generation that was current when its run began.
    generation: watch::Sender<Arc<Generation>>,
    /// For each consumed queue, the bytes of deliveries that it may hold.
    budget: usize,
    decoder: Decoder,
    lanes: lanes::Lanes,
    pauses: RwLock<Vec<Pause>>,
    loading_pauses: tokio::sync::Mutex<()>,
    /// The queues that have no consumer now, and why.
    detached: Mutex<BTreeMap<String, String>>,
    /// What the host last ran short of, and when.
    shortage: Mutex<Option<(&'static str, Instant)>>,
}

impl Worker {
    pub fn new(services: Arc<Services>, generation: watch::Sender<Arc<Generation>>) -> Arc<Self> {
        let config = generation.borrow().config.clone();
        let detached = config
            .queues
            .iter()
            .map(|queue| (queue.name.clone(), "connecting".to_owned()))
            .collect();
        Arc::new(Self {
            services,
            generation,
            budget: config.limits.in_flight
                / 2
                / config
                    .queues
                    .iter()
                    .filter(|queue| queue.consume)
                    .count()
                    .max(1),
            decoder: Decoder::new(config.limits),
            lanes: Default::default(),
            pauses: Default::default(),
            loading_pauses: Default::default(),
            detached: Mutex::new(detached),
            shortage: Mutex::default(),
        })
    }

    /// Consumes every queue until told to stop, and then drains.
    pub async fn run(self: Arc<Self>) {
        self.services
            .stop
            .run_until_cancelled(self.load_pauses())
            .await;
        let places = 0..self.generation().config.queues.len();
        let supervisors: tokio::task::JoinSet<_> =
            places.map(|place| self.clone().supervise(place)).collect();
        tokio::join!(supervisors.join_all(), self.keep_holds());
    }

    /// Why a queue is not being consumed, if one is not.
    pub fn unready(&self) -> Option<String> {
        self.detached
            .lock()
            .iter()
            .next()
            .map(|(queue, why)| format!("{queue}: {why}"))
    }

    /// Why tasks are being held for want of the host's own resources, if they are.
    pub fn shortage(&self) -> Option<&'static str> {
        self.shortage
            .lock()
            .filter(|(_, at)| at.elapsed() < SHORTAGE_STANDS_FOR)
            .map(|(why, _)| why)
    }

    fn note_shortage(&self, why: &'static str, error: &str) {
        if self.shortage() != Some(why) {
            tracing::warn!(why, error, "holding tasks");
        }
        *self.shortage.lock() = Some((why, Instant::now()));
    }

    /// With `None` the plugin's file serves.
    pub fn release(&self, plugin: &str, released: Option<&Released>) {
        self.generation.send_modify(|current| {
            let mut next = Generation::clone(current);
            next.set_released(plugin, released);
            *current = Arc::new(next);
        });
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}
