//! The archive loop: from each archive queue into files.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::{
    config::Queue,
    letters::{base_id, hit_delivery_limit_at},
    model::now_ms,
    rabbitmq::{Backoff, BrokerError, Delivery, Subscription, drift::DeclaredQueue},
    services::Services,
    storage::{
        archive::{WriteError, files},
        store::Change,
    },
};

/// Each file of a batch is open until the batch is synced.
const BATCH: usize = 128;
const BUDGET: usize = 64 << 20;
const LINGER: Duration = Duration::from_millis(10);
const PROBE_EVERY: Duration = Duration::from_secs(15);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

pub struct Archiver {
    services: Arc<Services>,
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
    pub fn new(services: Arc<Services>) -> Self {
        Self {
            services,
            troubles: Mutex::default(),
        }
    }

    pub async fn run(&self) {
        let config = self.services.config();
        let drains = join_all(config.queues.iter().map(|queue| self.supervise(queue)));
        tokio::join!(
            drains,
            self.services.repeat(PRUNE_EVERY, || self.prune()),
            self.services
                .repeat(PROBE_EVERY, || self.services.archive.probe())
        );
    }

    pub fn trouble(&self) -> Option<String> {
        self.troubles
            .lock()
            .values()
            .next()
            .cloned()
            .or_else(|| self.services.archive.trouble())
    }

    async fn supervise(&self, queue: &Arc<Queue>) {
        let (stop, mut backoff) = (&self.services.stop, Backoff::new());
        while let Some(attached) = stop.run_until_cancelled(self.attach(queue)).await {
            let trouble = match attached {
                Ok(mut subscription) => {
                    self.troubles.lock().remove(&queue.name);
                    let drained = self.drain(queue, &mut subscription, &mut backoff).await;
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
        let Services {
            archive,
            topology,
            broker,
            ..
        } = &*self.services;
        let config = &self.services.config();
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
    ) -> Result<(), Trouble> {
        while let Some(first) = self
            .services
            .stop
            .run_until_cancelled(subscription.next())
            .await
        {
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
                self.services
                    .policy_limits
                    .note_past_discard(queue, time)
                    .await;
            }
            self.services.archive.write(queue, messages.clone()).await?;
            receipts.into_iter().for_each(|receipt| receipt.ack());
            *backoff = Backoff::new();
            let ids: Vec<_> = messages
                .iter()
                .map(|message| base_id(queue, message))
                .collect();
            // If the store is down, a scan mends it later.
            let _ = self.services.store.remove_letters(&queue.name, &ids).await;
            self.services.note_archived(queue, &messages).await;
        }
        Ok(())
    }

    async fn prune(&self) {
        let archive = self.services.config().archive.clone();
        let Some(keep) = archive.keep else { return };
        let pruned = tokio::task::spawn_blocking(move || {
            files::prune(&archive.path, now_ms() - crate::model::millis(keep), false)
        })
        .await;
        match pruned.unwrap_or_else(|error| Err(error.into())) {
            Ok(0) => {}
            Ok(count) => {
                let detail = format!("older than {}", crate::model::text::duration(keep));
                self.services
                    .store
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
