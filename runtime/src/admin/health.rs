//! The state of each of the host's parts, gathered in under a second whatever is down.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    alerts::{level, level::Status},
    config::Queue,
    host::{Host, Part},
    model::{now_ms, text},
    rabbitmq::drift::Drift,
};

/// How often health is checked for the metrics.
pub const MEASURE_INTERVAL: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_millis(700);

#[derive(Serialize, ToSchema)]
pub struct Health {
    timestamp: String,
    /// The worst of the components.
    pub overall: Status,
    components: Components,
}

#[derive(Serialize, ToSchema)]
struct Components {
    dlq: DlqHealth,
    broker: BrokerHealth,
    plugins: Component,
    store: Component,
    archive: Component,
    mail: Component,
    /// The host's own background services.
    services: Component,
}

#[derive(Clone, Serialize, ToSchema)]
struct Component {
    status: Status,
    message: String,
}

/// The worst queue, and then all of them.
#[derive(Serialize, ToSchema)]
struct DlqHealth {
    #[serde(flatten)]
    worst: Option<QueueHealth>,
    queues: Vec<QueueHealth>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct QueueHealth {
    #[serde(flatten)]
    component: Component,
    /// Null if the broker does not answer.
    message_count: Option<u32>,
    threshold: u32,
    critical: u32,
    consumer_enabled: bool,
    /// As it is configured, and null for forever. The broker's `drift` says if another is in effect.
    #[schema(value_type = Option<f64>)]
    retention_days: Option<serde_json::Number>,
    queue_name: String,
    work_queue: String,
}

#[derive(Serialize, ToSchema)]
struct BrokerHealth {
    #[serde(flatten)]
    component: Component,
    blocked: bool,
    drift: Vec<Drift>,
}

fn component(status: Status, message: impl Into<String>) -> Component {
    Component {
        status,
        message: message.into(),
    }
}

async fn within<T, E: ToString>(work: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, work)
        .await
        .map_err(|_| format!("no answer within {}", text::duration(PATIENCE)))?;
    answer.map_err(|error| error.to_string())
}

impl Host {
    /// Dead letters have their depth as a metric already.
    pub async fn measure_health(&self) {
        let Components {
            broker,
            plugins,
            store,
            archive,
            mail,
            services,
            ..
        } = self.health().await.components;
        for (name, component) in [
            ("broker", broker.component),
            ("plugins", plugins),
            ("store", store),
            ("archive", archive),
            ("mail", mail),
            ("services", services),
        ] {
            crate::telemetry::metrics::health(name, component.status as i64);
        }
    }

    pub async fn health(&self) -> Health {
        let config = self.config.get();
        let queues = &config.queues;
        let (broker, depths, store) = tokio::join!(
            biased;
            within(self.broker.ping()),
            join_all(queues.iter().map(|queue| tokio::time::timeout(PATIENCE, self.dlq.depth(queue)))),
            within(self.store.check())
        );
        // A queue that is slow to answer is that queue's trouble, if the broker itself answers.
        let broker_error = broker.err().or_else(|| {
            depths
                .iter()
                .find_map(|depth| Some(depth.as_ref().ok()?.as_ref().err()?.to_string()))
        });
        let all: Vec<_> = queues
            .iter()
            .zip(&depths)
            .map(|(queue, depth)| {
                self.queue_health(queue, depth.iter().flatten().next().map(|depth| depth.0))
            })
            .collect();
        let components = Components {
            dlq: DlqHealth {
                worst: all
                    .iter()
                    .rev()
                    .max_by_key(|queue| (queue.component.status, queue.message_count))
                    .cloned(),
                queues: all,
            },
            broker: self.broker_health(broker_error),
            plugins: self.plugins_health(),
            store: store.map_or_else(
                |error| component(Status::Degraded, error),
                |()| component(Status::Healthy, "reachable"),
            ),
            archive: match self.archiver.trouble() {
                Some(trouble) => component(Status::Degraded, trouble),
                None if !self.runs(Part::Archive) => {
                    component(Status::Healthy, "not run by this process")
                }
                None => component(Status::Healthy, "writable"),
            },
            mail: self.mail_health(),
            services: self.services_health(),
        };
        let Components {
            dlq,
            broker,
            plugins,
            store,
            archive,
            mail,
            services,
        } = &components;
        let all = [&broker.component, plugins, store, archive, mail, services]
            .into_iter()
            .chain(dlq.worst.iter().map(|worst| &worst.component));
        Health {
            timestamp: text::time(now_ms()),
            overall: all.map(|one| one.status).max().unwrap_or(Status::Healthy),
            components,
        }
    }

    fn queue_health(&self, queue: &Queue, letters: Option<u32>) -> QueueHealth {
        let config = &self.config.get();
        let days = queue
            .retention
            .map(|retention| retention.as_secs_f64() / 86_400.0);
        QueueHealth {
            component: match letters {
                Some(letters)
                    if self
                        .topology
                        .holds(&queue.dead_letter_queue, |found| !found.is_safe_to_scan()) =>
                {
                    component(
                        level::status(&config.alerts, letters),
                        text::count(letters, "dead letter", "dead letters")
                            + "; not scanned, because the queue may have a delivery limit",
                    )
                }
                Some(letters) if self.policy_limits.has(queue) => component(
                    level::status(&config.alerts, letters).max(Status::Degraded),
                    text::count(letters, "dead letter", "dead letters")
                        + &format!(
                            "; not scanned, because a policy sets a delivery limit on {}",
                            queue.dead_letter_queue
                        ),
                ),
                Some(letters) => component(
                    level::status(&config.alerts, letters),
                    text::count(letters, "dead letter", "dead letters"),
                ),
                None => component(Status::Degraded, "its depth cannot be read"),
            },
            message_count: letters,
            threshold: config.alerts.warning,
            critical: config.alerts.critical,
            consumer_enabled: config.dlq.consumer,
            retention_days: days.and_then(|days| {
                if days.fract() == 0.0 {
                    Some((days as u64).into())
                } else {
                    serde_json::Number::from_f64(days)
                }
            }),
            queue_name: queue.dead_letter_queue.clone(),
            work_queue: queue.name.clone(),
        }
    }

    fn broker_health(&self, error: Option<String>) -> BrokerHealth {
        let blocked = self.broker.is_blocked();
        let config = self.config.get();
        let limited = config
            .queues
            .iter()
            .filter(|queue| self.policy_limits.has(queue));
        let mut drift: Vec<_> = limited
            .map(|queue| Drift::limited_by_policy(queue))
            .collect();
        drift.extend(self.topology.drift());
        let component = match (error, drift.iter().find(|drift| drift.impairs)) {
            (Some(error), _) => component(Status::Unhealthy, error),
            _ if blocked => component(
                Status::Unhealthy,
                "it is blocking publishers: it is short of memory or disk",
            ),
            (None, Some(first)) => {
                component(Status::Degraded, first.with_other_impaired_queues(&drift))
            }
            (None, None) if drift.is_empty() => component(Status::Healthy, "connected"),
            (None, None) => component(
                Status::Healthy,
                "connected; some queues are used as they were found",
            ),
        };
        BrokerHealth {
            component,
            blocked,
            drift,
        }
    }

    fn plugins_health(&self) -> Component {
        let worker = self.worker.get();
        let databases = worker
            .into_iter()
            .flat_map(|worker| worker.registry.current().databases.clone());
        let troubles: Vec<_> = (self.reloader.problem().into_iter())
            .chain(
                self.releases
                    .get()
                    .into_iter()
                    .flat_map(|releases| releases.troubles()),
            )
            .chain(
                worker
                    .and_then(|worker| worker.shortage())
                    .map(|why| format!("tasks were held in the last minute: {why}")),
            )
            .chain(databases.filter_map(|database| database.trouble()))
            .chain(
                worker
                    .and_then(|worker| worker.unready())
                    .map(|why| format!("loaded, but not consuming {why}")),
            )
            .collect();
        match worker {
            _ if !troubles.is_empty() => component(Status::Degraded, troubles.join("; ")),
            _ if !self.runs(Part::Worker) => component(Status::Healthy, "not run by this process"),
            None => component(Status::Degraded, "loading"),
            Some(_) => component(
                Status::Healthy,
                format!("{} loaded", self.config.get().plugins.len()),
            ),
        }
    }

    fn services_health(&self) -> Component {
        let panics = self.panics.recent();
        if panics.is_empty() {
            return component(Status::Healthy, "running");
        }
        component(Status::Degraded, panics.join("; "))
    }

    fn mail_health(&self) -> Component {
        let config = &self.config.get();
        let message = match self.mailer.last_error() {
            Some(error) => {
                return component(Status::Degraded, format!("the last mail failed: {error}"));
            }
            None if !self.runs(Part::Alerts) => "alerts are not run by this process",
            None if !config.alerts.enabled => "alerts are off",
            None if config.mail.log_only
                || config.mail.server.is_none()
                || config.alerts.to.is_empty() =>
            {
                "alerts are only logged"
            }
            None => "no failure",
        };
        component(Status::Healthy, message)
    }
}
