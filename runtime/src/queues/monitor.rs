//! Reads the depth of every queue at regular intervals, for the metrics, and to notice a stall.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::stall::Flow;
use crate::{
    config::{Config, LiveConfig, Queue},
    dlq::Dlq,
    model::{MINUTE_MS, millis, now_ms},
    rabbitmq::{
        Broker, BrokerError,
        plan::{Plan, QueuePlan, Role},
        topology::Topology,
    },
    storage::store::{CountFilter, Store},
    telemetry::metrics::{self, DeliveryOutcome, RouteMetrics},
};

/// This many samples cover an hour.
const MAX_SAMPLES: usize = 720;
/// A reading that is older than this says nothing about the present.
const MAX_READING_AGE_MS: i64 = 30_000;
pub const SUCCESSES: [DeliveryOutcome; 4] = [
    DeliveryOutcome::Done,
    DeliveryOutcome::Skipped,
    DeliveryOutcome::Duplicate,
    DeliveryOutcome::Forwarded,
];
pub const FAILURES: [DeliveryOutcome; 3] = [
    DeliveryOutcome::Retried,
    DeliveryOutcome::DeadLettered,
    DeliveryOutcome::Archived,
];

/// Reads the queues' depths, and keeps their recent history in memory.
pub struct Monitor {
    config: LiveConfig,
    broker: Arc<Broker>,
    topology: Arc<Topology>,
    dlq: Arc<Dlq>,
    store: Arc<Store>,
    /// Each work queue's latest reading, or the time since which its readings have failed.
    flows: Mutex<HashMap<String, Result<Flow, i64>>>,
    /// The samples of each work queue, oldest first.
    history: Mutex<HashMap<String, VecDeque<Sample>>>,
    /// For each work queue, the queues whose depths are in the metrics.
    measured: Mutex<HashMap<String, Vec<(String, Role)>>>,
    /// The ordered queues that had more than one consumer at their latest sample.
    shared_ordered_queues: Mutex<BTreeSet<String>>,
}

/// The depths of a work queue and its related queues.
#[derive(Default)]
pub struct Reading {
    /// The number of messages in the work queue that have not been delivered yet.
    pub ready: u32,
    pub consumers: u32,
    pub tiers: Vec<Tier>,
    /// The depth of the dead-letter queue.
    pub letters: u32,
    pub letter_consumers: u32,
    /// The depth of the archive queue.
    pub to_archive: u32,
}

/// One wait queue and its depth.
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tier {
    pub queue_name: String,
    pub delay_ms: i64,
    pub message_count: u32,
}

/// One point of a queue's history.
#[derive(Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// The time of the sample, in epoch milliseconds.
    pub at: i64,
    pub ready: u32,
    pub waiting: u32,
    pub dead_letters: u32,
    /// The number of messages that have succeeded on this replica since it started.
    pub succeeded: u64,
    /// The number of failures on this replica since it started.
    pub failed: u64,
}

impl Monitor {
    /// The host takes a sample of each queue this often.
    pub const INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        topology: Arc<Topology>,
        dlq: Arc<Dlq>,
        store: Arc<Store>,
    ) -> Self {
        Self {
            config,
            broker,
            topology,
            dlq,
            store,
            flows: Mutex::default(),
            history: Mutex::default(),
            measured: Mutex::default(),
            shared_ordered_queues: Mutex::default(),
        }
    }

    /// Drops the history and the metrics of a queue that has been removed.
    pub fn forget(&self, work_queue: &str) {
        self.history.lock().remove(work_queue);
        self.flows.lock().remove(work_queue);
        self.shared_ordered_queues.lock().remove(work_queue);
        self.keep_depths(work_queue, &[]);
    }

    /// Drops the metrics of each queue that was measured for `work_queue` and is not in `plans`.
    fn keep_depths(&self, work_queue: &str, plans: &[QueuePlan]) {
        let kept: Vec<_> = plans
            .iter()
            .map(|plan| (plan.name.clone(), plan.role))
            .collect();
        let mut measured = self.measured.lock();
        for (name, role) in measured.remove(work_queue).unwrap_or_default() {
            if !kept.contains(&(name.clone(), role)) {
                metrics::set_queue_depth(work_queue, &name, &role.to_string(), None);
            }
        }
        if !kept.is_empty() {
            measured.insert(work_queue.to_owned(), kept);
        }
    }

    /// Takes a reading, and adds it to the queue's history. If one of the queues has been deleted,
    /// this declares it again. `is_consuming` says whether this replica takes the queue's messages.
    pub async fn sample(&self, queue: &Queue, is_consuming: bool) {
        let config = self.config.get();
        let mut reading = self.read(queue).await;
        if matches!(reading, Err(BrokerError::Missing(_)))
            || !self.topology.is_declared(&queue.name)
        {
            let declared = self.topology.declare(&config, queue).await;
            reading = declared.and(self.read(queue).await);
        }
        let Ok(reading) = reading else {
            self.keep_depths(&queue.name, &[]);
            let since = self.unreadable_since(queue).unwrap_or_else(now_ms);
            self.flows.lock().insert(queue.name.clone(), Err(since));
            return;
        };
        if queue.order_by.is_some() && reading.consumers > 1 {
            self.shared_ordered_queues.lock().insert(queue.name.clone());
        } else {
            self.shared_ordered_queues.lock().remove(&queue.name);
        }
        let meters = meters_of(&config, queue);
        let sample = Sample {
            at: now_ms(),
            ready: reading.ready,
            waiting: reading.tiers.iter().map(|tier| tier.message_count).sum(),
            dead_letters: reading.letters,
            succeeded: total(&meters, &SUCCESSES),
            failed: total(&meters, &FAILURES),
        };
        let flow = Flow {
            read_at: sample.at,
            ready: reading.ready,
            consumers: reading.consumers,
            settled: sample.succeeded + sample.failed + total(&meters, &[DeliveryOutcome::Held]),
            ..Flow::default()
        };
        self.add_sample(queue, sample);
        let flow = self
            .check_for_stall(&config, queue, flow, is_consuming)
            .await;
        self.flows.lock().insert(queue.name.clone(), Ok(flow));
    }

    fn add_sample(&self, queue: &Queue, sample: Sample) {
        let mut history = self.history.lock();
        let samples = history.entry(queue.name.clone()).or_default();
        samples.push_back(sample);
        if samples.len() > MAX_SAMPLES {
            samples.pop_front();
        }
    }

    async fn check_for_stall(
        &self,
        config: &Config,
        queue: &Queue,
        mut flow: Flow,
        is_consuming: bool,
    ) -> Flow {
        flow.follow(self.latest(queue), queue.consume);
        let Some(mut limit) = config.thresholds(queue).stall else {
            return flow;
        };
        if flow.consumers > 0 {
            // A worker whose runs are all long settles nothing until the first of them ends.
            let timeouts = config
                .routes_of(queue)
                .map(|route| route.handler.plugin.timeout);
            limit = timeouts.fold(limit, Duration::max);
        }
        if queue.consume && flow.consumers > 0 && flow.is_still_after(millis(limit)) {
            match self.last_settled_anywhere(queue, &flow).await {
                Some(at) => flow.moved_at = flow.moved_at.max(at),
                // This replica would itself have seen a message leave.
                None if is_consuming => {}
                None => {
                    return Flow {
                        has_ever_moved: false,
                        ..flow
                    };
                }
            }
        }
        flow.stalled_since = flow.is_still_after(millis(limit)).then_some(flow.moved_at);
        flow
    }

    /// Returns the latest time at which another replica may have settled a delivery, or 0.
    /// Returns `None` if the store does not answer.
    async fn last_settled_anywhere(&self, queue: &Queue, flow: &Flow) -> Option<i64> {
        let filter = CountFilter {
            queue: &queue.name,
            since: flow.moved_at - MINUTE_MS,
            until: flow.read_at,
            partner: None,
            route: None,
            by: None,
        };
        let read = tokio::time::timeout(Self::INTERVAL, self.store.counts(&filter, u32::MAX));
        let minutes = read.await.ok()?.ok()?;
        let latest = minutes.last();
        Some(latest.map_or(0, |minute| flow.read_at.min(minute.at + MINUTE_MS)))
    }

    /// Returns the queue's latest reading, unless it failed or is old.
    pub fn latest(&self, queue: &Queue) -> Option<Flow> {
        let flow = self.flows.lock().get(&queue.name)?.ok()?;
        (now_ms() - flow.read_at < MAX_READING_AGE_MS).then_some(flow)
    }

    /// If the host has tried to read the queue and has no current reading, this returns since when.
    pub fn unreadable_since(&self, queue: &Queue) -> Option<i64> {
        match *self.flows.lock().get(&queue.name)? {
            Ok(flow) => (now_ms() - flow.read_at >= MAX_READING_AGE_MS).then_some(flow.read_at),
            Err(since) => Some(since),
        }
    }

    /// Asks the broker for the depths of a work queue and its related queues, and updates their
    /// metrics.
    pub async fn read(&self, queue: &Queue) -> Result<Reading, BrokerError> {
        let mut reading = Reading::default();
        let plans = Plan::of(&self.config.get(), queue).queues;
        self.keep_depths(&queue.name, &plans);
        for plan in plans {
            let (messages, consumers) = match plan.role {
                Role::DeadLetter => self.dlq.depth(queue).await?,
                _ => {
                    let Some(depth) = self.broker.depth(&plan.name).await? else {
                        return Err(BrokerError::Missing(plan.name));
                    };
                    (depth.messages, depth.consumers)
                }
            };
            let role = plan.role.to_string();
            metrics::set_queue_depth(&queue.name, &plan.name, &role, Some(messages));
            match plan.role {
                Role::Work => {
                    reading.ready = messages;
                    reading.consumers = consumers;
                }
                Role::DeadLetter => {
                    reading.letters = messages;
                    reading.letter_consumers = consumers;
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

    /// Returns the ordered queues whose order is being lost to a second consumer.
    pub fn shared_ordered_queues(&self) -> BTreeSet<String> {
        self.shared_ordered_queues.lock().clone()
    }

    /// Returns the queue's samples from the last hour, oldest first.
    pub fn history(&self, queue: &Queue) -> Vec<Sample> {
        let history = self.history.lock();
        match history.get(&queue.name) {
            Some(samples) => samples.iter().cloned().collect(),
            None => Vec::new(),
        }
    }
}

/// Returns the meters of a queue's routes, and those of its messages that have no route.
fn meters_of(config: &Config, queue: &Queue) -> Vec<RouteMetrics> {
    // Routes with the same labels share their series, which must be counted only once.
    let mut labels = BTreeSet::from([("", "")]);
    for route in config.routes_of(queue) {
        labels.insert((route.task_type.as_str(), &*route.handler.plugin.name));
    }
    labels
        .into_iter()
        .map(|(task_type, plugin)| RouteMetrics::new(&queue.name, task_type, plugin))
        .collect()
}

/// Returns the number of messages that had one of `outcomes`.
fn total(meters: &[RouteMetrics], outcomes: &[DeliveryOutcome]) -> u64 {
    let mut sum = 0;
    for route_meters in meters {
        for outcome in outcomes {
            sum += route_meters.count(*outcome);
        }
    }
    sum
}
