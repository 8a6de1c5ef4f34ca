//! Passing one of a test case's messages through the engine.

use std::{
    future::ready,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{Fixtures, Report, TestCase};
use crate::{
    config::{self, Config, Queue, Route, Settings},
    engine::{self, Accepted, CommitTarget, Event, Origin, Ports, RoutedMessage, Scheduler},
    letters::redriven,
    mail::{Mail, MailError},
    model::{Failure, Message, Outcome, RetryState, Verdict},
    plugins::{
        ClassifierError, Invocation, Observer, Plugin, Run, Runnable, Simulation,
        capabilities::{
            http::{Replies, Reply},
            outbox::Sender,
        },
    },
};

/// Runs the case's own message. The replies that it does not use are left in `replies`.
pub async fn main(
    case: &TestCase,
    fixtures: &mut Fixtures<'_>,
    replies: &mut Option<Vec<Reply>>,
) -> Result<Report> {
    let attempt = case.attempt.unwrap_or(1);
    let accepted = accept(&fixtures.harness.config, case, &case.message, attempt).await?;
    execute(accepted, case, case.failure.clone(), fixtures, replies).await
}

/// Runs one of the messages that come before the case's own.
pub async fn earlier(
    case: &TestCase,
    message: &Message,
    fixtures: &mut Fixtures<'_>,
    replies: &mut Option<Vec<Reply>>,
) -> Result<Report> {
    let accepted = accept(&fixtures.harness.config, case, message, 1).await?;
    execute(accepted, case, None, fixtures, replies).await
}

/// Routes the message on the case's queue, or else on the first queue that has a route for it.
async fn accept(
    config: &Arc<Config>,
    case: &TestCase,
    message: &Message,
    attempt: u32,
) -> Result<Accepted> {
    let unknown_queue = || {
        let name = case.queue.as_deref().unwrap_or_default();
        let known: Vec<_> = config.queues.iter().map(|queue| &*queue.key).collect();
        let known = known.join(", ");
        format!("there is no queue \"{name}\"; the configuration has {known}")
    };
    if let Some(name) = &case.queue {
        let queue = config.queue(name).with_context(unknown_queue)?;
        return Ok(accept_on(config, queue, message, attempt).await);
    }
    for queue in &config.queues {
        let accepted = accept_on(config, queue, message, attempt).await;
        if accepted.routed().route().is_some() {
            return Ok(accepted);
        }
    }
    let first = config.queues.first().with_context(unknown_queue)?;
    Ok(accept_on(config, first, message, attempt).await)
}

async fn accept_on(
    config: &Arc<Config>,
    queue: &Arc<Queue>,
    message: &Message,
    attempt: u32,
) -> Accepted {
    let delivered = Message {
        routing_key: queue.name.clone(),
        ..message.clone()
    };
    let mut message = redriven(queue, &delivered, &queue.name);
    let retry_state = RetryState {
        retries: attempt.saturating_sub(1),
        ..RetryState::default()
    };
    retry_state.write(&mut message);
    engine::accept(
        &Scheduler::new(config),
        config,
        queue,
        message,
        Origin::DryRun,
    )
    .await
}

async fn execute(
    mut accepted: Accepted,
    case: &TestCase,
    given_failure: Option<Failure>,
    fixtures: &mut Fixtures<'_>,
    replies: &mut Option<Vec<Reply>>,
) -> Result<Report> {
    let routed = accepted.routed();
    let harness = fixtures.harness;
    let handler: Box<dyn Runnable> = match (accepted.route_to_run(), given_failure) {
        // The message's fate is decided already, so this handler is never called.
        (None, _) => Box::new(GivenFailure(Failure::default())),
        (Some(_), Some(failure)) => {
            harness.check_override_classifies()?;
            Box::new(GivenFailure(failure))
        }
        (Some(route), None) => {
            let plugin = &route.handler.plugin;
            let code = tokio::task::block_in_place(|| harness.handler_code(plugin))?;
            fixtures.prepare_for(plugin, routed.partner()).await?;
            Box::new(fixtures.plugin(plugin, code))
        }
    };
    let simulation = replies
        .take()
        .map(|all| Simulation::Fixtures(Replies::new(all)));
    let ports = HarnessPorts {
        case,
        fixtures,
        routed: &routed,
        handler,
        classifier: OnceLock::new(),
        observer: Arc::new(Observer {
            now: case.now,
            seed: case.seed,
            ..Observer::new(simulation)
        }),
        report: Mutex::new(Report::new(&routed)),
    };

    let disposition = engine::execute(&mut accepted, &ports).await;

    if let Some(Simulation::Fixtures(remaining)) = &ports.observer.simulation {
        *replies = Some(remaining.take_unused());
    }
    ports.classifier.into_inner().transpose()?;
    let mut report = ports.report.into_inner();
    report.add_disposition(&disposition);
    report.add_transcript(std::mem::take(&mut ports.observer.transcript.lock()));
    Ok(report)
}

/// What the engine gets from the harness.
struct HarnessPorts<'a> {
    case: &'a TestCase,
    fixtures: &'a Fixtures<'a>,
    routed: &'a RoutedMessage,
    handler: Box<dyn Runnable>,
    /// Is compiled only if the handler fails. An error in loading it is reported afterwards.
    classifier: OnceLock<Result<Option<Plugin>>>,
    observer: Arc<Observer>,
    report: Mutex<Report>,
}

impl HarnessPorts<'_> {
    fn load_classifier(&self) -> Result<Option<Plugin>> {
        let Some(route) = self.routed.route() else {
            return Ok(None);
        };
        let handler = &*route.handler.plugin;
        let configured = self.routed.classifier().map(Arc::as_ref);
        let load = || self.fixtures.harness.classifier_code(handler, configured);
        let code = tokio::task::block_in_place(load)?;
        Ok(code.map(|code| self.fixtures.plugin(configured.unwrap_or(handler), code)))
    }
}

impl Ports for HarnessPorts<'_> {
    fn handler(&self, _: &Route) -> &dyn Runnable {
        &*self.handler
    }

    fn classifier(&self) -> Option<(&str, &dyn Runnable)> {
        match self.classifier.get_or_init(|| self.load_classifier()) {
            Ok(Some(plugin)) => Some((&plugin.config.name, plugin)),
            Ok(None) | Err(_) => None,
        }
    }

    fn commit_target(&self) -> Option<CommitTarget<'_>> {
        Some(CommitTarget {
            store: &self.fixtures.store,
            sender: &NoSender,
        })
    }

    fn settings(&self, route: &Route) -> Arc<Settings> {
        let mut settings = Settings::clone(&route.settings);
        settings.extend(self.case.settings.clone());
        settings.retain(|name, _| !self.case.unset.contains(name));
        Arc::new(settings)
    }

    fn observer(&self) -> Option<Arc<Observer>> {
        Some(self.observer.clone())
    }

    fn notify(&self, event: Event) {
        let mut report = self.report.lock();
        match event {
            // A given failure takes no time, because no handler ran.
            Event::HandlerReturned(took) if !took.is_zero() => report.set_run_time(took),
            Event::ClassifierFailed { plugin, reason } => {
                let fault = format!("the classifier {plugin} failed, and was skipped: {reason}");
                report.faults.push(fault);
            }
            Event::Shortage { reason, error } => report.faults.push(format!("{reason}: {error}")),
            _ => {}
        }
    }
}

/// Stands in for the handler of a case that gives its failure, in order to test a classifier.
struct GivenFailure(Failure);

impl Runnable for GivenFailure {
    fn digest(&self) -> &str {
        ""
    }

    fn handle<'a>(&'a self, _: &'a Invocation) -> BoxFuture<'a, Run> {
        Box::pin(ready(Run {
            outcome: Outcome::Failed(self.0.clone()),
            effects: Vec::new(),
            took: Duration::ZERO,
            taped: None,
        }))
    }

    fn classify<'a>(
        &'a self,
        _: &'a Invocation,
        _: &'a Failure,
    ) -> BoxFuture<'a, Result<Option<Verdict>, ClassifierError>> {
        Box::pin(ready(Ok(None)))
    }
}

/// Accepts messages and mail without sending them. The report shows them from the transcript.
struct NoSender;

impl Sender for NoSender {
    fn publish<'a>(&'a self, _: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(ready(Ok(())))
    }

    fn reply<'a>(&'a self, _: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(ready(Ok(())))
    }

    fn mail<'a>(&'a self, _: &'a config::Plugin, _: Mail) -> BoxFuture<'a, Result<(), MailError>> {
        Box::pin(ready(Ok(())))
    }
}
