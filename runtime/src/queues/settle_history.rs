//! Telling task history how a delivery was settled.

use std::borrow::Cow;

use super::settle::Settlement;
use crate::{
    engine::retry::Wait,
    history::{Delivery, DeliveryEnd},
    model::{Fields, View, WaitReason, Waiting, millis, now_ms},
    telemetry::metrics::DeliveryOutcome,
};

impl<'a> Settlement<'a> {
    pub(super) fn waiting(&self, reason: WaitReason, wait: &Wait) -> Waiting {
        let due_at = self
            .routed
            .due_at()
            .filter(|_| reason == WaitReason::NotDue);
        let until = due_at.unwrap_or_else(|| now_ms().saturating_add(millis(wait.total())));
        Waiting { reason, until }
    }

    pub(super) fn event_time(&self) -> i64 {
        self.routed.message.next_event_at(now_ms())
    }

    pub(super) fn count(&self, outcome: DeliveryOutcome) {
        self.settler.history.count(self.routed, outcome);
    }

    /// Counts a delivery that needs no copy. By default most such deliveries have no history.
    pub(super) async fn note_success(&self, outcome: DeliveryOutcome, end: DeliveryEnd<'_>) {
        self.count(outcome);
        if end.is_recorded(self.routed, &self.runs.failed) {
            Box::pin(self.note(end, self.event_time())).await;
        }
    }

    /// Adds the delivery to its task's history, if the queue has one.
    pub(super) async fn note(&self, end: DeliveryEnd<'_>, at: i64) {
        if self.routed.queue.has_history() {
            self.note_with(&*self.read_labels().await, end, at);
        }
    }

    pub(super) fn note_with(&self, labels: &Fields, end: DeliveryEnd<'_>, at: i64) {
        let failed_runs = &self.runs.failed;
        if !end.is_recorded(self.routed, failed_runs) {
            return;
        }
        let handler = self.routed.route().map(|route| &route.handler.plugin);
        let version = handler.map(|plugin| match self.snapshot.canary(plugin) {
            Some(canary) if self.runs.has_canary_passed => &canary.plugin,
            _ => self.snapshot.plugin(plugin),
        });
        let delivery = Delivery {
            routed: self.routed,
            labels,
            failed_runs,
            digest: version.map(|version| version.code.digest.as_str()),
            at,
        };
        self.settler.history.note_delivery(&delivery, end);
    }

    /// Returns the names and values of those of the queue's labels that the message has.
    pub(super) async fn read_labels(&self) -> Cow<'a, Fields> {
        if let Some(labels) = self.routed.labels() {
            return Cow::Borrowed(labels);
        }
        if self.routed.queue.labels.is_empty() {
            return Cow::default();
        }
        let queue = self.routed.queue.clone();
        let read = move |view: &View| queue.read_labels(view);
        Cow::Owned(self.accepted.read_body(&self.routed.message, read).await)
    }
}
