//! The one place where an [`Disposition`] is made durable, so that its delivery can be acknowledged.

use super::job::Job;
use crate::{
    engine::{
        retry::Wait,
        routed::{Diagnosis, Disposition},
    },
    letters::{Letter, base_id},
    model::{Failure, Message, View, category, code},
    rabbitmq::{Backoff, PublishError, drift::DeclaredQueue},
    storage::store::{Entry, State},
    telemetry::events,
};

enum Unsent {
    /// The delivery can no longer be acknowledged, so a copy would only be a duplicate.
    ChannelGone,
    /// Trying again cannot help, for this reason.
    Impossible(String),
}

impl<'a> Job<'a> {
    /// Returns whether the delivery may be acknowledged.
    pub(super) async fn settle(&self, ending: Disposition<'a>) -> bool {
        match ending {
            Disposition::Done(took) => events::done(&self.about(), took),
            Disposition::Skipped(why) => events::skipped(&self.about(), &why),
            Disposition::Duplicate => events::duplicate(&self.about()),
            // Here and elsewhere, what most jobs never do is boxed, so that a job stays small.
            ending => return Box::pin(self.send_on(ending)).await,
        }
        true
    }

    async fn send_on(&self, ending: Disposition<'a>) -> bool {
        let about = self.about();
        let (sent, diagnosis) = match ending {
            Disposition::Done(_) | Disposition::Skipped(_) | Disposition::Duplicate => return true,
            Disposition::Requeue => return false,
            Disposition::DeadLetter(diagnosis) => {
                return self.park(&self.queue.dead_letter_queue, diagnosis).await;
            }
            Disposition::Archive(diagnosis) => {
                return self.park(&self.queue.archive_queue, diagnosis).await;
            }
            Disposition::Forward(target) => (
                self.deliver(self.forwarded(target))
                    .await
                    .map(|_| events::forwarded(&about, target)),
                None,
            ),
            Disposition::Hold(wait, why) => (
                self.send_to_wait(&wait, None)
                    .await
                    .inspect(|()| events::held(&about, why, wait.total())),
                None,
            ),
            Disposition::Retry(wait, diagnosis) => {
                let sent = self.send_to_wait(&wait, Some(&diagnosis)).await;
                (
                    sent.inspect(|()| events::retrying(&about, &diagnosis.cause(), wait.total())),
                    Some(diagnosis),
                )
            }
        };
        let Err(Unsent::Impossible(why)) = sent else {
            return sent.is_ok();
        };
        let diagnosis = match diagnosis {
            Some(mut diagnosis) => {
                diagnosis.failure.reason =
                    format!("not retried, because {why}: {}", diagnosis.failure.reason);
                diagnosis
            }
            None => self.diagnose(Failure::host(
                category::INFRASTRUCTURE,
                code::CANNOT_SEND,
                format!("the message cannot be sent on, because {why}"),
            )),
        };
        self.park(&self.queue.dead_letter_queue, diagnosis).await
    }

    async fn send_to_wait(
        &self,
        wait: &Wait,
        diagnosis: Option<&Diagnosis<'_>>,
    ) -> Result<(), Unsent> {
        let name = self.queue.wait_queue(wait.tier);
        if !self
            .worker
            .services
            .topology
            .holds(&name, DeclaredQueue::returns_messages)
        {
            return Err(Unsent::Impossible(format!(
                "{name} exists with arguments that would never return it"
            )));
        }
        self.deliver(self.copy(&name, wait.retry_state, diagnosis))
            .await
            .map(drop)
    }

    /// A letter that no queue can take goes straight into an archive file.
    async fn park(&self, queue: &str, diagnosis: Diagnosis<'_>) -> bool {
        let (about, cause) = (self.about(), diagnosis.cause());
        match self.deliver(self.letter(queue, &diagnosis)).await {
            Ok(sent) if queue == self.queue.dead_letter_queue => {
                self.catalogue(sent);
                self.note_parked(State::Failed).await;
                events::dead_lettered(&about, &cause);
            }
            Ok(_) => {
                self.note_parked(State::Archived).await;
                events::archived(&about, &cause, queue);
            }
            Err(Unsent::ChannelGone) => return false,
            Err(Unsent::Impossible(why)) => {
                let letter = self.letter(queue, &diagnosis);
                let Some(file) = Box::pin(self.write_file(&letter)).await else {
                    return false;
                };
                Box::pin(self.worker.services.note_archived(self.queue, &[letter])).await;
                events::archived(&about, &cause, &format!("{file}, because {why}"));
            }
        }
        true
    }

    fn catalogue(&self, mut sent: Message) {
        sent.properties.delivery_mode = Some(2);
        let view = View {
            message: &sent,
            body: self.view.body.clone(),
            json: self.view.json.clone(),
        };
        let letter = Letter::read(
            &self.generation.config,
            self.queue,
            &view,
            base_id(self.queue, &sent),
        );
        let is_urgent = self.route.is_some_and(|route| route.notify_on_dead_letter);
        self.worker
            .services
            .recorder
            .add(&self.queue.name, Entry::new(letter, &view), is_urgent);
    }

    async fn write_file(&self, letter: &Message) -> Option<String> {
        let mut backoff = Backoff::new();
        while self.receipt.is_live() {
            match self
                .worker
                .services
                .archive
                .write(self.queue, vec![letter.clone()])
                .await
            {
                Ok(paths) => return paths.first().map(|path| path.display().to_string()),
                Err(error) => {
                    events::cannot_settle(&self.about(), "the archive", &error.to_string())
                }
            }
            backoff.wait().await;
        }
        None
    }

    /// Publishes until the copy is confirmed, and returns it as it was sent. The handler does not run again meanwhile.
    async fn deliver(&self, mut copy: Message) -> Result<Message, Unsent> {
        let (mut backoff, mut last_error) = (Backoff::new(), String::new());
        while self.receipt.is_live() {
            match self
                .worker
                .services
                .topology
                .publish(&self.generation.config, self.queue, &copy)
                .await
            {
                Ok(()) => return Ok(copy),
                Err(PublishError::TooLarge(why)) => {
                    copy = self.lightened(&copy).ok_or(Unsent::Impossible(why))?
                }
                Err(error) => {
                    if error.to_string() != last_error {
                        last_error = error.to_string();
                        events::cannot_settle(&self.about(), &copy.routing_key, &last_error);
                    }
                    backoff.wait().await;
                }
            }
        }
        Err(Unsent::ChannelGone)
    }
}
