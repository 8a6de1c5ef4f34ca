//! An operator's requests to a dead-letter queue. This file finds the letters that a request means,
//! and hands them to `act.rs`. `audit.rs` puts the result into words.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use super::{
    Dlq, DlqError, Preview, ScanCondition,
    act::{Action, ActionResults, RetryMode, Targets},
};
use crate::{
    config::{OnProcess, Queue},
    letters::Occurrences,
    storage::store::{Filter, Outline, Page},
};

/// The caller who makes a request.
#[derive(Clone)]
pub struct Actor {
    pub name: String,
    /// If this is set, the caller may touch only this partner's letters.
    pub partner: Option<String>,
}

/// What an operator can ask of a dead-letter queue. A request with `max_letters` takes at most that
/// many letters, oldest first.
#[derive(Debug)]
pub enum Request {
    RetryAll {
        max_letters: Option<u32>,
    },
    RetryMatching(MatchingLetters),
    ArchiveMatching(MatchingLetters),
    /// Retries the letters from `start` to `end` of the listing, inclusive. If `ids` is given, the
    /// request fails unless those letters are still at these positions.
    RetryPositions {
        start: u32,
        end: u32,
        ids: Option<Vec<String>>,
    },
    RetryByHeader {
        name: String,
        value: String,
        max_letters: Option<u32>,
    },
    Retry {
        ids: Vec<String>,
    },
    /// Retries a letter with another body, and archives the original.
    Edit {
        id: String,
        body: Bytes,
    },
    Archive {
        ids: Vec<String>,
    },
    /// Retries, archives or keeps each letter, as its category says.
    Process {
        dry_run: bool,
        max_letters: Option<u32>,
        /// The preview from a dry run with the same `max_letters`.
        preview: Option<Preview>,
    },
    /// Deletes every letter, or else the letters of a preview that had no filter.
    Purge(Option<Preview>),
    /// Scans the queue again after a delivery limit has been taken out of its policy.
    ResumeScans,
}

/// The letters that match a filter.
#[derive(Debug)]
pub struct MatchingLetters {
    /// It must already confine a partner to its own letters.
    pub filter: Filter,
    /// The filter in words, for the audit log. It is `None` if every letter matches.
    pub description: Option<String>,
    pub max_letters: Option<u32>,
    pub preview: Option<Preview>,
}

/// What a request did. A request that failed may still have done part of its work.
#[derive(Default)]
pub struct Outcome {
    pub results: ActionResults,
    /// The number of letters that `process` chose to leave in the queue.
    pub kept: u64,
    pub purged: u64,
    /// What `process` chose for the letters of each category.
    pub categories: BTreeMap<String, ActionCounts>,
    /// What a dry run of `process` would act on.
    pub preview: Option<Preview>,
    /// The error that stopped the request, if one did.
    pub error: Option<DlqError>,
}

/// The number of a category's letters that `process` chose to retry, to archive and to keep.
#[derive(Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[schema(as = Deeds)]
pub struct ActionCounts {
    pub retry: u64,
    pub archive: u64,
    pub keep: u64,
}

impl Dlq {
    /// Carries out a request, and audits it unless it was a dry run or failed without any effect.
    pub async fn perform(&self, actor: &Actor, queue: &Arc<Queue>, request: Request) -> Outcome {
        let (action, detail) = request.describe();
        let selection = request.selection();
        let is_dry_run = matches!(request, Request::Process { dry_run: true, .. });
        // A scan that meets a delivery limit fails, and may have cost letters.
        let is_always_audited = matches!(request, Request::ResumeScans);
        let mut outcome = Outcome::default();
        outcome.error = self
            .try_perform(queue, actor, request, &mut outcome)
            .await
            .err();
        if !is_dry_run && (outcome.error.is_none() || outcome.removed() > 0 || is_always_audited) {
            let mut change = outcome.to_change(&actor.name, action, queue, &detail);
            if let Some(selection) = selection {
                change.summary += &format!(", chosen by {selection}");
            }
            self.store.audit(change).await;
        }
        outcome
    }

    async fn try_perform(
        &self,
        queue: &Arc<Queue>,
        actor: &Actor,
        request: Request,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let partner = actor.partner.clone();
        let scope = Filter {
            partner: partner.clone(),
            ..Filter::all(&queue.name)
        };
        let mut mode = RetryMode::Plain;
        let mut out_of_scope = Vec::new();
        let targets = match request {
            Request::Purge(preview) => {
                return self
                    .purge(queue, &actor.name, preview.as_ref(), outcome)
                    .await;
            }
            Request::ResumeScans => return self.resume_scans(queue).await,
            Request::Retry { ids } => {
                let ids = self
                    .ids_in_scope(queue, &scope, ids, &mut out_of_scope)
                    .await?;
                Targets::from_ids(ids, OnProcess::Retry)
            }
            Request::Edit { id, body } => {
                mode = RetryMode::Edited { body, partner };
                let ids = self
                    .ids_in_scope(queue, &scope, vec![id], &mut out_of_scope)
                    .await?;
                Targets::from_ids(ids, OnProcess::Retry)
            }
            Request::Archive { ids } => {
                let ids = self
                    .ids_in_scope(queue, &scope, ids, &mut out_of_scope)
                    .await?;
                Targets::from_ids(ids, OnProcess::Archive)
            }
            Request::RetryAll { max_letters: None } if partner.is_none() => {
                Targets::RetryAll(Occurrences::default())
            }
            Request::RetryAll { max_letters } => {
                let letters = self.oldest_letters(queue, &scope, max_letters).await?;
                Targets::from_ids(ids_of(letters), OnProcess::Retry)
            }
            Request::RetryMatching(matching) => {
                self.targets(queue, matching, OnProcess::Retry).await?
            }
            Request::ArchiveMatching(matching) => {
                self.targets(queue, matching, OnProcess::Archive).await?
            }
            Request::RetryPositions { start, end, ids } => {
                let found = self.ids_at_positions(queue, &scope, start, end).await?;
                if let Some(expected) = ids
                    && !are_same_ids(&expected, &found)
                {
                    return Err(DlqError::PositionsChanged);
                }
                Targets::from_ids(found, OnProcess::Retry)
            }
            Request::RetryByHeader {
                name,
                value,
                max_letters,
            } => {
                self.sync(queue, ScanCondition::IfDifferent).await?;
                let limit = max_letters.unwrap_or(u32::MAX) as usize;
                let ids = self
                    .store
                    .letters_with_header(&scope, &name, &value, limit)
                    .await?;
                Targets::from_ids(ids, OnProcess::Retry)
            }
            Request::Process {
                dry_run,
                max_letters,
                preview,
            } => {
                let letters = match &preview {
                    Some(preview) => {
                        let confined = preview.confine(&scope);
                        self.oldest_letters(queue, &confined, max_letters).await?
                    }
                    None if dry_run => self.letters_to_preview(queue, &scope, max_letters).await?,
                    None => self.oldest_letters(queue, &scope, max_letters).await?,
                };
                let decisions = self.choose_actions(letters.clone(), outcome);
                // Time and a reload can both change what is done with a letter.
                let plan = serde_json::to_vec(&outcome.categories).unwrap_or_default();
                if let Some(preview) = preview {
                    preview.check(&scope, &letters, &plan)?;
                }
                if dry_run {
                    count_dry_run(&decisions, &mut outcome.results);
                    outcome.preview = Some(Preview::of(&scope, &letters, &plan));
                    return Ok(());
                }
                // The letters that are kept for a person are mailed now, if they have not been yet.
                self.recorder.wake_alerts();
                let actions = decisions
                    .into_iter()
                    .map(|(letter, action)| (letter.id, action));
                Targets::from_actions(actions)
            }
        };
        let action = Action {
            actor: &actor.name,
            mode,
        };
        let acted = self
            .act(queue, targets, &action, &mut outcome.results)
            .await;
        // Another partner's letter is reported as if it did not exist.
        outcome.results.missing.extend(out_of_scope);
        acted
    }

    async fn targets(
        &self,
        queue: &Arc<Queue>,
        matching: MatchingLetters,
        action: OnProcess,
    ) -> Result<Targets, DlqError> {
        let letters = self
            .chosen_letters(
                queue,
                &matching.filter,
                matching.max_letters,
                matching.preview.as_ref(),
            )
            .await?;
        Ok(Targets::from_ids(ids_of(letters), action))
    }

    /// Returns the `ids` that are within `scope`, and adds the others to `out_of_scope`.
    async fn ids_in_scope(
        &self,
        queue: &Arc<Queue>,
        scope: &Filter,
        ids: Vec<String>,
        out_of_scope: &mut Vec<String>,
    ) -> Result<Vec<String>, DlqError> {
        if scope.partner.is_none() {
            return Ok(ids);
        }
        self.sync(queue, ScanCondition::IfSmall).await?;
        let mut in_scope = Vec::new();
        for id in ids {
            let filter = Filter {
                id: Some(id.clone()),
                ..scope.clone()
            };
            if self.store.count_letters(&filter).await? > 0 {
                in_scope.push(id);
            } else {
                out_of_scope.push(id);
            }
        }
        Ok(in_scope)
    }

    async fn ids_at_positions(
        &self,
        queue: &Arc<Queue>,
        scope: &Filter,
        start: u32,
        end: u32,
    ) -> Result<Vec<String>, DlqError> {
        // A listing syncs in the same way, so the positions are the ones that it showed.
        self.sync(queue, ScanCondition::IfSmall).await?;
        let page = Page {
            offset: start,
            limit: end.saturating_sub(start).saturating_add(1),
        };
        Ok(ids_of(self.store.outlines(scope, page).await?))
    }
}

fn ids_of(letters: Vec<Outline>) -> Vec<String> {
    letters.into_iter().map(|letter| letter.id).collect()
}

/// Returns whether both lists have the same ids, in any order.
fn are_same_ids(expected: &[String], found: &[String]) -> bool {
    expected.len() == found.len() && found.iter().all(|id| expected.contains(id))
}

/// Counts the letters that `process` would have retried and archived.
fn count_dry_run(decisions: &[(Outline, OnProcess)], results: &mut ActionResults) {
    results.archived = decisions
        .iter()
        .filter(|(_, action)| *action == OnProcess::Archive)
        .count() as u64;
    results.retried = decisions.len() as u64 - results.archived;
}
