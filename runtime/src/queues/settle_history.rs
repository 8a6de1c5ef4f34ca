//! Telling task history how a delivery was settled.

use std::borrow::Cow;

use super::settle::Settlement;
use crate::{
    engine::retry::Wait,
    history::{Delivery, DeliveryEnd},
    model::{Fields, View, WaitReason, Waiting, millis, now_ms},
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

    /// Notes a delivery that needs no copy. By default most such deliveries are only counted.
    pub(super) async fn note_success(&self, end: DeliveryEnd<'_>) {
        if end.is_recorded(self.routed, &self.runs.failed) {
            Box::pin(self.note(end, self.event_time())).await;
        } else {
            self.settler.history.count(self.routed, end);
        }
    }

    /// Counts the delivery, and adds it to its task's history if the queue records such tasks.
    pub(super) async fn note(&self, end: DeliveryEnd<'_>, at: i64) {
        let labels = if self.routed.queue.has_history() {
            self.read_labels().await
        } else {
            Cow::default()
        };
        self.note_with_labels(&labels, end, at);
    }

    /// Does the same as [`Self::note`], for a caller that has read the labels already.
    pub(super) fn note_with_labels(&self, labels: &Fields, end: DeliveryEnd<'_>, at: i64) {
        self.settler.history.count(self.routed, end);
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
