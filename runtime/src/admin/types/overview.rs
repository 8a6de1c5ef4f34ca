//! The reply that says what is wrong, over all queues.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{config::AlertSeverity, model::WaitReason};

/// What is wrong, and how each queue stands.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Overview)]
pub struct OverviewReply {
    pub timestamp: String,
    /// The worst is first.
    pub problems: Vec<Problem>,
    /// How many lesser problems were left out.
    pub more_problems: usize,
    /// A partner gets only the queues that have something for it.
    pub queues: Vec<QueueOverview>,
    /// Why there may be problems that are not listed.
    pub warning: Option<String>,
}

/// Something that is wrong. A field that does not apply to its kind is null.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// It stays the same for as long as the problem lasts.
    pub id: String,
    pub kind: ProblemKind,
    pub severity: AlertSeverity,
    pub title: String,
    pub cause: String,
    /// The next step.
    pub advice: String,
    /// How many things it affects, and the same in words.
    pub count: Option<u64>,
    pub size: Option<String>,
    pub since: Option<String>,
    pub queue: Option<String>,
    pub route: Option<String>,
    pub partner: Option<String>,
    pub plugin: Option<String>,
    pub component: Option<String>,
    /// The id of the largest failure group.
    pub group: Option<String>,
    pub redrive: Option<String>,
    pub wait_reason: Option<WaitReason>,
}

/// Among problems of one severity, causes are listed before their effects, in this order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    #[default]
    Component,
    Stalled,
    Breaker,
    FailingVersion,
    Paused,
    DeadLetters,
    Retrying,
    Held,
    Overdue,
    Redrive,
}

/// A queue's figures. A figure is null if it is not known.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct QueueOverview {
    pub name: String,
    /// A partner is told neither of these two.
    pub ready: Option<u32>,
    pub consumers: Option<u32>,
    pub letters: Option<u64>,
    pub retrying: Option<u64>,
    pub held: Option<u64>,
    pub scheduled: Option<u64>,
    /// These two count the deliveries of the last hour, over all replicas.
    pub succeeded: Option<u64>,
    pub failed: Option<u64>,
    pub has: QueueContents,
}

/// Which of a queue's lists have anything for a partner. Each is true if that is not known, and for
/// a caller who is not a partner.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QueueContents {
    pub tasks: bool,
    pub letters: bool,
    pub redrives: bool,
    pub holds: bool,
    pub trackers: bool,
    pub keys: bool,
    pub logs: bool,
}

impl QueueContents {
    pub const fn all(value: bool) -> Self {
        Self {
            tasks: value,
            letters: value,
            redrives: value,
            holds: value,
            trackers: value,
            keys: value,
            logs: value,
        }
    }
}

impl Default for QueueContents {
    fn default() -> Self {
        Self::all(true)
    }
}
