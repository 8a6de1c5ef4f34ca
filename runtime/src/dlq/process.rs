//! The `process` operation, which retries, archives or keeps each letter as its category says. An
//! operator can ask for it, and the host can also run it automatically.

use std::{collections::HashMap, sync::Arc};

use super::{
    Dlq, DlqError, Outcome, ScanCondition,
    act::{Action, RetryMode, Targets},
    audit::AuditAction,
};
use crate::{
    config::{Categories, OnProcess, Queue},
    model::{millis, now_ms},
    storage::store::{Filter, Outline, Page},
};

/// The audit log names this actor for the automatic rounds that `DLQ_CONSUMER_ENABLED` turns on.
const AUTOMATIC_ACTOR: &str = "dlq-consumer";
/// A body counts as retried until no letter with that body has been seen for a day.
const RETRIED_MARK_TTL_MS: i64 = 24 * 3_600_000;
/// While a letter with a retried body is in the queue, its mark is renewed this often.
const RETRIED_MARK_RENEWAL_MS: i64 = RETRIED_MARK_TTL_MS / 24;

impl Dlq {
    /// Chooses an action for each letter, and counts the choices in `outcome`. Returns the letters
    /// that are not kept, each with its action.
    pub(super) fn choose_actions(
        &self,
        letters: Vec<Outline>,
        outcome: &mut Outcome,
    ) -> Vec<(Outline, OnProcess)> {
        let now = now_ms();
        let config = self.config.get();
        let mut decisions = Vec::new();
        for letter in letters {
            let action = action_for(&config.categories, &letter.category, letter.failed_at, now);
            let counts = outcome
                .categories
                .entry(letter.category.clone())
                .or_default();
            match action {
                OnProcess::Retry | OnProcess::RetryLater => counts.retry += 1,
                OnProcess::Archive => counts.archive += 1,
                OnProcess::Keep => counts.keep += 1,
            }
            if action == OnProcess::Keep {
                outcome.kept += 1;
            } else {
                decisions.push((letter, action));
            }
        }
        decisions
    }

    /// Runs one automatic round of `process`. These rounds never retry a letter twice.
    pub async fn process_automatically(&self, queue: &Arc<Queue>) {
        let mut outcome = Outcome::default();
        outcome.error = self.try_automatic_round(queue, &mut outcome).await.err();
        if outcome.removed() > 0 {
            let change = outcome.to_change(AUTOMATIC_ACTOR, AuditAction::Process, queue, "");
            self.store.audit(change).await;
        } else if let Some(error) = outcome.error {
            tracing::warn!(
                queue = queue.name,
                error = error.to_string(),
                "cannot process the dead letters"
            );
        }
    }

    /// A header shows that a letter has been retried automatically, but another program may drop
    /// that header when the message fails again. So if the host only watches the queue, a mark in
    /// the store also records each body that has been retried.
    async fn try_automatic_round(
        &self,
        queue: &Arc<Queue>,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        self.sync(queue, ScanCondition::IfSmall).await?;
        let letters = self
            .store
            .outlines(&Filter::all(&queue.name), Page::first(u32::MAX))
            .await?;
        let prefix = format!("retried:{}:", queue.name);
        self.store
            .forget_marks(&prefix, now_ms() - RETRIED_MARK_TTL_MS)
            .await?;

        let mut actions = Vec::new();
        let mut marks_by_letter = HashMap::new();
        let mut marks_to_renew = Vec::new();
        for (letter, action) in self.choose_actions(letters, outcome) {
            let is_retry = action != OnProcess::Archive;
            if is_retry && letter.auto_retried {
                continue;
            }
            if is_retry && !queue.consume {
                let mark = format!("{prefix}{}", letter.body_hash);
                let marked_at = self.store.mark(&mark).await?;
                if marked_at > 0 {
                    if now_ms() - marked_at > RETRIED_MARK_RENEWAL_MS {
                        marks_to_renew.push(mark);
                    }
                    continue;
                }
                marks_by_letter.insert(letter.id.clone(), mark);
            }
            actions.push((letter.id, action));
        }
        let targets = Targets::from_actions(actions);
        let action = Action {
            actor: AUTOMATIC_ACTOR,
            mode: RetryMode::Automatic,
        };
        let acted = self
            .act(queue, targets, &action, &mut outcome.results)
            .await;

        let mut marks = Vec::new();
        for id in &outcome.results.retried_ids {
            if let Some(mark) = marks_by_letter.remove(id) {
                marks.push(mark);
            }
        }
        marks.extend(marks_to_renew);
        self.store.set_marks(marks, now_ms()).await?;
        acted
    }
}

/// Returns the action for one letter. A letter that is older than its category's retry window is
/// kept instead of being retried. A letter whose age is unknown is outside every window.
fn action_for(categories: &Categories, category: &str, failed_at: i64, now: i64) -> OnProcess {
    let category = categories.get(category);
    let is_too_old = category
        .retry_window
        .is_some_and(|window| now - failed_at >= millis(window));
    match category.on_process {
        OnProcess::Retry | OnProcess::RetryLater if is_too_old => OnProcess::Keep,
        action => action,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    /// Returns the actions for one letter of each category, `minutes` after the letters failed.
    fn actions_after(minutes: i64) -> [OnProcess; 8] {
        let config = config(
            "queues.q = {}\ncategories.quota = { on_process = 'retry', retry_window = '1h' }",
        );
        let failed_at = 1000;
        let now = failed_at + minutes * 60_000;
        let categories = [
            "transient",
            "validation",
            "processing",
            "infrastructure",
            "partner_api",
            "unknown",
            "made-up",
            "quota",
        ];
        categories.map(|category| action_for(&config.categories, category, failed_at, now))
    }

    #[test]
    fn each_category_has_its_action_and_transient_letters_grow_too_old() {
        use OnProcess::*;
        assert_eq!(
            actions_after(59),
            [Retry, Archive, Keep, Keep, RetryLater, Keep, Keep, Retry]
        );
        assert_eq!(
            actions_after(119),
            [Retry, Archive, Keep, Keep, RetryLater, Keep, Keep, Keep]
        );
        assert_eq!(
            actions_after(120),
            [Keep, Archive, Keep, Keep, RetryLater, Keep, Keep, Keep]
        );
    }
}
