//! One delivery, from its arrival to the decision on what becomes of it.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Generation, Worker,
    admit::{BREAKER_OPEN, Pass, Refusal},
    lanes::Place,
};
use crate::{
    config::Route,
    engine::{
        breaker,
        breaker::Gate,
        routed::{Disposition, Routed},
    },
    model::{
        Action, Failure, Fields, Outcome, Task, Verdict, View, code, headers, random_id, text,
    },
    rabbitmq::{Delivery, Receipt},
    resources,
    storage::store::Fate,
    telemetry::{
        events,
        events::About,
        trace,
        trace::{KeyValue, Span, SpanKind},
    },
};

pub struct Job<'a> {
    pub worker: &'a Worker,
    pub generation: &'a Arc<Generation>,
    pub receipt: &'a Receipt,
    pub arrived: Instant,
    /// The place of its queue in the configuration, which no reload changes.
    pub queue_place: usize,
    /// The context of a trace that began here, for its copies to go on with.
    pub new_trace: OnceLock<Fields>,
    routed: Routed<'a>,
}

/// A job is its routed message, with the means to act on it.
impl<'a> Deref for Job<'a> {
    type Target = Routed<'a>;

    fn deref(&self) -> &Self::Target {
        &self.routed
    }
}

pub async fn process(worker: Arc<Worker>, queue_place: usize, delivery: Delivery) {
    let (Delivery { message, receipt }, arrived) = (delivery, Instant::now());
    let decoded = worker.decoder.decode(&message).await;
    loop {
        let generation = &worker.generation();
        let (config, queue) = (&generation.config, &generation.config.queues[queue_place]);
        let view = View::new(&message, &decoded.body, config.limits.json_depth);
        let (routed, route) =
            Routed::new(config, queue, generation.schedule(queue), view, random_id);
        let new_trace = OnceLock::new();
        let job = Job {
            worker: &worker,
            generation,
            receipt: &receipt,
            arrived,
            queue_place,
            new_trace,
            routed,
        };
        let ending = match route {
            Ok(route) => job.attempt(route).await,
            Err(ending) => Some(ending),
        };
        if let Some(ending) = ending {
            match ending {
                Disposition::Hold(..) | Disposition::Requeue => {}
                Disposition::Retry(..) | Disposition::DeadLetter(_) | Disposition::Archive(_) => {
                    job.tell_redrive(Fate::Failed).await
                }
                _ => job.tell_redrive(Fate::Succeeded).await,
            }
            if job.settle(ending).await {
                receipt.ack();
            }
            return;
        }
    }
}

impl<'a> Job<'a> {
    /// `None` if a reload came while it waited, so that it is to be routed again. What a canary fails, the active
    /// version runs at once, in the same attempt.
    async fn attempt(&self, route: &'a Route) -> Option<Disposition<'a>> {
        if let Some(ending) = self.resume() {
            return Some(ending);
        }
        let (mut canary, mut is_again) = (self.generation.canary(&route.handler.plugin), false);
        loop {
            let candidate = canary
                .filter(|canary| canary.takes_next())
                .map(|canary| &canary.plugin);
            let plugin = candidate.unwrap_or_else(|| self.generation.plugin(&route.handler.plugin));
            let Pass {
                mut place,
                slot,
                lease,
            } = match self.admit(route, plugin, is_again).await {
                Ok(pass) => pass,
                Err(Refusal::Hold(time, why)) => return Some(self.hold(time, why)),
                Err(Refusal::Duplicate) => return Some(Disposition::Duplicate),
                Err(Refusal::Fail(failure)) => return Some(self.refuse(failure)),
                Err(Refusal::Requeue) => return Some(Disposition::Requeue),
                Err(Refusal::Outdated) => return None,
            };
            let (span, trace) = self.begin_span(route, &plugin.code.digest);
            let task = Task {
                trace,
                ..self.task()
            };
            let Some((outcome, took)) = self.run(&mut place, slot, lease, route, &task).await
            else {
                return Some(Disposition::Requeue);
            };
            if let Outcome::Failed(failure) = &outcome
                && let Some(ending) = self.hold_for_shortage(failure)
            {
                span.fail(code::SANDBOX, &failure.reason);
                return Some(ending);
            }
            if let Some(canary) = canary.take() {
                canary.note(candidate.is_some(), matches!(outcome, Outcome::Failed(_)));
            }
            if let Outcome::Failed(failure) = &outcome {
                span.fail(
                    failure
                        .code
                        .as_deref()
                        .or(failure.category.as_deref())
                        .unwrap_or("_OTHER"),
                    &failure.reason,
                );
                if candidate.is_some() {
                    events::canary_failed(&self.about(), &plugin.code.digest, &failure.reason);
                    is_again = true;
                    continue;
                }
            }
            return Some(self.conclude(route, &mut place, &task, outcome, took).await);
        }
    }

    /// A run that failed for want of the host's own resources spends no attempt, and counts against no breaker or canary.
    fn hold_for_shortage(&self, failure: &Failure) -> Option<Disposition<'a>> {
        let why = if resources::lacks_descriptors() {
            "the host has run out of file descriptors"
        } else if failure.code.as_deref() == Some(code::SANDBOX) {
            "the host has no resources left for a sandbox"
        } else {
            return None;
        };
        self.worker.note_shortage(why, &failure.reason);
        Some(self.hold(None, why))
    }

    async fn conclude(
        &self,
        route: &Route,
        place: &mut Place<'_>,
        task: &Task,
        outcome: Outcome,
        took: Duration,
    ) -> Disposition<'a> {
        let ending = match outcome {
            Outcome::Done => Disposition::Done(took),
            Outcome::Skipped(why) => Disposition::Skipped(why),
            Outcome::Deferred(time) => return self.defer(time),
            Outcome::Failed(failure) => {
                let (began, verdict) = (
                    Instant::now(),
                    Box::pin(self.verdict(route, task, &failure)).await,
                );
                place.ran(took + began.elapsed(), route.handler.plugin.timeout);
                // The classifier may have failed to start, and its verdict could have saved the message.
                if route.classifier.is_some()
                    && let Some(ending) = self.hold_for_shortage(&failure)
                {
                    return ending;
                }
                self.fail(failure, verdict, took)
            }
        };
        let (result, reason) = match &ending {
            Disposition::Retry(_, why)
            | Disposition::DeadLetter(why)
            | Disposition::Archive(why) => match why.classified.action {
                Action::Retry => (breaker::Result::Retryable, &*why.failure.reason),
                _ => (breaker::Result::Other, ""),
            },
            _ => (breaker::Result::Success, ""),
        };
        let Gate::Hold(time) = self.tell_breaker(route, place, result, reason) else {
            return ending;
        };
        self.tell_redrive(Fate::Failed).await;
        self.hold(time, BREAKER_OPEN)
    }

    /// Every attempt is a child of the message's own context.
    fn begin_span(&self, route: &Route, digest: &str) -> (Span, Fields) {
        let parent = trace::context_of(self.view.message);
        let is_root = parent.is_empty();
        let (span, context) = Span::begin(parent, SpanKind::Consumer, || {
            let texts = [
                ("messaging.system", Some("rabbitmq")),
                ("messaging.operation.name", Some("process")),
                ("messaging.operation.type", Some("process")),
                ("messaging.destination.name", Some(&self.queue.name)),
                ("messaging.message.id", Some(&self.id)),
                ("wharfage.task_type", self.identity.task_type.as_deref()),
                ("wharfage.partner", self.identity.partner.as_deref()),
                ("wharfage.route", Some(&route.name)),
                ("wharfage.plugin", Some(&route.handler.plugin.name)),
                ("wharfage.plugin.sha256", Some(digest)),
            ];
            let texts = texts
                .into_iter()
                .filter_map(|(name, value)| Some(KeyValue::new(name, text::shorten(value?, 256))));
            let attempt = KeyValue::new("wharfage.attempt", i64::from(self.attempt_number()));
            (
                format!("process {}", self.queue.name),
                texts.chain([attempt]).collect(),
            )
        });
        if is_root && !context.is_empty() {
            self.new_trace.get_or_init(|| context.clone());
        }
        (span, context)
    }

    /// If the store is down the job hears nothing, and so sends no more.
    async fn tell_redrive(&self, fate: Fate) {
        let stamp = self.view.message.header_text(headers::REDRIVE);
        if let Some((job, letter)) = stamp.as_deref().and_then(|stamp| stamp.split_once(' ')) {
            let _ = Box::pin(self.worker.services.store.note_rerun(job, letter, fate)).await;
        }
    }

    async fn verdict(
        &self,
        route: &Route,
        task: &Task,
        failure: &Failure,
    ) -> Option<(&'a str, Verdict)> {
        let classifier = self.classifier()?;
        let answer = self
            .generation
            .plugin(classifier)
            .classify(task, &route.settings, failure, None)
            .await;
        let verdict = answer
            .inspect_err(|why| events::classifier_failed(&self.about(), &classifier.name, why));
        Some((&classifier.name, verdict.ok()??))
    }

    pub fn about(&self) -> About<'_> {
        About {
            queue: &self.queue.name,
            task: &self.id,
            task_type: self.identity.task_type.as_deref(),
            partner: self.identity.partner.as_deref(),
            plugin: self.route.map(|route| &*route.handler.plugin.name),
            attempt: self.attempt_number(),
            meters: self.generation.meters(self.queue, self.route),
        }
    }
}
