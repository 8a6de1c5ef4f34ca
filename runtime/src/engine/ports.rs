//! What the engine needs from its caller.

use std::{future::pending, sync::Arc, time::Duration};

use crate::{
    config::{Route, Settings},
    model::{Failure, HoldReason, Task},
    plugins::{
        Observer, Runnable, capabilities::outbox::Sender, recording::Taped, registry::Canary,
    },
    storage::store::Store,
};

/// The engine's view of the world while it executes one message.
///
/// The worker, the test harness and `trial` each implement this. The methods that have a default
/// matter only to some of them.
pub trait Ports: Sync {
    /// Returns the version of the route's handler that should run.
    fn handler(&self, route: &Route) -> &dyn Runnable;

    /// Returns the plugin that classifies the route's failures for this message, and its name.
    fn classifier(&self) -> Option<(&str, &dyn Runnable)>;

    /// Returns where a success takes effect. With `None`, the run's effects are dropped and the
    /// task is not tracked.
    fn commit_target(&self) -> Option<CommitTarget<'_>>;

    /// Returns the canary of the route's handler, if a new version is being tried.
    fn canary(&self, _route: &Route) -> Option<&Canary> {
        None
    }

    fn settings(&self, route: &Route) -> Arc<Settings> {
        route.settings.clone()
    }

    /// Lets the caller change the task before a plugin gets it, as a replay does.
    fn adjust_task(&self, _task: &mut Task) {}

    /// Returns what should watch the plugin's calls to the host.
    fn observer(&self) -> Option<Arc<Observer>> {
        None
    }

    /// Tells the caller of something that it may want to log or count.
    fn notify(&self, _event: Event) {}

    /// Returns whether a reload or a release has come since the message was routed.
    fn is_outdated(&self) -> bool {
        false
    }

    fn delivery_state(&self) -> DeliveryState {
        DeliveryState::Live
    }

    /// Completes when the state becomes [`DeliveryState::Draining`].
    fn draining(&self) -> impl Future<Output = ()> + Send {
        pending()
    }

    /// Completes when the state becomes [`DeliveryState::Lost`].
    fn delivery_lost(&self) -> impl Future<Output = ()> + Send {
        pending()
    }
}

/// Where the effects of a successful run go.
#[derive(Clone, Copy)]
pub struct CommitTarget<'a> {
    /// Takes keys and trackers.
    pub store: &'a Store,
    /// Takes messages and mail.
    pub sender: &'a dyn Sender,
}

/// Whether the caller still wants the message to be executed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeliveryState {
    Live,
    /// The consumer is stopping. A task that has started may finish, but no other task starts.
    Draining,
    /// The broker has taken the message back and will deliver it again, so a run ends at once.
    Lost,
}

/// Something that happened on the way to a disposition.
pub enum Event<'a> {
    /// The task has its slot, and its handler is about to run.
    Started {
        /// Whether the scheduler's memory budget now counts the message's body. If so, the
        /// consumer stops counting it against its own budget.
        body_is_budgeted: bool,
    },
    /// A version of the handler has returned, after this time.
    HandlerReturned(Duration),
    /// A run of this version has ended, and its effects are committed if it succeeded. A run that
    /// the host had to hold says nothing about the version, and has no such event.
    VersionRan {
        plugin: &'a str,
        digest: &'a str,
        is_failure: bool,
    },
    /// The active version failed the task.
    RunFailed(Box<FailedRun>),
    /// The canary failed the task, so the active version runs it next.
    CanaryFailed(Box<FailedRun>),
    /// The canary did not fail the task, so its run is the one that counts.
    CanaryPassed,
    /// The classifier crashed or timed out, so the failure is classified without it.
    ClassifierFailed { plugin: &'a str, reason: &'a str },
    /// A run failed because the host itself lacked a resource, so the task is held.
    Shortage { reason: HoldReason, error: &'a str },
}

/// A run of a handler that failed, with all that history and a recording need of it.
pub struct FailedRun {
    pub task: Task,
    /// The version that ran.
    pub digest: String,
    pub took: Duration,
    pub failure: Failure,
    pub taped: Box<Taped>,
}
