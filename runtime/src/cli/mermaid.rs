//! Drawing the topology as a Mermaid flowchart, for `wharfage topology show --format mermaid`.

use super::output;
use crate::{
    config::{Config, Queue},
    model::text,
    rabbitmq::plan::{ARCHIVE_EXCHANGE, Plan, Role},
};

/// Returns the flowchart's source. `plans` has one plan for each configured queue, in order.
pub fn chart(config: &Config, plans: &[Plan]) -> String {
    let mut chart = Chart::default();
    for (queue, plan) in config.queues.iter().zip(plans) {
        let work_queue = chart.queue(&queue.name);
        add_queues(&mut chart, work_queue, plan);
        add_bindings(&mut chart, plan);
        add_routes(&mut chart, work_queue, config, queue);
    }
    chart.into_source()
}

fn add_queues(chart: &mut Chart, work_queue: NodeId, plan: &Plan) {
    for planned in &plan.queues {
        let node = chart.queue(&planned.name);
        match planned.role {
            Role::Wait => chart.edge(work_queue, "retry", node),
            Role::Output => chart.edge(work_queue, "output", node),
            _ => {}
        }
        if let Some((exchange, routing_key)) = &planned.dead_letters_to {
            let target = if exchange == ARCHIVE_EXCHANGE {
                chart.exchange(exchange)
            } else {
                chart.queue(routing_key)
            };
            let label = match planned.ttl {
                Some(ttl) => format!("after {}", text::duration(ttl)),
                None => "failed".to_owned(),
            };
            chart.edge(node, &label, target);
        }
    }
}

fn add_bindings(chart: &mut Chart, plan: &Plan) {
    for binding in &plan.bindings {
        let exchange = chart.exchange(&binding.exchange);
        let queue = chart.queue(&binding.queue);
        chart.edge(exchange, &binding.routing_key, queue);
    }
}

fn add_routes(chart: &mut Chart, work_queue: NodeId, config: &Config, queue: &Queue) {
    for route in config.routes_of(queue) {
        let plugin = chart.plugin(&route.handler.plugin.name);
        let task_type = route.task_type.as_str();
        let attempts = text::count(route.retry.max_attempts, "attempt", "attempts");
        let worst_case = output::worst_case(config, route);
        let label = format!("{task_type}: {attempts}, at worst {worst_case}");
        chart.edge(work_queue, &label, plugin);
    }
}

/// A node's index in [`Chart::nodes`].
type NodeId = usize;

/// A flowchart that is being built. A node is added the first time that it is named.
#[derive(Default)]
struct Chart {
    nodes: Vec<String>,
    edges: Vec<String>,
}

impl Chart {
    fn queue(&mut self, name: &str) -> NodeId {
        self.node("[", name, "]")
    }

    fn exchange(&mut self, name: &str) -> NodeId {
        self.node("{{", name, "}}")
    }

    fn plugin(&mut self, name: &str) -> NodeId {
        self.node("([", name, "])")
    }

    /// Finds or adds a node. In Mermaid, the brackets around a label choose the node's shape.
    fn node(&mut self, open: &str, label: &str, close: &str) -> NodeId {
        let node = format!("{open}\"{}\"{close}", escape(label));
        if let Some(id) = self.nodes.iter().position(|known| *known == node) {
            return id;
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn edge(&mut self, from: NodeId, label: &str, to: NodeId) {
        let label = if label.is_empty() {
            String::new()
        } else {
            format!("|\"{}\"|", escape(label))
        };
        self.edges.push(format!("n{from} -->{label} n{to}"));
    }

    fn into_source(self) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        for (id, node) in self.nodes.iter().enumerate() {
            lines.push(format!("n{id}{node}"));
        }
        lines.extend(self.edges);
        lines.join("\n    ")
    }
}

/// Replaces each character that Mermaid might read as syntax with its entity code.
fn escape(label: &str) -> String {
    let mut escaped = String::new();
    for character in label.chars() {
        if character.is_alphanumeric() || " _-.,/:".contains(character) {
            escaped.push(character);
        } else {
            escaped.push_str(&format!("#{};", u32::from(character)));
        }
    }
    escaped
}
