//! Running the handler, and committing its effects if it succeeds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::job::Job;
use crate::{
    broker::PublishError,
    config::Route,
    message::{Failure, Message, Outcome, PROPERTY_NAMES, Task, category, code, headers},
    sandbox::{Effects, Slot},
};

impl Job<'_> {
    pub(super) fn task(&self, route: &Route) -> Task {
        let message = self.view.message;
        let is_the_producers =
            |name: &&String| !name.starts_with(headers::PREFIX) && !headers::SET_BY_BROKER.contains(&name.as_str());
        Task {
            id: self.id.clone(),
            task_type: self.identity.task_type.clone().unwrap_or_default(),
            queue: self.queue.name.clone(),
            partner: self.identity.partner.clone(),
            attempt: self.attempt_number().min(route.retry.max_attempts),
            max_attempts: route.retry.max_attempts,
            properties: PROPERTY_NAMES
                .iter()
                .filter_map(|name| Some((name.to_string(), message.property(name)?)))
                .collect(),
            headers: message
                .headers
                .iter()
                .filter(|(name, _)| is_the_producers(name))
                .map(|(name, value)| (name.clone(), value.to_text()))
                .collect(),
            body: self.view.body.as_ref().map(|body| (*body).clone()).unwrap_or_default(),
            hops: message.hops(),
        }
    }

    /// Returns the outcome with how long the handler took. A success has had its effects. A run
    /// whose delivery is lost ends with nothing, since the broker is handing the message out again.
    pub(super) async fn run(&self, slot: Slot<'_>, route: &Route, task: &Task) -> Option<(Outcome, Duration)> {
        let started = Instant::now();
        let run = tokio::select! {
            biased;
            run = slot.handle(task, &route.settings) => Some(run).filter(|_| self.receipt.is_live())?,
            () = self.receipt.lost() => return None,
        };
        let took = started.elapsed();
        Some((self.commit(run.effects).await.map_or_else(Outcome::Failed, |()| run.outcome), took))
    }

    async fn commit(&self, effects: Effects) -> Result<(), Failure> {
        join_all(effects.messages.iter().map(|message| self.send(message))).await.into_iter().collect()
    }

    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let mut sent = self.worker.broker.publish(message).await;
        if matches!(sent, Err(PublishError::Unroutable))
            && self.worker.topology.declare(&self.generation.config, self.queue).await.is_ok()
        {
            sent = self.worker.broker.publish(message).await;
        }
        sent.map_err(|error| {
            let Message { exchange, routing_key, .. } = message;
            let reason = format!("the handler succeeded, but its message to exchange \"{exchange}\" with routing key \"{routing_key}\" was not confirmed: {error}");
            Failure::host(category::INFRASTRUCTURE, code::OUTBOX, reason)
        })
    }
}
