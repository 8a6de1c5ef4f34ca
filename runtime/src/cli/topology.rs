//! `wharfage topology`.

use anyhow::Result;
use serde_json::json;

use super::{Common, output};
use crate::{
    broker::Broker,
    config::{Config, Route},
    message::{Value, millis, text},
    policy::{
        retry::worst_case,
        topology::{ARCHIVE_EXCHANGE, Found, Plan, QueuePlan, Role},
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
}

pub async fn execute(common: &Common, command: Command) -> Result<()> {
    let config = common.load()?;
    let plans: Vec<_> = config.queues.iter().map(|queue| Plan::of(&config, queue)).collect();
    match command {
        Command::Show { .. } if common.json => output::json(&as_json(&config, &plans)),
        Command::Show { format: Format::Text } => show(&config, &plans),
        Command::Show { format: Format::Mermaid } => output::line(mermaid(&config, &plans)),
        Command::Apply => apply(common, &config, &plans).await,
    }
}

async fn apply(common: &Common, config: &Config, plans: &[Plan]) -> Result<()> {
    let broker = Broker::new(&config.broker)?;
    let mut found = Vec::new();
    for plan in plans {
        found.extend(broker.apply(plan).await?);
    }
    broker.close().await;
    let state = |queue: &Found| if queue.warnings().is_empty() { "ok" } else { "adopted" };
    if common.json {
        let entry = |queue: &Found| json!({"name": queue.plan.name, "role": queue.plan.role, "state": state(queue), "messages": queue.messages, "drift": queue.warnings()});
        return output::json(&json!({"queues": found.iter().map(entry).collect::<Vec<_>>()}));
    }
    let row = |queue: &Found| {
        [queue.plan.name.clone(), queue.plan.role.to_string(), queue.messages.to_string(), state(queue).to_owned()]
    };
    output::table(["QUEUE", "ROLE", "MESSAGES", "STATE"], found.iter().map(row))?;
    for drift in found.iter().flat_map(Found::warnings) {
        eprintln!("warning: {}", text::printable(&drift.to_string()));
    }
    Ok(())
}

fn show(config: &Config, plans: &[Plan]) -> Result<()> {
    let row = |queue: &QueuePlan| {
        let next = match (&queue.dead_letters_to, queue.ttl, queue.role) {
            (Some((_, next)), Some(ttl), _) => format!("{next} after {}", text::duration(ttl)),
            (Some((_, next)), None, _) => format!("{next} on failure"),
            (None, _, Role::DeadLetter) => "kept forever".to_owned(),
            (None, _, _) => String::new(),
        };
        [queue.name.clone(), queue.role.to_string(), queue.kind.to_string(), next]
    };
    output::table(["QUEUE", "ROLE", "KIND", "THEN"], plans.iter().flat_map(|plan| &plan.queues).map(row))?;
    output::line("")?;
    let bindings = plans.iter().flat_map(|plan| plan.bindings.clone());
    output::table(
        ["EXCHANGE", "KIND", "ROUTING KEY", "QUEUE"],
        bindings.map(|bound| [bound.exchange, bound.exchange_kind, bound.routing_key, bound.queue]),
    )?;
    output::line("")?;
    let row = |route: &std::sync::Arc<Route>| {
        let delays: Vec<_> = route.retry.delays.iter().copied().map(text::duration).collect();
        [
            route.name.clone(),
            route.handler.plugin.name.clone(),
            route.retry.max_attempts.to_string(),
            delays.join(", "),
            worst(config, route),
        ]
    };
    output::table(["ROUTE", "HANDLER", "ATTEMPTS", "DELAYS", "WORST CASE"], config.routes.iter().map(row))
}

fn worst(config: &Config, route: &Route) -> String {
    humantime::format_duration(worst_case(config, route)).to_string()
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

/// A flowchart whose nodes are declared as they are first named.
#[derive(Default)]
struct Chart {
    nodes: Vec<String>,
    edges: Vec<String>,
}

impl Chart {
    fn node(&mut self, [open, close]: [&str; 2], label: &str) -> usize {
        let shape = format!("{open}\"{}\"{close}", Self::escaped(label));
        self.nodes.iter().position(|known| *known == shape).unwrap_or_else(|| {
            self.nodes.push(shape);
            self.nodes.len() - 1
        })
    }

    fn queue(&mut self, name: &str) -> usize {
        self.node(["[", "]"], name)
    }

    fn exchange(&mut self, name: &str) -> usize {
        self.node(["{{", "}}"], name)
    }

    fn edge(&mut self, from: usize, label: &str, to: usize) {
        let label = if label.is_empty() { String::new() } else { format!("|\"{}\"|", Self::escaped(label)) };
        self.edges.push(format!("n{from} -->{label} n{to}"));
    }

    fn escaped(label: &str) -> String {
        label
            .chars()
            .map(|c| {
                if c.is_alphanumeric() || " _-.,/:".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
            })
            .collect()
    }
}

fn mermaid(config: &Config, plans: &[Plan]) -> String {
    let mut chart = Chart::default();
    for (queue, plan) in config.queues.iter().zip(plans) {
        let work = chart.queue(&queue.name);
        for planned in &plan.queues {
            let node = chart.queue(&planned.name);
            match planned.role {
                Role::Wait => chart.edge(work, "retry", node),
                Role::Output => chart.edge(work, "output", node),
                _ => {}
            }
            if let Some((exchange, key)) = &planned.dead_letters_to {
                let next = if exchange == ARCHIVE_EXCHANGE { chart.exchange(exchange) } else { chart.queue(key) };
                chart.edge(
                    node,
                    &planned.ttl.map_or("failed".to_owned(), |ttl| format!("after {}", text::duration(ttl))),
                    next,
                );
            }
        }
        for binding in &plan.bindings {
            let (exchange, bound) = (chart.exchange(&binding.exchange), chart.queue(&binding.queue));
            chart.edge(exchange, &binding.routing_key, bound);
        }
        for route in config.routes_of(queue) {
            let plugin = chart.node(["([", "])"], &route.handler.plugin.name);
            let attempts = text::count(route.retry.max_attempts, "attempt", "attempts");
            chart.edge(
                work,
                &format!("{}: {attempts}, at worst {}", route.task_type.as_str(), worst(config, route)),
                plugin,
            );
        }
    }
    let nodes = chart.nodes.iter().enumerate().map(|(number, shape)| format!("n{number}{shape}"));
    std::iter::once("flowchart LR".to_owned()).chain(nodes).chain(chart.edges).collect::<Vec<_>>().join("\n    ")
}
