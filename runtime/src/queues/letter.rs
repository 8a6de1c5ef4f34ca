//! The copies that the worker publishes in a delivery's place, with their diagnostic headers.

use super::job::Job;
use crate::{
    config::QueueKind,
    engine::routed::Diagnosis,
    letters::new_id,
    model::{Attempt, Message, RetryState, Value, headers, now_ms, random_id, text},
};

/// Task types, partners and labels come from the message, and can be of any length.
const LONGEST_LABEL: usize = 1024;
const SHORTEST_REASON: usize = 256;

impl Job<'_> {
    /// A copy that goes on with this task. A failed run is added to its history.
    pub(super) fn copy(
        &self,
        queue: &str,
        retry_state: RetryState,
        diagnosis: Option<&Diagnosis>,
    ) -> Message {
        let mut copy = self.view.message.readdressed(queue);
        // The host's classic queues ignore priorities, so there the retry can return with its own.
        if self.queue.kind == QueueKind::Classic {
            copy.restore_priority();
        }
        retry_state.write(&mut copy);
        copy.set_header(headers::TASK_ID, self.id.as_str());
        self.new_trace
            .get()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| copy.set_header(name, value.as_str()));
        for name in headers::DIAGNOSIS {
            copy.headers.remove(name);
        }
        if let Some((diagnosis, took)) =
            diagnosis.and_then(|diagnosis| Some((diagnosis, diagnosis.took?)))
        {
            let cause = diagnosis.cause();
            Attempt {
                number: self.attempt_number(),
                ended_at: now_ms(),
                took,
                category: cause.category,
                code: cause.code,
                reason: cause.reason,
            }
            .record(&mut copy);
        }
        copy
    }

    pub(super) fn forwarded(&self, queue: &str) -> Message {
        let mut copy = self.view.message.readdressed(queue);
        copy.restore_priority();
        copy.set_header(headers::HOPS, i64::from(self.view.message.hops()) + 1);
        copy
    }

    pub(super) fn letter(&self, queue: &str, diagnosis: &Diagnosis) -> Message {
        let Diagnosis {
            failure,
            classified,
            ..
        } = diagnosis;
        let mut letter = self.copy(
            queue,
            RetryState {
                remaining_delay: Default::default(),
                ..self.retry_state
            },
            Some(diagnosis),
        );
        let plugin = self
            .route
            .map(|route| self.generation.plugin(&route.handler.plugin));
        let labels = self
            .queue
            .labels
            .iter()
            .map(|(name, selector)| (name.as_str(), self.view.select(selector)));
        let facts = [
            (headers::LETTER_ID, Some(new_id(&random_id(), &letter.body))),
            (headers::CATEGORY, Some(classified.category.name.clone())),
            (headers::SEVERITY, Some(classified.severity.to_string())),
            (headers::CODE, classified.code.clone()),
            (headers::CLASSIFIED_BY, Some(classified.by.clone())),
            (
                headers::TASK_TYPE,
                Some(
                    self.identity
                        .task_type
                        .clone()
                        .unwrap_or_else(|| "unknown".to_owned()),
                ),
            ),
            (headers::TRACKER, self.tracker_id()),
            (headers::PARTNER, self.identity.partner.clone()),
            (headers::ROUTE, self.route.map(|route| route.name.clone())),
            (
                headers::PLUGIN,
                plugin.map(|plugin| plugin.config.name.clone()),
            ),
            (
                headers::PLUGIN_DIGEST,
                plugin.map(|plugin| plugin.code.digest.clone()),
            ),
        ];
        for (name, value) in facts.into_iter().chain(labels) {
            if let Some(value) = value {
                letter.set_header(
                    name,
                    if value.len() > LONGEST_LABEL {
                        text::shorten(&value, LONGEST_LABEL)
                    } else {
                        value
                    },
                );
            }
        }
        letter.set_header(
            headers::REASON,
            text::shorten(&failure.reason, self.generation.config.limits.reason),
        );
        let now = now_ms();
        letter.set_header(headers::FAILED_AT, now);
        letter.set_header(
            headers::FIRST_DEATH_TIME,
            letter
                .header_number(headers::FIRST_DEATH_TIME)
                .unwrap_or(now),
        );
        if !failure.details.is_empty() {
            letter.set_header(
                headers::DETAILS,
                Value::Table(
                    failure
                        .details
                        .iter()
                        .map(|(name, value)| (name.clone(), value.as_str().into()))
                        .collect(),
                ),
            );
        }
        letter
    }

    /// `copy` without the diagnostics that can be spared, if it has any.
    pub(super) fn lightened(&self, copy: &Message) -> Option<Message> {
        let mut light = copy.clone();
        let added_labels = self
            .queue
            .labels
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| !self.view.message.headers.contains_key(*name));
        for name in [
            headers::HISTORY,
            headers::DETAILS,
            headers::PLUGIN_DIGEST,
            headers::ROUTE,
        ]
        .into_iter()
        .chain(added_labels)
        {
            light.headers.remove(name);
        }
        if let Some(reason) = light.header_text(headers::REASON) {
            light.set_header(headers::REASON, text::shorten(&reason, SHORTEST_REASON));
        }
        (light.headers != copy.headers).then_some(light)
    }
}
