//! One delivery, from its arrival to the decision on what becomes of it.

use std::{sync::Arc, time::Duration};

use super::{Generation, Worker, admit::Admission};
use crate::{
    broker::{Delivery, Receipt},
    config::{Queue, Route},
    message::{Failure, Journey, Outcome, Task, View, category, code, random_id, text},
    policy::{
        classify::{Classified, classify},
        retry::{Next, Wait},
        route::{self, Identity, Routing},
    },
    telemetry::events::{self, About, Cause},
};

pub struct Job<'a> {
    pub worker: &'a Worker,
    pub generation: &'a Generation,
    pub queue: &'a Arc<Queue>,
    pub receipt: &'a Receipt,
    pub view: View<'a>,
    pub id: String,
    pub identity: Identity,
    pub journey: Journey,
    pub route: Option<&'a Route>,
}

/// Everything that can become of a delivery.
pub enum Ending<'a> {
    Done(Duration),
    Skipped(String),
    Duplicate,
    Forward(&'a str),
    Hold(Wait, &'static str),
    Retry(Wait, Diagnosis<'a>),
    DeadLetter(Diagnosis<'a>),
    Archive(Diagnosis<'a>),
    /// Back to the queue untouched: the host is stopping, or the channel is gone.
    GiveBack,
}

pub struct Diagnosis<'a> {
    pub failure: Failure,
    pub classified: Classified<'a>,
    /// How long the handler ran, if it did.
    pub took: Option<Duration>,
}

pub async fn process(worker: Arc<Worker>, generation: Arc<Generation>, queue: Arc<Queue>, delivery: Delivery) {
    let Delivery { message, receipt } = delivery;
    let config = &generation.config;
    let decoded = worker.decoder.decode(&message).await;
    let view = View::new(&message, &decoded.body, config.limits.json_depth);
    let identity = Identity::of(&queue, &view);
    let routing = route::route(config, &queue, &view, &identity);
    let job = Job {
        worker: &worker,
        generation: &generation,
        queue: &queue,
        receipt: &receipt,
        id: route::task_id(&queue, &view).unwrap_or_else(random_id),
        journey: Journey::of(&message),
        route: if let Routing::Route(route) = routing { Some(route) } else { None },
        view,
        identity,
    };
    let ending = match routing {
        Routing::Route(route) => job.attempt(route).await,
        Routing::Forward(target) => Ending::Forward(target),
        Routing::Refuse(failure) => job.judge(job.diagnose(failure)),
    };
    if job.settle(ending).await {
        receipt.ack();
    }
}

impl<'a> Job<'a> {
    async fn attempt(&self, route: &'a Route) -> Ending<'a> {
        if let Some(wait) = self.generation.schedule(self.queue).resume(self.journey) {
            return Ending::Hold(wait, "its wait is not over");
        }
        let (slot, lease) = match self.admit(route).await {
            Admission::Run(slot, lease) => (slot, lease),
            Admission::Hold(time, why) => return self.hold(time, why),
            Admission::Duplicate => return Ending::Duplicate,
            Admission::Refuse(failure) => return self.judge(self.diagnose(failure)),
            Admission::GiveBack => return Ending::GiveBack,
        };
        let task = self.task(route);
        let Some((outcome, took)) = self.run(slot, lease, route, &task).await else { return Ending::GiveBack };
        match outcome {
            Outcome::Done => Ending::Done(took),
            Outcome::Skipped(why) => Ending::Skipped(why),
            Outcome::Deferred(time) => self.hold(Some(time), "its handler deferred it"),
            Outcome::Failed(failure) => {
                let classified = self.classify(route, &task, &failure).await;
                self.judge(Diagnosis { failure, classified, took: Some(took) })
            }
        }
    }

    async fn classify(&self, route: &Route, task: &Task, failure: &Failure) -> Classified<'a> {
        let mut verdict = None;
        if let Some(classifier) =
            route.classifier.as_ref().map(|used| &used.plugin).filter(|plugin| plugin.serves(task.partner.as_deref()))
        {
            let slot = tokio::time::timeout(
                self.generation.config.limits.slot_wait,
                self.generation.plugin(classifier).slot(),
            )
            .await;
            let answer = match slot {
                Ok(slot) => slot.classify(task, &route.settings, failure).await.map_err(|broken| broken.reason),
                Err(_) => Err("it had no free slot (limits.slot_wait)".to_owned()),
            };
            match answer {
                Ok(answer) => verdict = answer.map(|verdict| (&*classifier.name, verdict)),
                Err(why) => events::classifier_failed(&self.about(), &classifier.name, &why),
            }
        }
        classify(&self.generation.config.categories, failure, verdict)
    }

    /// For a failure that no handler had a part in.
    pub fn diagnose(&self, failure: Failure) -> Diagnosis<'a> {
        Diagnosis { classified: classify(&self.generation.config.categories, &failure, None), failure, took: None }
    }

    fn judge(&self, diagnosis: Diagnosis<'a>) -> Ending<'a> {
        let retry = self.route.map_or(&self.queue.retry, |route| &route.retry);
        match self.generation.schedule(self.queue).after_failure(retry, &diagnosis.classified, self.journey) {
            Next::Retry(wait) => Ending::Retry(wait, diagnosis),
            Next::DeadLetter => Ending::DeadLetter(diagnosis),
            Next::Archive => Ending::Archive(diagnosis),
        }
    }

    fn hold(&self, time: Option<Duration>, why: &'static str) -> Ending<'a> {
        match self.generation.schedule(self.queue).hold(time, self.journey) {
            Some(wait) => Ending::Hold(wait, why),
            None => {
                let (limit, key) = (text::duration(self.queue.max_hold), &self.queue.key);
                let reason = format!("the message would be held for more than {limit} (queues.{key}.max_hold): {why}");
                Ending::DeadLetter(self.diagnose(Failure::host(category::TRANSIENT, code::MAX_HOLD, reason)))
            }
        }
    }

    pub fn attempt_number(&self) -> u32 {
        self.journey.retries.saturating_add(1)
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

impl Diagnosis<'_> {
    pub fn cause(&self) -> Cause<'_> {
        Cause {
            category: &self.classified.category.name,
            code: self.classified.code.as_deref(),
            reason: &self.failure.reason,
        }
    }
}
