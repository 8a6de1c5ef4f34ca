//! One delivery, from its arrival to the decision on what becomes of it.

use std::{ops::Deref, sync::Arc};

use tokio::time::Instant;

use super::{Generation, Worker, admit::Admission};
use crate::{
    broker::{Delivery, Receipt},
    config::Route,
    message::{Failure, Outcome, Task, Verdict, View, random_id},
    policy::routed::{Ending, Routed},
    telemetry::events::{self, About},
};

pub struct Job<'a> {
    pub worker: &'a Worker,
    pub generation: &'a Arc<Generation>,
    pub receipt: &'a Receipt,
    pub arrived: Instant,
    routed: Routed<'a>,
}

/// A job is its routed message, with the means to act on it.
impl<'a> Deref for Job<'a> {
    type Target = Routed<'a>;

    fn deref(&self) -> &Self::Target {
        &self.routed
    }
}

/// `queue` is the place of the message's queue in the configuration, which no reload changes.
pub async fn process(worker: Arc<Worker>, queue: usize, delivery: Delivery) {
    let (Delivery { message, receipt }, arrived) = (delivery, Instant::now());
    let decoded = worker.decoder.decode(&message).await;
    loop {
        let generation = worker.generation();
        let (config, queue) = (&generation.config, &generation.config.queues[queue]);
        let view = View::new(&message, &decoded.body, config.limits.json_depth);
        let (routed, route) = Routed::new(config, queue, generation.schedule(queue), view, random_id);
        let job = Job { worker: &worker, generation: &generation, receipt: &receipt, arrived, routed };
        let ending = match route {
            Ok(route) => job.attempt(route).await,
            Err(ending) => Some(ending),
        };
        if let Some(ending) = ending {
            if job.settle(ending).await {
                receipt.ack();
            }
            return;
        }
    }
}

impl<'a> Job<'a> {
    /// `None` if a reload came while it waited, so that it is to be routed again.
    async fn attempt(&self, route: &'a Route) -> Option<Ending<'a>> {
        if let Some(ending) = self.resume() {
            return Some(ending);
        }
        let (slot, lease) = match self.admit(route).await {
            Admission::Run(slot, lease) => (slot, lease),
            Admission::Hold(time, why) => return Some(self.hold(time, why)),
            Admission::Duplicate => return Some(Ending::Duplicate),
            Admission::Refuse(failure) => return Some(self.refuse(failure)),
            Admission::GiveBack => return Some(Ending::GiveBack),
            Admission::Outdated => return None,
        };
        let task = self.task();
        Some(match self.run(slot, lease, route, &task).await {
            None => Ending::GiveBack,
            Some((Outcome::Done, took)) => Ending::Done(took),
            Some((Outcome::Skipped(why), _)) => Ending::Skipped(why),
            Some((Outcome::Deferred(time), _)) => self.defer(time),
            Some((Outcome::Failed(failure), took)) => {
                let verdict = Box::pin(self.verdict(route, &task, &failure)).await;
                self.fail(failure, verdict, took)
            }
        })
    }

    async fn verdict(&self, route: &Route, task: &Task, failure: &Failure) -> Option<(&'a str, Verdict)> {
        let classifier = self.classifier()?;
        let answer = self.generation.plugin(classifier).classify(task, &route.settings, failure, None).await;
        let verdict = answer.inspect_err(|why| events::classifier_failed(&self.about(), &classifier.name, why));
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
