//! The replies that list the queues, and that give one queue's figures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LetterReply;
use crate::{
    config::Role,
    queues::monitor::{Sample, Tier},
};

/// The configured queues, and who asked for them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Queues)]
pub struct QueuesReply {
    pub caller: Caller,
    pub queues: Vec<QueueReply>,
}

/// The owner of the token that came with a request.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// The only partner whose data the caller may see.
    pub partner: Option<String>,
}

/// One configured work queue.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueNames)]
pub struct QueueReply {
    pub name: String,
    pub dead_letter_queue: String,
    pub archive_queue: String,
    /// Whether Wharfage consumes the queue, rather than another program.
    pub consumed: bool,
    /// Whether any of the queue's routes keeps trackers.
    pub tracked: bool,
    /// Whether the queue has `order_by`.
    #[serde(default)]
    pub ordered: bool,
    /// Whether a Kafka source or a schedule feeds the queue.
    #[serde(default)]
    pub has_sources: bool,
    /// The names of the queue's routes. A partner is not told.
    pub routes: Vec<String>,
    /// The task types of its routes, which may be patterns. A partner is not told.
    #[serde(default)]
    pub task_types: Vec<String>,
    /// The names of its labels.
    #[serde(default)]
    pub labels: Vec<String>,
    /// Whether the queue has `partner_from`.
    #[serde(default)]
    pub has_partners: bool,
}

/// The options for a queue's figures.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// Scan the queue first.
    pub refresh: Option<bool>,
    /// Add up to an hour of this replica's readings.
    pub history: Option<bool>,
}

/// A queue's depths and failures.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Stats)]
pub struct StatsReply {
    /// A partner is told the count of its own letters, and the depth of no other queue.
    pub dlq: QueueCounts,
    pub work: Option<QueueCounts>,
    /// The wait queues, with the shortest delay first.
    pub waiting: Vec<Tier>,
    /// How many letters have left the dead-letter queue and are not yet in archive files.
    pub to_archive: Option<u32>,
    /// How many dead letters each category has.
    pub categories: BTreeMap<String, i64>,
    /// How many trackers have each status.
    pub trackers: BTreeMap<String, i64>,
    pub recent_failures: Vec<LetterReply>,
    pub history: Vec<Sample>,
    /// When the categories and recent failures were last known to match the queue.
    pub as_of: Option<String>,
    /// Why the categories, trackers and recent failures may be out of date or missing.
    pub warning: Option<String>,
}

/// How many messages and consumers a queue has.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueCounts {
    pub message_count: u32,
    pub consumer_count: u32,
    pub queue_name: String,
}
