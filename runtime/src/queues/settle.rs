//! Carrying out a disposition. A delivery is acknowledged only after this has made it durable.

use std::sync::Arc;

use super::copies;
use crate::{
    backoff::Backoff,
    dlq::archiver::record_archived,
    engine::{Accepted, Diagnosis, Disposition, RoutedMessage, retry::Wait},
    history::{DeliveryEnd, FailedRuns, History},
    letters::{Letter, base_id},
    model::{
        Failure, HoldReason, Message, Sequence, View, WaitReason, Waiting, category, code, headers,
        now_ms,
    },
    plugins::registry::Snapshot,
    rabbitmq::{PublishError, Receipt, drift::DeclaredQueue, topology::Topology},
    storage::{
        archive,
        store::{Entry, EventDetail, LetterOutcome, Recorder, State, Store},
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
    pub history: Arc<History>,
}

/// What the engine has said about the runs of one delivery.
#[derive(Default)]
pub(super) struct Runs {
    pub failed: FailedRuns,
    pub has_canary_passed: bool,
}

/// One delivery that is being settled.
pub(super) struct Settlement<'a> {
    pub settler: &'a Settler,
    pub snapshot: &'a Snapshot,
    pub accepted: &'a Accepted,
    pub routed: &'a RoutedMessage,
    pub receipt: &'a Receipt,
    pub about: EventSubject<'a>,
    pub runs: Runs,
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
    pub async fn carry_out(mut self, disposition: Disposition) -> Result<Settled, Unsettled> {
        self.report_to_redrive(&disposition).await;
        // The rare cases are boxed, so that the future of a usual delivery stays small.
        match disposition {
            Disposition::Done(took) => {
                self.note_success(DeliveryEnd::Done(took)).await;
                events::done(&self.about, took);
                if let Some(event_time) = self.routed.event_time() {
                    metrics::observe_sync_lag(
                        self.about.queue,
                        now_ms().saturating_sub(event_time),
                    );
                }
            }
            Disposition::Skipped(reason) => {
                self.note_success(DeliveryEnd::Skipped(&reason)).await;
                events::skipped(&self.about, &reason);
            }
            Disposition::Duplicate => {
                self.note_success(DeliveryEnd::Duplicate).await;
                events::duplicate(&self.about);
            }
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

    async fn forward(&mut self, target: &str) -> Result<(), Unsettled> {
        match self.publish(copies::forwarded(self.routed, target)).await {
            Ok(_) => {
                self.note_success(DeliveryEnd::Forwarded(target)).await;
                events::forwarded(&self.about, target);
            }
            Err(error) => self.dead_letter_unsendable(error).await?,
        }
        Ok(())
    }

    async fn hold(&mut self, wait: &Wait, reason: HoldReason) -> Result<Settled, Unsettled> {
        let waiting = WaitReason::of_hold(reason).map(|reason| self.waiting(reason, wait));
        // The next leg of a wait is no new event.
        let last_event_at = self.routed.message.last_event_at(now_ms());
        let at = last_event_at
            .filter(|_| waiting.is_none())
            .unwrap_or_else(|| self.event_time());
        if let Err(error) = self.send_to_wait_queue(wait, waiting, None, at).await {
            self.dead_letter_unsendable(error).await?;
            return Ok(Settled::Finished);
        }
        if let Some(waiting) = waiting {
            self.note(DeliveryEnd::Held(waiting, reason), at).await;
        }
        events::held(&self.about, reason, wait.total());
        Ok(Settled::Waiting)
    }

    async fn retry(&mut self, wait: &Wait, mut diagnosis: Diagnosis) -> Result<Settled, Unsettled> {
        let waiting = self.waiting(WaitReason::Retry, wait);
        let at = self.event_time();
        match self
            .send_to_wait_queue(wait, Some(waiting), Some(&diagnosis), at)
            .await
        {
            Ok(()) => {
                self.note(DeliveryEnd::Retrying(waiting, &diagnosis), at)
                    .await;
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
    async fn dead_letter_unsendable(&mut self, error: SendError) -> Result<(), Unsettled> {
        let SendError::Impossible(cause) = error else {
            return Err(Unsettled);
        };
        let reason = format!("the message cannot be sent on, because {cause}");
        let failure = Failure::host(category::INFRASTRUCTURE, code::CANNOT_SEND, reason);
        let diagnosis = self.routed.diagnose(failure);
        self.send_letter(LetterQueue::DeadLetter, &diagnosis).await
    }

    /// With no `waiting`, the copy goes on with the wait that the message is in.
    async fn send_to_wait_queue(
        &self,
        wait: &Wait,
        waiting: Option<Waiting>,
        diagnosis: Option<&Diagnosis>,
        event_at: i64,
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
        let mut copy = copies::continued(self.routed, &name, wait.retry_state, diagnosis, event_at);
        if let Some(waiting) = waiting {
            waiting.write(&mut copy);
        }
        if let Some(sequence) = self.sequence {
            copy.set_header(headers::SEQUENCE, sequence.to_string());
        }
        self.publish(copy).await.map(drop)
    }

    /// Sends a letter to its queue. If no queue can take it, it is written to an archive file.
    async fn send_letter(
        &mut self,
        to: LetterQueue,
        diagnosis: &Diagnosis,
    ) -> Result<(), Unsettled> {
        let routed = self.routed;
        let history = &self.settler.history;
        let queue = &routed.queue;
        let target = match to {
            LetterQueue::DeadLetter => &queue.dead_letter_queue,
            LetterQueue::Archive => &queue.archive_queue,
        };
        let labels = self.read_labels().await;
        let at = self.event_time();
        let route = routed.route();
        let handler = route.map(|route| self.snapshot.plugin(&route.handler.plugin));
        let letter = || copies::letter(routed, target, diagnosis, handler, &labels, at);
        let cause = diagnosis.cause();
        match self.publish(letter()).await {
            Ok(sent) if to == LetterQueue::DeadLetter => {
                let letter_id = base_id(queue, &sent);
                self.note_with_labels(&labels, DeliveryEnd::Dead(diagnosis, &letter_id), at);
                if let Some(run) = self.runs.failed.active.take() {
                    history.keep_recording(routed, &letter_id, *run).await;
                }
                self.add_to_catalogue(sent, letter_id).await;
                self.set_tracker_state(State::Failed).await;
                events::dead_lettered(&self.about, &cause);
            }
            Ok(_) => {
                self.note_with_labels(&labels, DeliveryEnd::Archived(diagnosis), at);
                self.set_tracker_state(State::Archived).await;
                events::archived(&self.about, &cause, target);
            }
            Err(SendError::DeliveryLost) => return Err(Unsettled),
            Err(SendError::Impossible(why)) => {
                let letter = letter();
                let file = Box::pin(self.write_archive_file(&letter)).await?;
                let to = format!("{file}, because {why}");
                self.note_with_labels(&labels, DeliveryEnd::Archived(diagnosis), at);
                let letters = std::slice::from_ref(&letter);
                Box::pin(record_archived(&self.settler.store, queue, letters)).await;
                let archived = vec![(letter, file)];
                history
                    .note_archived(
                        routed.config.clone(),
                        queue,
                        archived,
                        EventDetail::default(),
                        now_ms(),
                    )
                    .await;
                events::archived(&self.about, &cause, &to);
            }
        }
        Ok(())
    }

    /// Lists a new dead letter in the store, so that the API shows it without a scan of the queue.
    async fn add_to_catalogue(&self, mut sent: Message, id: String) {
        // The entry must match what a scan would read, and publishing made the letter persistent.
        sent.properties.delivery_mode = Some(2);
        let config = self.routed.config.clone();
        let queue = self.routed.queue.clone();
        let read = move |view: &View| {
            Entry::with_labels(Letter::read(&config, &queue, view, id), view, &queue)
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

    /// Tries until the file is in the archive, and returns its path.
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
                Ok(mut paths) => return paths.pop().ok_or(Unsettled),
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
