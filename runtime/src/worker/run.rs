//! Running the handler, and committing its effects if it succeeds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::job::Job;
use crate::{
    config::Route,
    message::{Failure, Message, Outcome, PROPERTY_NAMES, Task, category, code, headers, millis, now_ms},
    sandbox::{Effects, Slot},
    store::{Lease, Report},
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
            progress: route.track.is_some().then(watch::Sender::default),
        }
    }

    /// Returns the outcome with how long the handler took. A success has had its effects. A run
    /// whose delivery is lost ends with nothing, since the broker is handing the message out again.
    pub(super) async fn run(
        &self,
        slot: Slot<'_>,
        lease: Option<Lease>,
        route: &Route,
        task: &Task,
    ) -> Option<(Outcome, Duration)> {
        let (started, lag) = (Instant::now(), self.lag());
        let run = tokio::select! {
            biased;
            run = slot.handle(task, &route.settings) => Some(run).filter(|_| self.receipt.is_live()),
            () = self.receipt.lost() => None,
            never = self.follow(lease.as_ref().zip(task.progress.as_ref().map(watch::Sender::subscribe))) => match never {},
        };
        let took = started.elapsed();
        self.about().meters.ran(took, lag);
        let mut outcome = match run {
            Some(run) => Some(self.commit(run.effects).await.map_or_else(Outcome::Failed, |()| run.outcome)),
            None => None,
        };
        if let Some((lease, progress)) = lease.zip(task.progress.as_ref().map(|progress| progress.borrow().clone())) {
            outcome = self
                .close_tracker(&lease, Report { duration_ms: Some(millis(took)), ..progress.into() }, outcome)
                .await;
        }
        Some((outcome?, took))
    }

    /// The time from publication to the first run, if the producer says when that was.
    fn lag(&self) -> Option<Duration> {
        let message = self.view.message;
        let published_at = message.published_at().filter(|_| !message.headers.contains_key(headers::TASK_ID))?;
        Some(Duration::from_millis(now_ms().saturating_sub(published_at).try_into().unwrap_or(0)))
    }

    async fn commit(&self, effects: Effects) -> Result<(), Failure> {
        join_all(effects.messages.iter().map(|message| self.send(message))).await.into_iter().collect()
    }

    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let sent = self.worker.services.topology.publish(&self.generation.config, self.queue, message).await;
        sent.map_err(|error| {
            let Message { exchange, routing_key, .. } = message;
            let reason = format!("the handler succeeded, but its message to exchange \"{exchange}\" with routing key \"{routing_key}\" was not confirmed: {error}");
            Failure::host(category::INFRASTRUCTURE, code::OUTBOX, reason)
        })
    }
}
