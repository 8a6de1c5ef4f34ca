//! A queue as the broker has it, and the risk where that differs from the plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use super::plan::{
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, DELIVERY_LIMIT, OVERFLOW, QueuePlan, Role, STRATEGY,
    TTL, TYPE, staging_of,
};
use crate::config::{Queue, QueueKind};

const MIGRATE: &str = "stop the hosts and run `wharfage topology migrate`";

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredQueue {
    pub plan: QueuePlan,
    /// The type that the queue has, which may not be the plan's.
    pub kind: QueueKind,
    pub messages: u32,
    /// Arguments and flags that differ from the plan. `None` if the broker would not say which.
    pub drift: Option<BTreeMap<String, Difference>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub wanted: Option<String>,
    pub actual: Option<String>,
}

impl DeclaredQueue {
    pub fn differs_in(&self, argument: &str) -> bool {
        self.drift
            .as_ref()
            .is_none_or(|drift| drift.contains_key(argument))
    }

    /// Whether a message put into this wait queue comes back to the work queue.
    pub fn returns_messages(&self) -> bool {
        let has_ttl = self
            .drift
            .as_ref()
            .is_some_and(|drift| drift.get(TTL).is_none_or(|ttl| ttl.actual.is_some()));
        has_ttl && !self.differs_in(DEAD_LETTER_EXCHANGE) && !self.differs_in(DEAD_LETTER_KEY)
    }

    /// Whether the queue can be read again and again. A delivery limit would discard what is put back.
    pub fn is_safe_to_read(&self) -> bool {
        !self.differs_in(DELIVERY_LIMIT)
    }

    /// How long a message stays, by the queue's own argument. A policy's TTL cannot be seen.
    pub fn ttl(&self) -> Option<Duration> {
        match self.drift.as_ref().and_then(|drift| drift.get(TTL)) {
            Some(difference) => difference
                .actual
                .as_ref()?
                .parse()
                .ok()
                .map(Duration::from_millis),
            None => self.plan.ttl,
        }
    }

    fn remedy(&self) -> &'static str {
        match self.plan.role {
            Role::Work | Role::Output => {
                "make the queue's `kind` and `arguments` match, set a broker policy, or move producers to a new queue"
            }
            _ if self.kind == QueueKind::Quorum && self.plan.kind == QueueKind::Classic => {
                "set `kind = \"quorum\"` so that it stays replicated, stop the hosts and run `wharfage topology migrate`"
            }
            _ => MIGRATE,
        }
    }

    pub fn warnings(&self) -> Vec<Drift> {
        let warning = |argument: &str, wanted, actual, risk| Drift {
            queue: self.plan.name.clone(),
            argument: argument.to_owned(),
            wanted,
            actual,
            risk,
            remedy: self.remedy().to_owned(),
            impairs: match self.plan.role {
                Role::Work | Role::Output => false,
                Role::Wait => {
                    [TTL, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, "arguments"].contains(&argument)
                }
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
                    warning(
                        name,
                        wanted.clone(),
                        actual.clone(),
                        risk(self.plan.role, name, actual.as_deref()),
                    )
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
    pub remedy: String,
    /// Whether it keeps the host from doing what is configured.
    pub impairs: bool,
}

impl Drift {
    pub fn limited_by_policy(queue: &Queue) -> Self {
        Self {
            queue: queue.dead_letter_queue.clone(),
            argument: "its policy's delivery limit".to_owned(),
            wanted: Some("unlimited".to_owned()),
            actual: Some("finite".to_owned()),
            risk: "reading the queue repeatedly would discard letters, so the host has stopped scanning it",
            remedy: format!(
                "take `delivery-limit` and any delayed retry out of the queue's policy, and run `wharfage dlq rescan {}`",
                queue.name
            ),
            impairs: true,
        }
    }

    pub fn unfinished_migration(queue: &str, messages: u32) -> Self {
        Self {
            queue: queue.to_owned(),
            argument: format!("the depth of {}", staging_of(queue)),
            wanted: None,
            actual: Some(messages.to_string()),
            risk: "a migration was cut short, and those messages are neither listed nor retried",
            remedy: MIGRATE.to_owned(),
            impairs: true,
        }
    }

    /// This difference in full, and then the names of the other queues in `all` that are impaired.
    pub fn with_other_impaired_queues(&self, all: &[Self]) -> String {
        let others = all
            .iter()
            .filter(|other| other.impairs && other.queue != self.queue);
        let names: BTreeSet<_> = others.map(|other| other.queue.as_str()).collect();
        if names.is_empty() {
            return self.to_string();
        }
        format!(
            "{self} Other queues with a problem: {}.",
            Vec::from_iter(names).join(", ")
        )
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Option<String>| {
            value
                .as_ref()
                .map_or("unset".to_owned(), |value| format!("\"{value}\""))
        };
        let Self {
            queue,
            argument,
            wanted,
            actual,
            risk,
            remedy,
            ..
        } = self;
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
        (_, "auto_delete" | "x-expires", _) => {
            "the broker deletes the queue with its messages once it is unused"
        }
        (_, TYPE, Some("quorum")) => {
            "none to messages while it stays a quorum queue, which `kind = \"quorum\"` ensures"
        }
        (_, TYPE, _) => {
            "its messages are not replicated, and what the broker moves out of it is not confirmed"
        }
        (Role::Wait, TTL, None) | (Role::Wait, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "retries would never come back, so they become dead letters instead"
        }
        (Role::Wait, TTL, _) => "retries wait for another time than the configured one",
        (Role::DeadLetter, TTL, _) => "the configured retention is not in effect",
        (Role::DeadLetter, DEAD_LETTER_EXCHANGE, None) => {
            "letters that expire are discarded, not archived"
        }
        (Role::DeadLetter, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "letters that expire are archived only if an existing binding leads to the archive queue"
        }
        (Role::DeadLetter | Role::Archive, DELIVERY_LIMIT, _) => {
            "reading the queue repeatedly would discard letters, so the host does not read it"
        }
        (Role::Work, DEAD_LETTER_EXCHANGE, None) => {
            "what the broker itself expires or gives up on is discarded"
        }
        (Role::Work, DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY, _) => {
            "what the broker itself expires or gives up on may miss the dead-letter queue"
        }
        (Role::Work, DELIVERY_LIMIT, _) => {
            "the broker gives up on a message after another number of redeliveries"
        }
        (_, STRATEGY | OVERFLOW, _) => {
            "what the broker moves out of the queue is not confirmed, and a crash can lose it"
        }
        (_, TTL | "x-max-length" | "x-max-length-bytes", Some(_)) => {
            "the broker drops or refuses messages past this limit"
        }
        _ => "the queue does not behave as configured",
    }
}
