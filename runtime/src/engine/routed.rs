//! A message together with everything that the engine has read from it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;

use super::{
    Diagnosis, Disposition,
    classify::{ClassifierAnswer, classify},
    decode::{self, DecodeResult},
    retry::WaitQueues,
    route::{self, Routing, TaskId},
    scheduler::Hold,
    timing::Timing,
    track,
};
use crate::{
    config::{self, Config, Queue, Retry, Route},
    model::{
        Action, Failure, Fields, Identity, Message, PROPERTY_NAMES, RetryState, Task, View,
        category, charset, code, headers, random_id, text,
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
    pub routing: Routing,
    /// The error says why the task can never run.
    pub timing: Result<Timing, Failure>,
    /// The task's row, if its route is tracked. The error says why its key is unusable.
    pub tracker: Result<Option<Box<Tracker>>, Failure>,
}

impl Facts {
    fn read(config: &Config, queue: &Queue, view: &View) -> Self {
        let identity = queue.identify(view);
        let id = route::task_id(queue, view).unwrap_or_else(|| TaskId {
            text: random_id(),
            is_from_producer: false,
        });
        let routing = route::route(config, queue, view, &identity);
        let tracker = match &routing {
            Routing::Route(route) => track::read_tracker(queue, route, view, &identity, &id.text),
            Routing::Forward(_) | Routing::Refuse(_) => Ok(None),
        };
        Self {
            id,
            identity,
            is_json: view.json.is_ok(),
            routing,
            timing: Timing::read(queue, view, config.limits.delay),
            tracker,
        }
    }
}

/// What is known of the message.
impl RoutedMessage {
    pub(super) async fn new(
        config: &Arc<Config>,
        queue: &Arc<Queue>,
        message: Message,
        body: &DecodeResult,
    ) -> Self {
        let max_depth = config.limits.json_depth;
        let config = config.clone();
        let queue = queue.clone();
        // The closure may run on another thread, so it owns the two and hands them back.
        let read = move |view: &View| (Facts::read(&config, &queue, view), config, queue);
        let (facts, config, queue) = decode::parse(&message, body, max_depth, read).await;
        Self {
            config,
            queue,
            retry_state: RetryState::of(&message),
            message,
            new_trace: OnceLock::new(),
            facts,
        }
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

    pub fn route(&self) -> Option<&Arc<Route>> {
        match &self.facts.routing {
            Routing::Route(route) => Some(route),
            Routing::Forward(_) | Routing::Refuse(_) => None,
        }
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
            id_is_partners_own: self.partner().is_some() && self.facts.id.is_from_producer,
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

    fn retry_policy(&self) -> &Retry {
        self.route().map_or(&self.queue.retry, |route| &route.retry)
    }

    pub(super) fn wait_queues(&self) -> WaitQueues<'_> {
        WaitQueues::of(&self.config, &self.queue)
    }
}

/// The dispositions that follow from a failure or a hold.
impl RoutedMessage {
    /// Classifies a failure that no handler had a part in.
    pub fn diagnose(&self, failure: Failure) -> Diagnosis {
        Diagnosis {
            classification: classify(&self.config.categories, &failure, None),
            failure,
            took: None,
        }
    }

    /// Decides what follows a failure that came before any handler ran.
    pub(super) fn refuse(&self, failure: Failure) -> Disposition {
        self.retry_or_give_up(self.diagnose(failure))
    }

    /// Decides what follows a failed run.
    pub(super) fn fail(
        &self,
        failure: Failure,
        answer: Option<ClassifierAnswer>,
        took: Duration,
    ) -> Disposition {
        self.retry_or_give_up(Diagnosis {
            classification: classify(&self.config.categories, &failure, answer),
            failure,
            took: Some(took),
        })
    }

    /// Holds the task. If its holds would then exceed `max_hold`, it becomes a dead letter instead.
    pub(super) fn hold(&self, hold: Hold) -> Disposition {
        if let Some(wait) = self.wait_queues().hold(hold.duration, self.retry_state) {
            return Disposition::Hold(wait, hold.reason);
        }
        let reason = format!(
            "the message would be held for more than {} (queues.{}.max_hold): {}",
            text::duration(self.queue.max_hold),
            self.queue.key,
            hold.reason
        );
        let failure = Failure::host(category::TRANSIENT, code::MAX_HOLD, reason);
        Disposition::DeadLetter(self.diagnose(failure))
    }

    fn retry_or_give_up(&self, diagnosis: Diagnosis) -> Disposition {
        let classification = &diagnosis.classification;
        match classification.action {
            Action::Archive => Disposition::Archive(diagnosis),
            Action::DeadLetter => Disposition::DeadLetter(diagnosis),
            Action::Retry => {
                let policy = self.retry_policy();
                let wait_queues = self.wait_queues();
                match wait_queues.retry(policy, classification, self.retry_state) {
                    Some(wait) => Disposition::Retry(wait, diagnosis),
                    None => Disposition::DeadLetter(diagnosis),
                }
            }
        }
    }
}
