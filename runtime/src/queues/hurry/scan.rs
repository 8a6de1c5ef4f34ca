//! Moving the chosen messages out of a queue's wait queues.
//!
//! The messages that stay must come to no harm from being read and put back:
//!
//! - A quorum queue expires only its next message. So a scan reads to the end, and puts all the
//!   rest back at once, which keeps them in order. Their delays count from their first arrival.
//! - Being put back counts towards a delivery limit, which is 20 by default on RabbitMQ 4. A
//!   message that reaches the limit is dead-lettered, and a wait queue dead-letters to its work
//!   queue. The engine sees that the message is early, and makes it wait for the rest of its time.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{Hurrier, Moved, WaitingTask};
use crate::{
    config::Queue,
    model::{Message, Sequence, WaitReason, Waiting, now_ms},
    rabbitmq::{BrokerError, PublishError, QueueScan, Tag, drift::DeclaredQueue},
    storage::store::EventDetail,
    supervisor::off_thread,
};

const MAX_BATCH_MESSAGES: usize = 256;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// The messages that a scan holds cannot expire, so a broker that blocks publishers must not keep
/// the scan open.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(20);

/// The reason why waiting tasks could not be moved.
#[derive(Debug, thiserror::Error)]
pub enum HurryError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("a task cannot be sent to {0}: {1}")]
    Publish(String, PublishError),
    #[error("the broker is blocking publishers, as it does when it is short of memory or disk")]
    Blocked,
    #[error("the host is shutting down")]
    Stopping,
}

impl Hurrier {
    /// Scans the wait queues that have these delays. `choose` returns the event for each task that
    /// is to be moved. It is asked only about messages whose reason passes `is_candidate`, which
    /// saves decoding the others.
    pub(super) async fn scan(
        &self,
        queue: &Arc<Queue>,
        delays: &[Duration],
        is_candidate: impl Fn(Option<WaitReason>) -> bool,
        mut choose: impl FnMut(&WaitingTask) -> Option<EventDetail>,
        moved: &mut Moved,
    ) -> Result<(), HurryError> {
        // Each copy would wait in the connection, and all would arrive when the alarm ends.
        if self.broker.is_blocked() {
            return Err(HurryError::Blocked);
        }
        // A task goes from longer wait queues to shorter ones, so in this order none slips past.
        for delay in delays.iter().rev() {
            let name = queue.wait_queue(*delay);
            // The host sends nothing to a queue that would not return it, and a delivery limit
            // could discard what another program has put there.
            let is_foreign = |declared: &DeclaredQueue| !declared.returns_messages();
            // Another scan may be holding all of the queue's messages.
            let depth = self.broker.depth(&name).await?;
            let is_empty = depth.is_none_or(|depth| depth.messages == 0 && depth.consumers == 0);
            if is_empty || self.topology.is_declared_and(&name, is_foreign) {
                continue;
            }
            let lock = self.broker.lock(&name).await?;
            let mut scan = lock.scan().await?;
            let result = self
                .read_to_end(queue, &mut scan, &is_candidate, &mut choose, moved)
                .await;
            let ended = scan.end(false).await;
            lock.release().await;
            result?;
            ended?;
        }
        Ok(())
    }

    async fn read_to_end(
        &self,
        queue: &Arc<Queue>,
        scan: &mut QueueScan<'_>,
        is_candidate: &impl Fn(Option<WaitReason>) -> bool,
        choose: &mut impl FnMut(&WaitingTask) -> Option<EventDetail>,
        moved: &mut Moved,
    ) -> Result<(), HurryError> {
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        while let Some((message, tag)) = scan.next().await? {
            if self.stop.is_cancelled() {
                return Err(HurryError::Stopping);
            }
            if !is_candidate(Waiting::from_headers(&message).map(|waiting| waiting.reason)) {
                continue;
            }
            batch_bytes += message.body.len();
            batch.push((message, tag));
            if batch.len() >= MAX_BATCH_MESSAGES || batch_bytes >= MAX_BATCH_BYTES {
                let full = std::mem::take(&mut batch);
                self.move_chosen(queue, scan, full, choose, moved).await?;
                batch_bytes = 0;
            }
        }
        self.move_chosen(queue, scan, batch, choose, moved).await
    }

    /// A message leaves its wait queue only after the broker has confirmed its copy.
    async fn move_chosen(
        &self,
        queue: &Arc<Queue>,
        scan: &mut QueueScan<'_>,
        batch: Vec<(Message, Tag)>,
        choose: &mut impl FnMut(&WaitingTask) -> Option<EventDetail>,
        moved: &mut Moved,
    ) -> Result<(), HurryError> {
        let now = now_ms();
        let read = {
            let config = self.config.get();
            let queue = queue.clone();
            move |(message, tag)| (WaitingTask::read(&config, &queue, message, now), tag)
        };
        let tasks: Vec<_> = off_thread(move || batch.into_iter().map(read).collect()).await;
        let mut chosen = Vec::new();
        for (task, tag) in &tasks {
            if let Some(event) = choose(task) {
                chosen.push((task, *tag, event, task.routed.message.next_event_at(now)));
            }
        }
        let publishes: Vec<_> = chosen
            .iter()
            .map(|(task, .., at)| self.publish(queue, task.copy_to_run_now(*at)))
            .collect();
        let outcomes = join_all(publishes).await;

        let mut published = Vec::new();
        let mut result = Ok(());
        for ((task, tag, event, at), outcome) in chosen.into_iter().zip(outcomes) {
            if let Err(error) = outcome {
                result = Err(HurryError::Publish(queue.name.clone(), error));
                continue;
            }
            published.push(tag);
            moved.add(task);
            self.history
                .note_moved(&task.routed, task.reason, at, event);
        }
        scan.remove(published).await?;
        result
    }

    async fn publish(&self, queue: &Queue, copy: Message) -> Result<(), PublishError> {
        let config = self.config.get();
        let publish = self.topology.publish(&config, queue, &copy);
        let published = tokio::time::timeout(PUBLISH_TIMEOUT, publish).await;
        published.map_err(|_| BrokerError::Timeout(PUBLISH_TIMEOUT))?
    }
}

impl Moved {
    fn add(&mut self, task: &WaitingTask) {
        self.count += 1;
        if matches!(task.reason, WaitReason::Paused | WaitReason::BreakerOpen) {
            self.may_be_held_again = true;
        }
        let blocks_its_key = task.reason != WaitReason::KeyBlocked
            && Sequence::from_headers(&task.routed.message).is_some();
        if blocks_its_key {
            self.keys.extend(task.routed.order_key());
        }
    }
}
