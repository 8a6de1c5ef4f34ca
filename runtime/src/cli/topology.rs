//! `wharfage topology`, which shows, declares and rebuilds the queues, exchanges and bindings.

use anyhow::{Context, Result};
use serde_json::json;

use super::{GlobalArgs, audit_locally, mermaid, output, probe};
use crate::{
    config::{self, Config, Route},
    engine::retry::worst_case,
    model::{Value, millis, text},
    rabbitmq::{
        Broker,
        drift::DeclaredQueue,
        plan::{BindingPlan, Plan, QueuePlan, Role},
        topology,
    },
};

/// The subcommands of `wharfage topology`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Print what the configuration needs, and each route's worst case. Needs no broker
    Show {
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Declare what is missing, and report queues that exist with other arguments
    Apply,
    /// Rebuild wait, dead-letter and archive queues whose arguments differ, keeping their messages.
    /// Stop the hosts first
    Migrate,
    /// Prove on a scratch copy that a poison message is parked once, after exactly the configured
    /// retries
    Probe,
}

/// The ways in which `wharfage topology show` can print the topology.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
}

/// Runs a subcommand of `wharfage topology`.
pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    let config = global.load()?;
    let plans: Vec<_> = config
        .queues
        .iter()
        .map(|queue| Plan::of(&config, queue))
        .collect();
    match command {
        Command::Show { .. } if global.json => output::json(&as_json(&config, &plans)),
        Command::Show { format } => match format {
            Format::Text => show(&config, &plans),
            Format::Mermaid => output::line(mermaid::chart(&config, &plans)),
        },
        Command::Apply => apply(global, &config, &plans).await,
        Command::Migrate => migrate(global, &config).await,
        Command::Probe => probe::probe(global, &config).await,
    }
}

/// These commands are the admin's part, so they declare queues even if the host does not.
fn admin_client(config: &Config) -> Result<Broker> {
    Ok(Broker::new(&config::Broker {
        declare: true,
        ..config.broker.clone()
    })?)
}

async fn apply(global: &GlobalArgs, config: &Config, plans: &[Plan]) -> Result<()> {
    let broker = admin_client(config)?;
    let mut declared = Vec::new();
    for plan in plans {
        let queues = broker.apply_as_admin(plan).await?;
        if !config.broker.declare {
            broker.mark_as_applied(plan, &queues).await?;
        }
        declared.extend(queues);
    }
    broker.close().await;

    if global.json {
        let queues: Vec<_> = declared.iter().map(declared_queue_json).collect();
        return output::json(&json!({"queues": queues}));
    }
    let rows = declared.iter().map(|queue| {
        [
            queue.plan.name.clone(),
            queue.plan.role.to_string(),
            queue.messages.to_string(),
            state_of(queue).to_owned(),
        ]
    });
    output::table(["QUEUE", "ROLE", "MESSAGES", "STATE"], rows)?;
    for drift in declared.iter().flat_map(DeclaredQueue::warnings) {
        eprintln!("warning: {}", text::printable(&drift.to_string()));
    }
    Ok(())
}

fn declared_queue_json(queue: &DeclaredQueue) -> serde_json::Value {
    json!({
        "name": queue.plan.name,
        "role": queue.plan.role,
        "state": state_of(queue),
        "messages": queue.messages,
        "drift": queue.warnings(),
    })
}

/// A queue is "adopted" if it already existed with other arguments, and is used as it is.
fn state_of(queue: &DeclaredQueue) -> &'static str {
    if queue.warnings().is_empty() {
        "ok"
    } else {
        "adopted"
    }
}

async fn migrate(global: &GlobalArgs, config: &Config) -> Result<()> {
    let broker = admin_client(config)?;
    let spinner = output::progress(None, "comparing the queues");
    let on_progress = |source: &str, moved: u64| {
        spinner.inc(moved);
        let total = spinner.position();
        spinner.set_message(format!("emptying {source}; {total} moves so far"));
    };
    let mut all_rebuilt = Vec::new();
    for queue in &config.queues {
        let rebuilt_queues = topology::migrate::migrate(&broker, config, queue, &on_progress)
            .await
            .context("the migration stopped; nothing is lost, and it can be run again")?;
        for rebuilt in rebuilt_queues {
            let count = rebuilt.messages;
            let detail = rebuilt.queue.clone();
            audit_locally(config, "migrate", Some(&queue.name), count, detail).await;
            all_rebuilt.push(rebuilt);
        }
    }
    spinner.finish_and_clear();
    broker.close().await;

    if global.json {
        return output::json(&json!({"rebuilt": all_rebuilt}));
    }
    if all_rebuilt.is_empty() {
        return output::line("the host's own queues already match the configuration");
    }
    let rows = all_rebuilt.into_iter().map(|rebuilt| {
        [
            rebuilt.queue,
            rebuilt.messages.to_string(),
            rebuilt.expired.to_string(),
        ]
    });
    output::table(["REBUILT", "MESSAGES", "PAST THE RETENTION"], rows)
}

/// Prints three tables: the queues, the bindings and the routes.
fn show(config: &Config, plans: &[Plan]) -> Result<()> {
    let queues = plans.iter().flat_map(|plan| &plan.queues);
    output::table(["QUEUE", "ROLE", "KIND", "THEN"], queues.map(queue_row))?;
    output::line("")?;

    let bindings = plans.iter().flat_map(|plan| &plan.bindings);
    output::table(
        ["EXCHANGE", "KIND", "ROUTING KEY", "QUEUE"],
        bindings.map(binding_row),
    )?;
    output::line("")?;

    output::table(
        ["ROUTE", "HANDLER", "ATTEMPTS", "DELAYS", "WORST CASE"],
        config.routes.iter().map(|route| route_row(config, route)),
    )
}

fn queue_row(queue: &QueuePlan) -> [String; 4] {
    let next_step = match (&queue.dead_letters_to, queue.ttl) {
        (Some((_, target)), Some(ttl)) => format!("{target} after {}", text::duration(ttl)),
        (Some((_, target)), None) => format!("{target} on failure"),
        (None, _) if queue.role == Role::DeadLetter => "kept forever".to_owned(),
        (None, _) => String::new(),
    };
    [
        queue.name.clone(),
        queue.role.to_string(),
        queue.kind.to_string(),
        next_step,
    ]
}

fn binding_row(binding: &BindingPlan) -> [String; 4] {
    [
        binding.exchange.clone(),
        binding.exchange_kind.clone(),
        binding.routing_key.clone(),
        binding.queue.clone(),
    ]
}

fn route_row(config: &Config, route: &Route) -> [String; 5] {
    let delays = route.retry.delays.iter().copied();
    let delays: Vec<_> = delays.map(text::duration).collect();
    [
        route.name.clone(),
        route.handler.plugin.name.clone(),
        route.retry.max_attempts.to_string(),
        delays.join(", "),
        output::worst_case(config, route),
    ]
}

fn as_json(config: &Config, plans: &[Plan]) -> serde_json::Value {
    let mut queues = Vec::new();
    for queue in plans.iter().flat_map(|plan| &plan.queues) {
        queues.push(json!({
            "name": queue.name,
            "role": queue.role,
            "arguments": Value::table_to_json(&queue.arguments()),
        }));
    }
    let mut bindings = Vec::new();
    for binding in plans.iter().flat_map(|plan| &plan.bindings) {
        bindings.push(json!({
            "exchange": binding.exchange,
            "kind": binding.exchange_kind,
            "routingKey": binding.routing_key,
            "queue": binding.queue,
        }));
    }
    let mut routes = Vec::new();
    for route in &config.routes {
        let delays_ms: Vec<_> = route.retry.delays.iter().copied().map(millis).collect();
        routes.push(json!({
            "name": route.name,
            "queue": route.queue,
            "taskType": route.task_type.as_str(),
            "handler": route.handler.plugin.name,
            "maxAttempts": route.retry.max_attempts,
            "delaysMs": delays_ms,
            "worstCaseMs": millis(worst_case(config, route)),
        }));
    }
    json!({"queues": queues, "bindings": bindings, "routes": routes})
}
