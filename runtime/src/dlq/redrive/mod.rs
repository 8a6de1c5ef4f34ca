//! Redrive jobs, which send chosen letters back in growing batches for as long as they succeed.
//!
//! A job lives in the store, and any replica can take its next step. No scan stays open between two
//! steps. This file starts, cancels and schedules the jobs. `step.rs` carries out one step, and
//! `pacing.rs` decides what that step should be. `rate.rs` keeps the job to its rate.

mod pacing;
mod rate;
mod step;

use std::{collections::HashSet, sync::Arc, time::Duration};

pub use rate::Pacer;
use tokio::task::JoinSet;

use super::{Dlq, DlqError, Preview, ScanCondition};
use crate::{
    config::{Queue, Rate},
    model::{now_ms, random_id, text},
    storage::store::{Change, Filter, JobState, Redrive, SubjectFilter},
};

/// The store is asked for due jobs this often while any job is running.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// A new job waits this long, so that its subjects are read before its letters leave.
const START_DELAY_MS: i64 = 100;

/// The settings of a new redrive job.
pub struct Plan {
    pub filter: Filter,
    /// A description of the filter, for people to read.
    pub selection: String,
    /// The job takes at most this many letters, oldest first.
    pub max_letters: Option<u32>,
    pub preview: Option<Preview>,
    pub rate: Rate,
    /// The job stops if more than this share of its latest letters fail again.
    pub max_failure_percent: u32,
}

impl Dlq {
    /// Creates a job for the letters that match the plan's filter now, and returns the job's id.
    pub async fn start_redrive(
        &self,
        actor: &str,
        queue: &Arc<Queue>,
        plan: Plan,
    ) -> Result<String, DlqError> {
        let previewed = self.previewed_ids(queue, &plan).await?;
        let has_letters = match &previewed {
            Some(ids) => !ids.is_empty(),
            None => {
                self.sync(queue, ScanCondition::IfDifferent).await?;
                self.store.count_letters(&plan.filter).await? > 0
            }
        };
        if !has_letters {
            return Err(DlqError::NoneMatch);
        }
        let now = now_ms();
        let mut job = Redrive {
            id: random_id().split_off(20),
            queue: queue.name.clone(),
            partner: plan.filter.partner.clone(),
            actor: actor.to_owned(),
            selection: plan.selection,
            rate: plan.rate,
            max_failure_percent: plan.max_failure_percent,
            state: JobState::Running,
            note: String::new(),
            batches: 0,
            next_batch: pacing::next_batch_size(0, plan.rate.interval(), Duration::ZERO),
            sent_at: now,
            emptied_at: 0,
            due_at: now + START_DELAY_MS,
            created_at: now,
            about: Vec::new(),
        };
        let limit = plan.max_letters.unwrap_or(u32::MAX);
        let is_added = match &previewed {
            Some(ids) => self.store.add_redrive_of(&job, ids).await?,
            None => self.store.add_redrive(&job, &plan.filter, limit).await?,
        };
        if !is_added {
            return Err(DlqError::RedriveUnderWay(self.name_rival(&job).await?));
        }
        job.about = self
            .store
            .note_redrive_subjects(&job)
            .await
            .unwrap_or_default();
        // The job has started, so it is audited even if its letters cannot be counted.
        let mut detail = format!("{} at {}", job.selection, job.rate);
        let counts = self.store.count_redriven(&job.id, 0).await;
        if counts.is_err() {
            detail.push_str("; its letters could not be counted");
        }
        let count = counts.unwrap_or_default().total();
        let letters = text::count(count, "letter", "letters");
        let change = Change {
            count,
            summary: format!(
                "started a redrive of {letters} ({}) at {}",
                job.selection, job.rate
            ),
            ..job_change(actor, "startRedrive", &job, &detail)
        };
        self.store.audit(change).await;
        self.has_new_redrive.notify_one();
        Ok(job.id)
    }

    async fn previewed_ids(
        &self,
        queue: &Arc<Queue>,
        plan: &Plan,
    ) -> Result<Option<Vec<String>>, DlqError> {
        let Some(preview) = &plan.preview else {
            return Ok(None);
        };
        let letters = self
            .chosen_letters(queue, &plan.filter, plan.max_letters, Some(preview))
            .await?;
        Ok(Some(letters.into_iter().map(|letter| letter.id).collect()))
    }

    /// Names the running job that has kept `job` from starting.
    async fn name_rival(&self, job: &Redrive) -> Result<String, DlqError> {
        let partner = job.partner.as_deref().unwrap_or_default();
        let any = SubjectFilter::default();
        let jobs = self
            .store
            .redrives(&job.queue, Some(partner), None, &any)
            .await?;
        Ok(match jobs.first() {
            Some(rival) => format!(
                "{}'s redrive {} ({})",
                rival.actor, rival.id, rival.selection
            ),
            None => "another redrive".to_owned(),
        })
    }

    /// Cancels a running job. A batch that is already being sent is still completed.
    pub async fn cancel_redrive(&self, actor: &str, job: &Redrive) -> Result<(), DlqError> {
        let note = format!("cancelled by {actor}");
        if self.store.cancel_redrive(&job.id, &note).await? {
            let change = Change {
                summary: format!("cancelled the redrive of {}", job.selection),
                ..job_change(actor, "cancelRedrive", job, "")
            };
            self.store.audit(change).await;
        }
        Ok(())
    }

    /// Takes the steps of all jobs as they fall due, until the host stops. Each queue takes one
    /// step at a time, and no queue waits for another. A step is never cut short.
    pub async fn run_redrives(self: &Arc<Self>) {
        let mut steps = JoinSet::new();
        let mut busy_queues = HashSet::new();
        while let Some(jobs) = self
            .stop
            .run_until_cancelled(self.store.running_redrives())
            .await
        {
            // The store reports its own failures.
            let mut jobs = jobs.unwrap_or_default();
            let interval = if jobs.is_empty() {
                IDLE_POLL_INTERVAL
            } else {
                POLL_INTERVAL
            };
            let config = self.config.get();
            jobs.sort_by_key(|job| job.due_at);
            for job in jobs.into_iter().filter(|job| job.due_at <= now_ms()) {
                let Some(queue) = config.queue_named(&job.queue).cloned() else {
                    continue;
                };
                if busy_queues.insert(queue.name.clone()) {
                    let dlq = self.clone();
                    steps.spawn(async move {
                        let _ = dlq.take_redrive_step(&queue, job).await;
                        queue
                    });
                }
            }
            let next_poll = tokio::time::timeout(interval, self.has_new_redrive.notified());
            self.stop.run_until_cancelled(next_poll).await;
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
}

/// Returns the fields that all of a job's entries in the audit log have.
fn job_change(actor: &str, action: &str, job: &Redrive, detail: &str) -> Change {
    Change {
        actor: actor.to_owned(),
        action: action.to_owned(),
        queue: Some(job.queue.clone()),
        detail: format!("{} {detail}", job.id).trim().to_owned(),
        about: job.about.clone(),
        ..Change::default()
    }
}
