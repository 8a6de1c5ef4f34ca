//! The archive loop: from each archive queue into files.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::policy_limits::PolicyLimits;
use crate::{
    backoff::Backoff,
    config::{LiveConfig, Queue},
    letters::{base_id, hit_delivery_limit_at},
    model::{Message, headers, now_ms},
    rabbitmq::{
        Broker, BrokerError, Delivery, Subscription, drift::DeclaredQueue, topology::Topology,
    },
    storage::{
        archive::{WriteError, Writer, files},
        store::{Change, State, Store},
    },
    telemetry::metrics,
};

/// Each file of a batch is open until the batch is synced.
const BATCH: usize = 128;
const BUDGET: usize = 64 << 20;
const LINGER: Duration = Duration::from_millis(10);

pub struct Archiver {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    policy_limits: Arc<PolicyLimits>,
    store: Arc<Store>,
    archive: Arc<Writer>,
    /// What keeps each archive queue from being drained.
    troubles: Mutex<BTreeMap<String, String>>,
}

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("{0}; the messages stay queued")]
    Disk(#[from] WriteError),
    #[error("{0} has a delivery limit, so it is not read; run `wharfage topology migrate`")]
    Unreadable(String),
}

impl Archiver {
    /// How often the archive's folder is checked for being writable.
    pub const PROBE_INTERVAL: Duration = Duration::from_secs(15);
    pub const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        policy_limits: Arc<PolicyLimits>,
        store: Arc<Store>,
        archive: Arc<Writer>,
    ) -> Self {
        Self {
            config,
            broker,
            topology,
            policy_limits,
            store,
            archive,
            troubles: Mutex::default(),
        }
    }

    /// Stops reporting the trouble of a queue that is no longer being archived.
    pub fn forget(&self, work_queue: &str) {
        self.troubles.lock().remove(work_queue);
    }

    pub fn trouble(&self) -> Option<String> {
        self.troubles
            .lock()
            .values()
            .next()
            .cloned()
            .or_else(|| self.archive.trouble())
    }

    /// Moves letters from a queue's archive queue into files, until `stop` is cancelled.
    pub async fn run(&self, queue: &Arc<Queue>, stop: &CancellationToken) {
        let mut backoff = Backoff::new();
        while let Some(attached) = stop.run_until_cancelled(self.attach(queue)).await {
            let trouble = match attached {
                Ok(mut subscription) => {
                    self.troubles.lock().remove(&queue.name);
                    let drained = self
                        .drain(queue, &mut subscription, &mut backoff, stop)
                        .await;
                    subscription.close().await;
                    let Err(trouble) = drained else { return };
                    trouble
                }
                Err(trouble) => trouble,
            };
            let trouble = trouble.to_string();
            if self
                .troubles
                .lock()
                .insert(queue.name.clone(), trouble.clone())
                .as_ref()
                != Some(&trouble)
            {
                tracing::warn!(
                    queue = queue.archive_queue,
                    error = trouble,
                    "not archiving; trying again"
                );
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// Takes nothing from the queue while the disk would refuse it.
    async fn attach(&self, queue: &Queue) -> Result<Subscription, Trouble> {
        let archive = &self.archive;
        let topology = &self.topology;
        let broker = &self.broker;
        let config = &self.config.get();
        let queue = config.queue_named(&queue.name).map_or(queue, Arc::as_ref);
        archive.probe().await?;
        topology.declare(config, queue).await?;
        if !topology.holds(&queue.archive_queue, DeclaredQueue::is_safe_to_scan) {
            return Err(Trouble::Unreadable(queue.archive_queue.clone()));
        }
        Ok(broker
            .subscribe(&queue.archive_queue, 2 * BATCH as u16, BUDGET)
            .await?)
    }

    async fn drain(
        &self,
        queue: &Arc<Queue>,
        subscription: &mut Subscription,
        backoff: &mut Backoff,
        stop: &CancellationToken,
    ) -> Result<(), Trouble> {
        while let Some(first) = stop.run_until_cancelled(subscription.next()).await {
            let (mut batch, full_at) = (vec![first?], tokio::time::Instant::now() + LINGER);
            while batch.len() < BATCH
                && let Ok(next) = tokio::time::timeout_at(full_at, subscription.next()).await
            {
                batch.push(next?);
            }
            let (messages, receipts): (Vec<_>, Vec<_>) = batch
                .into_iter()
                .map(|Delivery { message, receipt }| (message, receipt))
                .unzip();
            if let Some(time) = messages
                .iter()
                .filter_map(|letter| hit_delivery_limit_at(queue, letter))
                .max()
            {
                self.policy_limits.note_past_discard(queue, time).await;
            }
            self.archive.write(queue, messages.clone()).await?;
            receipts.into_iter().for_each(|receipt| receipt.ack());
            *backoff = Backoff::new();
            let ids: Vec<_> = messages
                .iter()
                .map(|message| base_id(queue, message))
                .collect();
            // If the store is down, a scan mends it later.
            let _ = self.store.remove_letters(&queue.name, &ids).await;
            record_archived(&self.store, queue, &messages).await;
        }
        Ok(())
    }

    /// Deletes the archive files that are older than `archive.keep`.
    pub async fn prune(&self) {
        let archive = self.config.get().archive.clone();
        let Some(keep) = archive.keep else { return };
        let pruned = tokio::task::spawn_blocking(move || {
            files::prune(&archive.path, now_ms() - crate::model::millis(keep), false)
        })
        .await;
        match pruned.unwrap_or_else(|error| Err(error.into())) {
            Ok(0) => {}
            Ok(count) => {
                let detail = format!("older than {}", crate::model::text::duration(keep));
                self.store
                    .audit(Change {
                        actor: "archive.keep".to_owned(),
                        action: "prune".to_owned(),
                        queue: None,
                        count,
                        detail,
                    })
                    .await;
            }
            Err(error) => tracing::warn!(error = error.to_string(), "cannot prune the archive"),
        }
    }
}

/// Counts letters that have been written to files, and marks their trackers if the store is up.
pub async fn record_archived(store: &Store, queue: &Queue, letters: &[Message]) {
    metrics::archived(&queue.name, letters.len());
    let trackers = letters
        .iter()
        .filter_map(|letter| letter.header_text(headers::TRACKER));
    let trackers: Vec<_> = trackers.collect();
    let _ = store.set_states(&trackers, State::Archived, now_ms()).await;
}
