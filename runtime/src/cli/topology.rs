//! `wharfage topology`.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Common, output};
use crate::{
    config::{Config, Route},
    engine::retry::worst_case,
    model::{Value, millis, text},
    rabbitmq::{
        Broker,
        drift::DeclaredQueue,
        plan::{Plan, QueuePlan, Role},
        topology,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print what the configuration needs, and each route's worst case. Needs no broker
    Show {
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Declare what is missing, and report queues that exist with other arguments
    Apply,
    /// Rebuild wait, dead-letter and archive queues whose arguments differ, keeping their messages. Stop the hosts first
    Migrate,
    /// Prove on a scratch copy that a poison message is parked once, after exactly the configured retries
    Probe,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
}

pub async fn execute(common: &Common, command: Command) -> Result<()> {
    let config = common.load()?;
    let plans: Vec<_> = config
        .queues
        .iter()
        .map(|queue| Plan::of(&config, queue))
        .collect();
    match command {
        Command::Show { .. } if common.json => output::json(&as_json(&config, &plans)),
        Command::Show {
            format: Format::Text,
        } => show(&config, &plans),
        Command::Show {
            format: Format::Mermaid,
        } => output::line(super::mermaid::chart(&config, &plans)),
        Command::Apply => apply(common, &config, &plans).await,
        Command::Migrate => migrate(common, &config).await,
        Command::Probe => super::probe::probe(common, &config).await,
    }
}

async fn apply(common: &Common, config: &Config, plans: &[Plan]) -> Result<()> {
    let broker = Broker::new(&config.broker)?;
    let mut found = Vec::new();
    for plan in plans {
        found.extend(broker.apply(plan).await?);
    }
    broker.close().await;
    let state = |queue: &DeclaredQueue| {
        if queue.warnings().is_empty() {
            "ok"
        } else {
            "adopted"
        }
    };
    if common.json {
        let entry = |queue: &DeclaredQueue| json!({"name": queue.plan.name, "role": queue.plan.role, "state": state(queue), "messages": queue.messages, "drift": queue.warnings()});
        return output::json(&json!({"queues": found.iter().map(entry).collect::<Vec<_>>()}));
    }
    let row = |queue: &DeclaredQueue| {
        [
            queue.plan.name.clone(),
            queue.plan.role.to_string(),
            queue.messages.to_string(),
            state(queue).to_owned(),
        ]
    };
    output::table(
        ["QUEUE", "ROLE", "MESSAGES", "STATE"],
        found.iter().map(row),
    )?;
    for drift in found.iter().flat_map(DeclaredQueue::warnings) {
        eprintln!("warning: {}", text::printable(&drift.to_string()));
    }
    Ok(())
}

async fn migrate(common: &Common, config: &Config) -> Result<()> {
    let (broker, spinner, mut all) = (
        Broker::new(&config.broker)?,
        output::progress(None, "comparing the queues"),
        Vec::new(),
    );
    let progress = |source: &str, moved| {
        spinner.inc(moved);
        spinner.set_message(format!(
            "emptying {source}; {} moves so far",
            spinner.position()
        ));
    };
    for queue in &config.queues {
        let rebuilt = topology::migrate::migrate(&broker, config, queue, &progress).await;
        for done in
            rebuilt.context("the migration stopped; nothing is lost, and it can be run again")?
        {
            super::audit_locally(
                config,
                "migrate",
                Some(&queue.name),
                done.messages,
                done.queue.clone(),
            )
            .await;
            all.push(done);
        }
    }
    spinner.finish_and_clear();
    broker.close().await;
    match &all[..] {
        _ if common.json => output::json(&json!({"rebuilt": all})),
        [] => output::line("the host's own queues already match the configuration"),
        _ => output::table(
            ["REBUILT", "MESSAGES", "PAST THE RETENTION"],
            all.into_iter().map(|done| {
                [
                    done.queue,
                    done.messages.to_string(),
                    done.expired.to_string(),
                ]
            }),
        ),
    }
}

fn show(config: &Config, plans: &[Plan]) -> Result<()> {
    let row = |queue: &QueuePlan| {
        let next = match (&queue.dead_letters_to, queue.ttl, queue.role) {
            (Some((_, next)), Some(ttl), _) => format!("{next} after {}", text::duration(ttl)),
            (Some((_, next)), None, _) => format!("{next} on failure"),
            (None, _, Role::DeadLetter) => "kept forever".to_owned(),
            (None, _, _) => String::new(),
        };
        [
            queue.name.clone(),
            queue.role.to_string(),
            queue.kind.to_string(),
            next,
        ]
    };
    output::table(
        ["QUEUE", "ROLE", "KIND", "THEN"],
        plans.iter().flat_map(|plan| &plan.queues).map(row),
    )?;
    output::line("")?;
    let bindings = plans.iter().flat_map(|plan| plan.bindings.clone());
    output::table(
        ["EXCHANGE", "KIND", "ROUTING KEY", "QUEUE"],
        bindings.map(|bound| {
            [
                bound.exchange,
                bound.exchange_kind,
                bound.routing_key,
                bound.queue,
            ]
        }),
    )?;
    output::line("")?;
    let row = |route: &std::sync::Arc<Route>| {
        let delays: Vec<_> = route
            .retry
            .delays
            .iter()
            .copied()
            .map(text::duration)
            .collect();
        [
            route.name.clone(),
            route.handler.plugin.name.clone(),
            route.retry.max_attempts.to_string(),
            delays.join(", "),
            output::worst(config, route),
        ]
    };
    output::table(
        ["ROUTE", "HANDLER", "ATTEMPTS", "DELAYS", "WORST CASE"],
        config.routes.iter().map(row),
    )
}

fn as_json(config: &Config, plans: &[Plan]) -> serde_json::Value {
    let queues = plans.iter().flat_map(|plan| &plan.queues);
    let queues = queues.map(
        |queue| json!({"name": queue.name, "role": queue.role, "arguments": Value::table_to_json(&queue.arguments())}),
    );
    let bindings = plans.iter().flat_map(|plan| &plan.bindings);
    let bindings = bindings.map(|bound| json!({"exchange": bound.exchange, "kind": bound.exchange_kind, "routingKey": bound.routing_key, "queue": bound.queue}));
    let routes = config.routes.iter().map(|route| {
        json!({
            "name": route.name, "queue": route.queue, "taskType": route.task_type.as_str(), "handler": route.handler.plugin.name,
            "maxAttempts": route.retry.max_attempts, "delaysMs": route.retry.delays.iter().copied().map(millis).collect::<Vec<_>>(),
            "worstCaseMs": millis(worst_case(config, route)),
        })
    });
    json!({"queues": queues.collect::<Vec<_>>(), "bindings": bindings.collect::<Vec<_>>(), "routes": routes.collect::<Vec<_>>()})
}
