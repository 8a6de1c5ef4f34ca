//! Retries and archives dead letters.
//!
//! Every such action is one scan of the queue, which acts on the chosen letters and puts the rest
//! back. A letter is removed only after its copy has been published or archived.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Dlq, DlqError, archiver::record_archived, edit, reader::Reader, redrive::Pacer};
use crate::{
    config::{OnProcess, Queue},
    engine::RoutedMessage,
    history::{RetriedTask, storable_name},
    letters::{Occurrences, base_id, base_of, redriven},
    model::{Message, WaitReason, Waiting, headers, millis, now_ms},
    rabbitmq::{PublishError, Tag, drift::DeclaredQueue},
    storage::store::{EventDetail, EventKind, MAX_SUBJECTS, Subject},
    supervisor::off_thread,
    telemetry::metrics,
};

pub(super) const MAX_BATCH_LETTERS: usize = 128;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// The results name at most this many tasks.
const MAX_NAMED_TASKS: usize = 1000;

/// The letters that a scan acts on, and the action for each. The action is never `Keep`.
pub enum Targets {
    /// Retries every letter that the queue holds when the scan begins. This needs no catalogue.
    RetryAll(Occurrences),
    /// Maps a base id to the ids that share it, each with its action. Identical letters are
    /// interchangeable, so any of those letters can stand for any of those ids.
    Ids(HashMap<String, Vec<(String, OnProcess)>>),
}

/// How a retried copy differs from its letter.
pub enum RetryMode {
    Plain,
    /// The copy is marked, so that it is not retried automatically again.
    Automatic,
    /// The copy carries the id of a redrive job, so that the worker reports its result to that job.
    Redrive {
        job: String,
        pacer: Arc<Pacer>,
    },
    /// The copy has another body, and the original is archived. If `partner` is set, the copy must
    /// still belong to that partner.
    Edited {
        body: Bytes,
        partner: Option<String>,
    },
}

/// Who acts on the letters, and how.
pub struct Action<'a> {
    pub actor: &'a str,
    pub mode: RetryMode,
}

impl Action<'_> {
    fn max_batch_letters(&self) -> usize {
        match &self.mode {
            RetryMode::Redrive { pacer, .. } => pacer.room().min(MAX_BATCH_LETTERS),
            _ => MAX_BATCH_LETTERS,
        }
    }
}

/// What became of the letters that an action was aimed at.
#[derive(Default)]
pub struct ActionResults {
    pub retried: u64,
    pub archived: u64,
    /// These ids were chosen, but their letters were no longer in the queue.
    pub missing: Vec<String>,
    /// This many letters stayed in the queue, because their copies were too large to publish.
    pub too_large: u64,
    /// The ids of the retried letters. Only redrives and automatic retries fill this in.
    pub retried_ids: Vec<String>,
    /// The first of the retried tasks, if the queue has a history in which to follow them.
    pub tasks: Vec<RetriedTask>,
    /// The kinds of task among the letters that were acted on.
    pub about: BTreeSet<Subject>,
    /// How long the action waited for the queue's lock.
    pub lock_wait: Duration,
}

impl ActionResults {
    /// Notes what kind of task a letter is. Its body is not parsed for that.
    pub(super) fn note_subject(&mut self, letter: &Message) {
        let name = |header| Some(storable_name(&letter.header_text(header)?).into_owned());
        if self.about.len() < MAX_SUBJECTS {
            self.about.insert(Subject {
                partner: name(headers::PARTNER),
                task_type: name(headers::TASK_TYPE),
                route: name(headers::ROUTE),
            });
        }
    }
}

/// A letter that the scan has received, and is going to act on.
struct TargetLetter {
    id: String,
    action: OnProcess,
    message: Message,
    tag: Tag,
}

impl Targets {
    /// Targets each id with its own action. If an id is given twice, its last action applies.
    pub fn from_actions(actions: impl IntoIterator<Item = (String, OnProcess)>) -> Self {
        let actions_by_id: HashMap<String, OnProcess> = actions.into_iter().collect();
        let mut by_base: HashMap<String, Vec<(String, OnProcess)>> = HashMap::new();
        for (id, action) in actions_by_id {
            let base = base_of(&id).to_owned();
            by_base.entry(base).or_default().push((id, action));
        }
        Self::Ids(by_base)
    }

    /// Targets all of `ids` with the same action.
    pub fn from_ids(ids: impl IntoIterator<Item = String>, action: OnProcess) -> Self {
        Self::from_actions(ids.into_iter().map(|id| (id, action)))
    }

    /// Returns the id and the action for a letter with this base id, if the letter is a target.
    /// Each id is returned only once.
    pub(super) fn take(&mut self, base: String) -> Option<(String, OnProcess)> {
        match self {
            Self::RetryAll(occurrences) => Some((occurrences.next_id(base), OnProcess::Retry)),
            Self::Ids(by_base) => {
                let ids = by_base.get_mut(&base)?;
                let target = ids.pop();
                if ids.is_empty() {
                    by_base.remove(&base);
                }
                target
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Ids(by_base) if by_base.is_empty())
    }
}

impl Dlq {
    /// Scans the dead-letter queue, and retries or archives the targets. `results` counts what was
    /// done even if this then fails.
    pub(super) async fn act(
        &self,
        queue: &Arc<Queue>,
        mut targets: Targets,
        action: &Action<'_>,
        results: &mut ActionResults,
    ) -> Result<(), DlqError> {
        if targets.is_empty() {
            return Ok(());
        }
        let asked_at = Instant::now();
        let lock = self.lock_to_read(queue).await?;
        results.lock_wait = asked_at.elapsed();
        self.recorder.flush().await;
        let mut reader = self.open_reader(queue, &lock).await?;
        let acted = self
            .act_in_batches(queue, &mut reader, &mut targets, action, results)
            .await;
        reader.end().await?;
        if acted.is_ok()
            && let Targets::Ids(not_found) = targets
        {
            results.missing = not_found
                .into_values()
                .flatten()
                .map(|(id, _)| id)
                .collect();
            self.remove_from_catalogue(queue, &results.missing).await;
            if !results.missing.is_empty() {
                self.sync_state(queue).mark_unverified();
            }
        }
        lock.release().await;
        acted
    }

    /// Reads until every target has been found, or the queue has no more letters.
    async fn act_in_batches(
        &self,
        queue: &Arc<Queue>,
        reader: &mut Reader<'_>,
        targets: &mut Targets,
        action: &Action<'_>,
        results: &mut ActionResults,
    ) -> Result<(), DlqError> {
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        while !targets.is_empty()
            && let Some((message, tag)) = reader.next().await?
        {
            if self.stop.is_cancelled() {
                return Err(DlqError::Stopping);
            }
            let Some((id, on_process)) = targets.take(base_id(queue, &message)) else {
                continue;
            };
            batch_bytes += message.body.len();
            results.note_subject(&message);
            batch.push(TargetLetter {
                id,
                action: on_process,
                message,
                tag,
            });
            if batch.len() >= action.max_batch_letters() || batch_bytes >= MAX_BATCH_BYTES {
                self.act_on_batch(queue, reader, std::mem::take(&mut batch), action, results)
                    .await?;
                batch_bytes = 0;
            }
        }
        self.act_on_batch(queue, reader, batch, action, results)
            .await
    }

    async fn act_on_batch(
        &self,
        queue: &Arc<Queue>,
        reader: &mut Reader<'_>,
        batch: Vec<TargetLetter>,
        action: &Action<'_>,
        results: &mut ActionResults,
    ) -> Result<(), DlqError> {
        if let RetryMode::Redrive { pacer, .. } = &action.mode {
            pacer.make_room_for(batch.len()).await;
        }
        let (to_archive, to_retry): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .partition(|letter| letter.action == OnProcess::Archive);
        if !to_archive.is_empty() {
            let messages: Vec<_> = to_archive
                .iter()
                .map(|letter| letter.message.clone())
                .collect();
            let files = self.archive.write(queue, messages.clone()).await?;
            results.archived += self.remove_letters(queue, reader, to_archive).await?;
            record_archived(&self.store, queue, &messages).await;
            let archived = messages.into_iter().zip(files).collect();
            let cause = EventDetail {
                actor: Some(action.actor.to_owned()),
                ..EventDetail::default()
            };
            self.history
                .note_archived(self.config.get(), queue, archived, cause, now_ms())
                .await;
        }

        let publishes: Vec<_> = to_retry
            .iter()
            .map(|letter| self.publish_retry(queue, letter, action))
            .collect();
        let outcomes = join_all(publishes).await;
        let mut published = Vec::new();
        let mut last_error = None;
        for (letter, outcome) in to_retry.into_iter().zip(outcomes) {
            match outcome {
                Ok(task) => {
                    published.push(letter);
                    results
                        .tasks
                        .extend(task.filter(|_| results.tasks.len() < MAX_NAMED_TASKS));
                }
                Err(DlqError::Publish(_, PublishError::TooLarge(_))) => results.too_large += 1,
                Err(error) => last_error = Some(error),
            }
        }
        if matches!(
            action.mode,
            RetryMode::Redrive { .. } | RetryMode::Automatic
        ) {
            for letter in &published {
                results.retried_ids.push(letter.id.clone());
            }
        }
        results.retried += self.remove_letters(queue, reader, published).await?;
        last_error.map_or(Ok(()), Err)
    }

    /// Publishes a copy of a letter to the work queue. For `RetryLater` the copy goes to the
    /// longest wait queue instead, provided that messages come back from there.
    async fn publish_retry(
        &self,
        queue: &Arc<Queue>,
        letter: &TargetLetter,
        action: &Action<'_>,
    ) -> Result<Option<RetriedTask>, DlqError> {
        let config = self.config.get();
        let delay = queue.wait_delays.last().copied().filter(|delay| {
            letter.action == OnProcess::RetryLater
                && self
                    .topology
                    .is_declared_and(&queue.wait_queue(*delay), DeclaredQueue::returns_messages)
        });
        let destination = delay.map_or(queue.name.clone(), |delay| queue.wait_queue(delay));
        let mut copy = redriven(queue, &letter.message, &destination);
        let mut event = EventDetail {
            kind: EventKind::Retried,
            actor: Some(action.actor.to_owned()),
            letter_id: Some(letter.id.clone()),
            ..EventDetail::default()
        };
        let mut archived = Vec::new();
        match &action.mode {
            RetryMode::Plain => {}
            RetryMode::Automatic => copy.set_header(headers::AUTO_RETRIED, now_ms()),
            RetryMode::Redrive { job, .. } => {
                copy.set_header(headers::REDRIVE, format!("{job} {}", letter.id));
                event.kind = EventKind::Redriven;
                event.reason = Some(format!("redrive {job}"));
            }
            RetryMode::Edited { body, partner } => {
                copy = edit::replace_body(&config, queue, copy, body.clone(), partner.as_deref())?;
                let original = letter.message.clone();
                let files = self.archive.write(queue, vec![original.clone()]).await?;
                archived = [original].into_iter().zip(files).collect();
                event.kind = EventKind::Edited;
                metrics::count_archived(&queue.name, 1);
            }
        }
        if !queue.has_history() {
            return self.publish(queue, &copy).await.map(|()| None);
        }
        let archived_at = now_ms();
        let task = self.stamp_for_history(queue, copy, &letter.id, delay).await;
        self.publish(queue, &task.message).await?;
        // An edit may change the task's id or partner, and the old task then ends here.
        if !archived.is_empty() {
            let cause = EventDetail {
                actor: event.actor.clone(),
                reason: Some(format!("an edited copy goes on as task {}", task.id())),
                ..EventDetail::default()
            };
            self.history
                .note_archived(config, queue, archived, cause, archived_at)
                .await;
        }
        Ok(self.history.note_retried(&task, event))
    }

    /// Gives a retried copy the headers by which its task's history goes on. A letter from another
    /// program may have no task id, and then its own id becomes the task's.
    pub(super) async fn stamp_for_history(
        &self,
        queue: &Arc<Queue>,
        copy: Message,
        letter_id: &str,
        delay: Option<Duration>,
    ) -> RoutedMessage {
        let config = self.config.get();
        let queue = queue.clone();
        let letter_id = letter_id.to_owned();
        let mut task =
            off_thread(move || RoutedMessage::read(&config, &queue, copy, &letter_id)).await;
        let id = task.id().to_owned();
        let copy = &mut task.message;
        // One millisecond is left free, so that an edit's `archived` event comes before this one.
        let at = copy.next_event_at(now_ms()) + 1;
        copy.set_header(headers::TASK_ID, id);
        copy.set_header(headers::EVENT_AT, at);
        copy.set_header(headers::RETRIED_AT, at);
        let reason = WaitReason::Retry;
        let until = at + delay.map_or(0, millis);
        Waiting { reason, until }.write(copy);
        task
    }

    /// Removes letters from the queue and from its catalogue, and returns their number.
    async fn remove_letters(
        &self,
        queue: &Queue,
        reader: &mut Reader<'_>,
        letters: Vec<TargetLetter>,
    ) -> Result<u64, DlqError> {
        let (ids, tags): (Vec<_>, Vec<_>) = letters
            .into_iter()
            .map(|letter| (letter.id, letter.tag))
            .unzip();
        self.remove_by_tags(queue, reader, &ids, tags).await
    }

    pub(super) async fn remove_by_tags(
        &self,
        queue: &Queue,
        reader: &mut Reader<'_>,
        ids: &[String],
        tags: Vec<Tag>,
    ) -> Result<u64, DlqError> {
        reader.remove(tags).await?;
        self.sync_state(queue).note_removed(ids.len());
        self.remove_from_catalogue(queue, ids).await;
        Ok(ids.len() as u64)
    }

    /// If the store is down, the rows stay until a scan finds that their letters are gone.
    async fn remove_from_catalogue(&self, queue: &Queue, ids: &[String]) {
        let _ = self.store.remove_letters(&queue.name, ids).await;
    }
}
