//! Carrying out a disposition. A delivery is acknowledged only after this has made it durable.

use std::sync::Arc;

use super::copies;
use crate::{
    backoff::Backoff,
    dlq::archiver::record_archived,
    engine::{Accepted, Diagnosis, Disposition, RoutedMessage, retry::Wait},
    letters::{Letter, base_id},
    model::{Failure, HoldReason, Message, Sequence, View, category, code, headers, now_ms},
    plugins::registry::Snapshot,
    rabbitmq::{PublishError, Receipt, drift::DeclaredQueue, topology::Topology},
    storage::{
        archive,
        store::{Entry, LetterOutcome, Recorder, State, Store},
    },
    telemetry::{
        events::{self, EventSubject},
        metrics,
    },
};

/// The places that a message can be sent to, and those that keep a record of it.
pub struct Settler {
    pub topology: Arc<Topology>,
    pub archive: Arc<archive::Writer>,
    pub store: Arc<Store>,
    pub recorder: Arc<Recorder>,
}

/// One delivery that is being settled.
pub(super) struct Settlement<'a> {
    pub settler: &'a Settler,
    pub snapshot: &'a Snapshot,
    pub accepted: &'a Accepted,
    pub routed: &'a RoutedMessage,
    pub receipt: &'a Receipt,
    pub about: EventSubject<'a>,
    /// The task's place among those of its key, if it goes to a wait queue of an ordered queue.
    pub sequence: Option<Sequence>,
}

/// What has become of the task of a settled delivery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Settled {
    /// It is in a wait queue, and will come back.
    Waiting,
    Finished,
}

/// The delivery must not be acknowledged. It goes back to its queue.
pub(super) struct Unsettled;

enum SendError {
    /// The delivery can no longer be acknowledged, so a copy would only be a duplicate.
    DeliveryLost,
    /// Trying again cannot help, for this reason.
    Impossible(String),
}

/// The two queues that take messages which have failed for good.
#[derive(Clone, Copy, PartialEq)]
enum LetterQueue {
    DeadLetter,
    Archive,
}

impl Settlement<'_> {
    pub async fn carry_out(&self, disposition: Disposition) -> Result<Settled, Unsettled> {
        self.report_to_redrive(&disposition).await;
        // The rare cases are boxed, so that the future of a usual delivery stays small.
        match disposition {
            Disposition::Done(took) => {
                events::done(&self.about, took);
                if let Some(event_time) = self.routed.event_time() {
                    metrics::observe_sync_lag(
                        self.about.queue,
                        now_ms().saturating_sub(event_time),
                    );
                }
            }
            Disposition::Skipped(reason) => events::skipped(&self.about, &reason),
            Disposition::Duplicate => events::duplicate(&self.about),
            Disposition::Forward(target) => Box::pin(self.forward(&target)).await?,
            Disposition::Hold(wait, reason) => return Box::pin(self.hold(&wait, reason)).await,
            Disposition::Retry(wait, diagnosis) => {
                return Box::pin(self.retry(&wait, *diagnosis)).await;
            }
            Disposition::DeadLetter(diagnosis) => {
                Box::pin(self.send_letter(LetterQueue::DeadLetter, &diagnosis)).await?;
            }
            Disposition::Archive(diagnosis) => {
                Box::pin(self.send_letter(LetterQueue::Archive, &diagnosis)).await?;
            }
            Disposition::Requeue | Disposition::Reroute => return Err(Unsettled),
        }
        Ok(Settled::Finished)
    }

    /// If a redrive sent this message, tells the redrive how its first run ended.
    async fn report_to_redrive(&self, disposition: &Disposition) {
        let Some(stamp) = self.routed.message.header_text(headers::REDRIVE) else {
            return;
        };
        let outcome = match disposition {
            Disposition::Done(_)
            | Disposition::Skipped(_)
            | Disposition::Duplicate
            | Disposition::Forward(_) => LetterOutcome::Succeeded,
            Disposition::Retry(..)
            | Disposition::DeadLetter(_)
            | Disposition::Archive(_)
            | Disposition::Hold(_, HoldReason::FailedWhileBreakerOpen) => LetterOutcome::Failed,
            Disposition::Hold(..) | Disposition::Requeue | Disposition::Reroute => return,
        };
        if let Some((job, letter)) = stamp.split_once(' ') {
            // If the store is down, the redrive hears nothing, and so it sends no more letters.
            let _ = Box::pin(self.settler.store.note_rerun(job, letter, outcome)).await;
        }
    }

    async fn forward(&self, target: &str) -> Result<(), Unsettled> {
        match self.publish(copies::forwarded(self.routed, target)).await {
            Ok(_) => events::forwarded(&self.about, target),
            Err(error) => self.dead_letter_unsendable(error).await?,
        }
        Ok(())
    }

    async fn hold(&self, wait: &Wait, reason: HoldReason) -> Result<Settled, Unsettled> {
        if let Err(error) = self.send_to_wait_queue(wait, None).await {
            self.dead_letter_unsendable(error).await?;
            return Ok(Settled::Finished);
        }
        events::held(&self.about, reason, wait.total());
        Ok(Settled::Waiting)
    }

    async fn retry(&self, wait: &Wait, mut diagnosis: Diagnosis) -> Result<Settled, Unsettled> {
        match self.send_to_wait_queue(wait, Some(&diagnosis)).await {
            Ok(()) => {
                events::retrying(&self.about, &diagnosis.cause(), wait.total());
                Ok(Settled::Waiting)
            }
            Err(SendError::DeliveryLost) => Err(Unsettled),
            Err(SendError::Impossible(cause)) => {
                let reason = &mut diagnosis.failure.reason;
                *reason = format!("not retried, because {cause}: {reason}");
                self.send_letter(LetterQueue::DeadLetter, &diagnosis)
                    .await?;
                Ok(Settled::Finished)
            }
        }
    }

    /// Makes a dead letter of a message that has not failed, but cannot go where it should.
    async fn dead_letter_unsendable(&self, error: SendError) -> Result<(), Unsettled> {
        let SendError::Impossible(cause) = error else {
            return Err(Unsettled);
        };
        let reason = format!("the message cannot be sent on, because {cause}");
        let failure = Failure::host(category::INFRASTRUCTURE, code::CANNOT_SEND, reason);
        let diagnosis = self.routed.diagnose(failure);
        self.send_letter(LetterQueue::DeadLetter, &diagnosis).await
    }

    async fn send_to_wait_queue(
        &self,
        wait: &Wait,
        diagnosis: Option<&Diagnosis>,
    ) -> Result<(), SendError> {
        let name = self.routed.queue.wait_queue(wait.delay);
        if !self
            .settler
            .topology
            .is_declared_and(&name, DeclaredQueue::returns_messages)
        {
            let cause = format!("{name} exists with arguments that would never return it");
            return Err(SendError::Impossible(cause));
        }
        let mut copy = copies::continued(self.routed, &name, wait.retry_state, diagnosis);
        if let Some(sequence) = self.sequence {
            copy.set_header(headers::SEQUENCE, sequence.to_string());
        }
        self.publish(copy).await.map(drop)
    }

    /// Sends a letter to its queue. If no queue can take it, it is written to an archive file.
    async fn send_letter(&self, to: LetterQueue, diagnosis: &Diagnosis) -> Result<(), Unsettled> {
        let queue = &self.routed.queue;
        let target = match to {
            LetterQueue::DeadLetter => &queue.dead_letter_queue,
            LetterQueue::Archive => &queue.archive_queue,
        };
        let labels = self.read_labels().await;
        let route = self.routed.route();
        let handler = route.map(|route| self.snapshot.plugin(&route.handler.plugin));
        let letter = || copies::letter(self.routed, target, diagnosis, handler, &labels);
        let cause = diagnosis.cause();

        match self.publish(letter()).await {
            Ok(sent) if to == LetterQueue::DeadLetter => {
                self.add_to_catalogue(sent).await;
                self.set_tracker_state(State::Failed).await;
                events::dead_lettered(&self.about, &cause);
            }
            Ok(_) => {
                self.set_tracker_state(State::Archived).await;
                events::archived(&self.about, &cause, target);
            }
            Err(SendError::DeliveryLost) => return Err(Unsettled),
            Err(SendError::Impossible(why)) => {
                let letter = letter();
                let file = Box::pin(self.write_archive_file(&letter)).await?;
                Box::pin(record_archived(&self.settler.store, queue, &[letter])).await;
                events::archived(&self.about, &cause, &format!("{file}, because {why}"));
            }
        }
        Ok(())
    }

    /// Returns the names and values of those of the queue's labels that the message has.
    async fn read_labels(&self) -> Vec<(String, String)> {
        if self.routed.queue.labels.is_empty() {
            return Vec::new();
        }
        let queue = self.routed.queue.clone();
        let read = move |view: &View| {
            let labels = queue.labels.iter();
            labels
                .filter_map(|(name, selector)| Some((name.clone(), view.select(selector)?)))
                .collect()
        };
        self.accepted.read_body(&self.routed.message, read).await
    }

    /// Lists a new dead letter in the store, so that the API shows it without a scan of the queue.
    async fn add_to_catalogue(&self, mut sent: Message) {
        // The entry must match what a scan would read, and publishing made the letter persistent.
        sent.properties.delivery_mode = Some(2);
        let config = self.routed.config.clone();
        let queue = self.routed.queue.clone();
        let read = move |view: &View| {
            let id = base_id(&queue, view.message);
            Entry::new(Letter::read(&config, &queue, view, id), view)
        };
        let entry = self.accepted.read_body(&sent, read).await;
        let route = self.routed.route();
        let is_urgent = route.is_some_and(|route| route.notify_on_dead_letter);
        let recorder = &self.settler.recorder;
        recorder.add(&self.routed.queue.name, entry, is_urgent);
    }

    /// Updates the task's tracker, if it has one. The letter is safe even if the store is down.
    async fn set_tracker_state(&self, state: State) {
        if let Some(tracker) = self.routed.tracker() {
            let ids = [tracker.id()];
            let _ = Box::pin(self.settler.store.set_states(&ids, state, now_ms())).await;
        }
    }

    /// Tries until the file is on disk, and returns its path.
    async fn write_archive_file(&self, letter: &Message) -> Result<String, Unsettled> {
        let mut backoff = Backoff::new();
        while self.receipt.is_live() {
            let letters = vec![letter.clone()];
            match self
                .settler
                .archive
                .write(&self.routed.queue, letters)
                .await
            {
                Ok(paths) => return Ok(paths.first().ok_or(Unsettled)?.display().to_string()),
                Err(error) => events::cannot_settle(&self.about, "the archive", &error.to_string()),
            }
            backoff.wait().await;
        }
        Err(Unsettled)
    }

    /// Tries until the broker confirms the copy, and returns the copy as it was sent. The handler
    /// does not run again meanwhile.
    async fn publish(&self, mut copy: Message) -> Result<Message, SendError> {
        let routed = self.routed;
        let topology = &self.settler.topology;
        let mut backoff = Backoff::new();
        let mut last_error = String::new();
        while self.receipt.is_live() {
            match topology.publish(&routed.config, &routed.queue, &copy).await {
                Ok(()) => return Ok(copy),
                Err(PublishError::TooLarge(cause)) => {
                    let smaller = copies::with_fewer_headers(routed, &copy);
                    copy = smaller.ok_or(SendError::Impossible(cause))?;
                }
                Err(error) => {
                    let error = error.to_string();
                    if error != last_error {
                        events::cannot_settle(&self.about, &copy.routing_key, &error);
                        last_error = error;
                    }
                    backoff.wait().await;
                }
            }
        }
        Err(SendError::DeliveryLost)
    }
}
