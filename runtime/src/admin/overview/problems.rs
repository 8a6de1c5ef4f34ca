//! Puts each kind of problem into words: its cause, its size, since when, and the next step.

use super::facts::QueueFacts;
use crate::{
    admin::{
        flow::Holds,
        letters::time_if_known,
        redrives::{describe_progress, outcome_of},
        types::{Caller, HealthReply, Problem, ProblemKind, RedriveOutcome},
    },
    alerts::level::{self, Status},
    config::{AlertSeverity, Config, Plugin, Queue},
    letters::group,
    model::{HOUR_MS, WaitReason, fingerprint, now_ms, text},
    queues::stall::Flow,
    storage::store::{OpenBreaker, Pause, RecentRuns, Release, WaitingGroup},
};

/// A few failures say more about their tasks than about the version.
const MIN_FAILURES_OF_VERSION: u64 = 5;
const MAX_CAUSE_BYTES: usize = 500;

/// Lists the problems of one queue.
pub struct QueueProblems<'a> {
    pub config: &'a Config,
    pub queue: &'a Queue,
    pub caller: &'a Caller,
    /// This is `None` if the store does not answer.
    pub facts: Option<&'a QueueFacts>,
}

impl Problem {
    /// Sets the count, and says what it counts.
    fn sized(self, count: Option<u64>, singular: &str, plural: &str) -> Self {
        Self {
            size: count.map(|count| text::count(count, singular, plural)),
            count,
            ..self
        }
    }

    /// Makes the id from the fields that say what the problem is about, and shortens the cause.
    fn finish(self) -> Self {
        let names = [
            &self.queue,
            &self.route,
            &self.partner,
            &self.plugin,
            &self.component,
        ];
        let identity = format!("{:?} {names:?} {:?}", self.kind, self.wait_reason);
        Self {
            id: fingerprint(&[identity.as_bytes()]),
            cause: text::shorten(&self.cause, MAX_CAUSE_BYTES),
            ..self
        }
    }
}

/// Returns a problem for each component that is not healthy. `dlq` and `flow` are left out, because
/// each queue reports those in more detail. While the broker is down, so are `plugins` and `archive`,
/// which then always fail with it.
pub fn of_components(health: &HealthReply) -> Vec<Problem> {
    let mut problems = Vec::new();
    let broker = &health.components.broker;
    let is_broker_down = broker.component.status == Status::Unhealthy && !broker.blocked;
    for (name, component) in health.components.by_name() {
        let severity = match component.status {
            _ if matches!(name.as_str(), "dlq" | "flow") => continue,
            _ if is_broker_down && matches!(name.as_str(), "plugins" | "archive") => continue,
            Status::Healthy => continue,
            Status::Degraded => AlertSeverity::Warning,
            Status::Unhealthy => AlertSeverity::Critical,
        };
        let impact = component.impact.unwrap_or_default();
        let problem = Problem {
            severity,
            title: format!("{name} {}: {impact}", component.status),
            cause: component.message,
            advice: component.advice.unwrap_or_default(),
            since: component.since,
            component: Some(name),
            ..Problem::default()
        };
        problems.push(problem.finish());
    }
    problems
}

/// A partner is told of a lost broker without its address or its error.
pub fn outage_for_partner(since: i64) -> Problem {
    let problem = Problem {
        severity: AlertSeverity::Critical,
        title: "the service has an outage, and tasks are not running".to_owned(),
        cause: "the host cannot reach its queues".to_owned(),
        advice: "tasks that were accepted are kept, and go on when the operators have mended it"
            .to_owned(),
        since: Some(text::time(since)),
        ..Problem::default()
    };
    problem.finish()
}

pub fn is_worth_reporting(runs: &RecentRuns) -> bool {
    runs.is_failing() && runs.latest.failures >= MIN_FAILURES_OF_VERSION
}

/// An open breaker already reports that a plugin is failing. Its version is worth naming as well
/// only if it was released lately, and so may be the cause.
pub fn is_explained_by_breaker(
    config: &Config,
    holds: &Holds,
    plugin: &Plugin,
    release: &Release,
) -> bool {
    let is_new = release.previous.is_some() && release.changed_at > now_ms() - HOUR_MS;
    let mut routes = config
        .routes
        .iter()
        .filter(|route| route.handler.plugin.name == plugin.name);
    !is_new && routes.any(|route| holds.breakers.iter().any(|open| open.route == route.name))
}

pub fn failing_version(
    plugin: &Plugin,
    release: &Release,
    name: &str,
    runs: &RecentRuns,
) -> Problem {
    let advice = if release.previous.is_some() {
        "read its failures, and roll it back if they began with its release"
    } else {
        "read its failures, to see whether the plugin or something that it calls is at fault"
    };
    let problem = Problem {
        kind: ProblemKind::FailingVersion,
        severity: AlertSeverity::Warning,
        title: format!("plugin {} fails most of its runs", plugin.name),
        cause: format!(
            "{name} has failed {} of its latest {} runs",
            runs.latest.failures, runs.latest.runs
        ),
        advice: advice.to_owned(),
        since: runs.failing_since.map(text::time),
        plugin: Some(plugin.name.clone()),
        partner: plugin.owner.clone(),
        ..Problem::default()
    };
    problem
        .sized(Some(runs.all.failures), "recent failure", "recent failures")
        .finish()
}

impl QueueProblems<'_> {
    pub fn list(&self, holds: &Holds, flow: Option<Flow>, letters: Option<u64>) -> Vec<Problem> {
        let mut problems = Vec::from_iter(flow.and_then(|flow| self.stall(flow)));
        problems.extend(holds.breakers.iter().map(|breaker| self.breaker(breaker)));
        problems.extend(holds.pauses.iter().map(|pause| self.pause(pause)));
        // While the broker is down, the catalogue's count is the last that was known.
        problems.extend(self.dead_letters(letters.or(self.facts.map(|facts| facts.letters))));
        for (group, reason) in self.facts.iter().flat_map(|facts| &facts.waiting) {
            problems.extend(self.waiting(group, reason.as_deref()));
            problems.extend(self.overdue(group));
        }
        problems.extend(self.redrive());
        problems.into_iter().map(Problem::finish).collect()
    }

    fn new_problem(&self, kind: ProblemKind, severity: AlertSeverity) -> Problem {
        Problem {
            kind,
            severity,
            queue: Some(self.queue.name.clone()),
            ..Problem::default()
        }
    }

    /// Names some tasks, as in `ACME's tasks on orders`.
    fn tasks_of(&self, partner: Option<&str>) -> String {
        match partner {
            Some(partner) => format!("{partner}'s tasks on {}", self.queue.name),
            None => format!("tasks on {}", self.queue.name),
        }
    }

    fn stall(&self, flow: Flow) -> Option<Problem> {
        let problem = Problem {
            title: format!("the queue {} has stalled", self.queue.name),
            cause: flow.stall_cause().to_owned(),
            advice: match self.caller.partner {
                Some(_) => "its tasks are kept, and go on when the operators have mended it",
                None => flow.stall_advice(self.queue),
            }
            .to_owned(),
            since: Some(text::time(flow.stalled_since?)),
            ..self.new_problem(ProblemKind::Stalled, AlertSeverity::Critical)
        };
        let ready = self.caller.partner.is_none().then_some(flow.ready.into());
        Some(problem.sized(ready, "waiting message", "waiting messages"))
    }

    fn breaker(&self, breaker: &OpenBreaker) -> Problem {
        let tasks = self.tasks_of(breaker.partner.as_deref());
        let problem = Problem {
            title: format!("{tasks} are held behind an open breaker"),
            cause: format!("route {} keeps failing: {}", breaker.route, breaker.reason),
            advice: format!(
                "mend the cause; the tasks then go on by themselves, but each becomes a dead \
                 letter once it has been held for {}",
                text::duration(self.queue.max_hold)
            ),
            since: Some(text::time(breaker.since)),
            route: Some(breaker.route.clone()),
            partner: breaker.partner.clone(),
            ..self.new_problem(ProblemKind::Breaker, AlertSeverity::Warning)
        };
        let held = self.history().map(|facts| breaker.count_held(&facts.held));
        problem.sized(held, "held task", "held tasks")
    }

    fn pause(&self, pause: &Pause) -> Problem {
        let tasks = self.tasks_of(pause.partner.as_deref());
        let route = pause
            .route
            .as_ref()
            .map(|route| format!(" on route {route}"));
        let who = if self.caller.partner.is_some() {
            "ask an operator to "
        } else {
            ""
        };
        let problem = Problem {
            title: format!("{tasks} are paused{}", route.unwrap_or_default()),
            cause: match pause.reason.as_str() {
                "" => format!("paused by {}", pause.actor),
                reason => format!("paused by {}: {reason}", pause.actor),
            },
            advice: format!(
                "{who}resume them in time, because a task that is held for {} becomes a dead letter",
                text::duration(self.queue.max_hold)
            ),
            since: Some(text::time(pause.since)),
            route: pause.route.clone(),
            partner: pause.partner.clone(),
            ..self.new_problem(ProblemKind::Paused, AlertSeverity::Notice)
        };
        let held = self.history().map(|facts| pause.count_held(&facts.held));
        problem.sized(held, "held task", "held tasks")
    }

    fn history(&self) -> Option<&QueueFacts> {
        self.facts.filter(|_| self.queue.has_history())
    }

    /// A number of tasks is as severe as that number of dead letters would be.
    fn severity_of(&self, count: u64) -> AlertSeverity {
        let thresholds = self.config.thresholds(self.queue);
        match level::status(&thresholds, count.try_into().unwrap_or(u32::MAX)) {
            Status::Healthy => AlertSeverity::Notice,
            Status::Degraded => AlertSeverity::Warning,
            Status::Unhealthy => AlertSeverity::Critical,
        }
    }

    fn dead_letters(&self, count: Option<u64>) -> Option<Problem> {
        let count = count.filter(|count| *count > 0)?;
        let largest = self.facts.and_then(|facts| facts.largest_group.as_ref());
        let cause = match largest {
            Some(group) if group.count as u64 >= count => group::name(&group.latest.letter),
            Some(group) => {
                let name = group::name(&group.latest.letter);
                format!("the largest group has {}, which are {name}", group.count)
            }
            None => "their reasons are not known yet".to_owned(),
        };
        let oldest = self.facts.and_then(|facts| facts.oldest_letter_at);
        let problem = Problem {
            title: format!("tasks on {} have failed for good", self.queue.name),
            cause,
            advice: "read the failure groups, mend the cause, and then redrive them".to_owned(),
            since: oldest.and_then(time_if_known),
            group: largest.map(|group| group.id.clone()),
            ..self.new_problem(ProblemKind::DeadLetters, self.severity_of(count))
        };
        Some(problem.sized(Some(count), "dead letter", "dead letters"))
    }

    /// Tasks that a pause or a breaker holds are counted in that hold's own problem.
    fn waiting(&self, group: &WaitingGroup, latest_reason: Option<&str>) -> Option<Problem> {
        use WaitReason::*;
        let tasks = self.tasks_of(group.partner.as_deref());
        let by_count = self.severity_of(group.count).min(AlertSeverity::Warning);
        let (kind, severity, state, advice) = match group.reason {
            NotDue | Paused | BreakerOpen => return None,
            Retry => (
                ProblemKind::Retrying,
                by_count,
                "waiting for a retry",
                "read their failures, and mend the cause before they run out of attempts",
            ),
            StoreUnavailable | HostResources => (
                ProblemKind::Held,
                AlertSeverity::Warning,
                "held by a fault in the host",
                "they go on at their next run once the host is healthy",
            ),
            _ => (
                ProblemKind::Held,
                AlertSeverity::Notice,
                "held",
                "they go on by themselves, and spend no attempts meanwhile",
            ),
        };
        let problem = Problem {
            title: format!("{tasks} are {state}"),
            cause: latest_reason.map_or(group.reason.to_string(), str::to_owned),
            advice: advice.to_owned(),
            since: Some(text::time(group.since)),
            partner: group.partner.clone(),
            wait_reason: Some(group.reason),
            ..self.new_problem(kind, severity)
        };
        Some(problem.sized(Some(group.count), "task", "tasks"))
    }

    fn overdue(&self, group: &WaitingGroup) -> Option<Problem> {
        let problem = Problem {
            title: format!("{} are overdue", self.tasks_of(group.partner.as_deref())),
            cause: "they should have run over a minute ago".to_owned(),
            advice: "they may be behind a backlog or running, the broker may be slow to move them \
                     after a fault, or their messages may have been removed from the broker"
                .to_owned(),
            since: Some(text::time(group.since)),
            partner: group.partner.clone(),
            wait_reason: Some(group.reason),
            ..self.new_problem(ProblemKind::Overdue, AlertSeverity::Notice)
        };
        (group.overdue > 0).then(|| problem.sized(Some(group.overdue), "task", "tasks"))
    }

    fn redrive(&self) -> Option<Problem> {
        let (job, counts) = self.facts?.ended_redrive.as_ref()?;
        let ending = match outcome_of(job, counts) {
            RedriveOutcome::Stopped => "stopped by itself",
            RedriveOutcome::Failed => "failed",
            RedriveOutcome::PartlyFailed => "partly failed",
            _ => return None,
        };
        let problem = Problem {
            title: format!("the latest redrive on {} {ending}", self.queue.name),
            cause: format!("{} ({})", describe_progress(job, counts), job.selection),
            advice: "read the new failures before you redrive again".to_owned(),
            since: Some(text::time(job.created_at)),
            partner: job.partner.clone(),
            redrive: Some(job.id.clone()),
            ..self.new_problem(ProblemKind::Redrive, AlertSeverity::Notice)
        };
        Some(problem.sized(Some(counts.failed), "new failure", "new failures"))
    }
}
