//! Checks the state of each of the host's components, in under a second whatever is down.
//!
//! [`check_components`] is the only place here that lists the components. To add one, give
//! [`Components`] a field, and fill it there. The overall status, the metrics and
//! `wharfage health` then include it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::types::{BrokerHealth, Component, Components, DlqHealth, HealthReply, QueueHealth};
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
const SECONDS_PER_DAY: f64 = 86_400.0;

impl Host {
    /// Checks the components, and sets the health metric of each.
    pub async fn measure_health(&self) {
        let components = check_components(self).await;
        if components.sources.is_none() {
            // A reload may have removed the last source.
            metrics::set_health("sources", None);
        }
        for (name, component) in components.by_name() {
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
    let (ping, depths, store_check, sources) = tokio::join!(
        biased;
        with_timeout(host.broker.ping()),
        join_all(queues.iter().map(|queue| read_depth(host, queue))),
        with_timeout(host.store.check()),
        super::sources::health(host)
    );
    Components {
        dlq: dlq_health(host, queues, &depths),
        broker: broker_health(host, ping.err(), &depths),
        plugins: plugins_health(host),
        store: store_health(store_check.err().or_else(|| host.history.problem())),
        archive: archive_health(host),
        mail: mail_health(host),
        services: Some(services_health(host)),
        sources,
        unknown: BTreeMap::new(),
    }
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
    let component = match letters {
        Some(letters) => {
            let status = level::status(&config.alerts, letters);
            describe_queue(host, queue, letters, status)
        }
        None => Component::new(Status::Degraded, "its depth cannot be read"),
    };
    QueueHealth {
        component,
        message_count: letters,
        threshold: config.alerts.warning,
        critical: config.alerts.critical,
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
    if host
        .topology
        .is_declared_and(name, |found| !found.is_safe_to_scan())
    {
        let message = format!("{count}; not scanned, because the queue may have a delivery limit");
        return Component::new(status, message);
    }
    if host.policy_limits.is_limited(queue) {
        let message =
            format!("{count}; not scanned, because a policy sets a delivery limit on {name}");
        return Component::new(status.max(Status::Degraded), message);
    }
    Component::new(status, count)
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
        Component::new(Status::Unhealthy, error)
    } else if blocked {
        let message = "it is blocking publishers: it is short of memory or disk";
        Component::new(Status::Unhealthy, message)
    } else if let Some(first) = drift.iter().find(|drift| drift.impairs) {
        Component::new(Status::Degraded, first.with_other_impaired_queues(&drift))
    } else if drift.is_empty() {
        Component::new(Status::Healthy, "connected")
    } else {
        let message = "connected; some queues are used as they were found";
        Component::new(Status::Healthy, message)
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
        return Component::new(Status::Degraded, problems.join("; "));
    }
    if !host.runs(Part::Worker) {
        return Component::new(Status::Healthy, "not run by this process");
    }
    if host.worker.get().is_none() {
        return Component::new(Status::Degraded, "loading");
    }
    let count = host.config.get().plugins.len();
    Component::new(Status::Healthy, format!("{count} loaded"))
}

fn plugin_problems(host: &Host) -> Vec<String> {
    let mut problems = Vec::new();
    problems.extend(host.reloader.problem());
    for queue in host.monitor.shared_ordered_queues() {
        problems.push(format!(
            "{queue} has a second consumer, so its order is not kept"
        ));
    }
    if let Some(releases) = host.releases.get() {
        problems.extend(releases.load_failures());
    }
    let Some(worker) = host.worker.get() else {
        return problems;
    };
    if let Some(reason) = worker.shortage() {
        problems.push(format!("tasks were held in the last minute: {reason}"));
    }
    let snapshot = worker.registry.current();
    for database in &snapshot.databases {
        problems.extend(database.current_error());
    }
    if let Some(reason) = worker.unready() {
        problems.push(format!("loaded, but not consuming {reason}"));
    }
    problems
}

fn store_health(problem: Option<String>) -> Component {
    match problem {
        None => Component::new(Status::Healthy, "reachable"),
        Some(problem) => Component::new(Status::Degraded, problem),
    }
}

fn archive_health(host: &Host) -> Component {
    if let Some(problem) = host.archiver.current_error() {
        return Component::new(Status::Degraded, problem);
    }
    if !host.runs(Part::Archive) {
        return Component::new(Status::Healthy, "not run by this process");
    }
    Component::new(Status::Healthy, "writable")
}

fn mail_health(host: &Host) -> Component {
    if let Some(error) = host.mailer.last_error() {
        return Component::new(Status::Degraded, format!("the last mail failed: {error}"));
    }
    let config = host.config.get();
    let message = if !host.runs(Part::Alerts) {
        "alerts are not run by this process"
    } else if !config.alerts.enabled {
        "alerts are off"
    } else if config.mail.log_only || config.mail.server.is_none() || config.alerts.to.is_empty() {
        "alerts are only logged"
    } else {
        "no failure"
    };
    Component::new(Status::Healthy, message)
}

fn services_health(host: &Host) -> Component {
    let panics = host.panics.recent();
    if panics.is_empty() {
        return Component::new(Status::Healthy, "running");
    }
    Component::new(Status::Degraded, panics.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[tokio::test(start_paused = true)]
    async fn a_service_that_panics_degrades_the_component_services() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let host = Host::new("wharfage.toml".into(), config("queues.q = {}"), Vec::new()).unwrap();
        assert_eq!(services_health(&host).status, Status::Healthy);

        host.supervisor
            .spawn("the sweeper", &(), |(), _| async { panic!("on purpose") });
        tokio::time::sleep(Duration::from_millis(1)).await;

        let health = services_health(&host);
        assert_eq!(health.status, Status::Degraded);
        assert!(health.message.starts_with("the sweeper panicked 1 time"));
    }
}
