//! Moves letters from each archive queue into files.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::policy_limits::PolicyLimits;
use crate::{
    backoff::Backoff,
    config::{LiveConfig, Queue},
    history::History,
    letters::{base_id, hit_delivery_limit_at},
    model::{Message, headers, millis, now_ms, text},
    rabbitmq::{
        Broker, BrokerError, Delivery, Subscription, drift::DeclaredQueue, topology::Topology,
    },
    storage::{
        archive::{WriteError, Writer, files},
        store::{Change, EventDetail, State, Store},
    },
    telemetry::metrics,
};

/// A batch has at most this many letters, because each of its files stays open until the batch is
/// synced.
const MAX_BATCH_LETTERS: usize = 128;
/// The unacknowledged letters of one archive queue may take this much memory.
const MAX_IN_FLIGHT_BYTES: usize = 64 << 20;
/// After its first letter, a batch waits this long for more.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(10);

/// Consumes the archive queues, and deletes old archive files.
pub struct Archiver {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    policy_limits: Arc<PolicyLimits>,
    store: Arc<Store>,
    archive: Arc<Writer>,
    history: Arc<History>,
    /// The error that keeps each archive queue from being drained, by the name of the work queue.
    errors: Mutex<BTreeMap<String, String>>,
}

/// The reason why an archive queue is not being drained.
#[derive(Debug, thiserror::Error)]
enum ArchiverError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("{0}; the messages stay queued")]
    Disk(#[from] WriteError),
    #[error("{0} has a delivery limit, so it is not read; run `wharfage topology migrate`")]
    Unreadable(String),
}

impl Archiver {
    /// The host checks this often that the archive's folder is writable.
    pub const PROBE_INTERVAL: Duration = Duration::from_secs(15);
    pub const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        policy_limits: Arc<PolicyLimits>,
        store: Arc<Store>,
        archive: Arc<Writer>,
        history: Arc<History>,
    ) -> Self {
        Self {
            config,
            broker,
            topology,
            policy_limits,
            store,
            archive,
            history,
            errors: Mutex::default(),
        }
    }

    /// Stops reporting the error of a queue that is no longer being archived.
    pub fn forget(&self, work_queue: &str) {
        self.errors.lock().remove(work_queue);
    }

    /// Returns one reason why letters are not being archived, or `None` if all is well.
    pub fn current_error(&self) -> Option<String> {
        let queue_error = self.errors.lock().values().next().cloned();
        queue_error.or_else(|| self.archive.current_error())
    }

    /// Moves letters from a queue's archive queue into files, until `stop` is cancelled.
    pub async fn run(&self, queue: &Arc<Queue>, stop: &CancellationToken) {
        let mut backoff = Backoff::new();
        while let Some(subscribed) = stop.run_until_cancelled(self.subscribe(queue)).await {
            let error = match subscribed {
                Ok(mut subscription) => {
                    self.errors.lock().remove(&queue.name);
                    let drained = self
                        .drain(queue, &mut subscription, &mut backoff, stop)
                        .await;
                    subscription.close().await;
                    let Err(error) = drained else { return };
                    error
                }
                Err(error) => error,
            };
            self.report_error(queue, &error);
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// Remembers a queue's error, and logs it unless it repeats the previous error.
    fn report_error(&self, queue: &Queue, error: &ArchiverError) {
        let error = error.to_string();
        let previous = self.errors.lock().insert(queue.name.clone(), error.clone());
        if previous.as_ref() != Some(&error) {
            tracing::warn!(
                queue = queue.archive_queue,
                error,
                "not archiving; trying again"
            );
        }
    }

    /// Subscribes to the archive queue. It checks the disk first, so that no letter is taken while
    /// the disk would refuse it.
    async fn subscribe(&self, queue: &Queue) -> Result<Subscription, ArchiverError> {
        let config = self.config.get();
        let queue = config.queue_named(&queue.name).map_or(queue, Arc::as_ref);
        let name = &queue.archive_queue;
        self.archive.probe().await?;
        self.topology.declare(&config, queue).await?;
        if !self
            .topology
            .is_declared_and(name, DeclaredQueue::is_safe_to_scan)
        {
            return Err(ArchiverError::Unreadable(name.clone()));
        }
        let prefetch = 2 * MAX_BATCH_LETTERS as u16;
        let subscription = self
            .broker
            .subscribe(name, prefetch, MAX_IN_FLIGHT_BYTES)
            .await?;
        Ok(subscription)
    }

    /// Archives one batch after another. It returns `Ok` only when `stop` is cancelled.
    async fn drain(
        &self,
        queue: &Arc<Queue>,
        subscription: &mut Subscription,
        backoff: &mut Backoff,
        stop: &CancellationToken,
    ) -> Result<(), ArchiverError> {
        while let Some(first) = stop.run_until_cancelled(subscription.next()).await {
            let mut batch = vec![first?];
            let deadline = tokio::time::Instant::now() + MAX_BATCH_WAIT;
            while batch.len() < MAX_BATCH_LETTERS
                && let Ok(next) = tokio::time::timeout_at(deadline, subscription.next()).await
            {
                batch.push(next?);
            }
            let (messages, receipts): (Vec<_>, Vec<_>) = batch
                .into_iter()
                .map(|Delivery { message, receipt }| (message, receipt))
                .unzip();
            // A letter may be here because a policy's delivery limit took it out of the dead-letter
            // queue.
            let last_discarded_at = messages
                .iter()
                .filter_map(|letter| hit_delivery_limit_at(queue, letter))
                .max();
            if let Some(time) = last_discarded_at {
                self.policy_limits.note_past_discard(queue, time).await;
            }
            let files = self.archive.write(queue, messages.clone()).await?;
            for receipt in receipts {
                receipt.ack();
            }
            *backoff = Backoff::new();
            let ids: Vec<_> = messages
                .iter()
                .map(|message| base_id(queue, message))
                .collect();
            // If the store is down, a later scan corrects the catalogue.
            let _ = self.store.remove_letters(&queue.name, &ids).await;
            record_archived(&self.store, queue, &messages).await;
            let archived = messages.into_iter().zip(files).collect();
            self.history
                .note_archived(
                    self.config.get(),
                    queue,
                    archived,
                    EventDetail::default(),
                    now_ms(),
                )
                .await;
        }
        Ok(())
    }

    /// Deletes the archive files that are older than `archive.keep`.
    pub async fn prune(&self) {
        let Some(keep) = self.config.get().archive.keep else {
            return;
        };
        match files::prune(&self.archive.storage(), now_ms() - millis(keep), false).await {
            Ok(0) => {}
            Ok(count) => {
                let change = Change {
                    actor: "archive.keep".to_owned(),
                    action: "prune".to_owned(),
                    queue: None,
                    count,
                    detail: format!("older than {}", text::duration(keep)),
                    ..Change::default()
                };
                self.store.audit(change).await;
            }
            Err(error) => tracing::warn!(error = error.to_string(), "cannot prune the archive"),
        }
    }
}

/// Counts letters that have been written to files, and marks their trackers if the store is up.
pub async fn record_archived(store: &Store, queue: &Queue, letters: &[Message]) {
    metrics::count_archived(&queue.name, letters.len());
    let trackers: Vec<_> = letters
        .iter()
        .filter_map(|letter| letter.header_text(headers::TRACKER))
        .collect();
    let _ = store.set_states(&trackers, State::Archived, now_ms()).await;
}
