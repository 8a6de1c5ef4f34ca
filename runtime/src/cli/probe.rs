//! `wharfage topology probe`, which checks that retries and dead-lettering work on this broker.
//!
//! For each retry policy, the probe runs the real worker on a scratch copy of the queues, with
//! shorter delays. It publishes one poison message, which fails on every attempt. The message must
//! reach the dead-letter queue exactly once, after exactly the configured number of retries.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{GlobalArgs, output};
use crate::{
    config::{Config, Draft, Environment, Queue, Retry, escape_references},
    host::Host,
    model::{Message, headers, millis, random_id, text},
    plugins::{registry::Snapshot, sandbox::Sandbox},
    rabbitmq::{Broker, plan::Plan},
    telemetry::metrics::{DeliveryOutcome, RouteMetrics},
};

/// The scratch queue's delays are one step, two steps, and so on.
const DELAY_STEP: Duration = Duration::from_millis(100);
const MAX_DELAY_TIERS: usize = 5;
const MAX_ATTEMPTS: u32 = 100;
/// The most bytes of a queue's name that its scratch copy keeps. The rest is room for suffixes.
const MAX_NAME_PREFIX: usize = 180;
/// How long to wait for the dead letter, on top of twice the sum of its delays.
const DEAD_LETTER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long to watch for a second copy of the dead letter.
const DUPLICATE_WAIT: Duration = Duration::from_secs(1);

/// What a successful probe observed.
struct Observed {
    retries: u32,
    /// The time from publishing the message until it was in the dead-letter queue.
    took: Duration,
}

/// Probes each retry policy of each queue that the host consumes, and stops at the first failure.
pub async fn probe(global: &GlobalArgs, config: &Config) -> Result<()> {
    let mut results = Vec::new();
    for queue in config.queues.iter().filter(|queue| queue.consume) {
        for (name, retry) in distinct_policies(config, queue) {
            let Observed { retries, took } = probe_policy(config, queue, retry)
                .await
                .with_context(|| format!("the probe of {name} failed"))?;
            if !global.json {
                let retries = text::count(retries, "retry", "retries");
                output::line(format!(
                    "{name}: a poison message was parked once, after {retries} in {:.1} s",
                    took.as_secs_f64()
                ))?;
            }
            results.push(json!({
                "queue": queue.name,
                "name": name,
                "retries": retries,
                "parked": 1,
                "tookMs": millis(took),
            }));
        }
    }
    ensure!(
        !results.is_empty(),
        "the host consumes no queue, so there are no retries to probe"
    );
    if global.json {
        output::json(&json!({"probes": results}))?;
    }
    Ok(())
}

/// Returns a queue's different retry policies, each named after the first queue or route to use it.
fn distinct_policies<'a>(config: &'a Config, queue: &'a Queue) -> Vec<(&'a str, &'a Retry)> {
    let mut policies = vec![(queue.name.as_str(), &queue.retry)];
    for route in config.routes_of(queue) {
        if policies.iter().all(|(_, retry)| **retry != route.retry) {
            policies.push((&route.name, &route.retry));
        }
    }
    policies
}

/// Runs a worker on scratch queues for as long as the check takes, and then deletes the queues.
async fn probe_policy(config: &Config, queue: &Queue, retry: &Retry) -> Result<Observed> {
    ensure!(
        retry.max_attempts <= MAX_ATTEMPTS,
        "it has more than {MAX_ATTEMPTS} attempts"
    );
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("probe.toml");
    let mut draft = scratch_config(config, queue, retry, &file)?;
    let scratch_queue = draft.config.queues[0].clone();
    let plan = Plan::of(&draft.config, &scratch_queue);
    let host = Host::new(file.into(), draft.config.clone(), Vec::new())?;
    let snapshot = Snapshot::load(Sandbox::new(None), host.store.clone(), &mut draft)?;

    let stop = &host.supervisor.stop;
    let check_then_stop = async {
        let result = tokio::select! {
            result = check_poison_message(&host.broker, &scratch_queue, &plan) => result,
            _ = tokio::signal::ctrl_c() => Err(Error::msg("it was interrupted")),
        };
        stop.cancel();
        result
    };
    let (result, ()) = tokio::join!(
        check_then_stop,
        host.new_worker(snapshot)
            .consume(scratch_queue.clone(), stop.clone())
    );

    for planned in plan.queues.iter().rev() {
        let deleted = host.broker.delete(&planned.name).await;
        // A failure to clean up must not hide the reason why the probe failed.
        if result.is_ok() {
            deleted?;
        }
    }
    host.broker.close().await;
    result
}

/// Returns a configuration with one queue, on which every message is poison.
///
/// The queue has no routes, and a message with no route is retried, so no plugin is involved. Its
/// name starts like the real queue's, so that the broker's policies tend to apply to it too.
fn scratch_config(config: &Config, queue: &Queue, retry: &Retry, file: &Path) -> Result<Draft> {
    let prefix = &queue.name[..queue.name.floor_char_boundary(MAX_NAME_PREFIX)];
    // The configuration would read an unescaped `${` as the start of a variable.
    let prefix = escape_references(prefix);
    let name = format!("{prefix}.probe-{}", &random_id()[..8]);
    let tiers = retry.delays.len().min(MAX_DELAY_TIERS) as u32;
    let delays: Vec<_> = (1..=tiers)
        .map(|tier| text::duration(DELAY_STEP * tier))
        .collect();
    let source = json!({
        "categories": {"validation": {"action": "retry"}},
        "queues": {
            "probe": {
                "name": name,
                "kind": queue.kind.to_string(),
                "retry": {"delays": delays, "max_attempts": retry.max_attempts},
            },
        },
    });
    let mut draft = Draft::parse(file, &toml::to_string(&source)?, Environment::default())?;
    let scratch = Arc::get_mut(&mut draft.config).context("the scratch configuration is shared")?;
    scratch.broker = config.broker.clone();
    scratch.broker.declare = true;
    Ok(draft)
}

/// Publishes a poison message, and checks how and when it reaches the dead-letter queue.
async fn check_poison_message(broker: &Broker, queue: &Queue, plan: &Plan) -> Result<Observed> {
    let retries = queue.retry.max_attempts - 1;
    let delays = &queue.retry.delays;
    let total_delay: Duration = (0..retries as usize)
        .filter_map(|retry| delays.get(retry).or(delays.last()))
        .sum();
    broker.apply_as_admin(plan).await?;
    let mut dead_letters = broker
        .subscribe(&queue.dead_letter_queue, 10, usize::MAX / 2)
        .await?;

    let poison = Message {
        routing_key: queue.name.clone(),
        body: r#"{"type": "PROBE"}"#.into(),
        ..Message::default()
    };
    let started = Instant::now();
    broker.publish(&poison).await?;
    let letter = timeout(2 * total_delay + DEAD_LETTER_TIMEOUT, dead_letters.next())
        .await
        .context("the message never reached the dead-letter queue")??;
    let took = started.elapsed();

    let in_header = letter.message.header_count(headers::RETRIES);
    let in_metrics = RouteMetrics::new(&queue.name, "", "").count(DeliveryOutcome::Retried);
    ensure!(
        in_header == retries && in_metrics == u64::from(retries),
        "it was retried {in_metrics} times and says {in_header}, not {retries}"
    );
    ensure!(
        took >= total_delay,
        "it came back early: a broker policy may shorten the wait queues' TTL"
    );
    let has_duplicate = timeout(DUPLICATE_WAIT, dead_letters.next()).await.is_ok();
    ensure!(!has_duplicate, "it was parked more than once");
    for planned in &plan.queues {
        let depth = broker.depth(&planned.name).await?;
        let is_empty = depth.is_some_and(|depth| depth.messages == 0);
        ensure!(is_empty, "a copy was left in {}", planned.name);
    }
    letter.receipt.ack();
    dead_letters.close().await;
    Ok(Observed { retries, took })
}
