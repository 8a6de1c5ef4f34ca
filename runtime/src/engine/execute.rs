//! The second step for every message: from its place in line to its disposition.

use std::time::Duration;

use super::{
    Accepted, Disposition, Event, Ports,
    accept::NextStep,
    admit::{Admitted, admit},
    classify::ClassifierAnswer,
    run::{self, DeliveryLost, Finished},
    scheduler::{Hold, RunResult},
};
use crate::model::{Action, Failure, HoldReason, Outcome, Task};

/// Waits for the task's turn, runs it, and decides what becomes of its message.
pub async fn execute(accepted: &mut Accepted, ports: &impl Ports) -> Disposition {
    let disposition = match admit(accepted, ports).await {
        Ok(admitted) => run_and_decide(&admitted, ports).await,
        Err(disposition) => disposition,
    };
    // Carrying out the disposition can take long, and the next task must not wait for that.
    if let NextStep::InLane(ticket) = &mut accepted.next
        && !matches!(disposition, Disposition::Reroute)
    {
        ticket.leave_lane();
    }
    disposition
}

async fn run_and_decide(admitted: &Admitted<'_>, ports: &impl Ports) -> Disposition {
    let routed = admitted.routed;
    ports.notify(Event::Started {
        body_is_budgeted: admitted.ticket.has_body_memory(),
    });
    let finished = match run::run(admitted, ports).await {
        Ok(finished) => finished,
        Err(DeliveryLost) => return Disposition::Requeue,
    };

    let disposition = match &finished.outcome {
        Outcome::Done => Disposition::Done(finished.took),
        Outcome::Skipped(reason) => Disposition::Skipped(reason.clone()),
        Outcome::Deferred(time) => routed.hold(Hold::lasting(*time, HoldReason::Deferred)),
        Outcome::Held(reason) => routed.hold(Hold::with_backoff(*reason)),
        Outcome::Failed(failure) => {
            Box::pin(decide_failure(admitted, ports, &finished, failure)).await
        }
    };
    let disposition = apply_breaker(admitted, &finished, disposition);
    admitted.finish_run(finished.took + finished.returned_at.elapsed());
    disposition
}

/// Classifies a failed run, and chooses between a retry, a dead letter and the archive.
async fn decide_failure(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    finished: &Finished,
    failure: &Failure,
) -> Disposition {
    let answer = ask_classifier(admitted, ports, &finished.task, failure).await;
    // A shortage may have kept the classifier from starting, and its verdict could have saved the
    // message from becoming a dead letter.
    if admitted.route.classifier.is_some()
        && let Some(reason) = run::host_shortage(failure, ports)
    {
        return admitted.routed.hold(Hold::with_backoff(reason));
    }
    admitted.routed.fail(failure.clone(), answer, finished.took)
}

/// Returns `None` if there is no classifier, if it has no opinion, or if it fails itself.
async fn ask_classifier(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    task: &Task,
    failure: &Failure,
) -> Option<ClassifierAnswer> {
    let (plugin, classifier) = ports.classifier()?;
    let invocation = run::invocation(admitted, ports, task);
    match classifier.classify(&invocation, failure).await {
        Ok(verdict) => Some(ClassifierAnswer {
            plugin: plugin.to_owned(),
            verdict: verdict?,
        }),
        Err(reason) => {
            let reason = &reason;
            ports.notify(Event::ClassifierFailed { plugin, reason });
            None
        }
    }
}

/// Tells the lane's breaker how the run ended. While the breaker is open, a retryable failure is
/// put down to the outage, so the task is held and spends no attempt.
fn apply_breaker(
    admitted: &Admitted,
    finished: &Finished,
    disposition: Disposition,
) -> Disposition {
    if admitted.route.breaker.is_none() {
        return disposition;
    }
    let result = match disposition.diagnosis() {
        None if finished.outcome.is_success() => RunResult::Success,
        // A diagnosis with no run time is that of a hold which went past `max_hold`.
        Some(diagnosis) if diagnosis.took.is_some() => match diagnosis.classification.action {
            Action::Retry => RunResult::RetryableFailure(&diagnosis.failure.reason),
            Action::DeadLetter | Action::Archive => RunResult::PermanentFailure,
        },
        // A held task says nothing about its partner.
        _ => return disposition,
    };
    match admitted.ticket.report_to_breaker(result) {
        Ok(()) => disposition,
        Err(hold) => admitted.routed.hold(hold),
    }
}

impl Admitted<'_> {
    /// Gives up the task's slot, unless it has done so already, and tells the scheduler how long
    /// the slot was busy.
    pub(super) fn finish_run(&self, busy_for: Duration) {
        let has_timed_out = busy_for >= self.route.handler.plugin.timeout;
        self.ticket.finish_run((!has_timed_out).then_some(busy_for));
    }
}
