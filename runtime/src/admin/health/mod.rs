//! Checks the state of each of the host's components, in under a second whatever is down.
//!
//! [`check_components`] is the only place here that lists the components. To add one, give
//! [`Components`] a field, and fill it there. The overall status, the metrics and
//! `wharfage health` then include it.

pub mod troubles;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{
    flow::{self, Holds},
    types::{BrokerHealth, Component, Components, DlqHealth, HealthReply, QueueHealth, Trouble},
};
use crate::{
    alerts::level::{self, Status},
    config::Queue,
    host::{Host, Part},
    model::{now_ms, text},
    rabbitmq::drift::Drift,
    telemetry::metrics,
};

/// How often health is checked for the metrics.
pub const MEASURE_INTERVAL: Duration = Duration::from_secs(15);
/// How long a check waits for the broker or the store. The checks wait at the same time.
const CHECK_TIMEOUT: Duration = Duration::from_millis(700);
/// This component has no health metric, because the depth of each dead-letter queue is a metric.
const UNMEASURED_COMPONENT: &str = "dlq";
/// A certificate is overdue for renewal when only one in this many parts of its life is left.
const CERTIFICATE_WARNING_DIVISOR: i64 = 10;
/// A shorter wait for `limits.plugin_memory` is only the limit doing its job.
const LONG_MEMORY_WAIT: Duration = Duration::from_secs(2);
const SECONDS_PER_DAY: f64 = 86_400.0;

impl Host {
    /// Checks the components, and sets the health metric of each.
    pub async fn measure_health(&self) {
        let components = check_components(self).await;
        let by_name = components.by_name();
        // A reload may have removed the last source or channel, or the certificate.
        for name in ["sources", "channels", "certificate"] {
            if !by_name.contains_key(name) {
                metrics::set_health(name, None);
            }
        }
        for (name, component) in by_name {
            if name != UNMEASURED_COMPONENT {
                metrics::set_health(&name, Some(component.status as i64));
            }
        }
    }
}

/// Checks the components, and reports them with the worst of their statuses.
pub async fn check(host: &Host) -> HealthReply {
    let components = check_components(host).await;
    let by_name = components.by_name();
    let worst = by_name.values().map(|component| component.status).max();
    HealthReply {
        timestamp: text::time(now_ms()),
        overall: worst.unwrap_or(Status::Healthy),
        components,
    }
}

async fn check_components(host: &Host) -> Components {
    let config = host.config.get();
    let queues = &config.queues;
    let (ping, depths, store_check, sources, holds) = tokio::join!(
        biased;
        with_timeout(host.broker.ping()),
        join_all(queues.iter().map(|queue| read_depth(host, queue))),
        with_timeout(host.store.check()),
        super::sources::health(host),
        Holds::read(host),
    );
    let flow = flow::health(host, &holds, ping.is_ok());
    let mut broker = broker_health(host, ping.err(), &depths);
    broker.component = dated(host, "broker", broker.component);
    Components {
        dlq: dlq_health(host, queues, &depths),
        broker,
        plugins: dated(host, "plugins", plugins_health(host)),
        store: dated(host, "store", store_health(host, store_check.err())),
        archive: dated(host, "archive", archive_health(host)),
        mail: dated(host, "mail", mail_health(host)),
        services: Some(dated(host, "services", services_health(host))),
        flow: Some(dated(host, "flow", flow)),
        channels: channels_health(host).map(|channels| dated(host, "channels", channels)),
        sources: sources.map(|sources| dated(host, "sources", sources)),
        certificate: certificate_health(host)
            .map(|certificate| dated(host, "certificate", certificate)),
        unknown: BTreeMap::new(),
    }
}

/// Sets a component's `since` to the first of the checks in a row that have found it troubled.
fn dated(host: &Host, name: &str, mut component: Component) -> Component {
    let mut troubled_since = host.troubled_since.lock();
    if component.status == Status::Healthy {
        troubled_since.remove(name);
    } else {
        let since = troubled_since.entry(name.to_owned()).or_insert_with(now_ms);
        component.since = Some(text::time(*since));
    }
    component
}

/// Gives a check [`CHECK_TIMEOUT`] to finish, so that a silent server cannot delay a health report.
pub(super) async fn with_timeout<T, E: ToString>(
    check: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let result = tokio::time::timeout(CHECK_TIMEOUT, check)
        .await
        .map_err(|_| format!("no answer within {}", text::duration(CHECK_TIMEOUT)))?;
    result.map_err(|error| error.to_string())
}

/// The result of asking the broker how many letters a dead-letter queue has.
enum Depth {
    Letters(u32),
    /// The broker gave an error, which counts against the broker's health too.
    Failed(String),
    /// A queue that is slow to answer does not count against a broker that answers its ping.
    TimedOut,
}

impl Depth {
    fn letters(&self) -> Option<u32> {
        match self {
            Self::Letters(letters) => Some(*letters),
            Self::Failed(_) | Self::TimedOut => None,
        }
    }

    fn broker_error(&self) -> Option<String> {
        match self {
            Self::Failed(error) => Some(error.clone()),
            Self::Letters(_) | Self::TimedOut => None,
        }
    }
}

async fn read_depth(host: &Host, queue: &Queue) -> Depth {
    match tokio::time::timeout(CHECK_TIMEOUT, host.dlq.depth(queue)).await {
        Ok(Ok((letters, _consumers))) => Depth::Letters(letters),
        Ok(Err(error)) => Depth::Failed(error.to_string()),
        Err(_) => Depth::TimedOut,
    }
}

fn dlq_health(host: &Host, configured: &[Arc<Queue>], depths: &[Depth]) -> DlqHealth {
    let mut queues = Vec::new();
    for (queue, depth) in configured.iter().zip(depths) {
        queues.push(queue_health(host, queue, depth.letters()));
    }
    // `max_by_key` returns the last of equals, so reversing makes the first queue win a tie.
    let worst = queues
        .iter()
        .rev()
        .max_by_key(|queue| (queue.component.status, queue.message_count))
        .cloned();
    DlqHealth { worst, queues }
}

fn queue_health(host: &Host, queue: &Queue, letters: Option<u32>) -> QueueHealth {
    let config = host.config.get();
    let thresholds = config.thresholds(queue);
    let component = match letters {
        Some(letters) => {
            let status = level::status(&thresholds, letters);
            describe_queue(host, queue, letters, status)
        }
        None => Component::degraded("its depth cannot be read", troubles::DEPTH_UNKNOWN),
    };
    QueueHealth {
        component: dated(host, &format!("dlq {}", queue.name), component),
        message_count: letters,
        threshold: thresholds.warning,
        critical: thresholds.critical,
        consumer_enabled: config.dlq.consumer,
        retention_days: queue.retention.and_then(in_days),
        queue_name: queue.dead_letter_queue.clone(),
        work_queue: queue.name.clone(),
    }
}

/// Says how many letters a queue has, and why it is not scanned if it is not.
fn describe_queue(host: &Host, queue: &Queue, letters: u32, status: Status) -> Component {
    let count = text::count(letters, "dead letter", "dead letters");
    let name = &queue.dead_letter_queue;
    let by_count = |message: String| match status {
        Status::Healthy => Component::healthy(message),
        _ => Component::troubled(status, message, troubles::DEAD_LETTERS),
    };
    if host
        .topology
        .is_declared_and(name, |found| !found.is_safe_to_scan())
    {
        let message = format!("{count}; not scanned, because the queue may have a delivery limit");
        return by_count(message);
    }
    if host.policy_limits.is_limited(queue) {
        let message =
            format!("{count}; not scanned, because a policy sets a delivery limit on {name}");
        return Component::troubled(
            status.max(Status::Degraded),
            message,
            troubles::POLICY_LIMIT,
        );
    }
    by_count(count)
}

/// A whole number of days becomes an integer, so that the JSON has `7` and not `7.0`.
fn in_days(duration: Duration) -> Option<serde_json::Number> {
    let days = duration.as_secs_f64() / SECONDS_PER_DAY;
    if days.fract() == 0.0 {
        Some((days as u64).into())
    } else {
        serde_json::Number::from_f64(days)
    }
}

fn broker_health(host: &Host, ping_error: Option<String>, depths: &[Depth]) -> BrokerHealth {
    let error = ping_error.or_else(|| depths.iter().find_map(Depth::broker_error));
    let blocked = host.broker.is_blocked();
    let config = host.config.get();
    let mut drift = Vec::new();
    for queue in &config.queues {
        if host.policy_limits.is_limited(queue) {
            drift.push(Drift::limited_by_policy(queue));
        }
    }
    drift.extend(host.topology.drift());

    let component = if let Some(error) = error {
        Component::troubled(Status::Unhealthy, error, troubles::BROKER_LOST)
    } else if blocked {
        let message = "it is blocking publishers: it is short of memory or disk";
        Component::troubled(Status::Unhealthy, message, troubles::BROKER_BLOCKED)
    } else if let Some(first) = drift.iter().find(|drift| drift.impairs) {
        Component::degraded(first.with_other_impaired_queues(&drift), troubles::DRIFT)
    } else if drift.is_empty() {
        Component::healthy("connected")
    } else {
        let message = "connected; some queues are used as they were found";
        Component::healthy(message)
    };
    BrokerHealth {
        component,
        blocked,
        drift,
    }
}

fn plugins_health(host: &Host) -> Component {
    let problems = plugin_problems(host);
    if !problems.is_empty() {
        let join = |part: fn(&(String, Trouble)) -> &str| {
            let mut parts: Vec<_> = problems.iter().map(part).collect();
            parts.dedup();
            parts.join("; ")
        };
        return Component {
            status: Status::Degraded,
            message: join(|(message, _)| message),
            impact: Some(join(|(_, trouble)| trouble.impact)),
            advice: Some(join(|(_, trouble)| trouble.advice)),
            since: None,
        };
    }
    if !host.runs(Part::Worker) {
        return Component::healthy("not run by this process");
    }
    if host.worker.get().is_none() {
        return Component::degraded("loading", troubles::LOADING);
    }
    let count = host.config.get().plugins.len();
    Component::healthy(format!("{count} loaded"))
}

fn plugin_problems(host: &Host) -> Vec<(String, Trouble)> {
    let mut problems = Vec::new();
    let left_out = host.reloader.left_out();
    if let Some(problem) = left_out.describe_unusable() {
        problems.push((problem, troubles::UNUSABLE_FILE));
    }
    if let Some(problem) = left_out.describe_outdated() {
        problems.push((problem, troubles::NOT_RELOADED));
    }
    if let Some(problem) = left_out.describe_compiling() {
        problems.push((problem, troubles::COMPILING));
    }
    for queue in host.monitor.shared_ordered_queues() {
        let problem = format!("{queue} has a second consumer, so its order is not kept");
        problems.push((problem, troubles::ORDER_LOST));
    }
    if let Some(releases) = host.releases.get() {
        for failure in releases.load_failures() {
            problems.push((failure, troubles::RELEASE_NOT_SERVING));
        }
    }
    let Some(worker) = host.worker.get() else {
        return problems;
    };
    if let Some(reason) = worker.shortage() {
        let problem = format!("tasks were held in the last minute: {reason}");
        problems.push((problem, troubles::SHORTAGE));
    }
    let snapshot = worker.registry.current();
    let memory = snapshot.sandbox.memory.current_use();
    if memory.longest_wait > LONG_MEMORY_WAIT {
        let runs = text::count(memory.waiting_runs as u64, "run is", "runs are");
        let limit = text::size(memory.capacity);
        problems.push((
            format!("{runs} waiting for a share of {limit} (limits.plugin_memory)"),
            troubles::PLUGIN_MEMORY,
        ));
    }
    for database in &snapshot.databases {
        if let Some(error) = database.current_error() {
            problems.push((error, troubles::DATABASE));
        }
    }
    if let Some(reason) = worker.unready() {
        let problem = format!("loaded, but not consuming {reason}");
        problems.push((problem, troubles::NOT_CONSUMING));
    }
    problems
}

fn store_health(host: &Host, error: Option<String>) -> Component {
    match (error, host.history.problem()) {
        (Some(error), _) => Component::degraded(error, troubles::STORE),
        (None, Some(problem)) => Component::degraded(problem, troubles::HISTORY_DROPPED),
        (None, None) => Component::healthy("reachable"),
    }
}

fn channels_health(host: &Host) -> Option<Component> {
    let config = host.config.get();
    if config.alerts.channels.is_empty() {
        return None;
    }
    let failures = host.alerts.channel_failures();
    Some(if !failures.is_empty() {
        Component::degraded(failures.join("; "), troubles::CHANNELS)
    } else if !host.runs(Part::Alerts) {
        Component::healthy("alerts are not run by this process")
    } else if !config.alerts.enabled {
        Component::healthy("alerts are off")
    } else {
        Component::healthy("no failure")
    })
}

fn certificate_health(host: &Host) -> Option<Component> {
    let config = host.config.get();
    let tls = config.admin.tls.as_ref()?;
    let end = text::time(tls.not_after);
    let time_left = tls.not_after - now_ms();
    Some(if time_left < 0 {
        Component::troubled(
            Status::Unhealthy,
            format!("the API's certificate expired at {end}"),
            troubles::CERTIFICATE,
        )
    } else if time_left < (tls.not_after - tls.not_before) / CERTIFICATE_WARNING_DIVISOR {
        Component::degraded(
            format!("the API's certificate expires at {end}"),
            troubles::CERTIFICATE,
        )
    } else {
        Component::healthy(format!("valid until {end}"))
    })
}

fn archive_health(host: &Host) -> Component {
    if let Some(problem) = host.archiver.current_error() {
        let is_of_folder = host.archive.current_error().is_some();
        let trouble = if is_of_folder {
            troubles::ARCHIVE
        } else {
            troubles::ARCHIVE_QUEUE
        };
        return Component::degraded(problem, trouble);
    }
    if !host.runs(Part::Archive) {
        return Component::healthy("not run by this process");
    }
    Component::healthy("writable")
}

fn mail_health(host: &Host) -> Component {
    if let Some(error) = host.mailer.last_error() {
        return Component::degraded(format!("the last mail failed: {error}"), troubles::MAIL);
    }
    let config = host.config.get();
    let message = if !host.runs(Part::Alerts) {
        "alerts are not run by this process"
    } else if !config.alerts.enabled {
        "alerts are off"
    } else if config.mail.log_only || config.mail.server.is_none() || config.alerts.to.is_empty() {
        if config.alerts.channels.is_empty() {
            "alerts are only logged"
        } else {
            "alerts are not mailed"
        }
    } else {
        "no failure"
    };
    Component::healthy(message)
}

fn services_health(host: &Host) -> Component {
    let panics = host.panics.recent();
    if panics.is_empty() {
        return Component::healthy("running");
    }
    Component::degraded(panics.join("; "), troubles::SERVICES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[tokio::test(start_paused = true)]
    async fn a_service_that_panics_degrades_the_component_services() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let host = Host::new(
            std::path::PathBuf::from("wharfage.toml").into(),
            config("queues.q = {}"),
            Vec::new(),
        )
        .unwrap();
        assert_eq!(services_health(&host).status, Status::Healthy);

        host.supervisor
            .spawn("the sweeper", &(), |(), _| async { panic!("on purpose") });
        tokio::time::sleep(Duration::from_millis(1)).await;

        let health = services_health(&host);
        assert_eq!(health.status, Status::Degraded);
        assert!(health.message.starts_with("the sweeper panicked 1 time"));
    }
}
