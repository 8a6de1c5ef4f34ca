//! The queues, exchanges and bindings that a configuration needs.

use std::time::Duration;

use crate::{
    config::{Config, Queue, QueueKind, Unmatched},
    model::{Table, Value, millis},
};

pub const ARCHIVE_EXCHANGE: &str = "dlq_archive";

pub const TYPE: &str = "x-queue-type";
pub(super) const TTL: &str = "x-message-ttl";
pub(super) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub(super) const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
pub(super) const DELIVERY_LIMIT: &str = "x-delivery-limit";
pub(super) const STRATEGY: &str = "x-dead-letter-strategy";
pub(super) const OVERFLOW: &str = "x-overflow";

/// As good as no limit. -1 would mean that on RabbitMQ 4, but discards at the first requeue on 3.
const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
/// Parks a message that keeps killing its host, and leaves room for restarts and reconnects.
const WORK_DELIVERY_LIMIT: i64 = 100;

/// The exclusive queue that is the lock on `queue`.
pub fn lock_of(queue: &str) -> String {
    format!("{queue}.lock")
}

/// Where `topology migrate` keeps a queue's messages while it rebuilds the queue.
pub fn staging_of(queue: &str) -> String {
    format!("{queue}.staging")
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Work,
    Wait,
    DeadLetter,
    Archive,
    /// Another program's queue, that plugins publish or tasks are forwarded to.
    Output,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueuePlan {
    pub name: String,
    pub role: Role,
    pub kind: QueueKind,
    pub ttl: Option<Duration>,
    /// The exchange and routing key that the broker dead-letters to.
    pub dead_letters_to: Option<(String, String)>,
    pub extra: Table,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BindingPlan {
    pub exchange: String,
    pub exchange_kind: String,
    pub routing_key: String,
    pub arguments: Table,
    pub queue: String,
}

/// Everything that one work queue needs. Each queue comes after those that it dead-letters to.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub queues: Vec<QueuePlan>,
    pub bindings: Vec<BindingPlan>,
}

impl Plan {
    pub fn of(config: &Config, queue: &Queue) -> Self {
        let plan = |name: &str, role| QueuePlan {
            name: name.to_owned(),
            role,
            kind: queue.kind,
            ttl: None,
            dead_letters_to: None,
            extra: Table::new(),
        };
        let to = |exchange: &str, key: &str| Some((exchange.to_owned(), key.to_owned()));
        let mut queues = vec![
            plan(&queue.archive_queue, Role::Archive),
            QueuePlan {
                ttl: queue.retention,
                dead_letters_to: queue
                    .retention
                    .and(to(ARCHIVE_EXCHANGE, &queue.archive_queue)),
                ..plan(&queue.dead_letter_queue, Role::DeadLetter)
            },
            QueuePlan {
                dead_letters_to: to("", &queue.dead_letter_queue),
                extra: queue.arguments.clone(),
                ..plan(&queue.name, Role::Work)
            },
        ];
        let mut tiers = config.tiers(queue);
        if !queue.consume {
            // `process` retries through the longest.
            tiers.drain(..tiers.len() - 1);
        }
        for delay in tiers {
            queues.push(QueuePlan {
                ttl: Some(delay),
                dead_letters_to: to("", &queue.name),
                ..plan(&queue.wait_queue(delay), Role::Wait)
            });
        }
        let forward = match &queue.unmatched {
            Unmatched::Forward(target) => Some(target.as_str()),
            Unmatched::DeadLetter => None,
        };
        let granted = config
            .routes_of(queue)
            .flat_map(|route| &route.handler.plugin.allow.publish)
            .filter_map(|grant| grant.queue());
        for name in forward.into_iter().chain(granted) {
            let is_configured = config.queues.iter().any(|other| {
                [&other.name, &other.dead_letter_queue, &other.archive_queue]
                    .iter()
                    .any(|own| *own == name)
            });
            if !is_configured && queues.iter().all(|planned| planned.name != name) {
                queues.push(plan(name, Role::Output));
            }
        }

        let mut bindings = vec![BindingPlan {
            exchange: ARCHIVE_EXCHANGE.to_owned(),
            exchange_kind: "direct".to_owned(),
            routing_key: queue.archive_queue.clone(),
            arguments: Table::new(),
            queue: queue.archive_queue.clone(),
        }];
        bindings.extend(queue.bindings.iter().map(|binding| BindingPlan {
            exchange: binding.exchange.clone(),
            exchange_kind: binding.kind.clone(),
            routing_key: binding.routing_key.clone(),
            arguments: binding.arguments.clone(),
            queue: queue.name.clone(),
        }));
        Self { queues, bindings }
    }
}

impl QueuePlan {
    pub fn arguments(&self) -> Table {
        let mut arguments: Vec<(&str, Value)> = vec![(TYPE, self.kind.to_string().into())];
        arguments.extend(self.ttl.map(|ttl| (TTL, millis(ttl).into())));
        if let Some((exchange, key)) = &self.dead_letters_to {
            arguments.extend([
                (DEAD_LETTER_EXCHANGE, exchange.as_str().into()),
                (DEAD_LETTER_KEY, key.as_str().into()),
            ]);
            if self.kind == QueueKind::Quorum {
                arguments.extend([
                    (STRATEGY, "at-least-once".into()),
                    (OVERFLOW, "reject-publish".into()),
                ]);
            }
        }
        match (self.kind, self.role) {
            (QueueKind::Quorum, Role::Work) => {
                arguments.push((DELIVERY_LIMIT, WORK_DELIVERY_LIMIT.into()))
            }
            (QueueKind::Quorum, Role::DeadLetter | Role::Archive | Role::Output) => {
                arguments.push((DELIVERY_LIMIT, NO_DELIVERY_LIMIT.into()))
            }
            _ => {}
        }
        arguments
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .chain(self.extra.clone())
            .collect()
    }
}
