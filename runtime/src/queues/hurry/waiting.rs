//! A message that has been read from a wait queue.

use std::{sync::Arc, time::Duration};

use crate::{
    config::{Config, Queue},
    engine::RoutedMessage,
    letters::base_id,
    model::{Message, RetryState, TaskState, WaitReason, Waiting, headers, search::passes_filter},
    storage::store::TaskFilter,
};

/// A waiting task, as its message describes it.
pub struct WaitingTask {
    pub routed: RoutedMessage,
    pub reason: WaitReason,
    /// When the task began this wait. It is 0 if the message does not say.
    pub since: i64,
    /// What is left of the wait, if the message says.
    time_left: Duration,
}

impl WaitingTask {
    /// This decodes the message's body, so it blocks.
    pub fn read(config: &Arc<Config>, queue: &Arc<Queue>, message: Message, now: i64) -> Self {
        let waiting = Waiting::from_headers(&message);
        let since = message.last_event_at(now).unwrap_or(0);
        let fallback_id = base_id(queue, &message);
        let routed = RoutedMessage::read(config, queue, message, &fallback_id);
        // Hosts before task history did not write down why a message waits.
        let guessed_reason = match routed.due_at() {
            Some(_) => WaitReason::NotDue,
            None => WaitReason::Retry,
        };
        Self {
            reason: waiting.map_or(guessed_reason, |waiting| waiting.reason),
            time_left: waiting.map_or(Duration::ZERO, |waiting| waiting.time_left(now)),
            since,
            routed,
        }
    }

    /// A producer has chosen when a scheduled task runs, so the filter must ask for such a task by
    /// its id, its state or its reason.
    pub fn matches(&self, filter: &TaskFilter) -> bool {
        let routed = &self.routed;
        let is_named =
            filter.id.is_some() || filter.state.is_some() || filter.wait_reason.is_some();
        let has_label = |(name, value): (&String, &String)| {
            let mut labels = routed.labels().into_iter().flatten();
            labels.any(|label| label.0 == *name && label.1 == *value)
        };
        (is_named || self.reason != WaitReason::NotDue)
            && passes_filter(&filter.id, Some(routed.id()))
            && filter.allows_partner(routed.partner())
            && passes_filter(&filter.task_type, routed.task_type())
            && passes_filter(&filter.route, routed.route().map(|route| &*route.name))
            && filter
                .state
                .is_none_or(|state| state == self.reason.state())
            && filter
                .wait_reason
                .is_none_or(|reason| reason == self.reason)
            && filter.since.is_none_or(|since| self.since >= since)
            && filter.until.is_none_or(|until| self.since <= until)
            && filter.labels.iter().all(has_label)
    }

    /// Returns the copy for the work queue, whose task's latest event is at the time `at`.
    pub fn copy_to_run_now(&self, at: i64) -> Message {
        let routed = &self.routed;
        let mut copy = routed.message.readdressed(&routed.queue.name);
        copy.restore_priority();
        let mut retry_state = RetryState {
            remaining_delay: Duration::ZERO,
            // If the task is held again, its holds start short again.
            holds: 0,
            ..routed.retry_state
        };
        match self.reason.state() {
            // The whole hold was counted towards `max_hold` when it began.
            TaskState::Held => retry_state.held = retry_state.held.saturating_sub(self.time_left),
            TaskState::Scheduled => copy.set_header(headers::HURRIED, at),
            _ => {}
        }
        retry_state.write(&mut copy);
        copy.headers.remove(headers::WAITING);
        copy.set_header(headers::TASK_ID, routed.id());
        copy.set_header(headers::EVENT_AT, at);
        copy
    }
}
