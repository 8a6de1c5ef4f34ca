//! Regular readings of every queue, for the metrics and the dashboard's charts.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    config::{LiveConfig, Queue},
    dlq::Dlq,
    model::{millis, now_ms},
    rabbitmq::{
        Broker, BrokerError,
        plan::{Plan, Role},
        topology::Topology,
    },
    telemetry::{
        metrics,
        metrics::{Became, Meters},
    },
};

/// An hour's worth.
const KEPT: usize = 720;

pub struct Monitor {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    dlq: Arc<Dlq>,
    /// By the work queue's name, oldest first.
    history: Mutex<HashMap<String, VecDeque<Sample>>>,
}

/// The depths of a work queue and those around it.
#[derive(Default)]
pub struct Reading {
    pub ready: u32,
    pub consumers: u32,
    pub tiers: Vec<Tier>,
    pub letters: u32,
    pub letter_consumers: u32,
    pub to_archive: u32,
}

#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tier {
    pub queue_name: String,
    pub delay_ms: i64,
    pub message_count: u32,
}

#[derive(Clone, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// Epoch milliseconds.
    pub at: i64,
    pub ready: u32,
    pub waiting: u32,
    pub dead_letters: u32,
    /// Counted by this replica since it started.
    pub succeeded: u64,
    pub failed: u64,
}

impl Monitor {
    pub const INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        dlq: Arc<Dlq>,
    ) -> Self {
        Self {
            config,
            broker,
            topology,
            dlq,
            history: Mutex::default(),
        }
    }

    pub fn forget(&self, work_queue: &str) {
        self.history.lock().remove(work_queue);
    }

    /// Also declares again whatever has been deleted.
    pub async fn sample(&self, queue: &Queue) {
        let topology = &self.topology;
        let config = &self.config.get();

        let mut reading = self.read(queue).await;
        if matches!(reading, Err(BrokerError::Missing(_))) || !topology.holds(&queue.name, |_| true)
        {
            reading = topology
                .declare(config, queue)
                .await
                .and(self.read(queue).await);
        }
        let Ok(reading) = reading else {
            Plan::of(config, queue).queues.iter().for_each(|plan| {
                metrics::depth(&queue.name, &plan.name, &plan.role.to_string(), None)
            });
            return;
        };
        // Routes with the same labels share their series.
        let labels = config
            .routes_of(queue)
            .map(|route| (route.task_type.as_str(), &*route.handler.plugin.name));
        let labels: std::collections::BTreeSet<_> = labels.chain([("", "")]).collect();
        let meters: Vec<_> = labels
            .into_iter()
            .map(|(task, plugin)| Meters::new(&queue.name, task, plugin))
            .collect();
        let total = |kinds: &[Became]| {
            meters
                .iter()
                .flat_map(|one| kinds.iter().map(|kind| one.count(*kind)))
                .sum()
        };
        let sample = Sample {
            at: now_ms(),
            ready: reading.ready,
            waiting: reading.tiers.iter().map(|tier| tier.message_count).sum(),
            dead_letters: reading.letters,
            succeeded: total(&[
                Became::Done,
                Became::Skipped,
                Became::Duplicate,
                Became::Forwarded,
            ]),
            failed: total(&[Became::Retried, Became::DeadLettered, Became::Archived]),
        };
        let mut history = self.history.lock();
        let history = history.entry(queue.name.clone()).or_default();
        history.push_back(sample);
        history.drain(..history.len().saturating_sub(KEPT));
    }

    pub async fn read(&self, queue: &Queue) -> Result<Reading, BrokerError> {
        let mut reading = Reading::default();
        for plan in Plan::of(&self.config.get(), queue).queues {
            let (messages, consumers) = match plan.role {
                Role::DeadLetter => self.dlq.depth(queue).await?,
                _ => {
                    let depth = self
                        .broker
                        .depth(&plan.name)
                        .await?
                        .ok_or_else(|| BrokerError::Missing(plan.name.clone()))?;
                    (depth.messages, depth.consumers)
                }
            };
            metrics::depth(
                &queue.name,
                &plan.name,
                &plan.role.to_string(),
                Some(messages),
            );
            match plan.role {
                Role::Work => (reading.ready, reading.consumers) = (messages, consumers),
                Role::DeadLetter => {
                    (reading.letters, reading.letter_consumers) = (messages, consumers)
                }
                Role::Archive => reading.to_archive = messages,
                Role::Wait => reading.tiers.push(Tier {
                    queue_name: plan.name,
                    delay_ms: plan.ttl.map_or(0, millis),
                    message_count: messages,
                }),
                Role::Output => {}
            }
        }
        Ok(reading)
    }

    pub fn history(&self, queue: &Queue) -> Vec<Sample> {
        self.history
            .lock()
            .get(&queue.name)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }
}
