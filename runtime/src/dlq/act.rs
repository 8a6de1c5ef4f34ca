//! The one way in which letters leave a dead-letter queue: a pass that acts on those chosen, and
//! returns the rest.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Dlq, DlqError, archiver::record_archived, edit, reader::Reader};
use crate::{
    config::{OnProcess, Queue},
    letters::{Occurrences, base_id, base_of, redriven},
    model::{Message, headers, now_ms},
    rabbitmq::{PublishError, Tag, drift::DeclaredQueue},
};

const BATCH_LETTERS: usize = 128;
const BATCH_BYTES: usize = 16 << 20;

/// Which letters to act on, and how. `Keep` is never chosen.
pub enum Choice {
    /// Retry all that the queue holds when the pass begins. This needs no catalogue.
    RetryAll(Occurrences),
    /// By base id. Identical letters are interchangeable, so any of them stands for any of their ids.
    Ids(HashMap<String, Vec<(String, OnProcess)>>),
}

/// What is different about the copies that a pass sends back.
pub enum RetryMode {
    Plain,
    /// Marked, so that they are not retried automatically again.
    Automatic,
    /// Marked, so that the worker tells this job how they fare.
    Job(String),
    /// With another body, which must leave them this partner's. The original is archived.
    Edited {
        body: Bytes,
        partner: Option<String>,
    },
}

#[derive(Default)]
pub struct Tally {
    pub retried: u64,
    pub archived: u64,
    /// Chosen, but no longer in the queue.
    pub missing: Vec<String>,
    /// Left in the queue, because no copy of them can be published.
    pub too_large: u64,
    /// The ids of those retried by a job or automatically.
    pub sent: Vec<String>,
}

struct Chosen {
    id: String,
    action: OnProcess,
    message: Message,
    tag: Tag,
}

impl Choice {
    pub fn of(decisions: impl IntoIterator<Item = (String, OnProcess)>) -> Self {
        let mut by_base: HashMap<_, Vec<(String, _)>> = HashMap::new();
        for (id, action) in decisions.into_iter().collect::<HashMap<_, _>>() {
            by_base
                .entry(base_of(&id).to_owned())
                .or_default()
                .push((id, action));
        }
        Self::Ids(by_base)
    }

    fn take(&mut self, base: String) -> Option<(String, OnProcess)> {
        match self {
            Self::RetryAll(occurrences) => Some((occurrences.id(base), OnProcess::Retry)),
            Self::Ids(by_base) => {
                let ids = by_base.get_mut(&base)?;
                let chosen = ids.pop();
                if ids.is_empty() {
                    by_base.remove(&base);
                }
                chosen
            }
        }
    }

    fn is_spent(&self) -> bool {
        matches!(self, Self::Ids(by_base) if by_base.is_empty())
    }
}

impl Dlq {
    /// `tally` counts what was done even if this then fails.
    pub(super) async fn act(
        &self,
        queue: &Arc<Queue>,
        mut choice: Choice,
        mode: &RetryMode,
        tally: &mut Tally,
    ) -> Result<(), DlqError> {
        if choice.is_spent() {
            return Ok(());
        }
        let lock = self.lock_to_read(queue).await?;
        self.recorder.flush().await;
        let mut reader = self.reader(queue, &lock).await?;
        let walked = self
            .walk(queue, &mut reader, &mut choice, mode, tally)
            .await;
        reader.end().await?;
        if let (Ok(()), Choice::Ids(left)) = (&walked, choice) {
            tally.missing = left.into_values().flatten().map(|(id, _)| id).collect();
            self.forget(queue, &tally.missing).await;
            if !tally.missing.is_empty() {
                self.freshness(queue).distrust();
            }
        }
        lock.release().await;
        walked
    }

    async fn walk(
        &self,
        queue: &Arc<Queue>,
        reader: &mut Reader<'_>,
        choice: &mut Choice,
        mode: &RetryMode,
        tally: &mut Tally,
    ) -> Result<(), DlqError> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while !choice.is_spent()
            && let Some((message, tag)) = reader.next().await?
        {
            if self.stop.is_cancelled() {
                return Err(DlqError::Stopping);
            }
            let Some((id, action)) = choice.take(base_id(queue, &message)) else {
                continue;
            };
            bytes += message.body.len();
            batch.push(Chosen {
                id,
                action,
                message,
                tag,
            });
            if batch.len() >= BATCH_LETTERS || bytes >= BATCH_BYTES {
                self.carry_out(queue, reader, std::mem::take(&mut batch), mode, tally)
                    .await?;
                bytes = 0;
            }
        }
        self.carry_out(queue, reader, batch, mode, tally).await
    }

    async fn carry_out(
        &self,
        queue: &Arc<Queue>,
        reader: &mut Reader<'_>,
        batch: Vec<Chosen>,
        mode: &RetryMode,
        tally: &mut Tally,
    ) -> Result<(), DlqError> {
        let (to_archive, to_retry): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .partition(|chosen| chosen.action == OnProcess::Archive);
        if !to_archive.is_empty() {
            let messages: Vec<_> = to_archive
                .iter()
                .map(|chosen| chosen.message.clone())
                .collect();
            self.archive.write(queue, messages.clone()).await?;
            tally.archived += self.remove(queue, reader, to_archive).await?;
            record_archived(&self.store, queue, &messages).await;
        }

        let sends: Vec<_> = to_retry
            .iter()
            .map(|chosen| self.retry(queue, chosen, mode))
            .collect();
        let (outcomes, mut sent, mut failure) = (join_all(sends).await, Vec::new(), None);
        for (chosen, outcome) in to_retry.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => sent.push(chosen),
                Err(DlqError::Publish(_, PublishError::TooLarge(_))) => tally.too_large += 1,
                Err(error) => failure = Some(error),
            }
        }
        if matches!(mode, RetryMode::Job(_) | RetryMode::Automatic) {
            tally
                .sent
                .extend(sent.iter().map(|chosen| chosen.id.clone()));
        }
        tally.retried += self.remove(queue, reader, sent).await?;
        failure.map_or(Ok(()), Err)
    }

    async fn retry(
        &self,
        queue: &Arc<Queue>,
        chosen: &Chosen,
        mode: &RetryMode,
    ) -> Result<(), DlqError> {
        let topology = &self.topology;
        let config = &self.config.get();
        let longest_wait = queue
            .wait_delays
            .clone()
            .last()
            .map(|tier| queue.wait_queue(*tier));
        let wait = longest_wait.filter(|wait| {
            chosen.action == OnProcess::RetryLater
                && topology.holds(wait, DeclaredQueue::returns_messages)
        });
        let mut copy = redriven(queue, &chosen.message, wait.as_ref().unwrap_or(&queue.name));
        match mode {
            RetryMode::Plain => {}
            RetryMode::Automatic => copy.set_header(headers::AUTO_RETRIED, now_ms()),
            RetryMode::Job(job) => {
                copy.set_header(headers::REDRIVE, format!("{job} {}", chosen.id))
            }
            RetryMode::Edited { body, partner } => {
                copy = edit::edited(config, queue, copy, body.clone(), partner.as_deref())?;
                self.archive
                    .write(queue, vec![chosen.message.clone()])
                    .await?;
                crate::telemetry::metrics::archived(&queue.name, 1);
            }
        }
        self.publish(queue, &copy).await
    }

    async fn remove(
        &self,
        queue: &Queue,
        reader: &mut Reader<'_>,
        done: Vec<Chosen>,
    ) -> Result<u64, DlqError> {
        let (ids, tags): (Vec<_>, Vec<_>) = done
            .into_iter()
            .map(|chosen| (chosen.id, chosen.tag))
            .unzip();
        reader.remove(tags).await?;
        self.freshness(queue).removed(ids.len());
        self.forget(queue, &ids).await;
        Ok(ids.len() as u64)
    }

    /// If the store is down the rows stay, until a scan finds them gone.
    async fn forget(&self, queue: &Queue, ids: &[String]) {
        let _ = self.store.remove_letters(&queue.name, ids).await;
    }
}
