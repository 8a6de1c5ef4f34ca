//! A tracked task's row: claimed before its run, and told how the run ended.

use std::time::Duration;

use tokio::sync::watch;

use super::job::Job;
use crate::{
    config::Route,
    engine::routed::LONGEST_VALUE,
    model::{Failure, Outcome, Progress, Selector, category, code, millis, now_ms, text},
    rabbitmq::Backoff,
    storage::store::{Claim, Lease, Report, State, StoreError, Tracker},
};

/// A new lease lasts this much longer than the handler's timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A renewed lease outlasts a few renewals that fail or are slow.
const RENEWED_FOR: Duration = Duration::from_secs(15);
/// A success is worth a few tries to record, since the alternative is to run it again.
const COMMIT_TRIES: u32 = 6;

impl Job<'_> {
    /// The row for this task, or the failure if its key is incomplete.
    pub(super) fn tracker(&self, key: &[Selector]) -> Result<Tracker, Failure> {
        let label = |(name, selector): &(String, Selector)| {
            Some((
                name.clone(),
                text::shorten(&self.view.select(selector)?, LONGEST_VALUE),
            ))
        };
        Ok(Tracker {
            queue: self.queue.name.clone(),
            task_type: self.identity.task_type.clone().unwrap_or_default(),
            partner: self.identity.partner.clone(),
            key: self.key(key)?,
            task_id: Some(self.id.clone()),
            attempts: 1,
            labels: self.queue.labels.iter().filter_map(label).collect(),
            ..Tracker::default()
        })
    }

    pub(super) fn tracker_id(&self) -> Option<String> {
        Some(self.tracker(self.route?.track.as_ref()?).ok()?.id())
    }

    pub(super) async fn claim(&self, route: &Route, tracker: Tracker) -> Result<Claim, StoreError> {
        let now = now_ms();
        let lease_until = now + millis(route.handler.plugin.timeout + LEASE_MARGIN);
        self.worker
            .services
            .store
            .claim(&Tracker {
                created_at: now,
                updated_at: now,
                lease_until,
                ..tracker
            })
            .await
    }

    /// Renews the lease for as long as the outbox and the commit go on past the handler's timeout. Never returns.
    pub(super) async fn keep_lease(
        &self,
        lease: Option<&Lease>,
        route: &Route,
    ) -> std::convert::Infallible {
        let Some(lease) = lease else {
            return std::future::pending().await;
        };
        Box::pin(async {
            tokio::time::sleep(route.handler.plugin.timeout).await;
            loop {
                // The store reports its own failures.
                let _ = self
                    .worker
                    .services
                    .store
                    .renew(lease, now_ms() + millis(RENEWED_FOR))
                    .await;
                tokio::time::sleep(RENEW_EVERY).await;
            }
        })
        .await
    }

    /// Writes each stage as the plugin names it. Never returns.
    pub(super) async fn follow(
        &self,
        mut tracked: Option<(&Lease, watch::Receiver<Progress>)>,
    ) -> std::convert::Infallible {
        while let Some((lease, progress)) = &mut tracked
            && progress.changed().await.is_ok()
        {
            let report = Report::from(progress.borrow_and_update().clone());
            // The last report repeats all of this.
            let _ = Box::pin(self.worker.services.store.report(lease, &report, now_ms())).await;
        }
        std::future::pending().await
    }

    /// Writes the keys, and ends the lease. A success that cannot be recorded becomes a failure; anything
    /// else stands, and its lease runs out by itself.
    pub(super) async fn record(
        &self,
        lease: Option<&Lease>,
        mut report: Report,
        outcome: Option<Outcome>,
    ) -> Option<Outcome> {
        let is_success = matches!(outcome, Some(Outcome::Done | Outcome::Skipped(_)));
        report.state = Some(if is_success {
            State::Processed
        } else {
            State::Processing
        });
        if let Some(Outcome::Failed(failure)) = &outcome {
            report.error = Some(failure.reason.clone());
        }
        let (mut backoff, mut tries) = (Backoff::new(), 1);
        let (store, report) = (&self.worker.services.store, &report);
        let write = async move || match lease {
            Some(lease) => store.report(lease, report, now_ms()).await,
            None => store.write_keys(&report.keys, now_ms()).await,
        };
        while let Err(error) = write().await
            && is_success
        {
            if tries == COMMIT_TRIES {
                let reason = format!("the handler succeeded, but that cannot be recorded: {error}");
                return Some(Outcome::Failed(Failure::host(
                    category::INFRASTRUCTURE,
                    code::STORE,
                    reason,
                )));
            }
            tries += 1;
            backoff.wait().await;
        }
        outcome
    }

    /// Says that the task has become a letter, if it has a row and the store is up.
    pub(super) async fn note_parked(&self, state: State) {
        if let Some(id) = self.tracker_id() {
            let _ = Box::pin(
                self.worker
                    .services
                    .store
                    .set_states(&[id], state, now_ms()),
            )
            .await;
        }
    }
}

impl From<Progress> for Report {
    /// A stage named like a state would be counted as one.
    fn from(Progress { stage, annotations }: Progress) -> Self {
        Self {
            stage: stage.filter(|stage| stage.parse::<State>().is_err()),
            annotations,
            ..Self::default()
        }
    }
}
