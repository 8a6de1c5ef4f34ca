//! Running a task's handler, and committing its effects if it succeeds.
//!
//! This is the only place in the host that calls a handler.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use super::{DeliveryState, Event, FailedRun, Origin, Ports, admit::Admitted, track};
use crate::{
    backoff::Backoff,
    model::{Failure, Fields, HoldReason, Outcome, Task, category, code, millis, now_ms, text},
    plugins::{
        Effect, Invocation, Runnable, capabilities, recording::Taped, redact, registry::Canary,
    },
    resources,
    storage::store::{KeyWrites, Report, State, Store},
    telemetry::trace::{self, KeyValue, Span, SpanKind},
};

/// A success is worth several tries to record, because the alternative is to run the task again.
const MAX_RECORD_TRIES: u32 = 6;
const MAX_SPAN_ATTRIBUTE_BYTES: usize = 256;

/// A finished run of a handler.
pub struct Finished {
    /// The task as the handler saw it. A classifier gets the same task.
    pub task: Task,
    pub outcome: Outcome,
    /// How long the handler ran.
    pub took: Duration,
    /// When the handler returned.
    pub returned_at: Instant,
    /// The `kv` keys that the handler wrote, until they are recorded.
    keys: KeyWrites,
    taped: Option<Box<Taped>>,
    span: Span,
}

/// The broker took the message back during its run, and will deliver it again.
pub struct DeliveryLost;

/// Runs the task. If the outcome is a success, all of its effects have been committed.
pub async fn run(admitted: &Admitted<'_>, ports: &impl Ports) -> Result<Finished, DeliveryLost> {
    let run_and_record = async {
        let mut result = run_canary_or_active(admitted, ports).await;
        record(admitted, ports, result.as_mut().ok()).await;
        result
    };
    let timeout = admitted.route.handler.plugin.timeout;
    let result = tokio::select! {
        biased;
        result = run_and_record => result,
        never = track::renew_lease(admitted.tracking.as_ref(), timeout) => match never {},
    };
    let mut finished = result?;
    finished.mark_span_if_failed();
    if let Some(run) = finished.take_failed_run(|| ports.handler(admitted.route).digest()) {
        ports.notify(Event::RunFailed(run));
    }
    Ok(finished)
}

/// Runs the canary if it is its turn, and otherwise the active version.
///
/// If the canary fails, the active version runs at once, and the task spends no attempt on the
/// canary. As with a retry, a canary that failed while committing may have sent some messages
/// already. `releases/follow.rs` withdraws a canary that fails more often than the active version.
async fn run_canary_or_active(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
) -> Result<Finished, DeliveryLost> {
    let canary = ports.canary(admitted.route);
    if let Some(canary) = canary
        && canary.takes_next_task()
    {
        return Box::pin(run_canary(admitted, ports, canary)).await;
    }
    let active = ports.handler(admitted.route);
    let finished = run_version(admitted, ports, active, Version::Active).await?;
    if let Some(canary) = canary {
        canary.count_active_run(&finished.outcome);
    }
    Ok(finished)
}

async fn run_canary(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    canary: &Canary,
) -> Result<Finished, DeliveryLost> {
    let mut finished = run_version(admitted, ports, &canary.plugin, Version::Canary).await?;
    canary.count_canary_run(&finished.outcome);
    let Some(run) = finished.take_failed_run(|| canary.plugin.digest()) else {
        ports.notify(Event::CanaryPassed);
        return Ok(finished);
    };
    finished.mark_span_if_failed();
    ports.notify(Event::CanaryFailed(run));
    drop(finished);
    // This run is not counted for the active version. It gets only tasks that have just failed, so
    // counting it would make the active version look worse than it is.
    run_version(
        admitted,
        ports,
        ports.handler(admitted.route),
        Version::Active,
    )
    .await
}

#[derive(PartialEq)]
enum Version {
    Active,
    Canary,
}

/// Calls one version of the handler, and commits all of its effects except the keys.
async fn run_version(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    handler: &dyn Runnable,
    version: Version,
) -> Result<Finished, DeliveryLost> {
    let mut task = admitted.routed.task(admitted.body.clone());
    ports.adjust_task(&mut task);
    let span = begin_span(admitted, handler.digest(), &mut task.trace);
    let progress = task.progress.as_ref().map(watch::Sender::subscribe);
    let invocation = invocation(admitted, ports, &task);
    let run = tokio::select! {
        biased;
        run = handler.handle(&invocation) => run,
        () = ports.delivery_lost() => return Err(DeliveryLost),
        never = track::write_stages(admitted.tracking.as_ref(), progress) => match never {},
    };
    if ports.delivery_state() == DeliveryState::Lost {
        return Err(DeliveryLost);
    }
    let returned_at = Instant::now();
    ports.notify(Event::HandlerReturned(run.took));

    // The next task can usually start while this one commits. The slot is kept if something that
    // can hang is still to come, such as a classifier, mail, or a second run after a canary. The
    // scheduler then sees the lane stall.
    let is_failure = matches!(run.outcome, Outcome::Failed(_));
    let keeps_slot = version == Version::Canary
        || (is_failure && admitted.route.classifier.is_some())
        || run.effects.iter().any(Effect::can_hang);
    if !keeps_slot {
        admitted.release_slot_after_run(run.took, returned_at);
    }

    let mut finished = Finished {
        task,
        outcome: run.outcome,
        took: run.took,
        returned_at,
        keys: KeyWrites::default(),
        taped: run.taped,
        span,
    };
    if !run.effects.is_empty() {
        Box::pin(commit(admitted, ports, run.effects, &mut finished)).await;
    }
    if let Outcome::Failed(failure) = &finished.outcome
        && let Some(reason) = host_shortage(failure, ports)
    {
        finished.span.fail(code::SANDBOX, &failure.reason);
        finished.outcome = Outcome::Held(reason);
    }
    if !matches!(finished.outcome, Outcome::Held(_)) {
        ports.notify(Event::VersionRan {
            plugin: &admitted.route.handler.plugin.name,
            digest: handler.digest(),
            is_failure: matches!(finished.outcome, Outcome::Failed(_)),
        });
    }
    Ok(finished)
}

pub fn invocation<'a>(admitted: &Admitted, ports: &impl Ports, task: &'a Task) -> Invocation<'a> {
    Invocation {
        task,
        config: admitted.routed.config.clone(),
        settings: ports.settings(admitted.route),
        observer: ports.observer(),
        connections: admitted.connections.clone(),
    }
}

/// Sends a successful run's messages and mail, and commits its transactions. If one of those
/// steps fails, the run's outcome becomes a failure.
async fn commit(
    admitted: &Admitted<'_>,
    ports: &impl Ports,
    effects: Vec<Effect>,
    finished: &mut Finished,
) {
    let Some(target) = ports.commit_target() else {
        return;
    };
    let plugin = &admitted.route.handler.plugin;
    match capabilities::commit(effects, plugin, target.sender).await {
        Ok(keys) => finished.keys = keys,
        Err(mut failure) => {
            let cause = redact(plugin, &failure.reason);
            failure.reason = format!("the handler succeeded, but {cause}");
            finished.outcome = Outcome::Failed(failure);
        }
    }
}

/// Returns the reason to hold the task, if a failure came from the host's own lack of resources.
/// Such a failure spends no attempt, and counts against no breaker or canary.
pub fn host_shortage(failure: &Failure, ports: &impl Ports) -> Option<HoldReason> {
    let reason = if resources::lacks_descriptors() {
        HoldReason::NoFileDescriptors
    } else if failure.code.as_deref() == Some(code::SANDBOX) {
        HoldReason::NoSandbox
    } else {
        return None;
    };
    ports.notify(Event::Shortage {
        reason,
        error: &failure.reason,
    });
    Some(reason)
}

/// Writes the run's `kv` keys and its tracker in one transaction, which also ends the tracker's
/// lease. `finished` is `None` if the delivery was lost, and then only the lease is ended.
async fn record(admitted: &Admitted<'_>, ports: &impl Ports, finished: Option<&mut Finished>) {
    let has_keys = finished
        .as_ref()
        .is_some_and(|finished| !finished.keys.writes.is_empty());
    if let Some(target) = ports.commit_target()
        && (has_keys || admitted.tracking.is_some())
    {
        Box::pin(write_record(admitted, target.store, finished)).await;
    }
}

async fn write_record(admitted: &Admitted<'_>, store: &Store, mut finished: Option<&mut Finished>) {
    let report = match &mut finished {
        Some(finished) => finished.take_report(),
        None => Report {
            state: Some(State::Processing),
            ..Report::default()
        },
    };
    let mut backoff = Backoff::new();
    for tries in 1.. {
        let written = match &admitted.tracking {
            Some(tracking) => store.report(&tracking.lease, &report, now_ms()).await,
            None => store.write_keys(&report.keys, now_ms()).await,
        };
        // A failed write is tried again only after a success. Otherwise nothing depends on it, and
        // the lease runs out by itself.
        let success = finished.as_mut().filter(|run| run.outcome.is_success());
        let (Err(error), Some(success)) = (written, success) else {
            return;
        };
        if tries == MAX_RECORD_TRIES {
            let reason = format!("the handler succeeded, but that cannot be recorded: {error}");
            let failure = Failure::host(category::INFRASTRUCTURE, code::STORE, reason);
            success.outcome = Outcome::Failed(failure);
            return;
        }
        backoff.wait().await;
    }
}

impl Finished {
    /// Returns the final update of the task's tracker, and moves the keys into it.
    fn take_report(&mut self) -> Report {
        let progress = self.task.progress.as_ref();
        let progress = progress.map(|progress| progress.borrow().clone());
        let mut report = track::progress_report(progress.unwrap_or_default());
        report.duration_ms = Some(millis(self.took));
        report.keys = std::mem::take(&mut self.keys);
        // After a failed run the task is still under way. Settling marks it failed if it ends as a
        // dead letter.
        report.state = Some(if self.outcome.is_success() {
            State::Processed
        } else {
            State::Processing
        });
        if let Outcome::Failed(failure) = &self.outcome {
            report.error = Some(failure.reason.clone());
        }
        report
    }

    /// Describes the run if it has failed, and moves its tape into the description.
    fn take_failed_run<'a>(&mut self, digest: impl FnOnce() -> &'a str) -> Option<Box<FailedRun>> {
        let Outcome::Failed(failure) = &self.outcome else {
            return None;
        };
        Some(Box::new(FailedRun {
            task: self.task.clone(),
            digest: digest().to_owned(),
            took: self.took,
            failure: failure.clone(),
            taped: self.taped.take().unwrap_or_default(),
        }))
    }

    /// Marks the span if the run has failed. The span is exported when it is dropped.
    fn mark_span_if_failed(&self) {
        if let Outcome::Failed(failure) = &self.outcome {
            let kind = failure.code.as_deref().or(failure.category.as_deref());
            self.span.fail(kind.unwrap_or("_OTHER"), &failure.reason);
        }
    }
}

/// Begins the run's span as a child of the message's own trace context, and writes the context that
/// the plugin's requests and messages should carry into `task_trace`.
fn begin_span(admitted: &Admitted, digest: &str, task_trace: &mut Fields) -> Span {
    let routed = admitted.routed;
    if admitted.origin == Origin::DryRun {
        return Span::none();
    }
    let parent = trace::context_of(&routed.message);
    let is_root = parent.is_empty();
    let (span, context) = Span::begin(parent, SpanKind::Consumer, || {
        let route = admitted.route;
        let mut attributes = vec![KeyValue::new(
            "wharfage.attempt",
            i64::from(routed.attempt()),
        )];
        for (name, value) in [
            ("messaging.system", Some("rabbitmq")),
            ("messaging.operation.name", Some("process")),
            ("messaging.operation.type", Some("process")),
            ("messaging.destination.name", Some(&routed.queue.name)),
            ("messaging.message.id", Some(routed.id())),
            ("wharfage.task_type", routed.task_type()),
            ("wharfage.partner", routed.partner()),
            ("wharfage.route", Some(&route.name)),
            ("wharfage.plugin", Some(&route.handler.plugin.name)),
            ("wharfage.plugin.sha256", Some(digest)),
        ] {
            if let Some(value) = value {
                let value = text::shorten(value, MAX_SPAN_ATTRIBUTE_BYTES);
                attributes.push(KeyValue::new(name, value));
            }
        }
        (format!("process {}", routed.queue.name), attributes)
    });
    if is_root && !context.is_empty() {
        routed.new_trace.get_or_init(|| context.clone());
    }
    *task_trace = context;
    span
}
