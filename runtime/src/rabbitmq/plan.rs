//! Works out the queues, exchanges and bindings that a configuration needs.

use std::time::Duration;

use crate::{
    config::{Config, Queue, QueueKind, Unmatched},
    model::{Table, Value, millis},
};

/// The exchange through which expired dead letters reach their archive queue.
pub const ARCHIVE_EXCHANGE: &str = "dlq_archive";

// These are the names of queue arguments.
pub const TYPE: &str = "x-queue-type";
pub(super) const TTL: &str = "x-message-ttl";
pub(super) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub(super) const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
pub(super) const DELIVERY_LIMIT: &str = "x-delivery-limit";
pub(super) const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
pub(super) const OVERFLOW: &str = "x-overflow";

/// This limit is too high to be reached. -1 means no limit on RabbitMQ 4, but RabbitMQ 3 would then
/// discard a message at its first requeue.
const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
/// This limit makes a dead letter of a message that keeps killing its host, and leaves room for
/// restarts and reconnects.
const WORK_DELIVERY_LIMIT: i64 = 100;

/// Returns the name of the exclusive queue that is the lock on `queue`.
pub fn lock_name(queue: &str) -> String {
    format!("{queue}.lock")
}

/// Returns the name of the queue whose consumer has the lock on `queue`, for a host that may not
/// declare queues.
pub fn guard_name(queue: &str) -> String {
    format!("{queue}.guard")
}

/// Returns the name of the queue in which `topology migrate` keeps the messages of `queue` while it
/// rebuilds `queue`.
pub fn staging_name(queue: &str) -> String {
    format!("{queue}.staging")
}

/// What the host uses a queue for.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    /// Producers send tasks to it.
    Work,
    /// It delays messages for its TTL, and the broker then returns them to the work queue.
    Wait,
    /// It keeps the messages that have failed, until someone acts on them or they expire.
    DeadLetter,
    /// It keeps dead letters until they are written to archive files.
    Archive,
    /// It belongs to another program. Plugins publish to it, or unmatched tasks are forwarded to
    /// it.
    Output,
}

/// A queue as the host would create it.
#[derive(Clone, Debug, PartialEq)]
pub struct QueuePlan {
    pub name: String,
    pub role: Role,
    pub kind: QueueKind,
    pub ttl: Option<Duration>,
    /// The exchange and routing key that the broker dead-letters to.
    pub dead_letters_to: Option<(String, String)>,
    /// The arguments from the configuration, which override those that the host chooses.
    pub extra_arguments: Table,
}

/// A binding of a queue to an exchange. The exchange is created if it is missing.
#[derive(Clone, Debug, PartialEq)]
pub struct BindingPlan {
    pub exchange: String,
    pub exchange_kind: String,
    pub routing_key: String,
    pub arguments: Table,
    pub queue: String,
}

/// The queues and bindings that one work queue needs. Each queue comes after the queue that it
/// dead-letters to.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub queues: Vec<QueuePlan>,
    pub bindings: Vec<BindingPlan>,
}

impl Plan {
    /// Returns the plan for the work queue `queue`.
    pub fn of(config: &Config, queue: &Queue) -> Self {
        let mut queues = vec![
            QueuePlan::new(&queue.archive_queue, Role::Archive, queue.kind),
            QueuePlan::dead_letter(queue),
            QueuePlan::work(queue),
        ];
        let mut tiers = queue.wait_delays.clone();
        if !queue.consume {
            // The host then retries only in the dead-letter action `process`, which uses the
            // longest delay.
            tiers.drain(..tiers.len() - 1);
        }
        for delay in tiers {
            queues.push(QueuePlan::wait(queue, delay));
        }
        for name in output_names(config, queue) {
            if !is_configured(config, name) && queues.iter().all(|planned| planned.name != name) {
                queues.push(QueuePlan::new(name, Role::Output, queue.kind));
            }
        }
        Self {
            queues,
            bindings: bindings_of(queue),
        }
    }

    /// Returns whether a broker that has this plan needs nothing more for `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.bindings == other.bindings
            && other.queues.iter().all(|queue| self.queues.contains(queue))
    }
}

/// Returns the names of the queues that `queue` forwards to, or that its plugins may publish to.
fn output_names<'a>(config: &'a Config, queue: &'a Queue) -> Vec<&'a str> {
    let mut names = Vec::new();
    if let Unmatched::Forward(target) = &queue.unmatched {
        names.push(target.as_str());
    }
    for route in config.routes_of(queue) {
        let grants = &route.handler.plugin.allow.publish;
        names.extend(grants.iter().filter_map(|grant| grant.queue()));
    }
    names
}

/// Returns whether `name` is one of the configuration's work, dead-letter or archive queues.
fn is_configured(config: &Config, name: &str) -> bool {
    config.queues.iter().any(|queue| {
        queue.name == name || queue.dead_letter_queue == name || queue.archive_queue == name
    })
}

/// Returns the archive queue's binding, and then the work queue's configured bindings.
fn bindings_of(queue: &Queue) -> Vec<BindingPlan> {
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
    bindings
}

/// Returns the exchange and routing key that lead straight to the queue `name`.
fn via_default_exchange(name: &str) -> (String, String) {
    (String::new(), name.to_owned())
}

impl QueuePlan {
    fn new(name: &str, role: Role, kind: QueueKind) -> Self {
        Self {
            name: name.to_owned(),
            role,
            kind,
            ttl: None,
            dead_letters_to: None,
            extra_arguments: Table::new(),
        }
    }

    fn work(queue: &Queue) -> Self {
        Self {
            dead_letters_to: Some(via_default_exchange(&queue.dead_letter_queue)),
            extra_arguments: queue.arguments.clone(),
            ..Self::new(&queue.name, Role::Work, queue.kind)
        }
    }

    fn wait(queue: &Queue, delay: Duration) -> Self {
        Self {
            ttl: Some(delay),
            dead_letters_to: Some(via_default_exchange(&queue.name)),
            ..Self::new(&queue.wait_queue(delay), Role::Wait, queue.kind)
        }
    }

    fn dead_letter(queue: &Queue) -> Self {
        let mut plan = Self::new(&queue.dead_letter_queue, Role::DeadLetter, queue.kind);
        if let Some(retention) = queue.retention {
            plan.ttl = Some(retention);
            plan.dead_letters_to = Some((ARCHIVE_EXCHANGE.to_owned(), queue.archive_queue.clone()));
        }
        plan
    }

    /// Returns the arguments to declare the queue with.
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
                    (DEAD_LETTER_STRATEGY, "at-least-once".into()),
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
            .chain(self.extra_arguments.clone())
            .collect()
    }
}
