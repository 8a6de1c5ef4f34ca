//! Carries out one step of a redrive job.
//!
//! A replica claims a step by moving the job's due time into the future. The store allows that only
//! if the due time is still the one that the replica read, so only one replica can succeed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    Pacer, job_change,
    pacing::{self, Step},
};
use crate::{
    config::{OnProcess, Queue},
    dlq::{
        Dlq, DlqError, ScanCondition,
        act::{Action, ActionResults, RetryMode, Targets},
    },
    model::{millis, now_ms, text},
    storage::store::{Change, JobState, LetterOutcome, Redrive},
};

/// A claim lasts this long unless it is renewed. If a replica dies in the middle of a step, another
/// replica then takes over.
const CLAIM_MS: i64 = 15_000;
/// A step that has failed is tried again after this long.
const ERROR_DELAY_MS: i64 = 3000;
/// If another program consumes the work queue, a batch that has left that queue has this long to
/// come back as dead letters.
const EXTERNAL_CONSUMER_WAIT_MS: i64 = 5000;

impl Dlq {
    /// Claims the job's next step, carries it out, and stores the job's new state. It does nothing
    /// if another replica has claimed the step first.
    pub(super) async fn take_redrive_step(
        &self,
        queue: &Arc<Queue>,
        mut job: Redrive,
    ) -> Result<(), DlqError> {
        let was_due_at = std::mem::replace(&mut job.due_at, now_ms() + CLAIM_MS);
        if !self.store.advance_redrive(&job, was_due_at).await? {
            return Ok(());
        }
        let claim = job.clone();
        let step_ended = CancellationToken::new();
        job.due_at = now_ms();
        job.note = String::new();
        let work = async {
            let _guard = step_ended.drop_guard_ref();
            self.decide_and_act(queue, &mut job).await
        };
        let (acted, claimed_until) = tokio::join!(work, self.renew_claim(claim, &step_ended));
        match acted {
            Ok(()) | Err(DlqError::Stopping) => {}
            Err(error) => {
                job.due_at = job.due_at.max(now_ms() + ERROR_DELAY_MS);
                job.note = format!("waiting: {error}");
            }
        }
        let is_stored = self.store.advance_redrive(&job, claimed_until).await?;
        if is_stored && job.state != JobState::Running {
            self.audit_end(&job).await;
        }
        Ok(())
    }

    /// Records that the job has ended, even if its letters cannot be counted.
    async fn audit_end(&self, job: &Redrive) {
        let (sent, results) = match self.store.count_redriven(&job.id, 0).await {
            Ok(counts) => (
                counts.sent(),
                format!("{} succeeded, {} failed", counts.succeeded, counts.failed),
            ),
            Err(_) => (0, "its letters could not be counted".to_owned()),
        };
        let detail = format!("{}, {results}. {}", job.state, job.note);
        let change = Change {
            count: sent,
            summary: format!("the redrive of {} {}: {results}", job.selection, job.state),
            ..job_change(&job.actor, "endRedrive", job, &detail)
        };
        self.store.audit(change).await;
    }

    /// Renews the claim until the step has ended, and returns the time at which the claim runs out.
    async fn renew_claim(&self, mut job: Redrive, step_ended: &CancellationToken) -> i64 {
        let interval = Duration::from_millis(CLAIM_MS as u64 / 3);
        while step_ended
            .run_until_cancelled(tokio::time::sleep(interval))
            .await
            .is_some()
        {
            let was_due_at = std::mem::replace(&mut job.due_at, now_ms() + CLAIM_MS);
            let renewed = self.store.advance_redrive(&job, was_due_at).await;
            if !renewed.unwrap_or(false) {
                job.due_at = was_due_at;
            }
        }
        job.due_at
    }

    async fn decide_and_act(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        let waited_ms = now_ms().saturating_sub(job.sent_at);
        let waited = Duration::from_millis(waited_ms.max(0) as u64);
        if !queue.consume && job.batches > 0 {
            let last_batch = self.store.count_redriven(&job.id, job.batches).await?;
            if last_batch.under_way > 0 {
                self.infer_results(queue, job).await?;
            }
        }
        let all = self.store.count_redriven(&job.id, 0).await?;
        let first_recent_batch = (job.batches + 1 - pacing::recent_batches(job.next_batch)).max(1);
        let recent = self
            .store
            .count_redriven(&job.id, first_recent_batch)
            .await?;
        match pacing::next_step(all, recent, job.max_failure_percent, waited) {
            Step::Send => return self.send_batch(queue, job).await,
            Step::Wait => {}
            Step::Finish => job.state = JobState::Finished,
            Step::StopForFailures => {
                job.state = JobState::Stopped;
                job.note = format!(
                    "{} of the last {} failed again, which is over {}%",
                    recent.failed,
                    recent.sent(),
                    job.max_failure_percent
                );
            }
            Step::StopForTimeout => {
                job.state = JobState::Stopped;
                job.note = format!(
                    "{} had not run after {}; they may be held",
                    all.under_way,
                    text::duration(pacing::RESULT_TIMEOUT)
                );
            }
        }
        Ok(())
    }

    /// Works out the results of a batch that another program consumes, since no worker reports
    /// them. Over several steps, it waits for the work queue to empty, waits a little longer, and
    /// then looks for the letters that have come back.
    async fn infer_results(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        if job.emptied_at == 0 {
            let depth = self.broker.depth(&queue.name).await?;
            if depth.is_some_and(|depth| depth.messages > 0) {
                job.note = format!("waiting for {} to empty", queue.name);
            } else {
                job.emptied_at = now_ms();
            }
        } else if now_ms() - job.emptied_at > EXTERNAL_CONSUMER_WAIT_MS {
            self.sync(queue, ScanCondition::IfDifferent).await?;
            self.store.infer_reruns(job).await?;
        }
        Ok(())
    }

    async fn send_batch(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        let began = Instant::now();
        if !queue.consume && job.batches == 0 {
            self.store.note_same_body_letters(job).await?;
        }
        let ids = self.store.pending_letters(job).await?;
        let targets = Targets::from_ids(ids.iter().cloned(), OnProcess::Retry);
        let interval = job.rate.interval();
        let pacer = Arc::new(Pacer::new(interval));
        let action = Action {
            actor: &job.actor,
            mode: RetryMode::Redrive {
                job: job.id.clone(),
                pacer: pacer.clone(),
            },
        };
        let mut results = ActionResults::default();
        let acted = self.act(queue, targets, &action, &mut results).await;

        let sent = results.retried_ids.len() as u32;
        if sent > 0 {
            let scan_duration = began
                .elapsed()
                .saturating_sub(pacer.waited() + results.lock_wait);
            job.batches += 1;
            job.sent_at = now_ms();
            job.emptied_at = 0;
            job.due_at = now_ms() + millis(pacer.pause());
            job.next_batch = pacing::next_batch_size(sent, interval, scan_duration);
        }
        let mut outcomes = Vec::new();
        for id in results.retried_ids {
            outcomes.push((id, LetterOutcome::Sent));
        }
        if acted.is_ok() {
            // The store keeps the first outcome that it is given for a letter, so this applies only
            // to the letters that were not sent.
            for id in ids {
                outcomes.push((id, LetterOutcome::Skipped));
            }
        }
        self.store.note_batch(job, outcomes).await?;
        acted
    }
}
