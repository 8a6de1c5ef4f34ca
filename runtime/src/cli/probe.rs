//! `wharfage topology probe`: the real worker and the real broker, on a scratch copy of the queues.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, ensure};
use serde_json::json;

use super::{Common, output};
use crate::{
    config::{Config, Draft, Environment, Queue, Retry},
    host::Host,
    model::{Message, headers, millis, random_id, text},
    plugins::{registry::Snapshot, sandbox::Sandbox},
    rabbitmq::{Broker, plan::Plan},
    telemetry::metrics::{Became, Meters},
};

const STEP: Duration = Duration::from_millis(100);
const MOST_ATTEMPTS: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn probe(common: &Common, config: &Config) -> Result<()> {
    let mut results = Vec::new();
    for queue in config.queues.iter().filter(|queue| queue.consume) {
        let mut policies = vec![(queue.name.as_str(), &queue.retry)];
        for route in config.routes_of(queue) {
            if policies.iter().all(|(_, retry)| **retry != route.retry) {
                policies.push((&route.name, &route.retry));
            }
        }
        for (name, retry) in policies {
            let (retries, took) = probe_one(config, queue, retry)
                .await
                .with_context(|| format!("the probe of {name} failed"))?;
            if !common.json {
                let retries = text::count(retries, "retry", "retries");
                output::line(format!(
                    "{name}: a poison message was parked once, after {retries} in {:.1} s",
                    took.as_secs_f64()
                ))?;
            }
            results.push(
                json!({"queue": queue.name, "name": name, "retries": retries, "parked": 1, "tookMs": millis(took)}),
            );
        }
    }
    ensure!(
        !results.is_empty(),
        "the host consumes no queue, so there are no retries to probe"
    );
    if common.json {
        output::json(&json!({"probes": results}))
    } else {
        Ok(())
    }
}

async fn probe_one(config: &Config, queue: &Queue, retry: &Retry) -> Result<(u32, Duration)> {
    ensure!(
        retry.max_attempts <= MOST_ATTEMPTS,
        "it has more than {MOST_ATTEMPTS} attempts"
    );
    let folder = tempfile::tempdir()?;
    let draft = scratch(config, queue, retry, folder.path())?;
    let config = draft.config.clone();
    let queue = config.queues[0].clone();
    let plan = Plan::of(&config, &queue);
    let host = Host::new(folder.path().join("probe.toml"), config, Vec::new())?;
    let (snapshot, _) = Snapshot::load(Sandbox::new(None), host.store.clone(), draft)?;
    let stop = &host.supervisor.stop;
    let proof = async {
        let proof = tokio::select! {
            proof = prove(&host.broker, &queue, &plan) => proof,
            _ = tokio::signal::ctrl_c() => Err(Error::msg("it was interrupted")),
        };
        stop.cancel();
        proof
    };
    let (proof, ()) = tokio::join!(
        proof,
        host.new_worker(snapshot)
            .consume(queue.clone(), stop.clone())
    );
    for queue in plan.queues.iter().rev() {
        let deleted = host.broker.delete(&queue.name).await;
        if proof.is_ok() {
            deleted?;
        }
    }
    host.broker.close().await;
    proof
}

/// A queue with no routes, where having no route is retried: every message is poison, with no plugin
/// involved. Its name starts like the real one's, so that the broker's policies tend to apply to it too.
fn scratch(config: &Config, queue: &Queue, retry: &Retry, folder: &Path) -> Result<Draft> {
    let stem = &queue.name[..queue.name.floor_char_boundary(180)];
    let name = format!("{}.probe-{}", stem.replace("${", "$${"), &random_id()[..8]);
    let delays: Vec<_> = (1..=retry.delays.len().min(5) as u32)
        .map(|tier| text::duration(STEP * tier))
        .collect();
    let source = json!({
        "categories": {"validation": {"action": "retry"}},
        "queues": {"probe": {"name": name, "kind": queue.kind.to_string(), "retry": {"delays": delays, "max_attempts": retry.max_attempts}}},
    });
    let mut draft = Draft::parse(
        &folder.join("probe.toml"),
        &toml::to_string(&source)?,
        &Environment::default(),
    )?;
    Arc::get_mut(&mut draft.config)
        .context("the scratch configuration is shared")?
        .broker = config.broker.clone();
    Ok(draft)
}

async fn prove(broker: &Broker, queue: &Queue, plan: &Plan) -> Result<(u32, Duration)> {
    let (retries, delays) = (queue.retry.max_attempts - 1, &queue.retry.delays);
    let waits: Duration = (0..retries as usize)
        .filter_map(|retry| delays.get(retry).or(delays.last()))
        .sum();
    broker.apply(plan).await?;
    let mut parked = broker
        .subscribe(&queue.dead_letter_queue, 10, usize::MAX / 2)
        .await?;

    let began = Instant::now();
    broker
        .publish(&Message {
            routing_key: queue.name.clone(),
            body: r#"{"type": "PROBE"}"#.into(),
            ..Message::default()
        })
        .await?;
    let letter = tokio::time::timeout(2 * waits + PATIENCE, parked.next())
        .await
        .context("the message never reached the dead-letter queue")??;
    let took = began.elapsed();

    let (counted, seen) = (
        letter.message.header_count(headers::RETRIES),
        Meters::new(&queue.name, "", "").count(Became::Retried),
    );
    ensure!(
        counted == retries && seen == u64::from(retries),
        "it was retried {seen} times and says {counted}, not {retries}"
    );
    ensure!(
        took >= waits,
        "it came back early: a broker policy may shorten the wait queues' TTL"
    );
    ensure!(
        tokio::time::timeout(STEP * 10, parked.next())
            .await
            .is_err(),
        "it was parked more than once"
    );
    for queue in &plan.queues {
        ensure!(
            broker
                .depth(&queue.name)
                .await?
                .is_some_and(|depth| depth.messages == 0),
            "a copy was left in {}",
            queue.name
        );
    }
    letter.receipt.ack();
    parked.close().await;
    Ok((retries, took))
}
