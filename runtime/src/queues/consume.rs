//! Keeping a consumer on a queue through whatever happens to the broker, and draining it at the end.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::task::TaskTracker;

use super::{Worker, job, jobs::Jobs};
use crate::{
    config::Queue,
    model::text,
    rabbitmq::{Backoff, BrokerError, Subscription},
};

/// A consumer that lasted this long was a success, and its successor need not back off far.
const STEADY: Duration = Duration::from_secs(10);

impl Worker {
    pub(super) async fn supervise(self: Arc<Self>, place: usize) {
        // What is used of it here changes only with a restart.
        let queue = self.generation().config.queues[place].clone();
        let (mut jobs, mut backoff) = (Jobs::default(), Backoff::new());
        let mut last = None;
        while let Some(attached) = self
            .services
            .stop
            .run_until_cancelled(self.attach(place))
            .await
        {
            let error = match attached {
                Ok(None) => return,
                Ok(Some(mut subscription)) => {
                    let since = Instant::now();
                    let consuming = self.consume(place, &mut subscription, &mut jobs);
                    let ended = self.services.stop.run_until_cancelled(consuming).await;
                    jobs.let_go();
                    let Some(error) = ended else {
                        last = Some(subscription);
                        break;
                    };
                    if since.elapsed() > STEADY {
                        backoff = Backoff::new();
                    }
                    self.note_detached(&queue, &error);
                    subscription.close().await;
                    error
                }
                Err(error) => error,
            };
            self.note_detached(&queue, &error);
            self.services.stop.run_until_cancelled(backoff.wait()).await;
        }
        self.drain(&queue, last, jobs.let_go()).await;
    }

    /// Declares the topology, and subscribes unless another program consumes this queue.
    async fn attach(&self, place: usize) -> Result<Option<Subscription>, BrokerError> {
        let config = self.generation().config.clone();
        let queue = &config.queues[place];
        self.services.topology.declare(&config, queue).await?;
        let subscription = match queue.consume {
            true => Some(
                self.services
                    .broker
                    .subscribe(&queue.name, queue.prefetch, self.budget)
                    .await?,
            ),
            false => None,
        };
        self.detached.lock().remove(&queue.name);
        if queue.consume {
            tracing::info!(queue = queue.name, prefetch = queue.prefetch, "consuming");
        }
        Ok(subscription)
    }

    async fn consume(
        self: &Arc<Self>,
        place: usize,
        subscription: &mut Subscription,
        jobs: &mut Jobs,
    ) -> BrokerError {
        loop {
            match jobs.alongside(subscription.next()).await {
                Ok(delivery) => jobs.add(job::process(self.clone(), place, delivery)),
                Err(error) => return error,
            }
        }
    }

    fn note_detached(&self, queue: &Queue, error: &BrokerError) {
        let error = error.to_string();
        if self
            .detached
            .lock()
            .insert(queue.name.clone(), error.clone())
            .as_ref()
            != Some(&error)
        {
            tracing::warn!(queue = queue.name, error, "not consuming; trying again");
        }
    }

    /// Jobs that have not started give their messages back by themselves; the rest get time to finish.
    async fn drain(
        &self,
        queue: &Queue,
        mut subscription: Option<Subscription>,
        jobs: &TaskTracker,
    ) {
        jobs.close();
        let limit = self.generation().config.limits.drain;
        let finished = async {
            if let Some(subscription) = &mut subscription {
                subscription.cancel().await;
            }
            jobs.wait().await;
        };
        if tokio::time::timeout(limit, finished).await.is_err() {
            tracing::warn!(
                queue = queue.name,
                tasks = jobs.len(),
                after = text::duration(limit),
                "unfinished tasks go back to the queue (limits.drain)"
            );
        }
        if let Some(subscription) = subscription {
            subscription.close().await;
        }
    }
}
