//! Makes one replica at a time the consumer of an ordered queue. The others stand by.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    ConsumerState,
    consumer::{Attachment, ConsumeError, Consumer},
    ordering::Ordering,
};
use crate::config::{Config, Queue};

/// A replica that stands by looks this often whether the queue still has a consumer.
const STANDBY_INTERVAL: Duration = Duration::from_millis(250);

/// An [`Ordering`] whose upkeep is running.
pub(super) struct OrderedRun {
    pub ordering: Arc<Ordering>,
    upkeep: JoinHandle<()>,
    /// Dropping this tells the upkeep to end.
    end_guard: DropGuard,
}

impl Consumer {
    /// Waits until this replica may consume the queue alone, and subscribes.
    pub(super) async fn attach_in_order(
        &self,
        config: &Config,
        queue: &Arc<Queue>,
    ) -> Result<Attachment, ConsumeError> {
        let lock = loop {
            match self.worker.broker.lock_for_consuming(&queue.name).await? {
                Some(lock) => break lock,
                None => self.stand_by().await,
            }
        };
        // The keys are read first. Each failed subscription would count as a delivery, and bring
        // the queue's first messages closer to its delivery limit.
        let store = self.worker.settler.store.clone();
        let (ordering, upkeep) = match Ordering::load(config, queue.clone(), store).await {
            Ok(loaded) => loaded,
            Err(error) => {
                lock.release().await;
                return Err(error.into());
            }
        };
        let subscription = lock.subscribe_in_order(queue.prefetch).await?;
        let ended = CancellationToken::new();
        let ordered = OrderedRun {
            ordering,
            upkeep: tokio::spawn(upkeep.run(self.worker.broker.clone(), ended.clone())),
            end_guard: ended.drop_guard(),
        };
        Ok(Attachment {
            subscription,
            ordered: Some(ordered),
        })
    }

    async fn stand_by(&self) {
        let queue = self.queue.name.clone();
        if !self.worker.is_standing_by(&queue) {
            tracing::info!(
                queue,
                "standing by: the queue is ordered, and has another consumer"
            );
            let mut consumers = self.worker.consumers.lock();
            consumers.insert(queue, ConsumerState::StandingBy);
        }
        tokio::time::sleep(STANDBY_INTERVAL).await;
    }
}

impl OrderedRun {
    /// Waits for the last writes to the store, so that the next subscription reads them.
    pub async fn end(self) {
        drop(self.end_guard);
        let _ = self.upkeep.await;
    }
}
