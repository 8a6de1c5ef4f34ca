//! Prometheus metrics. Every label's value comes from the configuration or from a closed set, never
//! from a message.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::exponential_buckets},
    registry::Registry,
};
use strum::VariantNames;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

struct Metrics {
    registry: Registry,
    messages: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    latency: Histograms,
    lag: Histograms,
    depths: Family<Labels, Gauge>,
    calls: Family<Labels, Counter>,
    memory: Histograms,
    archived: Family<Labels, Counter>,
    alerts: Family<Labels, Counter>,
    breakers: Family<Labels, Gauge>,
    health: Family<Labels, Gauge>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("wharfage");
    macro_rules! registered {
        ($name:literal, $help:literal, $metric:expr) => {{
            let metric = $metric;
            registry.register($name, $help, metric.clone());
            metric
        }};
    }
    let histograms = |buckets: fn() -> Histogram| Histograms::new_with_constructor(buckets);
    let counters = Family::<Labels, Counter>::default;
    Metrics {
        messages: registered!("messages", "Deliveries, by what became of them", counters()),
        failures: registered!("failures", "Failed attempts, by category", counters()),
        retries: registered!(
            "retries",
            "Failed attempts that are tried again",
            counters()
        ),
        latency: registered!(
            "handler_seconds",
            "How long handlers run",
            histograms(|| Histogram::new(exponential_buckets(0.0001, 4.0, 11)))
        ),
        lag: registered!(
            "lag_seconds",
            "From a message's timestamp to its first run",
            histograms(|| Histogram::new(exponential_buckets(1.0, 3.0, 11)))
        ),
        depths: registered!(
            "queue_messages",
            "Messages ready in a queue",
            Family::<Labels, Gauge>::default()
        ),
        calls: registered!(
            "capability_calls",
            "Calls from plugins into the host",
            counters()
        ),
        memory: registered!(
            "plugin_memory_bytes",
            "An instance's memory after a call",
            histograms(|| Histogram::new(exponential_buckets(1_048_576.0, 2.0, 13)))
        ),
        archived: registered!("archived", "Letters written to archive files", counters()),
        alerts: registered!("alerts", "Alert mails", counters()),
        breakers: registered!(
            "open_breakers",
            "Partners whose breaker is open",
            Family::<Labels, Gauge>::default()
        ),
        health: registered!(
            "health",
            "0 healthy, 1 degraded, 2 unhealthy",
            Family::<Labels, Gauge>::default()
        ),
        registry,
    }
});

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).to_vec()
}

/// In the OpenMetrics text format.
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &METRICS.registry);
    text
}

#[derive(Clone, Copy, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Became {
    Done,
    Skipped,
    Duplicate,
    Forwarded,
    Held,
    Retried,
    DeadLettered,
    Archived,
}

/// One route's series, looked up once so that counting a message allocates nothing.
#[derive(Clone)]
pub struct Meters {
    labels: Labels,
    messages: Vec<Counter>,
    retries: Counter,
    latency: Histogram,
    lag: Histogram,
}

impl Meters {
    /// `task` is the route's pattern. For messages that no route takes, it and `plugin` are empty.
    pub fn new(queue: &str, task: &str, plugin: &str) -> Self {
        let own = labels([("queue", queue), ("task", task), ("plugin", plugin)]);
        let counter = |outcome: &&str| {
            METRICS
                .messages
                .get_or_create_owned(&[own.clone(), labels([("outcome", outcome)])].concat())
        };
        Self {
            messages: Became::VARIANTS.iter().map(counter).collect(),
            retries: METRICS.retries.get_or_create_owned(&own),
            latency: METRICS.latency.get_or_create_owned(&own),
            lag: METRICS.lag.get_or_create_owned(&labels([("queue", queue)])),
            labels: own,
        }
    }

    pub fn count(&self, became: Became) -> u64 {
        self.messages[became as usize].get()
    }

    pub(super) fn became(&self, became: Became) {
        self.messages[became as usize].inc();
        if matches!(became, Became::Retried) {
            self.retries.inc();
        }
    }

    pub(super) fn failed(&self, category: &str) {
        METRICS
            .failures
            .get_or_create(&[self.labels.clone(), labels([("category", category)])].concat())
            .inc();
    }

    pub fn observe_run(&self, took: Duration) {
        self.latency.observe(took.as_secs_f64());
    }

    /// Records the time from a message's publication to its first run.
    pub fn observe_lag(&self, lag: Duration) {
        self.lag.observe(lag.as_secs_f64());
    }
}

pub fn plugin_memory(plugin: &str) -> Histogram {
    METRICS
        .memory
        .get_or_create_owned(&labels([("plugin", plugin)]))
}

pub fn capability_called(plugin: &str, capability: &str, was_granted: bool) {
    let result = if was_granted { "granted" } else { "denied" };
    METRICS
        .calls
        .get_or_create(&labels([
            ("plugin", plugin),
            ("capability", capability),
            ("result", result),
        ]))
        .inc();
}

/// With no reading the series is dropped, so that a stale depth does not pass for a current one.
pub fn depth(queue: &str, name: &str, role: &str, messages: Option<u32>) {
    let labels = labels([("queue", queue), ("name", name), ("role", role)]);
    match messages {
        Some(messages) => drop(METRICS.depths.get_or_create(&labels).set(messages.into())),
        None => drop(METRICS.depths.remove(&labels)),
    }
}

pub fn archived(queue: &str, letters: usize) {
    METRICS
        .archived
        .get_or_create(&labels([("queue", queue)]))
        .inc_by(letters as u64);
}

pub fn alerted(queue: &str, kind: &str, was_sent: bool) {
    METRICS
        .alerts
        .get_or_create(&labels([
            ("queue", queue),
            ("kind", kind),
            ("result", if was_sent { "sent" } else { "failed" }),
        ]))
        .inc();
}

/// Sets the number of open breakers for each queue and route, and drops the series of any other route.
pub fn set_open_breakers(counts: &[(&str, &str, usize)]) {
    static REPORTED: Mutex<Vec<Labels>> = Mutex::new(Vec::new());
    let mut current = Vec::new();
    for (queue, route, count) in counts {
        let labels = labels([("queue", queue), ("route", route)]);
        METRICS.breakers.get_or_create(&labels).set(*count as i64);
        current.push(labels);
    }
    let mut reported = REPORTED.lock();
    if *reported != current {
        for gone in reported.iter().filter(|labels| !current.contains(labels)) {
            METRICS.breakers.remove(gone);
        }
        *reported = current;
    }
}

pub fn health(component: &str, level: i64) {
    METRICS
        .health
        .get_or_create(&labels([("component", component)]))
        .set(level);
}
