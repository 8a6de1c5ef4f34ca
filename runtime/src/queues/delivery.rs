//! One delivery, from its place in a lane to its acknowledgement.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    consumer::Consumer,
    ordering::Turn,
    settle::{Runs, Settlement, Unsettled},
};
use crate::{
    config::{self, Route},
    engine::{
        self, Accepted, CommitTarget, DeliveryState, Disposition, Event, Ports, RoutedMessage,
    },
    mail::{Mail, MailError},
    model::{Message, headers, now_ms},
    plugins::{
        Runnable,
        capabilities::outbox::Sender,
        redact,
        registry::{Canary, Snapshot},
    },
    rabbitmq::Receipt,
    telemetry::events::{self, EventSubject},
};

/// A delivery that the engine has accepted.
pub(super) struct AcceptedDelivery {
    pub consumer: Arc<Consumer>,
    /// The configuration and plugins that the message was routed with.
    pub snapshot: Arc<Snapshot>,
    pub accepted: Accepted,
    pub receipt: Receipt,
    /// The delivery's place among the tasks of its key, if its queue is ordered.
    pub turn: Option<Box<Turn>>,
}

impl AcceptedDelivery {
    /// Executes and settles the delivery. A panic costs only this delivery, which is requeued.
    pub fn process(self) -> impl Future<Output = ()> + Send + Unpin + 'static {
        let consumer = self.consumer.clone();
        // The future is large, so it is boxed before each wrapper could copy it.
        let work = AssertUnwindSafe(Box::pin(self.execute_and_settle())).catch_unwind();
        work.map(move |result| {
            if let Err(payload) = result {
                consumer
                    .worker
                    .panics
                    .record(&consumer.task_name, &*payload);
            }
        })
    }

    /// A receipt that is dropped without an acknowledgement puts its message back in the queue.
    async fn execute_and_settle(mut self) -> Result<(), Unsettled> {
        let worker = &self.consumer.worker;
        if let Some(turn) = &mut self.turn {
            turn.wait(&mut self.accepted).await?;
        }
        loop {
            let routed = self.accepted.routed();
            let ports = WorkerPorts {
                consumer: &self.consumer,
                snapshot: &self.snapshot,
                routed: &routed,
                receipt: &self.receipt,
                runs: Mutex::default(),
            };
            let disposition = engine::execute(&mut self.accepted, &ports).await;

            if let Disposition::Reroute = disposition {
                self.snapshot = worker.registry.current();
                let config = &self.snapshot.config;
                let queue = config
                    .queue_named(&self.consumer.queue.name)
                    .ok_or(Unsettled)?;
                Box::pin(self.accepted.reroute(config, queue)).await;
                continue;
            }
            let sequence = match &mut self.turn {
                Some(turn) => turn.before_settling(&routed, &disposition).await?,
                None => None,
            };
            let settlement = Settlement {
                settler: &worker.settler,
                snapshot: &self.snapshot,
                accepted: &self.accepted,
                routed: &routed,
                receipt: &self.receipt,
                about: ports.about(),
                runs: ports.runs.into_inner(),
                sequence,
            };
            let settled = settlement.carry_out(disposition).await?;
            if let Some(turn) = &mut self.turn {
                turn.before_ack(settled).await?;
            }
            self.receipt.ack();
            if let Some(turn) = &mut self.turn {
                turn.after_ack(settled);
            }
            return Ok(());
        }
    }
}

/// What the engine gets from the worker: the real plugins, broker, mail server and store.
struct WorkerPorts<'a> {
    consumer: &'a Consumer,
    snapshot: &'a Arc<Snapshot>,
    routed: &'a RoutedMessage,
    receipt: &'a Receipt,
    runs: Mutex<Runs>,
}

impl<'a> WorkerPorts<'a> {
    /// Describes the task for the log and the metrics.
    fn about(&self) -> EventSubject<'a> {
        let routed = self.routed;
        let route = routed.route().map(Arc::as_ref);
        EventSubject {
            queue: &routed.queue.name,
            task: routed.id(),
            task_type: routed.task_type(),
            partner: routed.partner(),
            plugin: route.map(|route| &*route.handler.plugin.name),
            attempt: routed.attempt(),
            meters: self.snapshot.meters(&routed.queue, route),
        }
    }

    /// Returns the time since the message was published, if this is its first delivery and its
    /// producer says when that was.
    fn lag(&self) -> Option<Duration> {
        let message = &self.routed.message;
        let published_at = message.published_at()?;
        if message.headers.contains_key(headers::TASK_ID) {
            return None;
        }
        let lag_ms = now_ms().saturating_sub(published_at);
        Some(Duration::from_millis(lag_ms.try_into().unwrap_or(0)))
    }
}

impl Ports for WorkerPorts<'_> {
    fn handler(&self, route: &Route) -> &dyn Runnable {
        self.snapshot.plugin(&route.handler.plugin)
    }

    fn classifier(&self) -> Option<(&str, &dyn Runnable)> {
        let plugin = self.routed.classifier()?;
        Some((&plugin.name, self.snapshot.plugin(plugin)))
    }

    fn commit_target(&self) -> Option<CommitTarget<'_>> {
        Some(CommitTarget {
            store: &self.consumer.worker.settler.store,
            sender: self,
        })
    }

    fn canary(&self, route: &Route) -> Option<&Canary> {
        self.snapshot.canary(&route.handler.plugin)
    }

    fn notify(&self, event: Event) {
        match event {
            Event::Started { body_is_budgeted } => {
                if body_is_budgeted {
                    self.receipt.leave_budget();
                }
                if let Some(lag) = self.lag() {
                    self.about().meters.observe_lag(lag);
                }
            }
            Event::HandlerReturned(took) => self.about().meters.observe_run(took),
            Event::VersionRan {
                plugin,
                digest,
                is_failure,
            } => {
                let history = &self.consumer.worker.settler.history;
                history.count_run(plugin, digest, is_failure);
            }
            Event::RunFailed(run) => self.runs.lock().failed.active = Some(run),
            Event::CanaryFailed(run) => {
                events::canary_failed(&self.about(), &run.digest, &run.failure.reason);
                self.runs.lock().failed.canary = Some(run);
            }
            Event::CanaryPassed => self.runs.lock().has_canary_passed = true,
            Event::ClassifierFailed { plugin, reason } => {
                events::classifier_failed(&self.about(), plugin, reason);
            }
            Event::Shortage { reason, error } => {
                self.consumer.worker.record_shortage(reason, error)
            }
        }
    }

    fn is_outdated(&self) -> bool {
        !self.consumer.worker.registry.is_current(self.snapshot)
    }

    fn delivery_state(&self) -> DeliveryState {
        if !self.receipt.is_live() {
            DeliveryState::Lost
        } else if self.consumer.stop.is_cancelled() {
            DeliveryState::Draining
        } else {
            DeliveryState::Live
        }
    }

    fn draining(&self) -> impl Future<Output = ()> + Send {
        self.consumer.stop.cancelled()
    }

    fn delivery_lost(&self) -> impl Future<Output = ()> + Send {
        self.receipt.lost()
    }
}

impl Sender for WorkerPorts<'_> {
    fn publish<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        let topology = &self.consumer.worker.settler.topology;
        let published = topology.publish(&self.routed.config, &self.routed.queue, message);
        Box::pin(published.map(|result| result.map_err(|error| error.to_string())))
    }

    fn reply<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let topology = &self.consumer.worker.settler.topology;
            if !topology
                .reply(message)
                .await
                .map_err(|error| error.to_string())?
            {
                events::reply_dropped(&self.about(), &message.routing_key);
            }
            Ok(())
        })
    }

    fn mail<'a>(
        &'a self,
        plugin: &'a config::Plugin,
        mut mail: Mail,
    ) -> BoxFuture<'a, Result<(), MailError>> {
        Box::pin(async move {
            let failed = |cause: &str| Err(MailError::Failed(cause.to_owned()));
            // Each mail can wait long for a connection. If the delivery has been lost meanwhile,
            // the task's next run sends the rest.
            if !self.receipt.is_live() {
                return failed("the broker has taken the task back");
            }
            let mailer = &self.consumer.worker.mailer;
            if mailer.only_logs() {
                if !self.routed.config.mail.log_only {
                    return failed("mail.smtp_url was not set when the host started");
                }
                mail.subject = redact(plugin, &mail.subject).into_owned();
                mail.text = redact(plugin, &mail.text).into_owned();
            }
            mailer.send(mail).await.map(drop)
        })
    }
}
