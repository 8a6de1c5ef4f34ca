//! Describes how a queue on the broker differs from its plan, and the risk of each difference.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use super::plan::{
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, DEAD_LETTER_STRATEGY, DELIVERY_LIMIT, OVERFLOW,
    QueuePlan, Role, TTL, TYPE, staging_name,
};
use crate::config::{Queue, QueueKind};

const MIGRATE_REMEDY: &str = "stop the hosts and run `wharfage topology migrate`";
/// This takes the place of an argument's name when the broker does not say which arguments differ.
const UNKNOWN_ARGUMENTS: &str = "arguments";

/// A queue as the broker had it when the host declared it.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredQueue {
    pub plan: QueuePlan,
    /// The type that the queue has, which may not be the plan's.
    pub kind: QueueKind,
    pub messages: u32,
    /// The arguments and flags that differ from the plan, by name. This is `None` if it is not
    /// known which of them differ.
    pub drift: Option<BTreeMap<String, Difference>>,
    /// Whether the host could not declare the queue, and found no sign that an admin has.
    pub is_unconfirmed: bool,
}

/// The planned and the actual value of one argument or flag. `None` means that it is not set.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub wanted: Option<String>,
    pub actual: Option<String>,
}

impl DeclaredQueue {
    /// Returns whether `argument` differs from the plan, or is not known to match it.
    pub fn differs_in(&self, argument: &str) -> bool {
        self.drift
            .as_ref()
            .is_none_or(|drift| drift.contains_key(argument))
    }

    /// Returns whether a message that is put into this wait queue comes back to the work queue.
    pub fn returns_messages(&self) -> bool {
        // A wait queue is named after its delay, so one that exists was almost surely made for it.
        if self.is_unconfirmed {
            return true;
        }
        let has_ttl = self
            .drift
            .as_ref()
            .is_some_and(|drift| drift.get(TTL).is_none_or(|ttl| ttl.actual.is_some()));
        has_ttl && !self.differs_in(DEAD_LETTER_EXCHANGE) && !self.differs_in(DEAD_LETTER_KEY)
    }

    /// Returns whether the queue can be scanned repeatedly. A delivery limit would discard the
    /// messages that each scan puts back.
    pub fn is_safe_to_scan(&self) -> bool {
        !self.differs_in(DELIVERY_LIMIT)
    }

    /// Returns the TTL in the queue's own argument. A policy's TTL cannot be seen over AMQP.
    pub fn ttl(&self) -> Option<Duration> {
        let Some(difference) = self.drift.as_ref().and_then(|drift| drift.get(TTL)) else {
            return self.plan.ttl;
        };
        let millis = difference.actual.as_ref()?.parse().ok()?;
        Some(Duration::from_millis(millis))
    }

    fn remedy(&self) -> &'static str {
        match self.plan.role {
            Role::Work | Role::Output => {
                "make the queue's `kind` and `arguments` match, set a broker policy, or move \
                 producers to a new queue"
            }
            _ if self.kind == QueueKind::Quorum && self.plan.kind == QueueKind::Classic => {
                "set `kind = \"quorum\"` so that it stays replicated, stop the hosts and run \
                 `wharfage topology migrate`"
            }
            _ => MIGRATE_REMEDY,
        }
    }

    /// Returns a warning for each difference from the plan. An output queue belongs to another
    /// program, so it has none.
    pub fn warnings(&self) -> Vec<Drift> {
        if self.plan.role == Role::Output {
            return Vec::new();
        }
        if self.is_unconfirmed {
            return vec![Drift::unconfirmed(&self.plan.name)];
        }
        let Some(drift) = &self.drift else {
            let difference = Difference {
                wanted: Some("ours".into()),
                actual: Some("others".into()),
            };
            let risk = "the broker does not say which differ";
            return vec![self.warning(UNKNOWN_ARGUMENTS, difference, risk)];
        };
        let mut warnings = Vec::new();
        for (argument, difference) in drift {
            let risk = risk_of(self.plan.role, argument, difference.actual.as_deref());
            warnings.push(self.warning(argument, difference.clone(), risk));
        }
        warnings
    }

    fn warning(&self, argument: &str, difference: Difference, risk: &'static str) -> Drift {
        Drift {
            queue: self.plan.name.clone(),
            argument: argument.to_owned(),
            wanted: difference.wanted,
            actual: difference.actual,
            risk: risk.to_owned(),
            remedy: self.remedy().to_owned(),
            impairs: impairs_host(self.plan.role, argument),
        }
    }
}

/// One way in which an adopted queue differs from the configuration.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Drift {
    pub queue: String,
    pub argument: String,
    pub wanted: Option<String>,
    pub actual: Option<String>,
    pub risk: String,
    pub remedy: String,
    /// Whether the difference keeps the host from doing what is configured.
    pub impairs: bool,
}

impl Drift {
    /// Returns the warning for a dead-letter queue to which a broker policy gives a delivery limit.
    pub fn limited_by_policy(queue: &Queue) -> Self {
        Self {
            queue: queue.dead_letter_queue.clone(),
            argument: "its policy's delivery limit".to_owned(),
            wanted: Some("unlimited".to_owned()),
            actual: Some("finite".to_owned()),
            risk: "reading the queue repeatedly would discard letters, so the host has stopped \
                   scanning it"
                .to_owned(),
            remedy: format!(
                "take `delivery-limit` and any delayed retry out of the queue's policy, and run \
                 `wharfage dlq rescan {}`",
                queue.name
            ),
            impairs: true,
        }
    }

    fn unconfirmed(queue: &str) -> Self {
        Self {
            queue: queue.to_owned(),
            argument: "its set-up".to_owned(),
            wanted: Some("applied".to_owned()),
            actual: Some("unknown".to_owned()),
            risk: "this host may not declare the queue, so it cannot tell whether the queue is as \
                   configured, and reads no dead letters from it"
                .to_owned(),
            remedy: "run `wharfage topology apply` as a broker user that may configure, with \
                     `broker.declare = false`"
                .to_owned(),
            impairs: true,
        }
    }

    /// Returns the warning for a queue whose staging queue still exists, with `messages` in it.
    pub fn unfinished_migration(queue: &str, messages: u32) -> Self {
        Self {
            queue: queue.to_owned(),
            argument: format!("the depth of {}", staging_name(queue)),
            wanted: None,
            actual: Some(messages.to_string()),
            risk: "a migration was cut short, and those messages are neither listed nor retried"
                .to_owned(),
            remedy: MIGRATE_REMEDY.to_owned(),
            impairs: true,
        }
    }

    /// Describes this difference in full, and then names the other queues in `all` that are
    /// impaired.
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
            quoted_or_unset(actual.as_deref()),
            quoted_or_unset(wanted.as_deref())
        )
    }
}

fn quoted_or_unset(value: Option<&str>) -> String {
    match value {
        Some(value) => format!("\"{value}\""),
        None => "unset".to_owned(),
    }
}

/// Returns whether a difference in `argument` keeps the host from doing what is configured.
fn impairs_host(role: Role, argument: &str) -> bool {
    match role {
        Role::Work | Role::Output => false,
        Role::Wait => matches!(
            argument,
            TTL | DEAD_LETTER_EXCHANGE | DEAD_LETTER_KEY | UNKNOWN_ARGUMENTS
        ),
        Role::DeadLetter | Role::Archive => matches!(
            argument,
            TTL | DEAD_LETTER_EXCHANGE | DELIVERY_LIMIT | UNKNOWN_ARGUMENTS
        ),
    }
}

/// Says what can go wrong when a queue has the value `actual` for `argument`, against its plan.
fn risk_of(role: Role, argument: &str, actual: Option<&str>) -> &'static str {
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
            "letters that expire are archived only if an existing binding leads to the archive \
             queue"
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
        (_, DEAD_LETTER_STRATEGY | OVERFLOW, _) => {
            "what the broker moves out of the queue is not confirmed, and a crash can lose it"
        }
        (_, TTL | "x-max-length" | "x-max-length-bytes", Some(_)) => {
            "the broker drops or refuses messages past this limit"
        }
        _ => "the queue does not behave as configured",
    }
}
