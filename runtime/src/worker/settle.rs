//! The one place where an [`Ending`] is made durable, so that its delivery can be acknowledged.

use super::job::{Diagnosis, Ending, Job};
use crate::{
    broker::{Backoff, PublishError},
    message::{Failure, Message, category, code},
    policy::{retry::Wait, topology::Found},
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
    pub(super) async fn settle(&self, ending: Ending<'a>) -> bool {
        let about = self.about();
        let (sent, diagnosis) = match ending {
            Ending::GiveBack => return false,
            Ending::DeadLetter(diagnosis) => return self.park(&self.queue.dead_letter_queue, diagnosis).await,
            Ending::Archive(diagnosis) => return self.park(&self.queue.archive_queue, diagnosis).await,
            Ending::Done(took) => (Ok(()).inspect(|()| events::done(&about, took)), None),
            Ending::Skipped(why) => (Ok(()).inspect(|()| events::skipped(&about, &why)), None),
            Ending::Forward(target) => {
                (self.deliver(self.forwarded(target)).await.inspect(|()| events::forwarded(&about, target)), None)
            }
            Ending::Hold(wait, why) => {
                (self.send_to_wait(&wait, None).await.inspect(|()| events::held(&about, why, wait.total())), None)
            }
            Ending::Retry(wait, diagnosis) => {
                let sent = self.send_to_wait(&wait, Some(&diagnosis)).await;
                (sent.inspect(|()| events::retrying(&about, &diagnosis.cause(), wait.total())), Some(diagnosis))
            }
        };
        let Err(Unsent::Impossible(why)) = sent else { return sent.is_ok() };
        let diagnosis = match diagnosis {
            Some(mut diagnosis) => {
                diagnosis.failure.reason = format!("not retried, because {why}: {}", diagnosis.failure.reason);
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

    async fn send_to_wait(&self, wait: &Wait, diagnosis: Option<&Diagnosis<'_>>) -> Result<(), Unsent> {
        let name = self.queue.wait_queue(wait.tier);
        if !self.worker.topology.holds(&name, Found::returns_messages) {
            return Err(Unsent::Impossible(format!("{name} exists with arguments that would never return it")));
        }
        self.deliver(self.copy(&name, wait.journey, diagnosis)).await
    }

    /// A letter that no queue can take goes straight into an archive file.
    async fn park(&self, queue: &str, diagnosis: Diagnosis<'_>) -> bool {
        let (about, cause, letter) = (self.about(), diagnosis.cause(), self.letter(queue, &diagnosis));
        match self.deliver(letter.clone()).await {
            Ok(()) if queue == self.queue.dead_letter_queue => events::dead_lettered(&about, &cause),
            Ok(()) => events::archived(&about, &cause, queue),
            Err(Unsent::ChannelGone) => return false,
            Err(Unsent::Impossible(why)) => {
                let Some(file) = self.write_file(letter).await else { return false };
                events::archived(&about, &cause, &format!("{file}, because {why}"));
            }
        }
        true
    }

    async fn write_file(&self, letter: Message) -> Option<String> {
        let mut backoff = Backoff::new();
        while self.receipt.is_live() {
            match self.worker.archive.write(self.queue, vec![letter.clone()]).await {
                Ok(paths) => return paths.first().map(|path| path.display().to_string()),
                Err(error) => events::cannot_settle(&self.about(), "the archive", &error.to_string()),
            }
            backoff.wait().await;
        }
        None
    }

    /// Publishes until the copy is confirmed. The handler does not run again meanwhile.
    async fn deliver(&self, mut copy: Message) -> Result<(), Unsent> {
        let (mut backoff, mut last_error) = (Backoff::new(), String::new());
        while self.receipt.is_live() {
            match self.worker.broker.publish(&copy).await {
                Ok(()) => return Ok(()),
                Err(PublishError::TooLarge(why)) => copy = self.lightened(&copy).ok_or(Unsent::Impossible(why))?,
                Err(error) => {
                    if error.to_string() != last_error {
                        last_error = error.to_string();
                        events::cannot_settle(&self.about(), &copy.routing_key, &last_error);
                    }
                    backoff.wait().await;
                    if matches!(error, PublishError::Unroutable) {
                        // If this fails so does the next publish, which reports it.
                        let _ = self.worker.topology.declare(&self.generation.config, self.queue).await;
                    }
                }
            }
        }
        Err(Unsent::ChannelGone)
    }
}
