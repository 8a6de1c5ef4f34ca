//! The queues, exchanges and bindings that a configuration needs, and the risk in a queue that
//! exists with other arguments.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{
    config::{Config, Queue, QueueKind, Unmatched},
    message::{Table, Value, millis},
};

pub const ARCHIVE_EXCHANGE: &str = "dlq_archive";

pub const TYPE: &str = "x-queue-type";
pub const TTL: &str = "x-message-ttl";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
pub const DELIVERY_LIMIT: &str = "x-delivery-limit";
const STRATEGY: &str = "x-dead-letter-strategy";
const OVERFLOW: &str = "x-overflow";

/// As good as no limit. -1 would mean that on RabbitMQ 4, but discards at the first requeue on 3.
pub const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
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
                dead_letters_to: queue.retention.and(to(ARCHIVE_EXCHANGE, &queue.archive_queue)),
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
                [&other.name, &other.dead_letter_queue, &other.archive_queue].iter().any(|own| *own == name)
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
            arguments
                .extend([(DEAD_LETTER_EXCHANGE, exchange.as_str().into()), (DEAD_LETTER_KEY, key.as_str().into())]);
            if self.kind == QueueKind::Quorum {
                arguments.extend([(STRATEGY, "at-least-once".into()), (OVERFLOW, "reject-publish".into())]);
            }
        }
        match (self.kind, self.role) {
            (QueueKind::Quorum, Role::Work) => arguments.push((DELIVERY_LIMIT, WORK_DELIVERY_LIMIT.into())),
            (QueueKind::Quorum, Role::DeadLetter | Role::Archive | Role::Output) => {
                arguments.push((DELIVERY_LIMIT, NO_DELIVERY_LIMIT.into()))
            }
            _ => {}
        }
        arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(self.extra.clone()).collect()
    }
}

/// A queue as the broker has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub plan: QueuePlan,
    pub messages: u32,
    /// Arguments and flags that differ from the plan. `None` if the broker would not say which.
    pub drift: Option<BTreeMap<String, Difference>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub wanted: Option<String>,
    pub actual: Option<String>,
}

impl Found {
    pub fn differs_in(&self, argument: &str) -> bool {
        self.drift.as_ref().is_none_or(|drift| drift.contains_key(argument))
    }

    /// Whether a message put into this wait queue comes back to the work queue.
    pub fn returns_messages(&self) -> bool {
        let has_ttl = self.drift.as_ref().is_some_and(|drift| drift.get(TTL).is_none_or(|ttl| ttl.actual.is_some()));
        has_ttl && !self.differs_in(DEAD_LETTER_EXCHANGE) && !self.differs_in(DEAD_LETTER_KEY)
    }

    /// Whether the queue can be read again and again. A delivery limit would discard what is put back.
    pub fn is_safe_to_read(&self) -> bool {
        !self.differs_in(DELIVERY_LIMIT)
    }

    pub fn warnings(&self) -> Vec<Drift> {
        let warning = |argument: &str, wanted, actual, risk| Drift {
            queue: self.plan.name.clone(),
            argument: argument.to_owned(),
            wanted,
            actual,
            risk,
            remedy: remedy(self.plan.role),
            impairs: match self.plan.role {
                Role::Work | Role::Output => false,
                Role::Wait => [TTL, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, "arguments"].contains(&argument),
                Role::DeadLetter | Role::Archive => {
                    [TTL, DEAD_LETTER_EXCHANGE, DELIVERY_LIMIT, "arguments"].contains(&argument)
                }
            },
        };
        match &self.drift {
            _ if self.plan.role == Role::Output => Vec::new(),
            None => vec![warning(
                "arguments",
                Some("ours".into()),
                Some("others".into()),
                "the broker does not say which differ",
            )],
            Some(drift) => (drift.iter())
                .map(|(name, Difference { wanted, actual })| {
                    warning(name, wanted.clone(), actual.clone(), risk(self.plan.role, name, actual.as_deref()))
                })
                .collect(),
        }
    }
}

/// One way in which an adopted queue differs from the configuration.
#[derive(Clone, Debug, PartialEq, serde::Serialize, utoipa::ToSchema)]
pub struct Drift {
    pub queue: String,
    pub argument: String,
    pub wanted: Option<String>,
    pub actual: Option<String>,
    pub risk: &'static str,
    pub remedy: &'static str,
    /// Whether it keeps the host from doing what is configured.
    pub impairs: bool,
}

impl Drift {
    pub fn unfinished_migration(queue: &str, messages: u32) -> Self {
        Self {
            queue: queue.to_owned(),
            argument: format!("the depth of {}", staging_of(queue)),
            wanted: None,
            actual: Some(messages.to_string()),
            risk: "a migration was cut short, and those messages are neither listed nor retried",
            remedy: remedy(Role::DeadLetter),
            impairs: true,
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Option<String>| value.as_ref().map_or("unset".to_owned(), |value| format!("\"{value}\""));
        let Self { queue, argument, wanted, actual, risk, remedy, .. } = self;
        write!(
            f,
            "{queue} is used as it is: {argument} is {}, not {}. Risk: {risk}. Remedy: {remedy}.",
            shown(actual),
            shown(wanted)
        )
    }
}

fn risk(role: Role, argument: &str, actual: Option<&str>) -> &'static str {
    match (role, argument, actual) {
        (_, "durable", _) => "a broker restart deletes the queue with its messages",
        (_, "auto_delete" | "x-expires", _) => "the broker deletes the queue with its messages once it is unused",
        (_, TYPE, Some("quorum")) => "none to messages",
        (_, TYPE, _) => "its messages are not replicated, and what the broker moves out of it is not confirmed",
        (Role::Wait, TTL, None) | (Role::Wait, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "retries would never come back, so they become dead letters instead"
        }
        (Role::Wait, TTL, _) => "retries wait for another time than the configured one",
        (Role::DeadLetter, TTL, _) => "the configured retention is not in effect",
        (Role::DeadLetter, DEAD_LETTER_EXCHANGE, None) => "letters that expire are discarded, not archived",
        (Role::DeadLetter, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "letters that expire are archived only if an existing binding leads to the archive queue"
        }
        (Role::DeadLetter | Role::Archive, DELIVERY_LIMIT, _) => {
            "reading the queue repeatedly would discard letters, so the host does not read it"
        }
        (Role::Work, DEAD_LETTER_EXCHANGE, None) => "what the broker itself expires or gives up on is discarded",
        (Role::Work, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "what the broker itself expires or gives up on may miss the dead-letter queue"
        }
        (Role::Work, DELIVERY_LIMIT, _) => "the broker gives up on a message after another number of redeliveries",
        (_, STRATEGY | OVERFLOW, _) => {
            "what the broker moves out of the queue is not confirmed, and a crash can lose it"
        }
        (_, TTL | "x-max-length" | "x-max-length-bytes", Some(_)) => {
            "the broker drops or refuses messages past this limit"
        }
        _ => "the queue does not behave as configured",
    }
}

fn remedy(role: Role) -> &'static str {
    match role {
        Role::Work | Role::Output => {
            "make the queue's `kind` and `arguments` match, set a broker policy, or move producers to a new queue"
        }
        Role::Wait | Role::DeadLetter | Role::Archive => "stop the hosts and run `wharfage topology migrate`",
    }
}
