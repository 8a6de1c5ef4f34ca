//! The second step for every message: from its place in line to its disposition.
//!
//! A task takes three things, and gives each up at a different time:
//!
//! | It takes | When | It gives that up |
//! | --- | --- | --- |
//! | A slot | At its turn in the lane | When the handler returns. If a classifier or mail follows, or a canary ran, only once the disposition is decided. |
//! | Memory for a large body | With the slot | When the caller drops the [`Accepted`], after settling |
//! | The lease on its tracker | Just before the run | When the run's result is recorded |

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Accepted, Disposition, Event, Ports,
    accept::NextStep,
    admit::{Admitted, admit},
    classify::ClassifierAnswer,
    run::{self, DeliveryLost, Finished},
    scheduler::{Hold, RunResult},
};
use crate::{
    model::{Action, Failure, HoldReason, Outcome, Task},
    plugins::ClassifierError,
};

/// Waits for the task's turn, runs it, and decides what becomes of its message.
pub async fn execute(accepted: &mut Accepted, ports: &impl Ports) -> Disposition {
    let disposition = match admit(accepted, ports).await {
        // The box keeps a task small while it waits, and a whole prefetch of tasks may be waiting.
        Ok(admitted) => Box::pin(run_and_decide(&admitted, ports)).await,
        Err(disposition) => disposition,
    };
    // A task that never ran may still have its slot. Settling can take long, and the next task
    // must not wait for that.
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
    if admitted.ticket.has_slot() {
        let now = Instant::now();
        admitted.release_slot_after_run(finished.took + (now - finished.returned_at), now);
    }
    disposition
}

/// Classifies a failed run, and chooses between a retry, a dead letter and the archive.
async fn decide_failure(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    finished: &Finished,
    failure: &Failure,
) -> Disposition {
    let answer = match ask_classifier(admitted, ports, &finished.task, failure).await {
        Ok(answer) => answer,
        Err(reason) => return admitted.routed.hold(Hold::with_backoff(reason)),
    };
    // File descriptors may have run out since the handler returned, and kept the classifier from
    // starting. Its verdict could have saved the message from becoming a dead letter.
    if admitted.route.classifier.is_some()
        && let Some(reason) = run::host_shortage(failure, ports)
    {
        return admitted.routed.hold(Hold::with_backoff(reason));
    }
    admitted.routed.fail(failure.clone(), answer, finished.took)
}

/// Returns `None` if there is no classifier, if it has no opinion, or if it fails itself. The error
/// is the reason to hold the task, because its verdict could still save the message.
async fn ask_classifier(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    task: &Task,
    failure: &Failure,
) -> Result<Option<ClassifierAnswer>, HoldReason> {
    let Some((plugin, classifier)) = ports.classifier() else {
        return Ok(None);
    };
    let invocation = run::invocation(admitted, ports, task);
    match classifier.classify(&invocation, failure).await {
        Ok(verdict) => Ok(verdict.map(|verdict| ClassifierAnswer {
            plugin: plugin.to_owned(),
            verdict,
        })),
        Err(ClassifierError::Held(reason)) => Err(reason),
        Err(ClassifierError::Failed(reason)) => {
            let reason = &reason;
            ports.notify(Event::ClassifierFailed { plugin, reason });
            Ok(None)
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
        Some(diagnosis) if diagnosis.took.is_some() => match diagnosis.classification.action {
            Action::Retry => RunResult::RetryableFailure(&diagnosis.failure.reason),
            Action::DeadLetter | Action::Archive => RunResult::PermanentFailure,
        },
        // The task was held, or its holds have run out. Neither says how its partner is doing.
        _ => return disposition,
    };
    match admitted.ticket.report_to_breaker(result) {
        Ok(()) => disposition,
        Err(hold) => admitted.routed.hold(hold),
    }
}

impl Admitted<'_> {
    /// Gives up the task's slot, unless it has done so already. `work_time` is the time of the
    /// handler and of what followed it, without any wait for a database connection.
    pub(super) fn release_slot_after_run(&self, work_time: Duration, now: Instant) {
        let has_timed_out = work_time >= self.route.handler.plugin.timeout;
        // The lane's speed depends on how long its slots are busy, so here the waits do count.
        let busy_for = now - self.started_at;
        self.ticket
            .release_slot_after_run((!has_timed_out).then_some(busy_for), now);
    }
}
