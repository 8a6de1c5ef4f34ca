//! The topology as a Mermaid flowchart.

use super::output::worst;
use crate::{
    config::Config,
    model::text,
    rabbitmq::plan::{ARCHIVE_EXCHANGE, Plan, Role},
};

/// A flowchart whose nodes are declared as they are first named.
#[derive(Default)]
struct Chart {
    nodes: Vec<String>,
    edges: Vec<String>,
}

impl Chart {
    fn node(&mut self, [open, close]: [&str; 2], label: &str) -> usize {
        let shape = format!("{open}\"{}\"{close}", Self::escaped(label));
        self.nodes
            .iter()
            .position(|known| *known == shape)
            .unwrap_or_else(|| {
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
        let label = if label.is_empty() {
            String::new()
        } else {
            format!("|\"{}\"|", Self::escaped(label))
        };
        self.edges.push(format!("n{from} -->{label} n{to}"));
    }

    fn escaped(label: &str) -> String {
        label
            .chars()
            .map(|c| {
                if c.is_alphanumeric() || " _-.,/:".contains(c) {
                    c.to_string()
                } else {
                    format!("#{};", u32::from(c))
                }
            })
            .collect()
    }
}

pub fn chart(config: &Config, plans: &[Plan]) -> String {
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
                let next = if exchange == ARCHIVE_EXCHANGE {
                    chart.exchange(exchange)
                } else {
                    chart.queue(key)
                };
                chart.edge(
                    node,
                    &planned.ttl.map_or("failed".to_owned(), |ttl| {
                        format!("after {}", text::duration(ttl))
                    }),
                    next,
                );
            }
        }
        for binding in &plan.bindings {
            let (exchange, bound) = (
                chart.exchange(&binding.exchange),
                chart.queue(&binding.queue),
            );
            chart.edge(exchange, &binding.routing_key, bound);
        }
        for route in config.routes_of(queue) {
            let plugin = chart.node(["([", "])"], &route.handler.plugin.name);
            let attempts = text::count(route.retry.max_attempts, "attempt", "attempts");
            chart.edge(
                work,
                &format!(
                    "{}: {attempts}, at worst {}",
                    route.task_type.as_str(),
                    worst(config, route)
                ),
                plugin,
            );
        }
    }
    let nodes = chart
        .nodes
        .iter()
        .enumerate()
        .map(|(number, shape)| format!("n{number}{shape}"));
    std::iter::once("flowchart LR".to_owned())
        .chain(nodes)
        .chain(chart.edges)
        .collect::<Vec<_>>()
        .join("\n    ")
}
