//! Running the handler, and committing its effects if it succeeds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::{job::Job, lanes::Place};
use crate::{
    config::Route,
    mail::{Mail, MailError},
    model::{Failure, Message, Outcome, Task, category, code, headers, millis, now_ms},
    plugins::sandbox::{Effects, Plugin, Run, Slot},
    storage::store::{KeyWrites, Lease, Report},
};

impl Job<'_> {
    /// Returns the outcome with how long the handler took. A success has had its effects. A run
    /// whose delivery is lost ends with nothing, since the broker is handing the message out again.
    pub(super) async fn run(
        &self,
        place: &mut Place<'_>,
        slot: Slot<'_>,
        lease: Option<Lease>,
        route: &Route,
        task: &Task,
    ) -> Option<(Outcome, Duration)> {
        tokio::select! {
            biased;
            ran = self.run_and_record(place, slot, lease.as_ref(), route, task) => ran,
            never = self.keep_lease(lease.as_ref(), route) => match never {},
        }
    }

    async fn run_and_record(
        &self,
        place: &mut Place<'_>,
        slot: Slot<'_>,
        lease: Option<&Lease>,
        route: &Route,
        task: &Task,
    ) -> Option<(Outcome, Duration)> {
        let (started, lag) = (Instant::now(), self.lag());
        let run = tokio::select! {
            biased;
            run = slot.handle(task, &route.settings) => Some(run).filter(|_| self.receipt.is_live()),
            () = self.receipt.lost() => None,
            never = self.follow(lease.zip(task.progress.as_ref().map(watch::Sender::subscribe))) => match never {},
        };
        let (took, timeout) = (started.elapsed(), route.handler.plugin.timeout);
        // A classifier or a mail server can hang too, so the lane counts those as part of the run.
        let is_classified = route.classifier.is_some()
            && matches!(
                run,
                Some(Run {
                    outcome: Outcome::Failed(_),
                    ..
                })
            );
        let has_mail = !is_classified
            && run
                .as_ref()
                .is_some_and(|run| !run.effects.mails.is_empty());
        if !is_classified && !has_mail {
            place.ran(took, timeout);
        }
        self.about().meters.ran(took, lag);
        let plugin = self.generation.plugin(&route.handler.plugin);
        let (outcome, keys) = match run {
            None => Default::default(),
            Some(Run { outcome, effects }) if effects.are_only_keys() => {
                (Some(outcome), effects.keys)
            }
            Some(Run { outcome, effects }) => match Box::pin(self.commit(plugin, effects)).await {
                Ok(keys) => (Some(outcome), keys),
                Err(failure) => {
                    let reason = format!(
                        "the handler succeeded, but {}",
                        plugin.redact(&failure.reason)
                    );
                    (
                        Some(Outcome::Failed(Failure { reason, ..failure })),
                        KeyWrites::default(),
                    )
                }
            },
        };
        if has_mail {
            place.ran(started.elapsed(), timeout);
        }
        if lease.is_none() && keys.writes.is_empty() {
            return Some((outcome?, took));
        }
        let progress = task
            .progress
            .as_ref()
            .map(|progress| progress.borrow().clone())
            .unwrap_or_default();
        let report = Report {
            duration_ms: Some(millis(took)),
            keys,
            ..progress.into()
        };
        Some((Box::pin(self.record(lease, report, outcome)).await?, took))
    }

    /// The time from publication to the first run, if the producer says when that was.
    fn lag(&self) -> Option<Duration> {
        let message = self.view.message;
        let published_at = message
            .published_at()
            .filter(|_| !message.headers.contains_key(headers::TASK_ID))?;
        Some(Duration::from_millis(
            now_ms()
                .saturating_sub(published_at)
                .try_into()
                .unwrap_or(0),
        ))
    }

    /// Sends before it commits, or a retry could find the work done and skip the send. Returns the keys,
    /// which go last, with the tracker.
    async fn commit(&self, plugin: &Plugin, effects: Effects) -> Result<KeyWrites, Failure> {
        let Effects {
            messages,
            mails,
            sessions,
            keys,
        } = effects;
        let sent = join_all(messages.iter().map(|message| self.send(message))).await;
        let sent: Result<(), _> = sent.into_iter().collect();
        sent.map_err(|why| Failure::host(category::INFRASTRUCTURE, code::OUTBOX, why))?;
        for mail in mails {
            let recipients: Vec<_> = mail
                .to
                .iter()
                .map(|mailbox| mailbox.email.to_string())
                .collect();
            self.mail(plugin, mail).await.map_err(|error| match error {
                MailError::Refused(why) => {
                    let reason = format!(
                        "its mail was not sent: {why} (to {})",
                        recipients.join(", ")
                    );
                    Failure::host(category::VALIDATION, code::OUTBOX, reason)
                }
                MailError::Failed(why) => Failure::host(
                    category::INFRASTRUCTURE,
                    code::OUTBOX,
                    format!("its mail was not sent: {why}"),
                ),
            })?;
        }
        for session in sessions {
            session.commit().await.map_err(|why| {
                Failure::host(
                    category::INFRASTRUCTURE,
                    code::SQL,
                    format!("its transaction was not committed: {why}"),
                )
            })?;
        }
        Ok(keys)
    }

    async fn send(&self, message: &Message) -> Result<(), String> {
        let sent = self
            .worker
            .services
            .topology
            .publish(&self.generation.config, self.queue, message)
            .await;
        sent.map_err(|error| {
            let Message { exchange, routing_key, .. } = message;
            format!(
                "its message to exchange \"{exchange}\" with routing key \"{routing_key}\" was not confirmed: {error}"
            )
        })
    }

    async fn mail(&self, plugin: &Plugin, mut mail: Mail) -> Result<(), MailError> {
        // Each mail can wait long for a connection. Once the delivery is lost, the next run sends the rest.
        if !self.receipt.is_live() {
            return Err(MailError::Failed(
                "the broker has taken the task back".to_owned(),
            ));
        }
        let mailer = &self.worker.services.mailer;
        if mailer.only_logs() {
            if !self.generation.config.mail.log_only {
                return Err(MailError::Failed(
                    "mail.smtp_url was not set when the host started".to_owned(),
                ));
            }
            (mail.subject, mail.text) = (
                plugin.redact(&mail.subject).into(),
                plugin.redact(&mail.text).into(),
            );
        }
        mailer.send(mail).await.map(drop)
    }
}
