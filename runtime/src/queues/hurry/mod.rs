//! Running waiting tasks before their waits are over.
//!
//! A wait queue returns a message only when its delay has passed. To run a task sooner, the host
//! scans the wait queues and moves the task's message to the work queue. An operator can ask for
//! that, which is *hurrying*. The host does it by itself when the reason for a hold has ended,
//! which is a *release*.
//!
//! - `waiting.rs` reads a waiting message, and makes the copy that runs at once.
//! - `scan.rs` moves the chosen messages out of one queue's wait queues.
//! - `release.rs` paces the releases.

mod release;
mod scan;
mod waiting;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use release::PendingRelease;
pub use release::Release;
pub use scan::HurryError;
use tokio_util::sync::CancellationToken;
use waiting::WaitingTask;

use crate::{
    config::{LiveConfig, Queue},
    history::History,
    model::{OrderKey, WaitReason, now_ms},
    rabbitmq::{Broker, topology::Topology},
    storage::store::{EventDetail, EventKind, Store, TaskFilter},
};

/// Moves waiting tasks to their work queues.
pub struct Hurrier {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    store: Arc<Store>,
    history: Arc<History>,
    stop: CancellationToken,
    /// The releases that are under way, by the name of the work queue.
    releases: Mutex<HashMap<String, Vec<PendingRelease>>>,
}

/// What a scan has done. A scan that failed may still have moved some tasks.
#[derive(Default)]
pub struct Moved {
    pub count: u64,
    /// Whether any of them had been held by a pause or an open breaker.
    pub may_be_held_again: bool,
    /// The keys of an ordered queue whose later tasks wait for one of them.
    keys: HashSet<OrderKey>,
}

impl Hurrier {
    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        store: Arc<Store>,
        history: Arc<History>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            config,
            broker,
            topology,
            store,
            history,
            stop,
            releases: Mutex::default(),
        }
    }

    /// Moves every waiting task that matches the filter. It reads the messages and not history, so
    /// it works while the store is down.
    pub async fn hurry(
        &self,
        actor: &str,
        queue: &Arc<Queue>,
        filter: &TaskFilter,
        moved: &mut Moved,
    ) -> Result<(), HurryError> {
        // A task that is held again at once lands in a wait queue that the scan has yet to read.
        let began_at = now_ms();
        let choose = |task: &WaitingTask| {
            (task.since <= began_at && task.matches(filter)).then(|| EventDetail {
                kind: EventKind::Hurried,
                actor: Some(actor.to_owned()),
                ..EventDetail::default()
            })
        };
        let is_candidate = |_: Option<WaitReason>| true;
        let result = self
            .scan(queue, &queue.wait_delays, is_candidate, choose, moved)
            .await;
        self.release_keys(queue, moved);
        result
    }

    /// The later tasks of a key are waiting for as long as its first task was going to.
    fn release_keys(&self, queue: &Queue, moved: &mut Moved) {
        if !moved.keys.is_empty() {
            self.release(&queue.name, Release::Keys(std::mem::take(&mut moved.keys)));
        }
    }
}
