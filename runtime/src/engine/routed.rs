//! A message that has been routed: the task that its handler gets, and what each outcome makes of it.

use std::{sync::Arc, time::Duration};

use super::{
    classify::{Classified, classify},
    retry::{Next, Schedule, Wait},
    route,
    route::{Identity, Routing},
    timing,
    timing::Pending,
};
use crate::{
    config::{Config, Plugin, Queue, Route},
    model::{
        Failure, PROPERTY_NAMES, RetryState, Selector, Task, Verdict, View, category, charset,
        code, headers, now_ms, text,
    },
    telemetry::events::Cause,
};

/// Of a tracker's key.
pub const LONGEST_VALUE: usize = 1024;

pub struct Routed<'a> {
    config: &'a Config,
    pub schedule: &'a Schedule,
    pub queue: &'a Arc<Queue>,
    pub view: View<'a>,
    pub id: String,
    pub identity: Identity,
    pub retry_state: RetryState,
    pub route: Option<&'a Route>,
}

/// Everything that can become of a delivery.
pub enum Disposition<'a> {
    Done(Duration),
    Skipped(String),
    Duplicate,
    Forward(&'a str),
    Hold(Wait, &'static str),
    Retry(Wait, Diagnosis<'a>),
    DeadLetter(Diagnosis<'a>),
    Archive(Diagnosis<'a>),
    /// Back to the queue untouched: the host is stopping, or the channel is gone.
    Requeue,
}

pub struct Diagnosis<'a> {
    pub failure: Failure,
    pub classified: Classified<'a>,
    /// How long the handler ran, if it did.
    pub took: Option<Duration>,
}

impl<'a> Routed<'a> {
    /// Also returns the route to run, or the ending of a message that has none or may not run now.
    /// `new_id` is for one that gives no id.
    pub fn new(
        config: &'a Config,
        queue: &'a Arc<Queue>,
        schedule: &'a Schedule,
        view: View<'a>,
        new_id: fn() -> String,
    ) -> (Self, Result<&'a Route, Disposition<'a>>) {
        let identity = Identity::of(queue, &view);
        let routing = route::route(config, queue, &view, &identity);
        let routed = Self {
            id: route::task_id(queue, &view).unwrap_or_else(new_id),
            retry_state: RetryState::of(view.message),
            route: if let Routing::Route(route) = routing {
                Some(route)
            } else {
                None
            },
            config,
            schedule,
            queue,
            view,
            identity,
        };
        let next = match routing {
            Routing::Route(route) => match routed.time_to_wait() {
                Ok(None) => Ok(&**route),
                Ok(Some(Pending {
                    until_due,
                    until_expiry,
                })) => match schedule.delay(until_due, routed.retry_state) {
                    // Even the shortest wait queue could return it too late, so the worker waits with it in memory.
                    wait if wait.tier > until_due
                        && until_expiry.is_some_and(|left| left < 2 * wait.tier) =>
                    {
                        Ok(&**route)
                    }
                    wait => Err(Disposition::Hold(wait, "it is not due yet")),
                },
                Err(failure) => Err(routed.refuse(failure)),
            },
            Routing::Forward(target) => Err(Disposition::Forward(target)),
            Routing::Refuse(failure) => Err(routed.refuse(failure)),
        };
        (routed, next)
    }

    /// How long it is until the message is due. The error is why it can never run.
    pub fn time_to_wait(&self) -> Result<Option<Pending>, Failure> {
        if self.queue.not_before_from.is_none() && self.queue.expires_from.is_none() {
            return Ok(None);
        }
        timing::time_to_wait(self.queue, &self.view, self.config.limits.delay, now_ms())
    }

    pub fn attempt_number(&self) -> u32 {
        self.retry_state.retries.saturating_add(1)
    }

    pub fn task(&self) -> Task {
        let (message, max_attempts) = (self.view.message, self.retry().max_attempts);
        let is_the_producers = |name: &&String| {
            !name.starts_with(headers::PREFIX) && !headers::SET_BY_BROKER.contains(&name.as_str())
        };
        Task {
            id: self.id.clone(),
            task_type: self.identity.task_type.clone().unwrap_or_default(),
            queue: self.queue.name.clone(),
            partner: self.identity.partner.clone(),
            id_is_partners_own: self.identity.partner.is_some()
                && self
                    .queue
                    .id_from
                    .as_ref()
                    .is_some_and(|selector| self.view.select(selector).is_some()),
            attempt: self.attempt_number().min(max_attempts),
            max_attempts,
            properties: PROPERTY_NAMES
                .iter()
                .filter_map(|name| Some((name.to_string(), self.property(name)?)))
                .collect(),
            headers: message
                .headers
                .iter()
                .filter(|(name, _)| is_the_producers(name))
                .map(|(name, value)| (name.clone(), value.to_text()))
                .collect(),
            body: self
                .view
                .body
                .as_ref()
                .map(|body| (*body).clone())
                .unwrap_or_default(),
            hops: message.hops(),
            trace: Vec::new(),
            progress: self
                .route
                .is_some_and(|route| route.track.is_some())
                .then(Default::default),
        }
    }

    /// A property as the plugin sees it. JSON reaches the plugin as UTF-8, whatever charset it came in.
    fn property(&self, name: &str) -> Option<String> {
        let value = self.view.message.property(name)?;
        let is_json =
            || self.view.json.is_ok() || charset::declares_json(&self.view.message.properties);
        Some(match name {
            "content-type" if is_json() => charset::content_type_for_utf8(value),
            "content-encoding" if is_json() => charset::content_encoding_for_utf8(value),
            _ => value,
        })
    }

    /// The values of a tracker's key, or the failure if one is wanting.
    pub fn key(&self, key: &[Selector]) -> Result<Vec<String>, Failure> {
        let value = |selector: &Selector| {
            let problem = match self.view.select(selector) {
                Some(value) if value.len() <= LONGEST_VALUE => return Ok(value),
                Some(_) => "is longer than 1 KiB",
                None => "is missing",
            };
            let reason = format!("the route is tracked by {selector}, which {problem}");
            Err(Failure::host(category::VALIDATION, code::BAD_KEY, reason))
        };
        key.iter().map(value).collect()
    }

    /// The route's classifier, if it may see this message.
    pub fn classifier(&self) -> Option<&'a Arc<Plugin>> {
        let plugin = &self.route?.classifier.as_ref()?.plugin;
        plugin
            .serves(self.identity.partner.as_deref())
            .then_some(plugin)
    }

    /// After a run that failed. `verdict` comes with the name of the classifier that gave it.
    pub fn fail(
        &self,
        failure: Failure,
        verdict: Option<(&str, Verdict)>,
        took: Duration,
    ) -> Disposition<'a> {
        let classified = classify(&self.config.categories, &failure, verdict);
        self.judge(Diagnosis {
            failure,
            classified,
            took: Some(took),
        })
    }

    /// After a failure that no handler had a part in.
    pub fn refuse(&self, failure: Failure) -> Disposition<'a> {
        self.judge(self.diagnose(failure))
    }

    pub fn diagnose(&self, failure: Failure) -> Diagnosis<'a> {
        Diagnosis {
            classified: classify(&self.config.categories, &failure, None),
            failure,
            took: None,
        }
    }

    pub fn defer(&self, time: Duration) -> Disposition<'a> {
        self.hold(Some(time), "its handler deferred it")
    }

    /// For so long, or else backing off. `why` follows a colon.
    pub fn hold(&self, time: Option<Duration>, why: &'static str) -> Disposition<'a> {
        match self.schedule.hold(time, self.retry_state) {
            Some(wait) => Disposition::Hold(wait, why),
            None => {
                let (limit, key) = (text::duration(self.queue.max_hold), &self.queue.key);
                let reason = format!(
                    "the message would be held for more than {limit} (queues.{key}.max_hold): {why}"
                );
                Disposition::DeadLetter(self.diagnose(Failure::host(
                    category::TRANSIENT,
                    code::MAX_HOLD,
                    reason,
                )))
            }
        }
    }

    /// The next leg, if the message is in the middle of a wait.
    pub fn resume(&self) -> Option<Disposition<'a>> {
        self.schedule
            .resume(self.retry_state)
            .map(|wait| Disposition::Hold(wait, "its wait is not over"))
    }

    fn judge(&self, diagnosis: Diagnosis<'a>) -> Disposition<'a> {
        match self
            .schedule
            .after_failure(self.retry(), &diagnosis.classified, self.retry_state)
        {
            Next::Retry(wait) => Disposition::Retry(wait, diagnosis),
            Next::DeadLetter => Disposition::DeadLetter(diagnosis),
            Next::Archive => Disposition::Archive(diagnosis),
        }
    }

    fn retry(&self) -> &'a crate::config::Retry {
        self.route.map_or(&self.queue.retry, |route| &route.retry)
    }
}

impl Diagnosis<'_> {
    pub fn cause(&self) -> Cause<'_> {
        Cause {
            category: &self.classified.category.name,
            code: self.classified.code.as_deref(),
            reason: &self.failure.reason,
        }
    }
}
