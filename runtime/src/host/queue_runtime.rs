//! Each configured queue is a unit: its services start, restart and stop together, and alone.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Host, Part};
use crate::{
    config::Queue,
    queues::{hurry::Hurrier, monitor::Monitor},
    supervisor::Supervisor,
};

const APPLIED_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The runtimes of all queues, by the queues' names on the broker.
#[derive(Default)]
pub struct QueueRuntimes {
    handles: Mutex<HashMap<String, Handle>>,
    tasks: TaskTracker,
}

/// The means to stop a queue's latest runtime, and to wait until it has stopped.
struct Handle {
    stop: CancellationToken,
    has_stopped: CancellationToken,
}

/// What each of one queue's services gets.
#[derive(Clone)]
struct QueueRuntime {
    host: Arc<Host>,
    /// The queue as it was configured when the runtime started.
    initial: Arc<Queue>,
}

impl QueueRuntimes {
    /// Waits until every runtime has stopped.
    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Host {
    /// Starts the services of a configured queue. If an earlier runtime of the same queue is still
    /// draining, the new one waits for it, so that the queue never has two consumers here.
    pub(super) fn start_queue(self: &Arc<Self>, name: &str) {
        let Some(queue) = self.config.get().queue_named(name).cloned() else {
            return;
        };
        let runtime = QueueRuntime {
            host: self.clone(),
            initial: queue,
        };
        let stop = self.supervisor.stop.child_token();
        let has_stopped = CancellationToken::new();
        let handle = Handle {
            stop: stop.clone(),
            has_stopped: has_stopped.clone(),
        };
        let previous = self.queues.handles.lock().insert(name.to_owned(), handle);
        self.queues.tasks.spawn(async move {
            let _signal_at_the_end = has_stopped.drop_guard();
            if let Some(previous) = previous {
                previous.has_stopped.cancelled().await;
            }
            runtime.run(stop).await;
        });
    }

    /// Tells a queue's services to drain and stop, and does not wait for them.
    pub(super) fn stop_queue(&self, name: &str) {
        if let Some(handle) = self.queues.handles.lock().get(name) {
            handle.stop.cancel();
        }
    }
}

impl QueueRuntime {
    async fn run(&self, stop: CancellationToken) {
        let panics = &self.host.panics;
        let consumer = Supervisor::new(stop.clone(), panics.clone());
        let upkeep = Supervisor::new(stop.clone(), panics.clone());
        self.start_consumer(&consumer);
        self.start_upkeep(&upkeep);

        stop.cancelled().await;
        // The consumer keeps to `limits.drain` by itself, and must then close its channel in order.
        let upkeep_finished = tokio::time::timeout(self.host.stop_time(), upkeep.finished());
        let _ = tokio::join!(consumer.finished(), upkeep_finished);
        self.forget();
    }

    fn start_consumer(&self, services: &Supervisor) {
        services.spawn(
            self.name("the consumer"),
            self,
            |runtime, stop| async move {
                let host = &runtime.host;
                if let Some(worker) = host.worker.get() {
                    stop.run_until_cancelled(host.catch_up()).await;
                    worker.clone().consume(runtime.queue(), stop).await;
                }
            },
        );
    }

    /// Starts everything but the consumer. No queue's upkeep waits for another's.
    fn start_upkeep(&self, services: &Supervisor) {
        let host = &self.host;
        let config = host.config.get();
        let interval = Monitor::INTERVAL;

        services.repeat(
            self.name("the monitor"),
            interval,
            self,
            |runtime| async move {
                let queue = runtime.queue();
                let worker = runtime.host.worker.get();
                let is_consuming = worker.is_some_and(|worker| !worker.is_standing_by(&queue.name));
                runtime.host.monitor.sample(&queue, is_consuming).await;
            },
        );
        services.repeat(
            self.name("the policy check"),
            interval,
            self,
            |runtime| async move {
                runtime.host.policy_limits.refresh(&runtime.queue()).await;
            },
        );
        let name = self.name("the check for an applied topology");
        services.repeat(name, APPLIED_CHECK_INTERVAL, self, |runtime| async move {
            let host = &runtime.host;
            if host.topology.has_unconfirmed(&runtime.initial.name) {
                // After a failure, health goes on showing what the last declare found.
                let _ = host
                    .topology
                    .declare(&host.config.get(), &runtime.queue())
                    .await;
            }
        });
        if host.runs(Part::Api) || host.runs(Part::Alerts) {
            services.repeat(
                self.name("the catalogue"),
                interval,
                self,
                |runtime| async move {
                    runtime.host.dlq.check_catalogue(runtime.queue()).await;
                },
            );
        }
        if self.initial.consume {
            let name = self.name("the release of held tasks");
            services.spawn(name, self, |runtime, stop| async move {
                runtime.release_held_tasks(&stop).await;
            });
        }
        if host.runs(Part::Archive) {
            services.spawn(
                self.name("the archiver"),
                self,
                |runtime, stop| async move {
                    runtime.host.archiver.run(&runtime.queue(), &stop).await;
                },
            );
        }
        if host.runs(Part::Alerts) && config.alerts.enabled {
            services.spawn(
                self.name("the mailed reports"),
                self,
                |runtime, stop| async move {
                    let urgent = runtime.host.recorder.subscribe_to_urgent();
                    let name = &runtime.initial.name;
                    runtime.host.reports.watch_queue(name, urgent, &stop).await;
                },
            );
            services.spawn(self.name("the alerts"), self, |runtime, stop| async move {
                while runtime.host.wait_for_round(&stop).await {
                    runtime.host.check_queue_for_alerts(&runtime.queue()).await;
                }
            });
        }
        if host.runs(Part::Worker) && config.dlq.consumer {
            let name = self.name("the dead-letter processing");
            services.spawn(name, self, |runtime, stop| async move {
                // A round is never cut short, because that would repeat a batch.
                let interval = runtime.host.config.get().dlq.interval;
                while stop
                    .run_until_cancelled(tokio::time::sleep(interval))
                    .await
                    .is_some()
                {
                    runtime
                        .host
                        .dlq
                        .process_automatically(&runtime.queue())
                        .await;
                }
            });
        }
    }

    /// A step is never cut short, because that could leave a task in two queues.
    async fn release_held_tasks(&self, stop: &CancellationToken) {
        let host = &self.host;
        if host.runs(Part::Worker) {
            stop.run_until_cancelled(host.hurrier.resume_releases(&self.queue()))
                .await;
        }
        let open_breakers = || match host.worker.get() {
            Some(worker) => worker.scheduler.open_breakers(),
            None => Vec::new(),
        };
        let pause = || stop.run_until_cancelled(tokio::time::sleep(Hurrier::RELEASE_INTERVAL));
        while pause().await.is_some() {
            host.hurrier
                .take_release_step(&self.queue(), open_breakers)
                .await;
        }
    }

    /// Drops what the host remembers of the stopped queue, so that health and the metrics do not
    /// go on reporting something that nothing observes any more.
    fn forget(&self) {
        let host = &self.host;
        let name = &self.initial.name;
        let config = host.config.get();
        host.topology.forget(name, &config);
        host.dlq.forget_queue(name);
        host.archiver.forget(name);
        if config.queue_named(name).is_none() {
            host.monitor.forget(name);
            tracing::info!(
                queue = name,
                "removed; its queues and messages stay on the broker"
            );
        }
    }

    /// Returns the queue as it is configured now. A reload can change its retries or selectors.
    fn queue(&self) -> Arc<Queue> {
        let config = self.host.config.get();
        let current = config.queue_named(&self.initial.name);
        current.unwrap_or(&self.initial).clone()
    }

    fn name(&self, service: &str) -> String {
        format!("{service} of {}", self.initial.name)
    }
}
