//! A message together with everything that the engine has read from it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::{
    decode::{self, DecodeResult},
    retry::WaitQueues,
    route::{self, Routing, TaskId},
    timing::Timing,
    track,
};
use crate::{
    config::{self, Config, Queue, RecordedTasks, Retry, Route},
    model::{
        Failure, Fields, Identity, Message, OrderKey, PROPERTY_NAMES, RetryState, Task, View,
        charset, headers, parse_time, random_id,
    },
    storage::store::Tracker,
};

/// A message, and what it means under one configuration.
pub struct RoutedMessage {
    pub config: Arc<Config>,
    pub queue: Arc<Queue>,
    /// The message as it was delivered. Its body may be compressed.
    pub message: Message,
    /// The attempts and holds that the task has had so far.
    pub retry_state: RetryState,
    /// The context of a trace that began at this attempt. Copies of the message carry it on.
    pub new_trace: OnceLock<Fields>,
    pub(super) facts: Facts,
}

/// What routing reads from a message. It is all read at once, so that the body is parsed only once.
pub(super) struct Facts {
    id: TaskId,
    identity: Identity,
    is_json: bool,
    /// The value that the queue's `order_by` selects.
    key: Option<String>,
    /// The time that the queue's `event_time_from` selects, in epoch milliseconds.
    event_time: Option<i64>,
    /// The queue's labels. They are read here only if history is sure to want them, so that a task
    /// which simply succeeds does not pay for them.
    labels: Option<Fields>,
    pub routing: Routing,
    /// The error says why the task can never run.
    pub timing: Result<Timing, Failure>,
    /// The task's row, if its route is tracked. The error says why its key is unusable.
    pub tracker: Result<Option<Box<Tracker>>, Failure>,
}

impl Facts {
    /// `new_id` is for a message that gives its task no id.
    fn read(config: &Config, queue: &Queue, view: &View, new_id: impl FnOnce() -> String) -> Self {
        let identity = queue.identify(view);
        let id = route::task_id(queue, view).unwrap_or_else(|| TaskId {
            text: new_id(),
            is_from_producer: false,
        });
        let routing = route::route(config, queue, view, &identity);
        let tracker = match &routing {
            Routing::Route(route) => track::read_tracker(queue, route, view, &identity, &id.text),
            Routing::Forward(_) | Routing::Hold | Routing::Refuse(_) => Ok(None),
        };
        let event_time = queue
            .event_time_from
            .as_ref()
            .and_then(|at| view.select(at));
        let needs_labels =
            queue.history.record == RecordedTasks::All || has_been_here_before(view.message);
        let timing = Timing::read(queue, view, config.limits.delay);
        let is_keyless = timing
            .as_ref()
            .is_ok_and(|timing| timing.waits_outside_its_key(queue));
        let order_by = queue.order_by.as_ref().filter(|_| !is_keyless);
        Self {
            labels: needs_labels.then(|| queue.read_labels(view)),
            event_time: event_time.and_then(|written| parse_time(written.trim())),
            id,
            identity,
            is_json: view.json.is_ok(),
            key: order_by.and_then(|key| view.select(key)),
            routing,
            timing,
            tracker,
        }
    }
}

fn has_been_here_before(message: &Message) -> bool {
    message.headers.contains_key(headers::TASK_ID)
}

impl RoutedMessage {
    pub(super) async fn new(
        config: &Arc<Config>,
        queue: &Arc<Queue>,
        message: Message,
        body: &DecodeResult,
    ) -> Arc<Self> {
        let max_depth = config.limits.json_depth;
        let config = config.clone();
        let queue = queue.clone();
        // The closure may run on another thread, so it owns the two and hands them back.
        let read =
            move |view: &View| (Facts::read(&config, &queue, view, random_id), config, queue);
        let (facts, config, queue) = decode::parse(&message, body, max_depth, read).await;
        Arc::new(Self::with_facts(config, queue, message, facts))
    }

    /// Reads a waiting message or a dead letter as the worker would, with its labels. `fallback_id`
    /// is for a message that gives its task no id. This decodes the body, so it blocks.
    pub fn read(
        config: &Arc<Config>,
        queue: &Arc<Queue>,
        message: Message,
        fallback_id: &str,
    ) -> Self {
        let body = decode::decode_blocking(&config.limits, &message);
        let view = View::new(&message, &body, config.limits.json_depth);
        let mut facts = Facts::read(config, queue, &view, || fallback_id.to_owned());
        facts.labels.get_or_insert_with(|| queue.read_labels(&view));
        Self::with_facts(config.clone(), queue.clone(), message, facts)
    }

    fn with_facts(config: Arc<Config>, queue: Arc<Queue>, message: Message, facts: Facts) -> Self {
        Self {
            config,
            queue,
            retry_state: RetryState::from_headers(&message),
            message,
            new_trace: OnceLock::new(),
            facts,
        }
    }

    /// Returns whether the message comes from a wait queue, or is a dead letter that was retried.
    pub fn has_been_here_before(&self) -> bool {
        has_been_here_before(&self.message)
    }

    /// Returns the queue's labels, if they were read along with the route.
    pub fn labels(&self) -> Option<&Fields> {
        self.facts.labels.as_ref()
    }

    /// Returns when a scheduled task may run, in epoch milliseconds, unless that time has passed.
    pub fn due_at(&self) -> Option<i64> {
        self.facts.timing.as_ref().ok()?.due_epoch_ms
    }

    pub fn id(&self) -> &str {
        &self.facts.id.text
    }

    pub fn task_type(&self) -> Option<&str> {
        self.facts.identity.task_type.as_deref()
    }

    pub fn partner(&self) -> Option<&str> {
        self.facts.identity.partner.as_deref()
    }

    /// Returns the task's key, if its queue is ordered and its message has one.
    pub fn order_key(&self) -> Option<OrderKey> {
        let key = self.facts.key.clone()?;
        Some(OrderKey::new(self.facts.identity.partner.clone(), key))
    }

    /// Returns when the event that the message reports happened, in epoch milliseconds.
    pub fn event_time(&self) -> Option<i64> {
        self.facts.event_time
    }

    pub fn route(&self) -> Option<&Arc<Route>> {
        match &self.facts.routing {
            Routing::Route(route) => Some(route),
            Routing::Forward(_) | Routing::Hold | Routing::Refuse(_) => None,
        }
    }

    /// Returns whether the task is held because its route's file cannot be used.
    pub fn awaits_its_file(&self) -> bool {
        matches!(self.facts.routing, Routing::Hold)
    }

    /// Returns the task's row, if its route is tracked and its key is complete.
    pub fn tracker(&self) -> Option<&Tracker> {
        self.facts.tracker.as_ref().ok()?.as_deref()
    }

    /// Returns the route's classifier, unless that plugin belongs to another partner.
    pub fn classifier(&self) -> Option<&Arc<config::Plugin>> {
        let plugin = &self.route()?.classifier.as_ref()?.plugin;
        plugin.serves(self.partner()).then_some(plugin)
    }

    /// Returns which attempt this is, counting from 1.
    pub fn attempt(&self) -> u32 {
        self.retry_state.retries.saturating_add(1)
    }

    pub fn max_attempts(&self) -> u32 {
        self.retry_policy().max_attempts
    }

    /// Builds the task that a plugin receives.
    pub(super) fn task(&self, body: Bytes) -> Task {
        let max_attempts = self.max_attempts();
        let mut producer_headers = Fields::new();
        for (name, value) in &self.message.headers {
            let is_internal =
                name.starts_with(headers::PREFIX) || headers::SET_BY_BROKER.contains(&&**name);
            if !is_internal {
                producer_headers.push((name.clone(), value.to_text()));
            }
        }
        let properties = PROPERTY_NAMES.iter();
        Task {
            id: self.id().to_owned(),
            task_type: self.task_type().unwrap_or_default().to_owned(),
            queue: self.queue.name.clone(),
            partner: self.facts.identity.partner.clone(),
            id_is_partner_scoped: self.partner().is_some() && self.facts.id.is_from_producer,
            attempt: self.attempt().min(max_attempts),
            max_attempts,
            properties: properties
                .filter_map(|name| Some((name.to_string(), self.property(name)?)))
                .collect(),
            headers: producer_headers,
            body,
            hops: self.message.hops(),
            trace: Fields::new(),
            progress: self.tracker().map(|_| Default::default()),
        }
    }

    /// Returns a property as a plugin sees it. JSON always reaches a plugin as UTF-8, so the
    /// properties that named its original charset are changed to match.
    fn property(&self, name: &str) -> Option<String> {
        let value = self.message.property(name)?;
        let is_json = || self.facts.is_json || charset::declares_json(&self.message.properties);
        Some(match name {
            "content-type" if is_json() => charset::content_type_for_utf8(value),
            "content-encoding" if is_json() => charset::content_encoding_for_utf8(value),
            _ => value,
        })
    }

    pub(super) fn retry_policy(&self) -> &Retry {
        self.route().map_or(&self.queue.retry, |route| &route.retry)
    }

    pub(super) fn wait_queues(&self) -> WaitQueues<'_> {
        WaitQueues::of(&self.config, &self.queue)
    }
}
