//! One delivery's place among the tasks of its key, from its arrival to its acknowledgement.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{
    Ordering,
    journal::NotWritten,
    line::{Answer, Numbering},
};
use crate::{
    engine::{Accepted, Disposition, RoutedMessage},
    model::{HoldReason, OrderKey, Sequence, millis, now_ms, text},
    queues::settle::{Settled, Unsettled},
    storage::store::{SequenceChange, SequenceState, SequencedTask},
};

/// The store keeps this much of the reason for which a key is blocked.
const MAX_REASON_BYTES: usize = 500;

/// A delivery of an ordered queue. Its task calls the methods in the order in which they stand
/// here. If it fails to, its key stays taken, and its unused receipt ends the subscription.
pub struct Turn {
    ordering: Arc<Ordering>,
    place: Place,
}

pub(super) enum Place {
    /// The task has no key, or has been released from it.
    Unordered,
    /// The task has finished already, or another copy of it is in memory.
    Duplicate,
    InLine(InLine),
}

pub(super) struct InLine {
    key: OrderKey,
    /// This is `None` for a fresh task that has not been numbered.
    sequence: Option<Sequence>,
    answer: oneshot::Receiver<Answer>,
    is_running: bool,
    /// This is set if the task got its number during this delivery.
    numbering: Option<Numbering>,
}

impl Place {
    pub fn in_line(
        key: OrderKey,
        sequence: Option<Sequence>,
        answer: oneshot::Receiver<Answer>,
    ) -> Self {
        Self::InLine(InLine {
            key,
            sequence,
            answer,
            is_running: false,
            numbering: None,
        })
    }
}

impl InLine {
    fn take_number(&mut self, numbering: Option<Numbering>) {
        if let Some(numbering) = numbering {
            self.sequence = Some(numbering.sequence);
            self.numbering = Some(numbering);
        }
    }
}

impl Turn {
    pub(super) fn new(ordering: Arc<Ordering>, place: Place) -> Self {
        ordering.in_memory.fetch_add(1, Relaxed);
        Self { ordering, place }
    }

    /// Waits until the task has its key or must leave, and tells the engine which it is.
    pub async fn wait(&mut self, accepted: &mut Accepted) -> Result<(), Unsettled> {
        match &mut self.place {
            Place::Unordered => accepted.join_lane(),
            Place::Duplicate => accepted.drop_as_duplicate(),
            Place::InLine(task) => match (&mut task.answer).await.map_err(|_| Unsettled)? {
                Answer::Run => {
                    task.is_running = true;
                    accepted.join_lane();
                }
                Answer::Leave {
                    time,
                    reason,
                    numbering,
                } => {
                    task.take_number(numbering);
                    accepted.hold_for_at_most(time, reason);
                }
            },
        }
        Ok(())
    }

    /// Blocks the task's key if the disposition sends the task to a wait queue. Returns the
    /// sequence that its copy must carry.
    pub async fn before_settling(
        &mut self,
        routed: &RoutedMessage,
        disposition: &Disposition,
    ) -> Result<Option<Sequence>, Unsettled> {
        let Place::InLine(task) = &mut self.place else {
            return Ok(None);
        };
        let Some((delay, reason)) = describe_wait(routed, disposition) else {
            return Ok(None);
        };
        let now = Instant::now();
        let had_key = std::mem::take(&mut task.is_running);
        if had_key {
            let numbering = self
                .ordering
                .lines
                .lock()
                .block(&task.key, now + delay, now);
            task.take_number(numbering);
        }
        let sequence = task.sequence.ok_or(Unsettled)?;
        if !had_key {
            let mut lines = self.ordering.lines.lock();
            lines.set_due(&task.key, sequence, now + delay);
        }

        let journal = &self.ordering.journal;
        let due_at = now_ms().saturating_add(millis(delay));
        if task.numbering.is_some() {
            let added = SequenceChange::Added {
                task: SequencedTask {
                    key: task.key.clone(),
                    sequence,
                    is_sent: false,
                    due_at,
                },
                task_id: routed.id().to_owned(),
                reason: had_key.then_some(reason),
            };
            Box::pin(journal.write(added)).await?;
            // If this copy were sent first, a crash could leave it with no earlier task before it.
            let numbering = task.numbering.as_mut();
            if let Some(previous_acked) = numbering.and_then(|one| one.previous_acked.take()) {
                previous_acked.await.map_err(|_| Unsettled)?;
            }
        } else if had_key {
            let is_next_leg = matches!(disposition, Disposition::Hold(_, HoldReason::WaitNotOver));
            journal.note(SequenceChange::WaitsAgain {
                token: sequence.token,
                reason: (!is_next_leg).then_some(reason),
                due_at,
            });
        }
        Ok(Some(sequence))
    }

    /// Records how the delivery was settled. Once this returns, it may be acknowledged.
    pub async fn before_ack(&mut self, settled: Settled) -> Result<(), Unsettled> {
        let Place::InLine(task) = &mut self.place else {
            return Ok(());
        };
        let Some(sequence) = task.sequence else {
            return Ok(());
        };
        let journal = &self.ordering.journal;
        if settled == Settled::Finished {
            let ended = SequenceChange::Ended(sequence.token, SequenceState::Finished);
            Box::pin(journal.write(ended)).await?;
        } else if task.numbering.is_some() {
            Box::pin(journal.write(SequenceChange::Sent(sequence.token))).await?;
        }
        if let Some(numbering) = &mut task.numbering
            && let Some(previous_acked) = numbering.previous_acked.take()
        {
            previous_acked.await.map_err(|_| Unsettled)?;
        }
        Ok(())
    }

    /// Lets the next task of the key go on.
    pub fn after_ack(&mut self, settled: Settled) {
        let Place::InLine(task) = &mut self.place else {
            return;
        };
        if let Some(numbering) = task.numbering.take() {
            let _ = numbering.acked.send(());
        }
        if task.is_running {
            self.ordering.lines.lock().finish(&task.key, Instant::now());
        } else if let (Settled::Finished, Some(sequence)) = (settled, task.sequence) {
            // The task was to go to a wait queue, and has become a dead letter instead.
            let mut lines = self.ordering.lines.lock();
            lines.release(&task.key, sequence, Instant::now());
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.ordering.in_memory.fetch_sub(1, Relaxed);
    }
}

impl From<NotWritten> for Unsettled {
    fn from(_: NotWritten) -> Self {
        Self
    }
}

/// Returns the delay of the wait queue that the task goes to, and the reason in words.
fn describe_wait(routed: &RoutedMessage, disposition: &Disposition) -> Option<(Duration, String)> {
    match disposition {
        Disposition::Hold(wait, reason) => Some((wait.delay, format!("held: {reason}"))),
        Disposition::Retry(wait, diagnosis) => {
            let reason = text::shorten(&diagnosis.failure.reason, MAX_REASON_BYTES);
            let attempt = routed.attempt();
            Some((wait.delay, format!("attempt {attempt} failed: {reason}")))
        }
        _ => None,
    }
}
