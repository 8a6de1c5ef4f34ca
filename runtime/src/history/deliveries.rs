//! Turning a settled delivery into events.

use std::time::Duration;

use super::{
    History,
    task::{row, shorten_reason, waiting_row},
};
use crate::{
    config::RecordedTasks,
    engine::{Diagnosis, FailedRun, RoutedMessage},
    model::{Fields, HoldReason, TaskState, WaitReason, Waiting, headers, millis},
    plugins::recording::{LogLine, TaskLine},
    storage::store::{EventDetail, EventKind, RunLine, TaskEvent, TaskRow, TaskUpdate},
};

/// The runs of one delivery that failed. If the canary fails, the active version runs next.
#[derive(Default)]
pub struct FailedRuns {
    pub canary: Option<Box<FailedRun>>,
    pub active: Option<Box<FailedRun>>,
}

/// A delivery that has been settled.
pub struct Delivery<'a> {
    pub routed: &'a RoutedMessage,
    pub labels: &'a Fields,
    pub failed_runs: &'a FailedRuns,
    /// The version whose run decided the delivery, if the message has a route.
    pub digest: Option<&'a str>,
    /// The time of the delivery's events. Any copy of the message carries the same time.
    pub at: i64,
}

/// What became of a delivery.
#[derive(Clone, Copy)]
pub enum DeliveryEnd<'a> {
    Done(Duration),
    Skipped(&'a str),
    Duplicate,
    /// It went to the queue with this name.
    Forwarded(&'a str),
    Held(Waiting, HoldReason),
    Retrying(Waiting, &'a Diagnosis),
    /// It became the dead letter with this id.
    Dead(&'a Diagnosis, &'a str),
    /// It went straight to the archive.
    Archived(&'a Diagnosis),
}

impl DeliveryEnd<'_> {
    /// Returns whether a delivery that ends in this way goes into history.
    pub fn is_recorded(self, routed: &RoutedMessage, failed_runs: &FailedRuns) -> bool {
        match routed.queue.history.record {
            RecordedTasks::All => true,
            RecordedTasks::None => false,
            RecordedTasks::Unusual => {
                let is_success =
                    matches!(self, Self::Done(_) | Self::Skipped(_) | Self::Forwarded(_));
                !is_success || routed.has_been_here_before() || failed_runs.canary.is_some()
            }
        }
    }
}

impl History {
    /// Adds a delivery to its task's history. The caller has checked [`DeliveryEnd::is_recorded`].
    pub fn note_delivery(&self, delivery: &Delivery, end: DeliveryEnd) {
        let runs = delivery.failed_runs;
        let is_plain_success = matches!(end, DeliveryEnd::Done(_))
            && runs.canary.is_none()
            && !delivery.routed.has_been_here_before();
        let mut update = TaskUpdate {
            row: delivery.row(end),
            events: Vec::new(),
            lines: delivery.lines(),
            is_plain_success,
        };
        // The row says all that there is to say about such a task, and one row is much cheaper.
        if !is_plain_success {
            update.events = delivery.events(end);
        }
        self.add(update);
    }
}

impl Delivery<'_> {
    fn row(&self, end: DeliveryEnd) -> TaskRow {
        let finished = |state| row(self.routed, self.labels, state, self.at);
        let mut row = match end {
            DeliveryEnd::Held(waiting, _) | DeliveryEnd::Retrying(waiting, _) => {
                waiting_row(self.routed, self.labels, waiting, self.at)
            }
            DeliveryEnd::Dead(..) => finished(TaskState::Dead),
            DeliveryEnd::Archived(_) => finished(TaskState::Archived),
            _ => finished(TaskState::Succeeded),
        };
        let has_succeeded = matches!(end, DeliveryEnd::Done(_) | DeliveryEnd::Skipped(_));
        let has_run = has_succeeded
            || self.failed_runs.active.is_some()
            || matches!(end, DeliveryEnd::Held(_, HoldReason::Deferred));
        if has_run {
            row.digest = self.digest.map(str::to_owned);
        }
        if has_succeeded || end.diagnosis().is_some() {
            row.attempts = self.routed.attempt();
        }
        row.reason = end.reason();
        match end {
            DeliveryEnd::Done(took) => row.duration_ms = Some(millis(took)),
            DeliveryEnd::Dead(_, letter_id) => row.letter_id = Some(letter_id.to_owned()),
            // What became of the other copy is the task's state, so this must not replace it.
            DeliveryEnd::Duplicate => {
                let last_event_at = self.routed.message.last_event_at(self.at);
                row.state_at = last_event_at.map_or(0, |at| at + 1);
            }
            _ => {}
        }
        row
    }

    fn events(&self, end: DeliveryEnd) -> Vec<TaskEvent> {
        let mut details = Vec::new();
        if let Some(run) = &self.failed_runs.canary {
            details.push(self.failed_run(EventKind::CanaryFailed, run));
        }
        details.extend(self.failure(end));
        let mut events: Vec<_> = details
            .into_iter()
            .map(|detail| TaskEvent::new(self.at, detail))
            .collect();
        events.extend(self.last_event(end));
        events
    }

    fn failed_run(&self, kind: EventKind, run: &FailedRun) -> EventDetail {
        EventDetail {
            kind,
            attempt: Some(self.routed.attempt()),
            duration_ms: Some(millis(run.took)),
            digest: Some(run.digest.clone()),
            category: run.failure.category.clone(),
            code: run.failure.code.clone(),
            reason: Some(shorten_reason(&run.failure.reason)),
            ..EventDetail::default()
        }
    }

    /// Describes the attempt's failure, if it failed. A failure can come with no run, as when the
    /// body cannot be read, and a run can fail and be held, as while a breaker is open.
    fn failure(&self, end: DeliveryEnd) -> Option<EventDetail> {
        let run = self.failed_runs.active.as_ref();
        let of_run = run.map(|run| self.failed_run(EventKind::Failed, run));
        let Some(diagnosis) = end.diagnosis() else {
            return of_run;
        };
        Some(EventDetail {
            kind: EventKind::Failed,
            attempt: Some(self.routed.attempt()),
            category: Some(diagnosis.classification.category.clone()),
            code: diagnosis.classification.code.clone(),
            reason: end.reason(),
            next_run_at: match end {
                DeliveryEnd::Retrying(waiting, _) => Some(waiting.until),
                _ => None,
            },
            ..of_run.unwrap_or_default()
        })
    }

    /// Returns the event that says where the delivery went. The failure says it for a retry.
    fn last_event(&self, end: DeliveryEnd) -> Option<TaskEvent> {
        let of_kind = |kind| EventDetail {
            kind,
            reason: end.reason(),
            ..EventDetail::default()
        };
        let of_run = |kind, took: Option<Duration>| EventDetail {
            attempt: Some(self.routed.attempt()),
            duration_ms: took.map(millis),
            digest: self.digest.map(str::to_owned),
            ..of_kind(kind)
        };
        let detail = match end {
            DeliveryEnd::Retrying(..) => return None,
            DeliveryEnd::Held(waiting, _) => {
                return Some(self.hold(waiting, of_kind(EventKind::Held)));
            }
            DeliveryEnd::Done(took) => of_run(EventKind::Succeeded, Some(took)),
            DeliveryEnd::Skipped(_) => of_run(EventKind::Skipped, None),
            DeliveryEnd::Duplicate => {
                return Some(TaskEvent::repeating(
                    "",
                    self.at,
                    of_kind(EventKind::Duplicate),
                ));
            }
            DeliveryEnd::Forwarded(_) => of_kind(EventKind::Forwarded),
            DeliveryEnd::Dead(_, letter_id) => EventDetail {
                letter_id: Some(letter_id.to_owned()),
                reason: None,
                ..of_kind(EventKind::Dead)
            },
            DeliveryEnd::Archived(_) => EventDetail {
                reason: Some("it goes straight to the archive".to_owned()),
                ..of_kind(EventKind::Dead)
            },
        };
        Some(TaskEvent::new(self.at, detail))
    }

    /// The holds for one reason between two attempts are one event.
    fn hold(&self, waiting: Waiting, mut detail: EventDetail) -> TaskEvent {
        if waiting.reason == WaitReason::NotDue {
            detail.kind = EventKind::Scheduled;
        }
        detail.wait_reason = Some(waiting.reason);
        detail.next_run_at = Some(waiting.until);
        let retried_at = self.routed.message.header_number(headers::RETRIED_AT);
        let attempt = self.routed.attempt();
        let series = format!("{} {attempt} {}", waiting.reason, retried_at.unwrap_or(0));
        TaskEvent::repeating(&series, self.at, detail)
    }

    fn lines(&self) -> Vec<RunLine> {
        let mut lines = Vec::new();
        let Some(route) = self.routed.route() else {
            return lines;
        };
        let plugin = &route.handler.plugin;
        let FailedRuns { canary, active } = self.failed_runs;
        for run in [canary, active].into_iter().flatten() {
            let mut log = run.taped.task_log(plugin, &run.task.body);
            if let (dropped @ 1.., Some(first)) = (run.taped.dropped_lines, log.first()) {
                let notice = TaskLine {
                    line: LogLine {
                        at: first.line.at,
                        level: "INFO".to_owned(),
                        text: format!("(the first {dropped} lines of this run's log are not kept)"),
                    },
                    recent_id: None,
                };
                log.insert(0, notice);
            }
            for TaskLine { line, recent_id } in log {
                lines.push(RunLine {
                    at: line.at,
                    attempt: self.routed.attempt(),
                    plugin: plugin.name.clone(),
                    digest: run.digest.clone(),
                    level: line.level,
                    text: line.text,
                    recent_id,
                });
            }
        }
        lines
    }
}

impl<'a> DeliveryEnd<'a> {
    fn diagnosis(self) -> Option<&'a Diagnosis> {
        match self {
            Self::Retrying(_, diagnosis) | Self::Dead(diagnosis, _) | Self::Archived(diagnosis) => {
                Some(diagnosis)
            }
            _ => None,
        }
    }

    fn reason(self) -> Option<String> {
        match self {
            Self::Done(_) => None,
            Self::Skipped(reason) => Some(shorten_reason(reason)),
            Self::Duplicate => Some("a copy was dropped as a duplicate".to_owned()),
            Self::Forwarded(queue) => Some(format!("no route takes it, so it went to {queue}")),
            Self::Held(_, reason) => Some(reason.to_string()),
            Self::Retrying(_, diagnosis) | Self::Dead(diagnosis, _) | Self::Archived(diagnosis) => {
                Some(shorten_reason(&diagnosis.failure.reason))
            }
        }
    }
}
