//! Keeping a consumer on one queue through whatever happens to the broker, and draining it at the
//! end.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    ConsumerState, Worker, delivery::AcceptedDelivery, election::OrderedRun, ordering::Ordering,
    task_set::TaskSet,
};
use crate::{
    backoff::Backoff,
    config::Queue,
    engine::{self, Origin},
    model::text,
    rabbitmq::{BrokerError, Delivery, Subscription},
    storage::store::StoreError,
};

/// After a subscription that lasted this long, the pauses between tries start short again.
const STEADY_AFTER: Duration = Duration::from_secs(10);

/// What one queue's deliveries share.
pub(super) struct Consumer {
    pub worker: Arc<Worker>,
    /// The queue as it was configured when the consumer started. A reload that changes anything
    /// which the consumer reads from here also restarts the consumer.
    pub queue: Arc<Queue>,
    /// Is cancelled when the consumer must drain.
    pub stop: CancellationToken,
    /// The name under which a panic in one of the queue's tasks is reported.
    pub task_name: String,
}

/// An open subscription, and the order of its tasks if its queue is ordered.
pub(super) struct Attachment {
    pub subscription: Subscription,
    pub ordered: Option<OrderedRun>,
}

/// Why a queue is not being consumed.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConsumeError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("its blocked keys cannot be read: {0}")]
    Store(#[from] StoreError),
}

impl Attachment {
    /// Closes the subscription. The broker takes back every delivery that is not acknowledged.
    async fn close(self) {
        if let Some(ordered) = &self.ordered {
            ordered.ordering.halt();
        }
        self.subscription.close().await;
        if let Some(ordered) = self.ordered {
            ordered.end().await;
        }
    }
}

impl Worker {
    /// Consumes a queue until `stop` is cancelled, and then lets its running tasks finish.
    pub async fn consume(self: Arc<Self>, queue: Arc<Queue>, stop: CancellationToken) {
        let consumer = Arc::new(Consumer {
            worker: self,
            task_name: format!("a task of {}", queue.name),
            queue,
            stop,
        });
        let mut tasks = TaskSet::default();
        let attachment = consumer.run_until_stopped(&mut tasks).await;
        consumer
            .worker
            .consumers
            .lock()
            .remove(&consumer.queue.name);
        consumer.drain(attachment, tasks).await;
    }
}

impl Consumer {
    /// Subscribes again after each failure. Returns what was open at the stop.
    async fn run_until_stopped(self: &Arc<Self>, tasks: &mut TaskSet) -> Option<Attachment> {
        let mut backoff = Backoff::new();
        loop {
            match self.stop.run_until_cancelled(self.connect()).await? {
                Ok(Some(mut attachment)) => {
                    let began = Instant::now();
                    let receiving = self.receive(&mut attachment, tasks);
                    let ended = self.stop.run_until_cancelled(receiving).await;
                    tasks.start_batch();
                    let Some(error) = ended else {
                        return Some(attachment);
                    };
                    if began.elapsed() > STEADY_AFTER {
                        backoff = Backoff::new();
                    }
                    self.record_failure(&error.into());
                    attachment.close().await;
                    // The broker delivers the running tasks again, and a key has one run at a time.
                    if self.queue.order_by.is_some() {
                        self.stop.run_until_cancelled(tasks.finished()).await?;
                    }
                }
                Ok(None) => {
                    self.stop.cancelled().await;
                    return None;
                }
                Err(error) => self.record_failure(&error),
            }
            self.stop.run_until_cancelled(backoff.wait()).await?;
        }
    }

    /// Declares the queue's topology, and subscribes unless another program consumes the queue.
    async fn connect(&self) -> Result<Option<Attachment>, ConsumeError> {
        let worker = &self.worker;
        let config = worker.registry.current().config.clone();
        let queue = config.queue_named(&self.queue.name).unwrap_or(&self.queue);
        worker.settler.topology.declare(&config, queue).await?;
        let attachment = if !queue.consume {
            None
        } else if self.queue.order_by.is_some() {
            Some(self.attach_in_order(&config, queue).await?)
        } else {
            let budget = worker.scheduler.consumer_budget();
            let subscribe = worker.broker.subscribe(&queue.name, queue.prefetch, budget);
            Some(Attachment {
                subscription: subscribe.await?,
                ordered: None,
            })
        };
        let name = queue.name.clone();
        worker.consumers.lock().insert(name, ConsumerState::Ready);
        if queue.consume {
            tracing::info!(queue = queue.name, prefetch = queue.prefetch, "consuming");
        }
        Ok(attachment)
    }

    /// Starts a task for each delivery, until the subscription fails.
    async fn receive(
        self: &Arc<Self>,
        attachment: &mut Attachment,
        tasks: &mut TaskSet,
    ) -> BrokerError {
        let subscription = &mut attachment.subscription;
        let ordering = attachment.ordered.as_ref().map(|run| &run.ordering);
        let scheduler = &self.worker.scheduler;
        let prefetch_blocked = scheduler.prefetch_blocked(&self.queue.name);
        let mut is_blocked = pin!(prefetch_blocked.notified());
        loop {
            subscription.set_budget(scheduler.consumer_budget());
            let next_delivery = async {
                loop {
                    tokio::select! {
                        biased;
                        delivery = subscription.next() => return delivery,
                        () = &mut is_blocked => {
                            subscription.renew_lowered_prefetch();
                            is_blocked.set(prefetch_blocked.notified());
                        }
                    }
                }
            };
            let delivery = match tasks.start_while_awaiting(pin!(next_delivery)).await {
                Ok(delivery) => delivery,
                Err(error) => return error,
            };
            // Deliveries are accepted one at a time, which keeps each lane in queue order.
            // If that panics, the delivery is dropped and so goes back to the queue.
            // Pinning the large future here keeps each wrapper from copying it.
            let accepting = pin!(self.accept(delivery, ordering));
            let accepting = self.worker.panics.catch(&self.task_name, accepting);
            if let Some(Some(accepted)) = tasks.start_while_awaiting(accepting).await {
                tasks.add(accepted.process());
            }
            tasks.run_full_batch().await;
        }
    }

    /// Returns `None` if a reload has just removed the queue, and the consumer is about to stop.
    async fn accept(
        self: &Arc<Self>,
        delivery: Delivery,
        ordering: Option<&Arc<Ordering>>,
    ) -> Option<AcceptedDelivery> {
        let Delivery { message, receipt } = delivery;
        let snapshot = self.worker.registry.current();
        let config = &snapshot.config;
        let queue = config.queue_named(&self.queue.name)?;
        let origin = Origin::Consumer {
            prefetch: receipt.prefetch,
        };
        let scheduler = &self.worker.scheduler;
        let mut turn = None;
        let accepted = match ordering {
            None => engine::accept(scheduler, config, queue, message, origin).await,
            Some(ordering) => {
                let accepting =
                    engine::accept_without_lane(scheduler, config, queue, message, origin);
                let accepted = accepting.await;
                turn = Some(Box::new(ordering.arrive(&accepted.routed()).await));
                accepted
            }
        };
        Some(AcceptedDelivery {
            consumer: self.clone(),
            snapshot,
            accepted,
            receipt,
            turn,
        })
    }

    /// Remembers the error for health, and logs it unless it is the same as the last one.
    fn record_failure(&self, error: &ConsumeError) {
        let error = error.to_string();
        let state = ConsumerState::Failing(error.clone());
        let mut consumers = self.worker.consumers.lock();
        if consumers.get(&self.queue.name) != Some(&state) {
            tracing::warn!(
                queue = self.queue.name,
                error,
                "not consuming; trying again"
            );
            consumers.insert(self.queue.name.clone(), state);
        }
    }

    /// Gives running tasks `limits.drain` to finish. Tasks that have not started requeue their
    /// messages by themselves.
    async fn drain(&self, mut attachment: Option<Attachment>, mut tasks: TaskSet) {
        let limit = self.worker.registry.current().config.limits.drain;
        let all_finished = async {
            if let Some(attachment) = &mut attachment {
                if let Some(ordered) = &attachment.ordered {
                    ordered.ordering.halt();
                }
                attachment.subscription.cancel().await;
            }
            tasks.finished().await;
        };
        if tokio::time::timeout(limit, all_finished).await.is_err() {
            tracing::warn!(
                queue = self.queue.name,
                tasks = tasks.spawned_count(),
                after = text::duration(limit),
                "unfinished tasks go back to the queue (limits.drain)"
            );
        }
        if let Some(attachment) = attachment {
            attachment.close().await;
        }
    }
}
