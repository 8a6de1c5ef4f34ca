//! Redrive jobs: sending chosen letters back in growing batches, for as long as they succeed.
//!
//! A job lives in the store, and any replica takes its next step. No pass is open between two steps.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    Dlq, DlqError, Rescan,
    act::{Choice, RetryMode, Tally},
    redrive_step,
    redrive_step::Step,
};
use crate::{
    config::{OnProcess, Queue, Rate},
    model::{millis, now_ms, random_id, text},
    storage::store::{Change, Fate, Filter, JobState, Redrive},
};

/// If a replica dies in the middle of a step, another takes it after this long.
const STEP_MS: i64 = 15_000;
const AFTER_TROUBLE_MS: i64 = 3000;
const POLL: Duration = Duration::from_millis(200);
const IDLE_POLL: Duration = Duration::from_secs(3);
/// Where another program consumes, a batch that has left the work queue has this long to come back as letters.
const ELSEWHERE_MS: i64 = 5000;

pub struct Plan {
    pub filter: Filter,
    /// The filter, in words.
    pub selection: String,
    pub most: Option<u32>,
    pub rate: Rate,
    pub max_failure_percent: u32,
}

impl Dlq {
    /// Returns the job's id.
    pub async fn start_redrive(
        &self,
        actor: &str,
        queue: &Arc<Queue>,
        plan: Plan,
    ) -> Result<String, DlqError> {
        let (
            store,
            Plan {
                filter,
                selection,
                most,
                rate,
                max_failure_percent,
            },
        ) = (&self.store, plan);
        self.sync(queue, Rescan::IfDifferent).await?;
        if store.count_letters(&filter).await? == 0 {
            return Err(DlqError::NoneMatch);
        }
        let now = now_ms();
        let job = Redrive {
            id: random_id().split_off(20),
            queue: queue.name.clone(),
            partner: filter.partner.clone(),
            actor: actor.to_owned(),
            selection,
            rate,
            max_failure_percent,
            state: JobState::Running,
            note: String::new(),
            batches: 0,
            next_batch: redrive_step::next_batch(0, rate.interval(), Duration::ZERO),
            sent_at: now,
            emptied_at: 0,
            due_at: now,
            created_at: now,
        };
        if !store
            .add_redrive(&job, &filter, most.unwrap_or(u32::MAX))
            .await?
        {
            return Err(DlqError::Redriving);
        }
        let count = store.count_redriven(&job.id, 0).await?.total();
        self.audit_job(
            actor,
            "startRedrive",
            &job,
            count,
            &format!("{} at {rate}", job.selection),
        )
        .await;
        self.has_new_redrive.notify_one();
        Ok(job.id)
    }

    /// A batch that is being sent is finished.
    pub async fn cancel_redrive(&self, actor: &str, job: &Redrive) -> Result<(), DlqError> {
        if self
            .store
            .cancel_redrive(&job.id, &format!("cancelled by {actor}"))
            .await?
        {
            self.audit_job(actor, "cancelRedrive", job, 0, "").await;
        }
        Ok(())
    }

    /// Runs until the host stops. Each queue takes one step at a time, and no queue waits for another.
    /// A step is never cut short.
    pub async fn run_redrives(self: &Arc<Self>) {
        let stop = &self.stop;
        let mut steps = JoinSet::new();
        let mut busy_queues = HashSet::new();
        while let Some(jobs) = stop
            .run_until_cancelled(self.store.running_redrives())
            .await
        {
            // The store reports its own failures.
            let mut jobs = jobs.unwrap_or_default();
            let pause = if jobs.is_empty() { IDLE_POLL } else { POLL };
            let config = self.config.get();
            jobs.sort_by_key(|job| job.due_at);
            for job in jobs.into_iter().filter(|job| job.due_at <= now_ms()) {
                let Some(queue) = config
                    .queues
                    .iter()
                    .find(|queue| queue.name == job.queue)
                    .cloned()
                else {
                    continue;
                };
                if busy_queues.insert(queue.name.clone()) {
                    let dlq = self.clone();
                    steps.spawn(async move {
                        let _ = dlq.step(&queue, job).await;
                        queue
                    });
                }
            }
            stop.run_until_cancelled(tokio::time::timeout(pause, self.has_new_redrive.notified()))
                .await;
            while let Some(ended) = steps.try_join_next() {
                match ended {
                    Ok(queue) => busy_queues.retain(|busy| *busy != queue.name),
                    // The supervisor reports the panic, and starts this loop again.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                }
            }
        }
        while steps.join_next().await.is_some() {}
    }

    async fn step(&self, queue: &Arc<Queue>, mut job: Redrive) -> Result<(), DlqError> {
        let (store, claimed_until) = (&self.store, now_ms() + STEP_MS);
        let was_due_at = std::mem::replace(&mut job.due_at, claimed_until);
        if !store.advance_redrive(&job, was_due_at).await? {
            return Ok(());
        }
        let (claim, is_over) = (job.clone(), CancellationToken::new());
        (job.due_at, job.note) = (now_ms(), String::new());
        let work = async {
            let _end = is_over.drop_guard_ref();
            self.decide_and_act(queue, &mut job).await
        };
        let (acted, claimed_until) = tokio::join!(work, self.keep_claim(claim, &is_over));
        match acted {
            Ok(()) | Err(DlqError::Stopping) => {}
            Err(error) => {
                (job.due_at, job.note) = (
                    job.due_at.max(now_ms() + AFTER_TROUBLE_MS),
                    format!("waiting: {error}"),
                )
            }
        }
        if store.advance_redrive(&job, claimed_until).await? && job.state != JobState::Running {
            let counts = store.count_redriven(&job.id, 0).await?;
            let detail = format!(
                "{}, {} succeeded, {} failed. {}",
                job.state, counts.succeeded, counts.failed, job.note
            );
            self.audit_job(&job.actor, "endRedrive", &job, counts.sent(), &detail)
                .await;
        }
        Ok(())
    }

    /// Renews the claim until the step is over, and returns when it then runs out.
    async fn keep_claim(&self, mut job: Redrive, is_over: &CancellationToken) -> i64 {
        let renewal = Duration::from_millis(STEP_MS as u64 / 3);
        while is_over
            .run_until_cancelled(tokio::time::sleep(renewal))
            .await
            .is_some()
        {
            let was_due_at = std::mem::replace(&mut job.due_at, now_ms() + STEP_MS);
            if !self
                .store
                .advance_redrive(&job, was_due_at)
                .await
                .unwrap_or(false)
            {
                job.due_at = was_due_at;
            }
        }
        job.due_at
    }

    async fn decide_and_act(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        let (store, waited) = (&self.store, now_ms().saturating_sub(job.sent_at));
        if !queue.consume
            && job.batches > 0
            && store.count_redriven(&job.id, job.batches).await?.under_way > 0
        {
            self.watch_elsewhere(queue, job).await?;
        }
        let all = store.count_redriven(&job.id, 0).await?;
        let recent = store
            .count_redriven(&job.id, (job.batches - 1).max(1))
            .await?;
        match redrive_step::step(
            all,
            recent,
            job.max_failure_percent,
            Duration::from_millis(waited.max(0) as u64),
        ) {
            Step::Send => return self.send_batch(queue, job).await,
            Step::Wait => {}
            Step::Finish => job.state = JobState::Finished,
            Step::TooManyFail => {
                let (failed, sent, most) = (recent.failed, recent.sent(), job.max_failure_percent);
                (job.state, job.note) = (
                    JobState::Stopped,
                    format!("{failed} of the last {sent} failed again, which is over {most}%"),
                );
            }
            Step::NoAnswer => {
                let (silent, time) = (all.under_way, text::duration(redrive_step::PATIENCE));
                (job.state, job.note) = (
                    JobState::Stopped,
                    format!("{silent} had not run after {time}; they may be held"),
                );
            }
        }
        Ok(())
    }

    async fn watch_elsewhere(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        if job.emptied_at == 0 {
            match self
                .broker
                .depth(&queue.name)
                .await?
                .is_some_and(|depth| depth.messages > 0)
            {
                true => job.note = format!("waiting for {} to empty", queue.name),
                false => job.emptied_at = now_ms(),
            }
        } else if now_ms() - job.emptied_at > ELSEWHERE_MS {
            self.sync(queue, Rescan::IfDifferent).await?;
            self.store.infer_reruns(job).await?;
        }
        Ok(())
    }

    async fn send_batch(&self, queue: &Arc<Queue>, job: &mut Redrive) -> Result<(), DlqError> {
        let (store, mut tally, began) = (&self.store, Tally::default(), Instant::now());
        if !queue.consume && job.batches == 0 {
            store.note_bystanders(job).await?;
        }
        let ids = store.pending_letters(job).await?;
        let choice = Choice::of(ids.iter().map(|id| (id.clone(), OnProcess::Retry)));
        let acted = self
            .act(queue, choice, &RetryMode::Job(job.id.clone()), &mut tally)
            .await;
        let (sent, interval) = (tally.sent.len() as u32, job.rate.interval());
        if sent > 0 {
            (job.batches, job.sent_at, job.emptied_at) = (job.batches + 1, now_ms(), 0);
            job.due_at += millis(interval * sent);
            job.next_batch = redrive_step::next_batch(sent, interval, began.elapsed());
        }
        // Of two fates for one letter, the first stands.
        let skipped = ids
            .into_iter()
            .filter(|_| acted.is_ok())
            .map(|id| (id, Fate::Skipped));
        store
            .note_batch(
                job,
                tally
                    .sent
                    .into_iter()
                    .map(|id| (id, Fate::Sent))
                    .chain(skipped)
                    .collect(),
            )
            .await?;
        acted
    }

    async fn audit_job(&self, actor: &str, action: &str, job: &Redrive, count: u64, detail: &str) {
        let (queue, detail) = (
            Some(job.queue.clone()),
            format!("{} {detail}", job.id).trim().to_owned(),
        );
        self.store
            .audit(Change {
                actor: actor.to_owned(),
                action: action.to_owned(),
                queue,
                count,
                detail,
            })
            .await;
    }
}
