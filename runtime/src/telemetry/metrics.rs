//! The Prometheus metrics.
//!
//! Every label's value comes from the configuration or from a closed set, and never from a message.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::exponential_buckets},
    registry::{Metric, Registry},
};
use strum::VariantNames;

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// Every family of metrics, and the registry that renders them.
struct Metrics {
    registry: Registry,
    messages: Counters,
    failures: Counters,
    retries: Counters,
    handler_seconds: Histograms,
    lag_seconds: Histograms,
    sync_lag_seconds: Histograms,
    queue_messages: Gauges,
    capability_calls: Counters,
    plugin_memory_bytes: Histograms,
    plugin_pool_bytes: Gauges,
    plugin_pool_waiting: Gauge,
    archived: Counters,
    history_dropped: Counters,
    alerts: Counters,
    open_breakers: Gauges,
    blocked_keys: Gauges,
    source_messages: Counters,
    source_lag_records: Gauges,
    health: Gauges,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("wharfage");
        Self {
            messages: register(
                &mut registry,
                "messages",
                "Deliveries, by what became of them",
                Counters::default(),
            ),
            failures: register(
                &mut registry,
                "failures",
                "Failed attempts, by category",
                Counters::default(),
            ),
            retries: register(
                &mut registry,
                "retries",
                "Failed attempts that are tried again",
                Counters::default(),
            ),
            handler_seconds: register(
                &mut registry,
                "handler_seconds",
                "How long handlers run",
                histograms(|| Histogram::new(exponential_buckets(0.0001, 4.0, 11))),
            ),
            lag_seconds: register(
                &mut registry,
                "lag_seconds",
                "From a message's timestamp to its first run",
                histograms(|| Histogram::new(exponential_buckets(1.0, 3.0, 11))),
            ),
            sync_lag_seconds: register(
                &mut registry,
                "sync_lag_seconds",
                "From the time of an event until its task has succeeded and committed",
                histograms(|| Histogram::new(exponential_buckets(0.05, 3.0, 14))),
            ),
            queue_messages: register(
                &mut registry,
                "queue_messages",
                "Messages ready in a queue",
                Gauges::default(),
            ),
            capability_calls: register(
                &mut registry,
                "capability_calls",
                "Calls from plugins into the host",
                Counters::default(),
            ),
            plugin_memory_bytes: register(
                &mut registry,
                "plugin_memory_bytes",
                "An instance's memory after a call",
                histograms(|| Histogram::new(exponential_buckets(1_048_576.0, 2.0, 13))),
            ),
            plugin_pool_bytes: register(
                &mut registry,
                "plugin_pool_bytes",
                "The memory of all instances together, and its limit",
                Gauges::default(),
            ),
            plugin_pool_waiting: register(
                &mut registry,
                "plugin_pool_waiting",
                "Runs that are waiting for memory",
                Gauge::default(),
            ),
            archived: register(
                &mut registry,
                "archived",
                "Letters written to archive files",
                Counters::default(),
            ),
            history_dropped: register(
                &mut registry,
                "history_dropped",
                "Events of task history that the store did not get",
                Counters::default(),
            ),
            alerts: register(&mut registry, "alerts", "Alert mails", Counters::default()),
            open_breakers: register(
                &mut registry,
                "open_breakers",
                "Partners whose breaker is open",
                Gauges::default(),
            ),
            blocked_keys: register(
                &mut registry,
                "blocked_keys",
                "Keys of an ordered queue that have a task in a wait queue",
                Gauges::default(),
            ),
            source_messages: register(
                &mut registry,
                "source_messages",
                "Messages that sources have put in a queue or in the archive",
                Counters::default(),
            ),
            source_lag_records: register(
                &mut registry,
                "source_lag_records",
                "Records of a Kafka topic that have not been copied yet",
                Gauges::default(),
            ),
            health: register(
                &mut registry,
                "health",
                "0 healthy, 1 degraded, 2 unhealthy",
                Gauges::default(),
            ),
            registry,
        }
    }
}

/// Adds `metric` to the registry, and returns a handle that shares its values.
fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Returns a family that calls `new_histogram` for each new set of labels.
fn histograms(new_histogram: fn() -> Histogram) -> Histograms {
    Histograms::new_with_constructor(new_histogram)
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).to_vec()
}

/// Returns every metric in the OpenMetrics text format.
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &METRICS.registry);
    text
}

/// What became of a delivery. This is the `outcome` label of the `messages` metric.
#[derive(Clone, Copy, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryOutcome {
    Done,
    Skipped,
    Duplicate,
    Forwarded,
    Held,
    Retried,
    DeadLettered,
    Archived,
}

/// One route's series. They are looked up once, so that counting a message allocates nothing.
#[derive(Clone)]
pub struct RouteMetrics {
    labels: Labels,
    /// One counter for each variant of [`DeliveryOutcome`], in the same order.
    messages: Vec<Counter>,
    retries: Counter,
    latency: Histogram,
    lag: Histogram,
}

impl RouteMetrics {
    /// Looks up a route's series. `task` is the route's pattern. For messages that no route takes,
    /// `task` and `plugin` are both empty.
    pub fn new(queue: &str, task: &str, plugin: &str) -> Self {
        let route_labels = labels([("queue", queue), ("task", task), ("plugin", plugin)]);
        let mut messages = Vec::new();
        for &outcome in DeliveryOutcome::VARIANTS {
            let with_outcome = [route_labels.clone(), labels([("outcome", outcome)])].concat();
            messages.push(METRICS.messages.get_or_create_owned(&with_outcome));
        }
        let queue_labels = labels([("queue", queue)]);
        Self {
            messages,
            retries: METRICS.retries.get_or_create_owned(&route_labels),
            latency: METRICS.handler_seconds.get_or_create_owned(&route_labels),
            lag: METRICS.lag_seconds.get_or_create_owned(&queue_labels),
            labels: route_labels,
        }
    }

    /// Returns how many of the route's deliveries have had this outcome since the process started.
    pub fn count(&self, outcome: DeliveryOutcome) -> u64 {
        self.messages[outcome as usize].get()
    }

    pub(super) fn record_outcome(&self, outcome: DeliveryOutcome) {
        self.messages[outcome as usize].inc();
        if matches!(outcome, DeliveryOutcome::Retried) {
            self.retries.inc();
        }
    }

    pub(super) fn record_failure(&self, category: &str) {
        let with_category = [self.labels.clone(), labels([("category", category)])].concat();
        METRICS.failures.get_or_create(&with_category).inc();
    }

    /// Records how long a handler ran.
    pub fn observe_run(&self, took: Duration) {
        self.latency.observe(took.as_secs_f64());
    }

    /// Records the time from a message's publication to its first run.
    pub fn observe_lag(&self, lag: Duration) {
        self.lag.observe(lag.as_secs_f64());
    }
}

/// Records the time from an event to the commit of its task. If the producer's clock is ahead, the
/// time can be negative, and then counts as none.
pub fn observe_sync_lag(queue: &str, lag_ms: i64) {
    let histogram = METRICS
        .sync_lag_seconds
        .get_or_create(&labels([("queue", queue)]));
    histogram.observe(lag_ms.max(0) as f64 / 1000.0);
}

/// Returns the histogram of how much memory a plugin's instances use.
pub fn plugin_memory(plugin: &str) -> Histogram {
    METRICS
        .plugin_memory_bytes
        .get_or_create_owned(&labels([("plugin", plugin)]))
}

/// Sets how much of `limits.plugin_memory` is in use, and how many runs are waiting for more.
pub fn set_plugin_memory(used: usize, limit: usize, waiting_runs: usize) {
    for (kind, bytes) in [("used", used), ("limit", limit)] {
        METRICS
            .plugin_pool_bytes
            .get_or_create(&labels([("kind", kind)]))
            .set(bytes as i64);
    }
    METRICS.plugin_pool_waiting.set(waiting_runs as i64);
}

/// Counts one call from a plugin into the host.
pub fn capability_called(plugin: &str, capability: &str, was_granted: bool) {
    let result = if was_granted { "granted" } else { "denied" };
    METRICS
        .capability_calls
        .get_or_create(&labels([
            ("plugin", plugin),
            ("capability", capability),
            ("result", result),
        ]))
        .inc();
}

/// Sets how many messages are ready in the broker's queue `name`, which serves the configured
/// `queue`. `None` drops the series, so that a stale depth is not taken for a current one.
pub fn set_queue_depth(queue: &str, name: &str, role: &str, messages: Option<u32>) {
    let labels = labels([("queue", queue), ("name", name), ("role", role)]);
    set_or_remove(&METRICS.queue_messages, &labels, messages.map(i64::from));
}

/// Sets how many keys of an ordered queue are blocked. Only the queue's consumer knows that, so
/// the other replicas have no series.
pub fn set_blocked_keys(queue: &str, keys: Option<usize>) {
    let keys = keys.map(|keys| keys as i64);
    set_or_remove(&METRICS.blocked_keys, &labels([("queue", queue)]), keys);
}

/// Sets how many records of a topic are left to copy. `None` means that this is not known.
pub fn set_source_lag(source: &str, topic: &str, records: Option<u64>) {
    let labels = labels([("source", source), ("topic", topic)]);
    let records = records.map(|records| records as i64);
    set_or_remove(&METRICS.source_lag_records, &labels, records);
}

fn set_or_remove(gauges: &Gauges, labels: &Labels, value: Option<i64>) {
    if let Some(value) = value {
        gauges.get_or_create(labels).set(value);
    } else {
        gauges.remove(labels);
    }
}

/// Where a source has put a message. This is the `outcome` label of `source_messages`.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SourceOutcome {
    Published,
    Archived,
}

/// Counts messages of a source. `kind` is `kafka`, `event-hubs`, `http` or `schedule`.
pub fn count_source_messages(
    kind: &str,
    source: &str,
    queue: &str,
    outcome: SourceOutcome,
    messages: usize,
) {
    let labels = labels([
        ("kind", kind),
        ("source", source),
        ("queue", queue),
        ("outcome", outcome.into()),
    ]);
    let counter = METRICS.source_messages.get_or_create(&labels);
    counter.inc_by(messages as u64);
}

/// Counts letters that were written to archive files.
pub fn count_archived(queue: &str, letters: usize) {
    METRICS
        .archived
        .get_or_create(&labels([("queue", queue)]))
        .inc_by(letters as u64);
}

/// Counts events that are missing from a queue's history.
pub fn count_dropped_history(queue: &str, events: u64) {
    METRICS
        .history_dropped
        .get_or_create(&labels([("queue", queue)]))
        .inc_by(events);
}

/// Counts one attempt to send an alert.
pub fn count_alert(queue: &str, kind: &str, was_sent: bool) {
    METRICS
        .alerts
        .get_or_create(&labels([
            ("queue", queue),
            ("kind", kind),
            ("result", if was_sent { "sent" } else { "failed" }),
        ]))
        .inc();
}

/// Sets the number of open breakers for each `(queue, route, count)`, and drops the series of any
/// other route.
pub fn set_open_breakers(counts: &[(&str, &str, usize)]) {
    static REPORTED: Mutex<Vec<Labels>> = Mutex::new(Vec::new());
    let mut current = Vec::new();
    for (queue, route, count) in counts {
        let labels = labels([("queue", queue), ("route", route)]);
        METRICS
            .open_breakers
            .get_or_create(&labels)
            .set(*count as i64);
        current.push(labels);
    }
    let mut reported = REPORTED.lock();
    if *reported != current {
        for stale in reported.iter().filter(|labels| !current.contains(labels)) {
            METRICS.open_breakers.remove(stale);
        }
        *reported = current;
    }
}

/// Sets a component's health: 0 is healthy, 1 is degraded and 2 is unhealthy.
pub fn set_health(component: &str, level: Option<i64>) {
    set_or_remove(&METRICS.health, &labels([("component", component)]), level);
}
