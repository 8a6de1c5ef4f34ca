//! What can be asked of a dead-letter queue: choosing the letters, and auditing the result.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{
    Dlq, DlqError, Rescan,
    act::{Choice, RetryMode, Tally},
    process,
};
use crate::{
    config::{OnProcess, Queue},
    letters::Occurrences,
    model::now_ms,
    storage::store::{Change, Filter, Outline, Page},
};

/// The name in the audit log for what `DLQ_CONSUMER_ENABLED` does.
const AUTOMATIC: &str = "dlq-consumer";
/// A body counts as retried until no letter with that body has been seen for a day.
const RETRIED_MARK_MS: i64 = 24 * 3_600_000;

/// Who asks, and the partner whose letters alone they may touch.
#[derive(Clone)]
pub struct Actor {
    pub name: String,
    pub partner: Option<String>,
}

/// A `most` takes the oldest.
#[derive(Debug)]
pub enum Request {
    RetryAll {
        most: Option<u32>,
    },
    /// Inclusive. With `ids`, they must be what is at those positions.
    RetryPositions {
        start: u32,
        end: u32,
        ids: Option<Vec<String>>,
    },
    RetryByHeader {
        name: String,
        value: String,
        most: Option<u32>,
    },
    Retry {
        ids: Vec<String>,
    },
    Edit {
        id: String,
        body: Bytes,
    },
    Archive {
        ids: Vec<String>,
    },
    Process {
        dry_run: bool,
        most: Option<u32>,
    },
    Purge,
    ResumeScans,
}

#[derive(Default)]
pub struct Outcome {
    pub tally: Tally,
    pub kept: u64,
    pub purged: u64,
    /// For `process`: what it chose for the letters of each category.
    pub categories: BTreeMap<String, ActionCounts>,
    /// What stopped it part way.
    pub error: Option<DlqError>,
}

#[derive(Default, serde::Serialize, utoipa::ToSchema)]
#[schema(as = Deeds)]
pub struct ActionCounts {
    pub retry: u64,
    pub archive: u64,
    pub keep: u64,
}

impl Request {
    fn describe(&self) -> (&'static str, String) {
        let limit = |most: &Option<u32>| {
            most.map(|most| format!("at most {most}"))
                .unwrap_or_default()
        };
        match self {
            Self::RetryAll { most } => ("retryAll", limit(most)),
            Self::RetryPositions { start, end, .. } => {
                ("retryByPosition", format!("{start} to {end}"))
            }
            Self::RetryByHeader { name, value, most } => {
                ("retryByHeader", format!("{name} = {value} {}", limit(most)))
            }
            Self::Retry { ids } => ("retry", ids.join(" ")),
            Self::Edit { id, body } => (
                "edit",
                format!(
                    "{id}, to a body with sha256 {}",
                    hex::encode(Sha256::digest(body))
                ),
            ),
            Self::Archive { ids } => ("archive", ids.join(" ")),
            Self::Process { most, .. } => ("process", limit(most)),
            Self::Purge => ("purge", String::new()),
            Self::ResumeScans => ("rescan", String::new()),
        }
    }
}

impl Dlq {
    pub async fn perform(&self, actor: &Actor, queue: &Arc<Queue>, request: Request) -> Outcome {
        let ((action, detail), mut outcome) = (request.describe(), Outcome::default());
        let is_dry_run = matches!(request, Request::Process { dry_run: true, .. });
        // A scan that meets a delivery limit fails, and may have cost letters.
        let is_always_audited = matches!(request, Request::ResumeScans);
        outcome.error = self
            .attempt(queue, actor.partner.clone(), request, &mut outcome)
            .await
            .err();
        if !is_dry_run && (outcome.error.is_none() || outcome.changed() > 0 || is_always_audited) {
            self.audit(&actor.name, action, queue, &detail, &outcome)
                .await;
        }
        outcome
    }

    async fn attempt(
        &self,
        queue: &Arc<Queue>,
        partner: Option<String>,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let (store, all) = (
            &self.store,
            Filter {
                partner: partner.clone(),
                ..Filter::all(&queue.name)
            },
        );
        let (mut mode, mut foreign) = (RetryMode::Plain, Vec::new());
        let each = |ids: Vec<String>, action| Choice::of(ids.into_iter().map(|id| (id, action)));
        let ids_of = |outlines: Vec<Outline>| {
            outlines
                .into_iter()
                .map(|outline| outline.id)
                .collect::<Vec<_>>()
        };
        let choice = match request {
            Request::Purge => return self.purge(queue, outcome).await,
            Request::ResumeScans => return self.resume_scans(queue).await,
            Request::Retry { ids } => each(
                self.within(queue, &all, ids, &mut foreign).await?,
                OnProcess::Retry,
            ),
            Request::Edit { id, body } => {
                mode = RetryMode::Edited { body, partner };
                each(
                    self.within(queue, &all, vec![id], &mut foreign).await?,
                    OnProcess::Retry,
                )
            }
            Request::Archive { ids } => each(
                self.within(queue, &all, ids, &mut foreign).await?,
                OnProcess::Archive,
            ),
            Request::RetryAll { most: None } if partner.is_none() => {
                Choice::RetryAll(Occurrences::default())
            }
            Request::RetryAll { most } => each(
                ids_of(self.oldest(queue, &all, most).await?),
                OnProcess::Retry,
            ),
            Request::RetryPositions { start, end, ids } => {
                // As a listing would, so that the positions are those that it showed.
                self.sync(queue, Rescan::IfSmall).await?;
                let found = ids_of(
                    store
                        .outlines(
                            &all,
                            Page {
                                offset: start,
                                limit: end.saturating_sub(start).saturating_add(1),
                            },
                        )
                        .await?,
                );
                if ids.is_some_and(|ids| {
                    ids.len() != found.len() || !found.iter().all(|id| ids.contains(id))
                }) {
                    return Err(DlqError::Moved);
                }
                each(found, OnProcess::Retry)
            }
            Request::RetryByHeader { name, value, most } => {
                self.sync(queue, Rescan::IfDifferent).await?;
                each(
                    store
                        .letters_with_header(&all, &name, &value, most.unwrap_or(u32::MAX) as usize)
                        .await?,
                    OnProcess::Retry,
                )
            }
            Request::Process { dry_run, most } => {
                let decisions = self.triage(self.oldest(queue, &all, most).await?, outcome);
                if dry_run {
                    outcome.tally.archived = decisions
                        .iter()
                        .filter(|(_, action)| *action == OnProcess::Archive)
                        .count() as u64;
                    outcome.tally.retried = decisions.len() as u64 - outcome.tally.archived;
                    return Ok(());
                }
                // What it keeps for a person to see goes out by mail now, if it has not yet.
                self.recorder.wake_alerts();
                Choice::of(
                    decisions
                        .into_iter()
                        .map(|(letter, action)| (letter.id, action)),
                )
            }
        };
        let acted = self.act(queue, choice, &mode, &mut outcome.tally).await;
        outcome.tally.missing.extend(foreign);
        acted
    }

    /// The `ids` that are in scope. The others go to `foreign`, and are reported as if there were no such letter.
    async fn within(
        &self,
        queue: &Arc<Queue>,
        scope: &Filter,
        ids: Vec<String>,
        foreign: &mut Vec<String>,
    ) -> Result<Vec<String>, DlqError> {
        if scope.partner.is_none() {
            return Ok(ids);
        }
        self.sync(queue, Rescan::IfSmall).await?;
        let mut own = Vec::new();
        for id in ids {
            let found = self
                .store
                .count_letters(&Filter {
                    id: Some(id.clone()),
                    ..scope.clone()
                })
                .await?;
            if found > 0 { &mut own } else { &mut *foreign }.push(id);
        }
        Ok(own)
    }

    async fn oldest(
        &self,
        queue: &Arc<Queue>,
        scope: &Filter,
        most: Option<u32>,
    ) -> Result<Vec<Outline>, DlqError> {
        self.sync(queue, Rescan::IfDifferent).await?;
        Ok(self
            .store
            .outlines(scope, Page::first(most.unwrap_or(u32::MAX)))
            .await?)
    }

    /// The letters that `process` does not keep, each with what it does.
    fn triage(&self, letters: Vec<Outline>, outcome: &mut Outcome) -> Vec<(Outline, OnProcess)> {
        let (now, config) = (now_ms(), self.config.get());
        let decide = |letter: Outline| {
            let action =
                process::decide(&config.categories, &letter.category, letter.failed_at, now);
            let ActionCounts {
                retry,
                archive,
                keep,
            } = outcome
                .categories
                .entry(letter.category.clone())
                .or_default();
            *match action {
                OnProcess::Retry | OnProcess::RetryLater => retry,
                OnProcess::Archive => archive,
                OnProcess::Keep => keep,
            } += 1;
            outcome.kept += u64::from(action == OnProcess::Keep);
            (action != OnProcess::Keep).then_some((letter, action))
        };
        letters.into_iter().filter_map(decide).collect()
    }

    async fn purge(&self, queue: &Queue, outcome: &mut Outcome) -> Result<(), DlqError> {
        let broker = &self.broker;
        let store = &self.store;
        let recorder = &self.recorder;
        let lock = broker.lock(&queue.dead_letter_queue).await?;
        recorder.flush().await;
        let began = now_ms();
        outcome.purged = lock.purge().await?.into();
        self.freshness(queue).removed(usize::MAX);
        // If the store is down, a scan mends it later.
        let _ = store.remove_unseen(&queue.name, began + 1).await;
        lock.release().await;
        Ok(())
    }

    /// One round of `process`, which retries no letter twice.
    pub async fn process_automatically(&self, queue: &Arc<Queue>) {
        let mut outcome = Outcome::default();
        outcome.error = self.process_once(queue, &mut outcome).await.err();
        if outcome.changed() > 0 {
            self.audit(AUTOMATIC, "process", queue, "", &outcome).await;
        } else if let Some(error) = outcome.error {
            tracing::warn!(
                queue = queue.name,
                error = error.to_string(),
                "cannot process the dead letters"
            );
        }
    }

    /// Another program may drop our header when it fails a message again, so the letters of a queue that
    /// is only watched are also known by their bodies. A mark in the store says that a body has been retried.
    async fn process_once(
        &self,
        queue: &Arc<Queue>,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let store = &self.store;
        self.sync(queue, Rescan::IfSmall).await?;
        let letters = store
            .outlines(&Filter::all(&queue.name), Page::first(u32::MAX))
            .await?;
        let prefix = format!("retried:{}:", queue.name);
        store
            .forget_marks(&prefix, now_ms() - RETRIED_MARK_MS)
            .await?;

        let mut decisions = Vec::new();
        let mut marks_by_letter = HashMap::new();
        let mut marks_to_renew = Vec::new();
        for (letter, action) in self.triage(letters, outcome) {
            if action != OnProcess::Archive && letter.auto_retried {
                continue;
            }
            if action != OnProcess::Archive && !queue.consume {
                let mark = format!("{prefix}{}", letter.body_hash);
                let marked_at = store.mark(&mark).await?;
                if marked_at > 0 {
                    marks_to_renew
                        .extend((now_ms() - marked_at > RETRIED_MARK_MS / 24).then_some(mark));
                    continue;
                }
                marks_by_letter.insert(letter.id.clone(), mark);
            }
            decisions.push((letter.id, action));
        }
        let acted = self
            .act(
                queue,
                Choice::of(decisions),
                &RetryMode::Automatic,
                &mut outcome.tally,
            )
            .await;
        let retried = outcome
            .tally
            .sent
            .iter()
            .filter_map(|id| marks_by_letter.remove(id));
        store
            .set_marks(retried.chain(marks_to_renew).collect::<Vec<_>>(), now_ms())
            .await?;
        acted
    }

    async fn audit(
        &self,
        actor: &str,
        action: &str,
        queue: &Queue,
        detail: &str,
        outcome: &Outcome,
    ) {
        let split = (action == "process").then(|| {
            format!(
                "{} retried, {} archived",
                outcome.tally.retried, outcome.tally.archived
            )
        });
        let stopped = outcome
            .error
            .as_ref()
            .map(|error| format!("stopped part way: {error}"));
        let parts: Vec<_> = [split.as_deref(), stopped.as_deref(), Some(detail.trim())]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect();
        let change = Change {
            actor: actor.to_owned(),
            action: action.to_owned(),
            queue: Some(queue.name.clone()),
            count: outcome.changed(),
            detail: parts.join("; "),
        };
        self.store.audit(change).await;
    }
}

impl Outcome {
    fn changed(&self) -> u64 {
        self.tally.retried + self.tally.archived + self.purged
    }
}
